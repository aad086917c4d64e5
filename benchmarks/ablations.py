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
import math
from pathlib import Path
from statistics import mean

import multibox

# Under a name of its own, the design does not start from the trained `classic`.
UNTRAINED = multibox.DESIGNS["classic"].replace(name="classic-untrained")
SQUARE = UNTRAINED.replace(priors=UNTRAINED.priors.replace(boxes_per_cell=(1,) * 6))
VARIANTS = {
    "mined": ("The paper's method", {}),
    "random": ("Random negatives, 3 for each positive", {"hard_negatives": False}),
    "all": ("All negatives", {"negatives": math.inf}),
    "square": ("One square box in each cell", {"model": SQUARE}),
    "no-patches": ("No patches", {"patches": False}),
}
"""Each one's row in the table, and the options of `train` that make it."""


def trained(data, variant, seed, args):
    """The model of the run's last epoch."""
    out = args.out / f"{data.name}-{args.size}px-{args.epochs}-epochs" / f"{variant}-seed{seed}"
    options = {"model": UNTRAINED, "zoom_out": False} | VARIANTS[variant][1]
    run = multibox.train(
        data, out=out, resume=out.exists(), epochs=args.epochs, seed=seed, cache_gb=args.cache_gb,
        size=args.size, **options,
    )  # fmt: skip
    return run / "last.safetensors"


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

    data = multibox.load_dataset(args.data)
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
