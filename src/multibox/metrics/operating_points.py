"""For each class, the score threshold that reaches a wanted recall or precision, and its cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np

from multibox.core.boxes import Floats
from multibox.core.errors import MultiboxError
from multibox.core.thresholds import score_option
from multibox.data.dataset import Sample
from multibox.detections import Detections
from multibox.metrics.voc import Curve

STEPS = 1000
"""Thresholds are thousandths, so that the figure that is printed is the one that was measured."""
Z = 1.96
"""A 95% interval reaches this many standard deviations to each side."""
MIN_OBJECTS = 10
"""A threshold that is fitted to fewer objects than this is marked as a guess."""


@dataclass(frozen=True)
class Target:
    """The minimum recall or precision that each class should have."""

    measure: Literal["recall", "precision"]
    value: float

    def __post_init__(self) -> None:
        if not 0 < self.value <= 1:
            raise MultiboxError(f"--{self.measure} must be above 0 and at most 1, as in 0.95")

    @classmethod
    def asked(cls, recall: float | None, precision: float | None) -> Self | None:
        """Make a target from `--recall` or `--precision`, of which only one may be given."""
        if recall is not None and precision is not None:
            raise MultiboxError("give --recall or --precision, not both")
        if recall is not None:
            return cls("recall", recall)
        return None if precision is None else cls("precision", precision)


@dataclass(frozen=True)
class CalledEmpty:
    """How many `pictures`, of those `with_objects`, keep no box and so look empty."""

    pictures: int
    with_objects: int

    @classmethod
    def at(cls, thresholds: Floats, samples: Sequence[Sample], found: Sequence[Detections]) -> Self:
        """Count them at a threshold for each class id. Even a false box keeps a picture."""
        seen = [
            (each.confidence > thresholds.astype(each.confidence.dtype)[each.class_id]).any()
            for sample, each in zip(samples, found, strict=True)
            if len(sample.xyxy)
        ]
        return cls(len(seen) - int(sum(seen)), len(seen))

    def __str__(self) -> str:
        share = self.pictures / max(self.with_objects, 1)
        return (
            f"{self.pictures:,} of the {self.with_objects:,} pictures with an object ({share:.1%}) "
            "would be called empty"
        )


@dataclass(frozen=True)
class OperatingPoint:
    """How one class fares above one threshold.

    Attributes:
        reached: whether the target is met. If no threshold meets it, this is the nearest.
        false_boxes: the number of boxes that find no object.
        missed: the number of objects that no box finds.
        objects: the number that there are to find.
        interval: the 95% interval of the target's measure, which is wide for a rare class.
    """

    threshold: float
    reached: bool
    precision: float
    recall: float
    false_boxes: int
    missed: int
    objects: int
    interval: tuple[float, float]

    @property
    def remark(self) -> str:
        """Why the threshold may disappoint, if there is a reason."""
        remarks = [] if self.reached else ["out of reach"]
        if self.objects < MIN_OBJECTS:
            remarks.append(f"only {self.objects} object{'s' if self.objects > 1 else ''}")
        return ", ".join(remarks)


@dataclass(frozen=True)
class OperatingPoints:
    """The thresholds that reach a target.

    Attributes:
        per_class: for each class that has objects, or `None` if none of them is ever found.
        called_empty: the pictures with an object in which no box passes these thresholds.
    """

    target: Target
    per_class: dict[str, OperatingPoint | None]
    called_empty: CalledEmpty

    @classmethod
    def reaching(
        cls,
        target: Target,
        curves: Mapping[str, Curve],
        samples: Sequence[Sample],
        found: Sequence[Detections],
    ) -> Self:
        """Find the thresholds from each class's curve, and the detections behind the curves."""
        points = {name: operating_point(curve, target) for name, curve in curves.items()}
        own = (points.get(name) for name in found[0].classes)
        thresholds = np.array([point.threshold if point else 1 for point in own])
        return cls(target, points, CalledEmpty.at(thresholds, samples, found))

    def __repr__(self) -> str:
        return f"<Thresholds for a {self.target.measure} of {self.target.value:g}: {self.option}>"

    @property
    def score(self) -> dict[str, float]:
        """The thresholds, as `Detector` and `export` take them."""
        return {name: point.threshold for name, point in self.per_class.items() if point}

    @property
    def option(self) -> str:
        """The thresholds, as `--score` takes them."""
        return score_option(self.score)

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON, and under `score` the text for `--score`."""
        return asdict(self) | {"score": self.option}


def operating_point(curve: Curve, target: Target) -> OperatingPoint | None:
    """Choose, of the thresholds that meet the target, the best by the other measure."""
    if not curve.recall.any():
        return None
    # Nothing is known of the boxes that score less than any which was seen, and 0 would pass all.
    lowest = max(math.ceil(float(curve.confidence[-1]) * STEPS) - 1, 1)
    thresholds = np.arange(lowest, STEPS) / STEPS
    precision, recall, _ = curve.at(thresholds.astype(curve.confidence.dtype))
    if not recall.any():
        return None
    aimed, other = (recall, precision) if target.measure == "recall" else (precision, recall)
    best = np.flatnonzero(aimed >= min(target.value, aimed.max()))
    for measure in (other, aimed):
        best = best[measure[best] == measure[best].max()]
    # The middle of a plateau is safer than its edge.
    place = best[len(best) // 2]
    hits = round(recall[place] * curve.objects)
    boxes = round(hits / precision[place])
    return OperatingPoint(
        threshold=float(thresholds[place]),
        reached=bool(aimed[place] >= target.value),
        precision=float(precision[place]),
        recall=float(recall[place]),
        false_boxes=boxes - hits,
        missed=curve.objects - hits,
        objects=curve.objects,
        interval=wilson_interval(hits, curve.objects if target.measure == "recall" else boxes),
    )


def wilson_interval(hits: int, trials: int) -> tuple[float, float]:
    """Return the 95% interval of a share (Wilson, 1927), which also holds for shares near 1."""
    centre, reach = hits + Z**2 / 2, Z * math.sqrt(hits * (trials - hits) / trials + Z**2 / 4)
    return (centre - reach) / (trials + Z**2), min((centre + reach) / (trials + Z**2), 1.0)
