"""Whether scores can be read as probabilities, and the mapping that makes them so."""

from collections.abc import Sequence

import numpy as np

from multibox.core.boxes import Bools, Floats
from multibox.core.spec import Calibration
from multibox.data.dataset import Sample
from multibox.detections import Detections
from multibox.metrics.voc import IGNORED, match_detections

BINS = 10
MIN_MEASURED_SCORE = 0.2
"""The calibration error is that of the boxes which score above this."""
MIN_FITTED_SCORE = 0.15
"""Boxes that score less are so many that they would decide the fit, and few users look at them."""
STIFFNESS = 2.0
"""How strongly the fit is drawn towards no change. A handful of boxes then moves scores little."""
SLOPES = (0.25, 4.0)
"""A steeper mapping would round high scores to 1 in float32, and so lose their order."""


def outcomes(samples: Sequence[Sample], found: Sequence[Detections]) -> tuple[Floats, Bools]:
    """Return the score of every box that counts under the VOC rules, and whether it is right."""
    matches = np.concatenate([match_detections(*pair) for pair in zip(samples, found, strict=True)])
    scores = np.concatenate([each.confidence for each in found]).astype(np.float64)
    return scores[matches != IGNORED], matches[matches != IGNORED] >= 0


def calibration_error(scores: Floats, right: Bools) -> float:
    """Return the expected calibration error, which is 0 where there are no boxes.

    Boxes are sorted into ten bins of scores, each 0.1 wide. The error is the gap between a bin's
    mean score and its share of right boxes, averaged over the bins by their number of boxes.
    """
    scores, right = scores[scores > MIN_MEASURED_SCORE], right[scores > MIN_MEASURED_SCORE]
    bins = np.minimum(scores * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, scores - right)).sum() / max(len(scores), 1))


def fit_calibration(scores: Floats, right: Bools) -> Calibration:
    """Fit a logistic regression of `right` on the log-odds of the scores (Platt, 1999)."""
    scores, right = scores[scores > MIN_FITTED_SCORE], right[scores > MIN_FITTED_SCORE]
    clipped = scores.clip(max=1 - 1e-6)
    inputs = np.column_stack([np.log(clipped / (1 - clipped)), np.ones_like(scores)])
    fitted = unchanged = np.array([1.0, 0.0])
    for _ in range(100):
        predicted = (1 + np.tanh(inputs @ fitted / 2)) / 2
        gradient = inputs.T @ (predicted - right) + STIFFNESS * (fitted - unchanged)
        curvature = (inputs.T * predicted * (1 - predicted)) @ inputs + STIFFNESS * np.eye(2)
        step = np.linalg.solve(curvature, gradient)
        if not SLOPES[0] <= fitted[0] - step[0] <= SLOPES[1] and fitted[0] in SLOPES:
            step = np.array([0, gradient[1] / curvature[1, 1]])  # Only the shift can still move.
        # Newton's steps are cut short, since a full one can overshoot far from the solution.
        fitted = fitted - step / max(1, 4 * np.abs(step).max())
        fitted[0] = fitted[0].clip(*SLOPES)
    return Calibration(round(float(fitted[0]), 4), round(float(fitted[1]), 4))
