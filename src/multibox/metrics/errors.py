"""Why detections are wrong: each mistake sorted into a kind, after Hoiem et al. (2012)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from multibox.core.boxes import Bools, Ints
from multibox.data.dataset import Sample
from multibox.detections import Detections
from multibox.metrics.voc import IGNORED, MATCH_IOU, counted, match_detections, overlaps

NEAR_IOU = 0.1
RIGHT, NOT_COUNTED, MISSED = "right", "not counted", "missed"
MISNAMED = "misnamed"
KINDS = {
    "wrong class": "A box fits an object, but names another class.",
    "poor box": "The class is right, but the overlap is only 0.1 to 0.5.",
    "duplicate": "A more confident box had already found that object.",
    "background": "The box is on nothing that is labelled.",
    MISSED: "No box found the object, not even a poor one or one of a wrong class.",
}


@dataclass(frozen=True)
class ErrorAnalysis:
    """One picture's detections, each marked as right or as a kind of mistake.

    Attributes:
        kinds: for each detection, `RIGHT`, `NOT_COUNTED` or one of `KINDS`.
        target: for each detection, the object that it finds or misnames, or -1.
        missed: for each object, whether it counts and no detection is on it.
    """

    sample: Sample
    found: Detections
    kinds: list[str]
    target: Ints
    missed: Bools

    @property
    def mistakes(self) -> list[str]:
        """The kind of each mistake, with one `MISSED` for each object that was missed."""
        return [kind for kind in self.kinds if kind in KINDS] + [MISSED] * int(self.missed.sum())

    @property
    def mistakes_by_class(self) -> Counter[tuple[int, str]]:
        """The number of mistakes by class id and kind. A box counts for the class it names.

        The object under a box of the wrong class also counts for its own class, as `MISNAMED`.
        """
        boxes = zip(self.found.class_id.tolist(), self.kinds, strict=True)
        counts = Counter(pair for pair in boxes if pair[1] in KINDS)
        counts.update((i, MISSED) for i in self.sample.class_id[self.missed].tolist())
        counts.update((i, MISNAMED) for i in self.misnamed.values())
        return counts

    @property
    def misnamed(self) -> dict[int, int]:
        """The true class id of each misnamed object, by the row of the detection on it."""
        return {
            row: int(self.sample.class_id[index])
            for row, index in enumerate(self.target)
            if index >= 0 and self.kinds[row] != RIGHT
        }


def analyse_errors(sample: Sample, found: Detections) -> ErrorAnalysis:
    """Sort a picture's mistakes into kinds. `found` must already be cut at the threshold."""
    matches = match_detections(sample, found)
    pairs = overlaps(sample, found, NEAR_IOU)
    same = found.class_id[pairs.detection] == sample.class_id[pairs.object]
    own, other, near = (
        pairs.best(classes & (pairs.iou > iou), len(found))
        for classes, iou in ((same, MATCH_IOU), (~same, MATCH_IOU), (same, NEAR_IOU))
    )
    target, kinds = matches.clip(min=-1), []
    missed, counts = counted(sample), counted(sample)
    for row, outcome in enumerate(matches):
        if outcome >= 0:
            kind, missed[outcome] = RIGHT, False
        elif outcome == IGNORED:
            kind = NOT_COUNTED
        elif own[row] >= 0:
            kind = "duplicate"
        elif (index := other[row]) >= 0:
            # An object that counts stands once in the confusion matrix, first for a right box.
            target[row] = -1 if index in target or not counts[index] else index
            kind, missed[index] = "wrong class", False
        elif near[row] >= 0:
            kind, missed[near[row]] = "poor box", False
        else:
            kind = "background"
        kinds.append(kind)
    return ErrorAnalysis(sample, found, kinds, target, missed)


def confusion_matrix(analyses: Sequence[ErrorAnalysis], classes: int) -> Ints:
    """Count by true class (rows) and detected class (columns). The last of each is "nothing"."""
    matrix = np.zeros((classes + 1, classes + 1), int)
    for each in analyses:
        truth = np.append(each.sample.class_id, classes)
        rows = np.array([kind != NOT_COUNTED for kind in each.kinds], bool)
        np.add.at(matrix, (truth[each.target[rows]], each.found.class_id[rows]), 1)
        unfound = counted(each.sample)
        unfound[each.target[each.target >= 0]] = False
        np.add.at(matrix[:, classes], each.sample.class_id[unfound], 1)
    return matrix
