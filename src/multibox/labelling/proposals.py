"""Decides which of a model's boxes are labels, which are doubts, and which pictures are unsure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibox.core.boxes import box_area, corner_scale, pairwise_intersection
from multibox.core.spec import Size
from multibox.data.dataset import Sample
from multibox.detections import Detections, suppress
from multibox.labelling.label_file import DraftBox

NMS_IOU = 0.5
CALIBRATED_DOUBT, ZERO_SHOT_DOUBT = 0.6, 0.4
"""A box that scores over this share of its threshold, but not over the threshold, is a doubt."""
QUIET = 0.1
"""A zero-shot detector calls a picture empty if no box scores over this share of its threshold."""
SHARED = 0.5
"""A doubt that shares this much of its area, or of a label's, with that label is about the same
object: a part of it, or a group around it."""


@dataclass(frozen=True, eq=False)
class Proposal:
    """What a model proposes for one picture.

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

    def boxes(self) -> list[DraftBox]:
        """The labels and then the doubts, each with its score."""
        return [
            DraftBox(one.class_name, tuple(one.xyxy.tolist()), one.confidence, doubt)
            for found, doubt in ((self.labels, False), (self.doubts, True))
            for one in found
        ]

    def sample(self) -> Sample:
        """The picture as training data, in which doubts are regions that the loss leaves out.

        In an unsure picture they are plain boxes, since deleting one is less work than drawing it.
        """
        xyxy = np.concatenate([self.labels.xyxy, self.doubts.xyxy])
        class_id = np.concatenate([self.labels.class_id, self.doubts.class_id])
        crowd = (np.arange(len(xyxy)) >= len(self.labels)) & (not self.unsure)
        sample = Sample.from_boxes(self.file, self.name, self.size, xyxy, class_id)
        return replace(sample, crowd=crowd, model_labelled=True)


class ClassCounts(NamedTuple):
    """How many labels and doubts one class has in all pictures."""

    labels: int
    doubts: int

    @property
    def weak(self) -> bool:
        """Whether the model doubts at least as often as it labels."""
        return self.labels <= self.doubts


def doubt_share(calibrated: bool) -> float:
    """Return the share of the threshold from which a box is a doubt."""
    return CALIBRATED_DOUBT if calibrated else ZERO_SHOT_DOUBT


def propose(
    file: Path,
    name: str,
    size: Size,
    found: Detections,
    thresholds: Sequence[float],
    calibrated: bool,
) -> Proposal:
    """Sort one picture's boxes into labels and doubts. Each object gets one box and one class.

    A picture with no labels is unsure if it has doubts. Where scores are not `calibrated`, a far
    fainter trace is enough.
    """
    found = replace(found, xyxy=found.xyxy.clip(0, corner_scale(size)))
    found = found[(found.xyxy[:, 2:] - found.xyxy[:, :2]).min(axis=1) > 1]
    limit = np.array(thresholds)[found.class_id]
    over = found.confidence > limit
    labels = suppress(found[over], NMS_IOU, across_classes=True)
    doubts = found[~over & (found.confidence > doubt_share(calibrated) * limit)]
    smaller = np.minimum(box_area(doubts.xyxy)[:, None], box_area(labels.xyxy))
    apart = (pairwise_intersection(doubts.xyxy, labels.xyxy) < SHARED * smaller).all(axis=1)
    doubts = suppress(doubts[apart], NMS_IOU, across_classes=True)
    traces = found.confidence > (CALIBRATED_DOUBT if calibrated else QUIET) * limit
    return Proposal(file, name, size, labels, doubts, unsure=not len(labels) and bool(traces.any()))


def count_by_class(proposals: Iterable[Proposal], classes: Sequence[str]) -> dict[str, ClassCounts]:
    """Count the labels and doubts of each class."""
    counts = np.zeros((len(classes), 2), np.int64)
    for proposal in proposals:
        for column, boxes in enumerate((proposal.labels, proposal.doubts)):
            counts[:, column] += np.bincount(boxes.class_id, minlength=len(classes))
    return {name: ClassCounts(*row) for name, row in zip(classes, counts.tolist(), strict=True)}
