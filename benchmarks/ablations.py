"""What three parts of the paper's method are worth, by training `classic` without each.

    python benchmarks/ablations.py DATA... [--epochs 6] [--size 320] [--seeds 0 1] [--test]

Every variant starts from `lite`'s backbone and trains for the same number of epochs. As in the
paper's own ablations, none zooms out. Scores are those of the last epoch, so nothing is chosen.
Give it 2,000 pictures or more, since `classic` uses gentler patches than the paper's on fewer.

Each run has a folder: the same command goes on with unfinished runs and skips finished ones. To
use several cores, run one seed on each with OMP_NUM_THREADS=1. Then name all seeds for the table.
"""

import argparse
import logging
from functools import partial
from pathlib import Path
from statistics import mean

import torch
from msgspec.structs import replace

import multibox
from multibox.core.memory import reuse_freed_memory
from multibox.data.load import as_dataset
from multibox.model.designs import DESIGNS
from multibox.training.objectives import OBJECTIVES, Objective
from multibox.training.objectives.multibox import loss, mine_hard_negatives
from multibox.training.recipes import RECIPES
from multibox.training.run_folder import RunFolder

VARIANTS = {
    "mined": ("The paper's method", {}),
    "random": ("Random negatives, 3 for each positive", {"objective": "random-negatives"}),
    "all": ("All negatives", {"objective": "all-negatives"}),
    "square": ("One square box in each cell", {"model": "classic-square"}),
    "no-patches": ("No patches", {"patches": False}),
}
"""Each one's row in the table, and the options of `train` that make it."""


def random_negatives(entropy, positive, eligible):
    return mine_hard_negatives(torch.rand_like(entropy), positive, eligible)


def all_negatives(entropy, positive, eligible):
    return eligible


def with_negatives(choose):
    class Variant(Objective):
        def load(self):
            return partial(loss, choose_negatives=choose)

    return Variant(*OBJECTIVES["multibox"])


def register():
    """Under names of their own, the designs never start from a trained `classic`."""
    OBJECTIVES["random-negatives"] = with_negatives(random_negatives)
    OBJECTIVES["all-negatives"] = with_negatives(all_negatives)
    classic = DESIGNS["classic"]
    squares = replace(classic.priors, boxes_per_cell=(1,) * len(classic.priors.boxes_per_cell))
    for name, priors in (("classic-untrained", classic.priors), ("classic-square", squares)):
        DESIGNS[name] = replace(classic, name=name, priors=priors)
        RECIPES[name] = RECIPES["classic"]


def trained(data, variant, seed, args):
    """The model of the run's last epoch."""
    out = args.out / f"{data.name}-{args.size}px-{args.epochs}-epochs" / f"{variant}-seed{seed}"
    options = {"model": "classic-untrained", "zoom_out": False} | VARIANTS[variant][1]
    resume = RunFolder(out).checkpoint.exists() or RunFolder(out).best.exists()
    multibox.train(
        data, out=out, resume=resume, epochs=args.epochs, seed=seed, cache_gb=args.cache_gb,
        size=args.size, **options,
    )  # fmt: skip
    return RunFolder(out).last


def print_table(title, scores, seeds):
    """`scores` holds a list for each variant, in the order of `seeds`."""
    print(f"\n{title}\n")
    print("| Variant |", *(f"Seed {seed} |" for seed in seeds), "Mean | Change |")
    print("|---" * (len(seeds) + 3) + "|")
    for variant, values in scores.items():
        change = "" if variant == "mined" else f"{mean(values) - mean(scores['mined']):+.3f}"
        cells = [VARIANTS[variant][0], *(f"{x:.3f}" for x in (*values, mean(values))), change]
        print("|", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--test", action="store_true", help="also score on the test split")
    parser.add_argument("--cache-gb", type=float, default=2.0)
    parser.add_argument("--out", type=Path, default=Path("runs/ablations"))
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("multibox").setLevel(logging.INFO)

    reuse_freed_memory()
    register()
    data = as_dataset(args.data, None)
    models = {variant: [] for variant in ["mined", *args.variants]}
    for seed in args.seeds:
        for variant, files in models.items():
            files.append(trained(data, variant, seed, args))

    def scores(score):
        return {variant: [score(file) for file in files] for variant, files in models.items()}

    pictures = multibox.info(models["mined"][0]).training.val_pictures
    validation = scores(lambda file: multibox.info(file).training.scores["voc07_map"])
    after = f"voc07_map on {data.name} after {args.epochs} epochs"
    print_table(f"{after}, {pictures} validation pictures", validation, args.seeds)
    if args.test:
        test = scores(lambda file: multibox.evaluate(data, file, split="test").voc07_map)
        print_table(f"{after}, {len(data.splits['test'])} test pictures", test, args.seeds)


if __name__ == "__main__":
    main()
