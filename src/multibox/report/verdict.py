"""How a run went, judged from its log."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from multibox.training.history import LogRow

BARELY_TRAINED = 100
"""In steps."""
LEAST_GAIN, LEAST_FALL = 0.01, 0.02
"""Smaller changes of `voc_map` make no trend, however smooth the curve."""
CLEAR_GAIN = 0.05
"""A curve that rises by this much has not levelled off, however noisy it is."""
MIN_EPOCHS_TO_LEVEL = 10
MAX_LOSS_GROWTH = 5
"""A healthy run's mean loss stays well under this multiple of its first step's."""
NEXT_TO_NOTHING = 0.05
WIDEST = 5
"""The most validations in a stretch. Fewer are taken where that is over a third of them all."""
SETTLING = 0.75
"""After this share of a run the learning rate is low, and even a short run's curve flattens."""


class Trend(Enum):
    """Each value is the heading of a report."""

    SHORT = "Too short to judge"
    IMPROVING = "Still improving"
    LEVEL = "Levelled off"
    OVERFITTING = "Overfitting"
    UNSTABLE = "Unstable"
    DIVERGING = "Learning rate too high"
    STUCK = "Not learning"


class Verdict(NamedTuple):
    """A trend, and a sentence with the figures that show it."""

    trend: Trend
    evidence: str


def judge_run(log: Sequence[LogRow], steps: int, first_loss: float | None = None) -> Verdict:
    """Compare the last stretch of validations with an earlier one, and with the best one.

    Single scores are too noisy for that: the highest of twenty is well above the last by chance.
    """
    rows = [row for row in log if row.voc_map is not None]
    highest = np.max([sum(row.losses.values()) for row in log], initial=0)
    if first_loss is not None and not highest <= MAX_LOSS_GROWTH * max(first_loss, 1):
        evidence = f"The training loss rose from {first_loss:.1f} to {highest:,.1f}."
        return Verdict(Trend.DIVERGING, evidence)
    if steps < BARELY_TRAINED:
        return Verdict(Trend.SHORT, f"The run ended at step {steps}, so it has barely trained.")
    if len(rows) < 3:
        return Verdict(Trend.SHORT, "It was validated under three times, which shows no trend.")
    scores, width = np.array([row.voc_map for row in rows], float), min(len(rows) // 3, WIDEST)
    means = np.convolve(scores, np.ones(width) / width, "valid")
    last, chance = len(means) - 1, 2 * _noise(scores) * (2 / width) ** 0.5
    early = sum(row.epoch <= SETTLING * rows[-1].epoch for row in rows)
    before, peak = max(min(last, early) - width, 0), int(means.argmax())

    def stretch(start: int) -> str:
        first, final = (format_epoch(rows[i].epoch) for i in (start, start + width - 1))
        when = f"over epochs {first} to {final}" if width > 1 else f"at epoch {first}"
        return f"{means[start]:.3f} {when}"

    if means[peak] - means[last] > max(LEAST_FALL, chance):
        losses = [sum(row.losses.values()) for row in rows]
        fell = sum(losses[last:]) <= sum(losses[peak : peak + width])
        return Verdict(
            Trend.OVERFITTING if fell else Trend.UNSTABLE,
            f"The validation voc_map fell from {stretch(peak)} to {stretch(last)}, while the "
            f"training loss {'kept falling' if fell else 'rose'}.",
        )
    change = f"from {stretch(before)} to {stretch(last)}"
    if means[last] - means[before] > np.clip(chance, LEAST_GAIN, CLEAR_GAIN):
        return Verdict(Trend.IMPROVING, f"The validation voc_map rose {change}.")
    if scores.max() < NEXT_TO_NOTHING:
        return Verdict(Trend.STUCK, f"The validation voc_map never passed {scores.max():.3f}.")
    if rows[-1].epoch < MIN_EPOCHS_TO_LEVEL:
        return Verdict(
            Trend.SHORT,
            f"The validation voc_map went {change}. After so few epochs, a curve flattens only "
            "because the learning rate has fallen to zero.",
        )
    return Verdict(Trend.LEVEL, f"The validation voc_map went {change}, which is no clear change.")


def format_epoch(epoch: float) -> str:
    """To a tenth, or to a hundredth within the first epoch."""
    return f"{round(epoch, 1 if epoch >= 1 else 2):g}"


def _noise(scores: np.ndarray) -> float:
    """The deviation of one score from a smooth curve, leaving out the steep first third."""
    bends = np.diff(scores[len(scores) // 3 :], 2)
    return float(np.sqrt(np.mean(bends**2) / 6)) if len(bends) >= 3 else 0.0
