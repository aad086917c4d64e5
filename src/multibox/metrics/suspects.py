"""Labels that a model disagrees with, ranked by how likely it is that the label is at fault.

A suspicion runs from 0 to 1. It orders the three kinds on one list, and is not a probability.
The constants were chosen with `lite` on VOC2008 pictures that it had not learned from.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from multibox.core.boxes import Bools, Floats, box_area, pairwise_intersection, pairwise_iou
from multibox.core.nms import greedy_nms
from multibox.data.dataset import Sample
from multibox.detections import Detection, Detections
from multibox.metrics.errors import NEAR_IOU
from multibox.metrics.voc import MATCH_IOU

WRONG_CLASS, MISSING_BOX, LOOSE_BOX = "wrong class", "missing box", "loose box"
KINDS = (WRONG_CLASS, MISSING_BOX, LOOSE_BOX)
MIN_SUSPICION = 0.25

RIVAL_POWER = 0.7
"""This is under 1, since even a faint rival tells much where the labelled class is not seen."""
MIN_SUPPORT = 0.01
SEEN_NEARBY, LABELLED_NEARBY = 0.1, 0.05
"""Support for a label from its class elsewhere in the picture: objects of a kind come together."""
NEUTRAL_DOUBT = 2.0
"""Up to here, doubt about a label's class is as common among right labels as among wrong ones."""
NEUTRAL_SCORE = 1 / 3
"""Up to this score, a box that fits no label is no sign that a label is missing or loose."""
DOUBT_TO_LOOK_AGAIN = 1.25
MAX_CLOSE_UPS = 5
"""The limit on second looks at one picture, which bounds the time that a poor model takes."""
TIGHT_IOU, LOOSE_IOU = 0.75, 0.4
"""A label is not loose at the first IoU with the model's box, and fully so at the second."""

_Case = tuple[str, float, int | None, Detection]
"""A suspect's `kind`, `suspicion`, `index` and `found`."""


@dataclass(frozen=True)
class Suspect:
    """A label, or the lack of one, that the model disagrees with.

    Attributes:
        kind: one of `KINDS`.
        index: of the label among the sample's objects, or `None` for a missing box.
        label: that label's class name.
        found: the box that the model gives instead.
    """

    sample: Sample
    split: str
    kind: str
    suspicion: float
    index: int | None
    label: str | None
    found: Detection

    def __repr__(self) -> str:
        return f"<Suspect {self.sample.name}, {self.kind}: {self.advice}>"

    @property
    def advice(self) -> str:
        """What the model says, in a few words."""
        seen = f"{self.found.class_name} {self.found.confidence:.2f}"
        if self.kind == WRONG_CLASS:
            return f"labelled {self.label}, but looks like {seen}"
        return f"{seen} has no label" if self.kind == MISSING_BOX else f"{seen} has other edges"

    def to_json(self) -> dict[str, Any]:
        """Return an entry of `suspects` in `multibox check --json`."""
        labelled = None if self.index is None else self.sample.xyxy[self.index]
        return {
            "picture": str(self.sample.image),
            "split": self.split,
            "kind": self.kind,
            "suspicion": round(self.suspicion, 4),
            "label": self.label,
            "label_xyxy": None if labelled is None else _rounded(labelled),
            "found": self.found.class_name,
            "confidence": round(self.found.confidence, 4),
            "found_xyxy": _rounded(self.found.xyxy),
        }


class _Evidence(NamedTuple):
    """What one pass of the model shows of one label. A box weighs its score times its IoU.

    Attributes:
        own: the best for the labelled class.
        rivals: for each detection of another class that no other label accounts for.
    """

    own: float
    rivals: Floats
    found: Detections

    def by_class(self) -> Floats:
        best = np.zeros(len(self.found.classes))
        np.maximum.at(best, self.found.class_id, self.rivals)
        return best


class Disagreements:
    """Sets one picture's labels against a model's detections.

    Args:
        sample: the labels.
        found: down to a low score, with the data set's class ids. The scores should be those before
            calibration, which presses the faint ones to nearly 0.
        known: for each class, whether the model knows it. Labels of the others are never suspects.
    """

    def __init__(self, sample: Sample, found: Detections, known: Bools) -> None:
        self._sample = sample
        self._found = self._in_labelled_classes(found)
        usable = ~(sample.crowd | np.isin(sample.class_id, sample.unlabelled))
        self._checked = np.flatnonzero(known[sample.class_id] & usable).tolist()
        self._first = self._evidence(self._found, self._checked)

    def doubtful(self) -> list[int]:
        """Return the labels whose class is worth a second look, the most doubtful first."""
        doubts = {index: self._doubt(index, [look]) for index, look in self._first.items()}
        worth = [index for index, doubt in doubts.items() if doubt > DOUBT_TO_LOOK_AGAIN]
        return sorted(worth, key=lambda index: -doubts[index])[:MAX_CLOSE_UPS]

    def suspects(self, split: str, close_ups: Mapping[int, Detections]) -> list[Suspect]:
        """List the suspects. `close_ups` has second looks at labels, in the picture's pixels."""
        sample, classes = self._sample, self._found.classes
        cases = [*self._wrong_classes(close_ups), *self._loose_boxes(), *self._missing_boxes()]
        return [
            Suspect(
                sample, split, kind, float(suspicion), index,
                None if index is None else classes[sample.class_id[index]], found,
            )
            for kind, suspicion, index, found in cases
            if suspicion >= MIN_SUSPICION
        ]  # fmt: skip

    def _in_labelled_classes(self, found: Detections) -> Detections:
        return found[~np.isin(found.class_id, self._sample.unlabelled)]

    def _overlaps(self, found: Detections) -> tuple[Floats, Bools]:
        """Return, as `[labels, detections]`, the IoU and whether the class is the same."""
        same = self._sample.class_id[:, None] == found.class_id
        return pairwise_iou(self._sample.xyxy, found.xyxy), same

    def _evidence(self, found: Detections, labels: list[int]) -> dict[int, _Evidence]:
        iou, same = self._overlaps(found)
        weight = iou * found.confidence
        is_rival = ~same & (iou > (iou * same).max(axis=0, initial=0))
        own, rivals = (weight * same).max(axis=1, initial=0), weight * is_rival
        return {index: _Evidence(float(own[index]), rivals[index], found) for index in labels}

    def _doubt(self, index: int, looks: list[_Evidence]) -> float:
        """Divide the best rival class's evidence by the label's, each averaged over `looks`."""
        class_id, found = self._sample.class_id[index], self._found
        rival = np.mean([look.by_class() for look in looks], axis=0).max()
        nearby = SEEN_NEARBY * found.confidence[found.class_id == class_id].max(initial=0)
        nearby += LABELLED_NEARBY * (np.count_nonzero(self._sample.class_id == class_id) > 1)
        # The rest of the picture counts for less as the object itself becomes plain to see.
        support = np.mean([look.own for look in looks]) + MIN_SUPPORT + (1 - rival) * nearby
        return float(rival**RIVAL_POWER / support)

    def _wrong_classes(self, close_ups: Mapping[int, Detections]) -> Iterator[_Case]:
        for index, first in self._first.items():
            looks = [first]
            if index in close_ups:
                again = self._in_labelled_classes(close_ups[index])
                looks.append(self._evidence(again, [index])[index])
            if (doubt := self._doubt(index, looks)) > NEUTRAL_DOUBT:
                rival = np.sum([look.by_class() for look in looks], axis=0).argmax()
                best = max(looks, key=lambda look: look.by_class()[rival])
                row = int((best.rivals * (best.found.class_id == rival)).argmax())
                yield WRONG_CLASS, float(_beyond(doubt, NEUTRAL_DOUBT)), index, best.found[row]

    def _best_boxes(self) -> dict[int, int]:
        """Find for each label the likeliest box of its class, among those that fit it best."""
        iou, same = self._overlaps(self._found)
        own = iou * same
        fits_best = (own > NEAR_IOU) & (own == own.max(axis=0, initial=0))
        weight = np.where(fits_best, own * self._found.confidence, 0)
        return {
            index: int(weight[index].argmax()) for index in self._checked if weight[index].any()
        }

    def _loose_boxes(self) -> Iterator[_Case]:
        for index, row in self._best_boxes().items():
            found = self._found[row]
            [[iou]] = pairwise_iou(self._sample.xyxy[[index]], found.xyxy[None])
            looseness = np.interp(iou, (LOOSE_IOU, TIGHT_IOU), (1, 0))
            # A difficult object is often mostly hidden, and its edges are a matter of opinion.
            if not self._sample.difficult[index]:
                suspicion = float(_beyond(found.confidence, NEUTRAL_SCORE)) * looseness
                yield LOOSE_BOX, suspicion, index, found

    def _missing_boxes(self) -> Iterator[_Case]:
        sample, found = self._sample, self._found
        iou, same = self._overlaps(found)
        area = box_area(found.xyxy).clip(min=1e-9)
        inside = pairwise_intersection(sample.xyxy, found.xyxy) / area
        # A box within a label of its class may be a part of that object, and within a crowd it is.
        covered = (inside * same * np.where(sample.crowd, 2, 0.5)[:, None]).max(axis=0, initial=0)
        is_free = iou.max(axis=0, initial=0) <= MATCH_IOU
        suspicion = _beyond(found.confidence, NEUTRAL_SCORE) * (1 - covered) * is_free
        suspicion[list(self._best_boxes().values())] = 0
        rows = np.flatnonzero(suspicion >= MIN_SUSPICION)
        # One object may be found as two classes.
        for row in rows[greedy_nms(found.xyxy[rows], suspicion[rows], MATCH_IOU)].tolist():
            yield MISSING_BOX, suspicion[row], None, found[row]


def _beyond(evidence: Floats | float, neutral: float) -> Floats:
    """Map evidence to a suspicion, which is 0 up to `neutral` and then approaches 1."""
    return np.asarray(1 - (neutral / np.maximum(evidence, neutral)) ** 2)


def _rounded(xyxy: Floats) -> list[float]:
    return [round(value, 1) for value in xyxy.tolist()]
