"""Whether one model is better than another, or only luckier with these pictures.

The test is a paired bootstrap. The pictures are drawn again, with replacement, many times over,
and every model is scored on the same draws. What makes a draw easy or hard then cancels out.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from multibox.core.boxes import Bools, Floats, Ints
from multibox.data.dataset import Sample
from multibox.detections import Detections
from multibox.metrics.scores import Scores
from multibox.metrics.voc import counted, ranked_by_class

DRAWS = 1000
MIN_PICTURES = 10
"""With objects in fewer pictures than this, a bootstrap's interval is far too narrow."""
BLOCK = 2_000_000
"""How many numbers an array of draws by detections may hold."""
BETTER, WORSE, UNCLEAR, TOO_FEW = "better", "worse", "no clear difference", "too few pictures"
CUT = "cut at other scores"


@dataclass(frozen=True)
class Difference:
    """One model's figure less the first model's, with its 95% interval if there can be one."""

    value: float
    interval: tuple[float, float] | None
    verdict: str

    @property
    def interval_text(self) -> str:
        """The interval as text for a table, which is empty if there is none."""
        return "{:+.3f} to {:+.3f}".format(*self.interval) if self.interval else ""


@dataclass(frozen=True)
class Differences:
    """How one model differs from the first. `per_class` compares each class's `voc07_ap`."""

    voc07_map: Difference
    voc_map: Difference
    per_class: dict[str, Difference]

    def without_verdicts(self) -> "Differences":
        """Drop the verdicts, since a higher score cut alone can make a file look worse."""
        per_class = {name: Difference(gap.value, None, CUT) for name, gap in self.per_class.items()}
        means = [Difference(gap.value, None, CUT) for gap in (self.voc07_map, self.voc_map)]
        return Differences(means[0], means[1], per_class)


@dataclass(frozen=True)
class Compared:
    """One model's part in a comparison.

    Attributes:
        milliseconds: the median time from a resized picture to its boxes, if the model was run.
        unknown_classes: those of the data that the model lacks, and so scores 0 on.
        difference: from the first model, which has none.
    """

    name: str
    scores: Scores
    milliseconds: float | None
    unknown_classes: list[str]
    difference: Differences | None

    def __repr__(self) -> str:
        verdict = f", {self.difference.voc07_map.verdict}" if self.difference else ""
        return f"<{self.name}: voc07_map {self.scores.figure('voc07_map')}{verdict}>"


@dataclass(frozen=True)
class Comparison:
    """Several models, scored on the same pictures."""

    models: list[Compared]

    def to_json(self) -> dict[str, Any]:
        """Return what `multibox eval -m A -m B --json` prints."""
        return {
            "models": [
                {
                    "name": each.name,
                    **each.scores.to_json(),
                    "milliseconds": each.milliseconds,
                    "unknown_classes": each.unknown_classes,
                    "difference": asdict(each.difference) if each.difference else None,
                }
                for each in self.models
            ]
        }


class AveragePrecisions(NamedTuple):
    """Both kinds of AP as `[draws, classes]`, with NaN where a draw lacks a class."""

    voc07: Floats
    voc: Floats


def differences(
    samples: Sequence[Sample], found: Sequence[Sequence[Detections]], classes: Sequence[str]
) -> list[Differences]:
    """Compare each later model with the first. `found` has each one's detections by sample."""
    count = len(samples)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)
    weights = np.vstack([np.ones(count), draws]).astype(np.float32)
    first, *others = (average_precisions(samples, each, len(classes), weights) for each in found)
    holds = _objects(samples, len(classes)) > 0
    pictures, in_all = holds.sum(axis=0), int(holds.any(axis=1).sum())
    return [
        Differences(
            _difference(_class_mean(other.voc07 - first.voc07), in_all),
            _difference(_class_mean(other.voc - first.voc), in_all),
            {
                classes[i]: _difference(other.voc07[:, i] - first.voc07[:, i], pictures[i])
                for i in np.flatnonzero(pictures).tolist()
            },
        )
        for other in others
    ]


def average_precisions(
    samples: Sequence[Sample], found: Sequence[Detections], classes: int, weights: Floats
) -> AveragePrecisions:
    """Compute AP as if each sample came as many times as `weights`, `[draws, samples]`, says.

    A box is right or wrong whatever other pictures are drawn, so boxes are matched only once.
    """
    objects = weights.astype(np.float64) @ _objects(samples, classes)
    result = np.zeros((2, *objects.shape))
    for class_id, ranked in ranked_by_class(samples, found).items():
        if not ranked.right.any():
            continue
        step = max(BLOCK // len(ranked.right), 1)
        for start in range(0, len(weights), step):
            rows = slice(start, start + step)
            result[:, rows, class_id] = _weighted(
                weights[rows][:, ranked.picture], ranked.right, objects[rows, class_id]
            )
    return AveragePrecisions(*np.where(objects > 0, result, np.nan))


def _weighted(times: Floats, right: Bools, objects: Floats) -> tuple[Floats, Floats]:
    """Return one class's two APs for each draw, from `[draws, detections]` repeat counts."""
    gained = times[:, right].astype(np.float64)
    hits, total = gained.cumsum(axis=1), objects.clip(min=1)[:, None]
    precision = hits / times.cumsum(axis=1)[:, right].clip(min=1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    # Each of the 11 recall points takes the envelope at the first box that reaches it.
    points = np.diff(10 * hits // total + 1, axis=1, prepend=0)
    return (envelope * points).sum(axis=1) / 11, (envelope * gained / total).sum(axis=1)


def _objects(samples: Sequence[Sample], classes: int) -> Ints:
    """Count the objects that are to be found, as `[samples, classes]`."""
    labelled = (sample.class_id[counted(sample)] for sample in samples)
    return np.array([np.bincount(ids, minlength=classes) for ids in labelled])


def _class_mean(values: Floats) -> Floats:
    scored = (~np.isnan(values)).sum(axis=1)
    return np.asarray(np.nansum(values, axis=1) / scored.clip(min=1))


def _difference(values: Floats, pictures: int) -> Difference:
    """Summarise a difference on the real pictures, `values[0]`, and on the draws after it."""
    if pictures < MIN_PICTURES:
        return Difference(float(values[0]), None, TOO_FEW)
    low, high = np.nanquantile(values[1:], [0.025, 0.975]).round(9).tolist()
    verdict = BETTER if low > 0 else WORSE if high < 0 else UNCLEAR
    return Difference(float(values[0]), (low, high), verdict)
