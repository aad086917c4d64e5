"""Labels from words against people's labels: python benchmarks/labels_from_words.py VOC2007 OUT

It picks 45 trainval pictures with cats, 45 with dogs and 20 with neither, and writes them to OUT as
`photos`, as `people` with VOC's labels, and as the model-labelled `draft`. It prints the precision
and recall of the draft by VOC's rules, under which a right box overlaps its object by over 0.5.
"""

import random
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import multibox
from multibox.core.boxes import pairwise_iou

CLASSES = ["cat", "dog"]


def write_pictures(voc, out):
    dataset = multibox.load_dataset(voc)
    cat, dog = ids = [dataset.classes.index(name) for name in CLASSES]
    samples = sorted(dataset.splits["train"], key=lambda sample: sample.name)
    random.Random(0).shuffle(samples)
    cats = [s for s in samples if cat in s.class_id]
    dogs = [s for s in samples if dog in s.class_id and cat not in s.class_id]
    neither = [s for s in samples if not np.isin(ids, s.class_id).any()]
    (out / "photos").mkdir(parents=True)
    chosen = []
    for sample in cats[:45] + dogs[:45] + neither[:20]:
        shutil.copyfile(sample.image, out / "photos" / sample.name)
        keep = np.isin(sample.class_id, ids)
        rows = {key: getattr(sample, key)[keep] for key in ("xyxy", "difficult", "crowd", "area")}
        chosen.append(replace(sample, class_id=(sample.class_id[keep] == dog).astype(int), **rows))
    people = replace(dataset, classes=CLASSES, splits={"train": chosen})
    multibox.save_dataset(people, out / "people", "voc")


def counts(found, truth):
    """Right boxes, wrong boxes and objects."""
    overlap = pairwise_iou(found.xyxy, truth.xyxy) * (found.class_id[:, None] == truth.class_id)
    matches = [row.argmax() if row.max(initial=0) > 0.5 else -1 for row in overlap]
    counted = [match for match in matches if match < 0 or not truth.difficult[match]]
    right = len(set(counted) - {-1})
    return right, len(counted) - right, int((~truth.difficult).sum())


def main(voc, out):
    if not (out / "people").exists():
        write_pictures(voc, out)
    truth = {sample.name: sample for sample in multibox.load_dataset(out / "people").samples}
    draft = multibox.label(out / "photos", CLASSES, out=out / "draft", to="yolo")
    groups = {
        "all": draft.pictures,
        "trained on": draft.labelled + draft.empty,
        "empty": draft.empty,
        "unsure": draft.unsure,
    }
    for name, group in groups.items():
        rows = [counts(one.labels, truth[one.file.name]) for one in group]
        right, wrong, objects = np.array(rows, int).reshape(-1, 3).sum(axis=0)
        print(
            f"{name}: {len(group)} pictures, {objects} objects, {right} right and {wrong} wrong "
            f"labels, precision {right / max(right + wrong, 1):.3f}, "
            f"recall {right / max(objects, 1):.3f}"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
