"""Average precision as the PASCAL VOC development kit defines it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from multibox.core.boxes import Bools, Floats, Ints, box_area, pairwise_intersection, pairwise_iou
from multibox.data.dataset import Sample
from multibox.detections import Detections

MATCH_IOU = 0.5
FALSE, IGNORED = -1, -2
BLOCK = 256
"""How many detections are set against a picture's objects at once, which bounds the memory."""


class Overlaps(NamedTuple):
    """Pairs of a detection and an object, as their indices, with the IoU of each pair."""

    detection: Ints
    object: Ints
    iou: Floats

    def best(self, among: Bools, detections: int) -> Ints:
        """Return for each detection the object of highest IoU `among` these pairs, or -1."""
        detection, objects = self.detection[among], self.object[among]
        order = np.lexsort((objects, -self.iou[among]))
        rows, first = np.unique(detection[order], return_index=True)
        best = np.full(detections, -1)
        best[rows] = objects[order[first]]
        return best


def overlaps(sample: Sample, found: Detections, min_iou: float) -> Overlaps:
    """Find the pairs of any classes with an IoU of `min_iou` or more. Crowds are in none."""
    boxes, truth = found.xyxy.astype(np.float64), sample.xyxy
    from_top, parts = np.argsort(boxes[:, 1]), []
    for start in range(0, len(boxes) or 1, BLOCK):
        rows = from_top[start : start + BLOCK]
        top, bottom = boxes[rows, 1].min(initial=np.inf), boxes[rows, 3].max(initial=-np.inf)
        near = np.flatnonzero((truth[:, 3] > top) & (truth[:, 1] < bottom) & ~sample.crowd)
        iou = pairwise_iou(boxes[rows], truth[near])
        row, column = np.nonzero(iou >= min_iou)
        parts.append((rows[row], near[column], iou[row, column]))
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def share_in_crowd(sample: Sample, found: Detections) -> Floats:
    """Return the largest share of each detection's area that lies in one crowd of its class."""
    boxes, shared = found.xyxy.astype(np.float64), np.zeros(len(found))
    for index in np.flatnonzero(sample.crowd):
        inside = pairwise_intersection(boxes, sample.xyxy[[index]])[:, 0]
        shared = np.maximum(shared, inside * (found.class_id == sample.class_id[index]))
    return np.asarray(shared / box_area(boxes).clip(min=1e-12))


def counted(sample: Sample) -> Bools:
    """Mark the objects to find: all but difficult ones, crowds and partly labelled classes."""
    counts = ~(sample.difficult | sample.crowd)
    return counts & ~np.isin(sample.class_id, sample.unlabelled) if sample.unlabelled else counts


def match_detections(sample: Sample, found: Detections) -> Ints:
    """Return for each detection the index of the object that it finds, `FALSE` or `IGNORED`.

    A detection is tried against the object of its class that it overlaps most. The most confident
    to pass gets the object, and the rest are false. It is ignored where that object is difficult,
    or where it would be false but lies mostly inside a crowd of its class, or where its class is
    not labelled in this picture.
    """
    matches = np.where(np.isin(found.class_id, sample.unlabelled), IGNORED, FALSE)
    if not len(sample.xyxy):
        return matches
    pairs = overlaps(sample, found, MATCH_IOU)
    same = found.class_id[pairs.detection] == sample.class_id[pairs.object]
    best = pairs.best(same & (pairs.iou > MATCH_IOU), len(found))
    close = best >= 0
    order = np.argsort(-found.confidence, kind="stable")
    claims = order[close[order]]
    winners = claims[np.unique(best[claims], return_index=True)[1]]
    matches[winners] = best[winners]
    matches[close & ~counted(sample)[best]] = IGNORED
    if sample.crowd.any():
        matches[(matches == FALSE) & (share_in_crowd(sample, found) > MATCH_IOU)] = IGNORED
    return matches


@dataclass(frozen=True)
class Curve:
    """One class's precision and recall after each detection, from the most confident down."""

    objects: int
    confidence: Floats
    precision: Floats
    recall: Floats

    def __repr__(self) -> str:
        return f"<Curve of {len(self.recall):,} detections and {self.objects:,} objects>"

    @classmethod
    def of(cls, objects: int, confidence: Floats, right: Bools) -> Self:
        """Make a curve from detections sorted by falling score, and whether each is right."""
        hits = np.cumsum(right)
        return cls(objects, confidence, hits / np.arange(1, len(right) + 1), hits / objects)

    @property
    def envelope(self) -> Floats:
        """The best precision at each recall or beyond."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def precision_at(self, recalls: Floats) -> Floats:
        """Return the envelope at these recalls, which is 0 at any that is never reached."""
        return np.append(self.envelope, 0)[np.searchsorted(self.recall, recalls)]

    @property
    def voc07_ap(self) -> float:
        """The mean of the envelope at the recalls 0, 0.1, ... 1."""
        return float(self.precision_at(np.arange(11) / 10).mean())

    @property
    def voc_ap(self) -> float:
        """The area under the whole envelope."""
        return float(self.envelope @ np.diff(self.recall, prepend=0))

    def at(self, thresholds: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the precision, recall and F1 of the detections above each threshold."""
        kept = np.searchsorted(-self.confidence, -thresholds)
        precision, recall = np.append(0, self.precision)[kept], np.append(0, self.recall)[kept]
        return precision, recall, 2 * precision * recall / np.maximum(precision + recall, 1e-12)


class Ranked(NamedTuple):
    """One class's detections that count, from the most confident down.

    Attributes:
        objects: how many there are to find.
        picture: the index of each detection's sample.
    """

    objects: int
    confidence: Floats
    right: Bools
    picture: Ints


def ranked_by_class(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[int, Ranked]:
    """Match and rank the detections of each class id that has objects to find."""
    matches = np.concatenate([match_detections(*pair) for pair in zip(samples, found, strict=True)])
    confidence = np.concatenate([each.confidence for each in found])
    class_id = np.concatenate([each.class_id for each in found])
    picture = np.repeat(np.arange(len(found)), [len(each) for each in found])
    order = np.argsort(-confidence, kind="stable")
    order = order[matches[order] != IGNORED]
    labelled = np.concatenate([sample.class_id[counted(sample)] for sample in samples])
    result = {}
    for number, objects in zip(*np.unique(labelled, return_counts=True), strict=True):
        rows = order[class_id[order] == number]
        right = matches[rows] >= 0
        result[int(number)] = Ranked(int(objects), confidence[rows], right, picture[rows])
    return result


def curves(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[int, Curve]:
    """Return the precision-recall curve of each class id that has objects to find."""
    by_class = ranked_by_class(samples, found).items()
    return {i: Curve.of(each.objects, each.confidence, each.right) for i, each in by_class}


def mean_average_precision(by_class: dict[int, Curve]) -> tuple[float, float]:
    """Return `voc07_map` and `voc_map`. Both are 0 where no class is scored."""
    count = max(len(by_class), 1)
    return (
        sum(curve.voc07_ap for curve in by_class.values()) / count,
        sum(curve.voc_ap for curve in by_class.values()) / count,
    )


def best_f1(by_class: dict[int, Curve], min_score: float = 0) -> tuple[float, float]:
    """Return the score threshold, in hundredths, with the best mean F1, and that F1.

    Where the boxes under `min_score` are unknown, so is the F1 at lower thresholds.
    """
    thresholds = np.arange(np.clip(np.ceil(100 * min_score) - 1, 5, 95), 96) / 100
    f1 = np.zeros_like(thresholds)
    for curve in by_class.values():
        f1 += curve.at(thresholds)[2] / len(by_class)
    # The middle of a plateau is safer than its edge.
    best = np.flatnonzero(f1 == f1.max())
    return float(thresholds[best[len(best) // 2]]), float(f1.max())
