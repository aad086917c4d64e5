"""From a few labels to a taught `lite`: python benchmarks/teaching.py DATA FOLDER

In each of three draws, 50 random training pictures of DATA keep their labels, and the others are
mere photos. Every training takes three minutes, and is scored on DATA's test split, or else on its
validation split.

    teacher   `base`, from the 50 pictures
    alone     `lite`, from the 50 pictures
    taught    `lite`, from those and the teacher's labels of the photos
    ordered   the same, once the 25 photos that `review` puts first have their true labels
    random    the same, with 25 random photos in their place

The runs stay in FOLDER, so the same command goes on where it stopped.
"""

import json
import random
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from statistics import mean

import multibox
from multibox.labelling.editing import DraftBox, open_draft

DRAWS, LABELLED, CORRECTED, SECONDS = 3, 50, 25, 180


class Draw:
    """One choice of the labelled pictures, and the runs that follow from it."""

    def __init__(self, dataset, folder, seed):
        self.dataset, self.seed, self.folder = dataset, seed, Path(folder, f"draw-{seed}")
        samples = sorted(dataset.splits["train"], key=lambda sample: sample.name)
        self.truth = {sample.image.stem: sample for sample in samples}
        self.few = random.Random(seed).sample(samples, LABELLED)

    def score(self, name):
        """The `voc07_map` of one of the five runs, which is trained unless it already is."""
        result, run = self.folder / f"{name}.json", self.folder / name
        if not result.exists():
            shutil.rmtree(run, ignore_errors=True)
            few = replace(self.dataset, splits={"train": self.few})
            data = few if name in ("teacher", "alone") else self.draft(name)
            model = "base" if name == "teacher" else "lite"
            multibox.train(data, model, seconds=SECONDS, out=run, seed=self.seed)
            scores = multibox.evaluate(self.dataset, model=run)
            result.write_text(
                json.dumps({"voc07_map": scores.voc07_map, "coco_ap": scores.coco_ap})
            )
        scores = json.loads(result.read_text())
        print(
            f"draw {self.seed}, {name}:", *(f"{k} {v:.3f}" for k, v in scores.items()), flush=True
        )
        return scores["voc07_map"]

    def draft(self, name):
        """What a user has who confirmed the 50 pictures, ran `label` and perhaps corrected more."""
        out, photos = self.folder / f"{name}-draft", [s.image for s in self.truth.values()]
        shutil.rmtree(out, ignore_errors=True)
        editor = open_draft(photos, self.dataset.classes, out=out)
        self.confirm(editor, [sample.image.stem for sample in self.few])
        multibox.label(photos, model=self.folder / "teacher", out=out)
        editor = open_draft(out)
        if name == "ordered":
            self.confirm(editor, editor.order(CORRECTED))
        if name == "random":
            self.confirm(editor, random.Random(self.seed).sample(sorted(editor.order()), CORRECTED))
        return out

    def confirm(self, editor, names):
        """The true labels stand in for a person."""
        for name in names:
            sample = self.truth[name]
            rows = zip(sample.class_id, sample.xyxy.tolist(), strict=True)
            boxes = [DraftBox(self.dataset.classes[i], tuple(xyxy)) for i, xyxy in rows]
            editor.save(name, boxes, confirmed=True, version=editor.read(name).version)


def main(data, folder):
    dataset = multibox.load_dataset(data)
    names = ("teacher", "alone", "taught", "ordered", "random")
    draws = [Draw(dataset, folder, seed) for seed in range(DRAWS)]
    rows = [{name: draw.score(name) for name in names} for draw in draws]
    means = {name: mean(row[name] for row in rows) for name in names}
    print("mean voc07_map:", ", ".join(f"{name} {value:.3f}" for name, value in means.items()))
    closed = (means["taught"] - means["alone"]) / (means["teacher"] - means["alone"])
    print(f"The taught lite closes {closed:.0%} of the gap between lite alone and its teacher.")


if __name__ == "__main__":
    main(*sys.argv[1:])
