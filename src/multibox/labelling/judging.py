"""Decides which of a model's boxes are labels, and which pictures a person must look at."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibox.core.boxes import box_area, corner_scale, pairwise_intersection
from multibox.core.spec import Size
from multibox.data.dataset import Sample
from multibox.detections import Detections, suppress
from multibox.labelling.answers import Answer

NMS_IOU = 0.5
DOUBT = 0.4
"""A box that scores over this share of its threshold, but not over the threshold, is a doubt."""
QUIET = 0.1
"""A picture with no labels is empty only if no box scores over this share of its threshold."""
SHARED = 0.5
"""A doubt that shares this much of its area, or of a label's, with that label is about the same
object: a part of it, or a group around it."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """What becomes of one picture.

    Attributes:
        file: the picture.
        name: its relative path.
        size: its upright width and height.
        labels: the boxes that score over the threshold.
        doubts: boxes elsewhere in the picture that score somewhat less.
        unsure: whether it is kept out of training until a person has confirmed it.
    """

    file: Path
    name: str
    size: Size
    labels: Detections
    doubts: Detections
    unsure: bool

    def sample(self) -> Sample:
        """With the doubts as boxes too, since deleting a box is less work than drawing one."""
        xyxy = np.concatenate([self.labels.xyxy, self.doubts.xyxy])
        class_id = np.concatenate([self.labels.class_id, self.doubts.class_id])
        return Sample.from_boxes(self.file, self.name, self.size, xyxy, class_id)


class Tally(NamedTuple):
    """How many labels and doubts one class has in all pictures."""

    labels: int
    doubts: int

    @property
    def weak(self) -> bool:
        """Whether the model's silence about this class cannot be trusted."""
        return self.labels <= self.doubts


def judge(
    file: Path, name: str, answer: Answer, classes: Sequence[str], thresholds: Sequence[float]
) -> Verdict:
    """One picture's labels and doubts. Each object gets one box and one class."""
    found, limits = answer.detections(classes), np.array(thresholds)
    found = replace(found, xyxy=found.xyxy.clip(0, corner_scale(answer.size)))
    found = found[(found.xyxy[:, 2:] - found.xyxy[:, :2]).min(axis=1) > 1]
    limit = limits[found.class_id]
    over = found.confidence > limit
    labels = suppress(found[over], NMS_IOU, across_classes=True)
    doubts = found[~over & (found.confidence > DOUBT * limit)]
    smaller = np.minimum(box_area(doubts.xyxy)[:, None], box_area(labels.xyxy))
    apart = (pairwise_intersection(doubts.xyxy, labels.xyxy) < SHARED * smaller).all(axis=1)
    doubts = suppress(doubts[apart], NMS_IOU, across_classes=True)
    faint = not len(labels) and bool((found.confidence > QUIET * limit).any())
    return Verdict(file, name, answer.size, labels, doubts, unsure=faint or len(doubts) > 0)


def tally(verdicts: Iterable[Verdict], classes: Sequence[str]) -> dict[str, Tally]:
    """By the name of the class."""
    counts = np.zeros((len(classes), 2), np.int64)
    for verdict in verdicts:
        for column, boxes in enumerate((verdict.labels, verdict.doubts)):
            counts[:, column] += np.bincount(boxes.class_id, minlength=len(classes))
    return {name: Tally(*row) for name, row in zip(classes, counts.tolist(), strict=True)}
