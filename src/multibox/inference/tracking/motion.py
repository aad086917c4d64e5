"""A constant-velocity Kalman filter for one box, in seconds and in units of the box's own size.

The four coordinates (centre and size) are independent and have the same noise, so they share one
2x2 covariance. The noise is BoT-SORT's (Aharon et al., 2022), turned from frames at 30 fps to time.
"""

import numpy as np

from multibox.core.boxes import Floats

MEASUREMENT_VARIANCE = (1 / 20) ** 2
POSITION_VARIANCE_PER_SECOND = 30 * (1 / 20) ** 2
VELOCITY_VARIANCE_PER_SECOND = 30 * (30 / 160) ** 2
FIRST_VELOCITY_VARIANCE = 8.0**2
"""Nothing is known of a new object's speed. A car on a main road goes 8 lengths in a second."""


class Motion:
    """Where a box is and how it moves.

    Attributes:
        box: the centre's x and y, the width and the height.
        variance: of each of those.
    """

    def __init__(self, box: Floats) -> None:
        self.box, self._velocity = box.copy(), np.zeros(4)
        self.variance, self._covariance = MEASUREMENT_VARIANCE, 0.0
        self._velocity_variance = FIRST_VELOCITY_VARIANCE

    def predict(self, moving: float, seconds: float) -> None:
        """Let `seconds` pass, of which the box is taken to have been `moving` for some."""
        smallest = self.box[2:] / 2
        self.box = self.box + moving * self._velocity
        np.maximum(self.box[2:], smallest, out=self.box[2:])
        drift = seconds * self._velocity_variance
        self.variance += seconds * (2 * self._covariance + drift + POSITION_VARIANCE_PER_SECOND)
        self._covariance += drift
        self._velocity_variance += seconds * VELOCITY_VARIANCE_PER_SECOND

    def correct(self, box: Floats, doubt: float) -> None:
        """Take in a measurement, whose error is taken to be `doubt` times the usual one."""
        total, error = self.variance + MEASUREMENT_VARIANCE * doubt**2, box - self.box
        gain, velocity_gain = self.variance / total, self._covariance / total
        self.box = self.box + gain * error
        self._velocity = self._velocity + velocity_gain * error
        self._velocity_variance -= velocity_gain * self._covariance
        self.variance *= 1 - gain
        self._covariance *= 1 - gain

    def hold_size(self) -> None:
        """Stop growing or shrinking. A box shrinks as its object goes behind something."""
        self._velocity[2:] = 0


def to_centres(xyxy: Floats) -> Floats:
    """From corners to the centre and the size."""
    return np.concatenate([(xyxy[..., :2] + xyxy[..., 2:]) / 2, xyxy[..., 2:] - xyxy[..., :2]], -1)


def to_corners(boxes: Floats) -> Floats:
    """From the centre and the size to corners."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], -1)
