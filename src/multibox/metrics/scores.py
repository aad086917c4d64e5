"""All the scores of a set of detections."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from multibox.core.class_names import class_ids_in
from multibox.data.dataset import Sample
from multibox.detections import Detections
from multibox.metrics.calibration import calibration_error, outcomes
from multibox.metrics.coco import coco_precision
from multibox.metrics.operating_points import CalledEmpty, OperatingPoints, Target
from multibox.metrics.voc import Curve, best_f1, curves, mean_average_precision

MAX_THRESHOLD = 0.05
"""Results that were cut at a score above this have lost a part of their curves that matters."""
RULES = {
    "voc07_map": "IoU > 0.5, 11 recall points",
    "voc_map": "IoU > 0.5, area under the curve",
    "coco_ap": "COCO, IoU 0.5 to 0.95",
    "coco_ap50": "COCO, IoU 0.5",
    "coco_ap75": "COCO, IoU 0.75",
}


@dataclass(frozen=True)
class ClassScores:
    """One class's scores, `None` if it has no objects. The last three are at `best_threshold`."""

    objects: int
    voc07_ap: float | None
    voc_ap: float | None
    coco_ap: float | None
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class Scores:
    """A model's scores. Each is from 0 to 1, and a mean over the classes that have objects.

    Attributes:
        best_threshold: the score threshold with the best mean F1 at IoU 0.5.
        calibration_error: how far scores lie from the share of such boxes that are right. It is
            taken over all classes together, and lower is better.
        called_empty: the pictures with an object in which no box passes `best_threshold`.
        curves: by class name.
        thresholds: those that reach a recall or a precision, where one was asked for.
        cut_at: the score below which saved detections lack their boxes, if that can have lowered
            the figures. Each AP and `best_f1` is then only a lower bound.
        warnings: what a reader of the figures must know.
    """

    split: str
    pictures: int
    voc07_map: float
    voc_map: float
    coco_ap: float
    coco_ap50: float
    coco_ap75: float
    best_threshold: float
    best_f1: float
    calibration_error: float
    called_empty: CalledEmpty
    per_class: dict[str, ClassScores]
    curves: dict[str, Curve]
    thresholds: OperatingPoints | None = None
    cut_at: float | None = None
    warnings: tuple[str, ...] = ()

    def __repr__(self) -> str:
        figures = ", ".join(f"{name} {self.figure(name)}" for name in (*RULES, "best_f1"))
        return f"<Scores on {self.pictures:,} {self.split} pictures: {figures}>"

    def figure(self, name: str) -> str:
        """Format one of the overall figures, and mark a lower bound as such."""
        return f"{'' if self.cut_at is None else '>= '}{getattr(self, name):.3f}"

    def to_json(self) -> dict[str, Any]:
        """Return what `multibox eval --json` prints."""
        plain = {
            key: value for key, value in vars(self).items() if key not in ("curves", "thresholds")
        }
        plain["called_empty"] = asdict(self.called_empty)
        plain["per_class"] = {name: asdict(row) for name, row in self.per_class.items()}
        return plain | ({"thresholds": self.thresholds.to_json()} if self.thresholds else {})


def score(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    classes: Sequence[str],
    split: str = "",
    *,
    target: Target | None = None,
    min_score: float = 0,
) -> Scores:
    """Score each sample's detections in `found`, whose class ids index `classes`.

    `min_score` is the threshold with which saved detections were made.
    """
    found = [
        each[~np.isin(each.class_id, sample.unlabelled)] if sample.unlabelled else each
        for sample, each in zip(samples, found, strict=True)
    ]
    voc, coco = curves(samples, found), coco_precision(samples, found)
    unfound = any(curve.recall.max(initial=0) < 1 for curve in voc.values())
    cut_at = min_score if min_score > MAX_THRESHOLD and unfound else None
    threshold, f1 = best_f1(voc, cut_at or 0)
    by_name = {classes[class_id]: curve for class_id, curve in voc.items()}
    by_iou = np.mean(list(coco.values()) or [np.zeros(10)], axis=0)

    def row(class_id: int) -> ClassScores:
        coco_ap = float(coco[class_id].mean()) if class_id in coco else None
        if (curve := voc.get(class_id)) is None:
            return ClassScores(0, None, None, coco_ap, None, None, None)
        at_threshold = (float(value[0]) for value in curve.at(np.array([threshold])))
        return ClassScores(curve.objects, curve.voc07_ap, curve.voc_ap, coco_ap, *at_threshold)

    return Scores(
        split,
        len(samples),
        *mean_average_precision(voc),
        coco_ap=float(by_iou.mean()),
        coco_ap50=float(by_iou[0]),
        coco_ap75=float(by_iou[5]),
        best_threshold=threshold,
        best_f1=f1,
        calibration_error=calibration_error(*outcomes(samples, found)),
        called_empty=CalledEmpty.at(np.full(len(classes), threshold), samples, found),
        per_class={name: row(class_id) for class_id, name in enumerate(classes)},
        curves=by_name,
        thresholds=OperatingPoints.reaching(target, by_name, samples, found) if target else None,
        cut_at=cut_at,
    )


def in_classes(found: Detections, classes: Sequence[str]) -> Detections:
    """Renumber detections to index `classes` by name, and drop those of any other class."""
    ids = class_ids_in(found.classes, classes)[found.class_id]
    return Detections(found.xyxy, found.confidence, ids, tuple(classes))[ids >= 0]
