"""A model's scores on the test splits, and what it finds at its default threshold.

python benchmarks/accuracy.py DATA... [-m lite] [--size 320]

The scores are those of `multibox eval`. A box is right if it matches an object by VOC's rules.
"""

import argparse

import numpy as np

import multibox
from multibox.core.boxes import box_area
from multibox.metrics.scores import in_classes
from multibox.metrics.voc import FALSE, counted, match_detections

SMALL_AREA = 32 * 32
"""COCO calls an object small below this."""


def at_default_threshold(detector, data):
    """The recall on objects that are not small, and the precision of all boxes."""
    samples, is_found, matches = data.splits["test"], [], []
    for sample, found in zip(samples, detector.map(s.image for s in samples), strict=True):
        matches.append(match_detections(sample, in_classes(found, data.classes)))
        wanted = counted(sample) & (box_area(sample.xyxy) >= SMALL_AREA)
        is_found.append(np.isin(np.flatnonzero(wanted), matches[-1]))
    every = np.concatenate(matches)
    return np.concatenate(is_found).mean(), np.mean(every[every >= FALSE] >= 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+")
    parser.add_argument("-m", "--model", default="lite")
    parser.add_argument("--size", type=int)
    options = parser.parse_args()
    detector = multibox.Detector(options.model, size=options.size)
    for data in map(multibox.load_dataset, options.data):
        scores = multibox.evaluate(data, detector, split="test")
        recall, precision = at_default_threshold(detector, data)
        names = "voc07_map", "coco_ap", "calibration_error"
        print(f"{data.source.name}:", ", ".join(f"{name} {scores.figure(name)}" for name in names))
        print(f"  at the default threshold: recall {recall:.3f}, precision {precision:.3f}")
        aps = {name: row.coco_ap for name, row in scores.per_class.items() if row.objects}
        weakest = (f"{name} {aps[name]:.3f}" for name in sorted(aps, key=aps.get)[:8])
        print("  the lowest coco_ap:", ", ".join(weakest), flush=True)
