"""A few colours of each box, which tell two objects apart where their positions cannot."""

import numpy as np

from multibox.core.boxes import Floats, Pixels

BANDS = 4
"""A box is read in this many bands from top to bottom, such as head, coat, hips and legs."""
_DOWN, _ACROSS = np.linspace(0.125, 0.875, 4 * BANDS), np.linspace(0.3, 0.7, 6)
"""The points that are read. They keep clear of the box's sides, which show mostly background."""
_TO_LUMA_AND_CHROMA = np.array([[0.26, -0.3, 0.88], [0.5, -0.58, -0.74], [0.1, 0.88, -0.14]])
"""BT.601 with the chroma doubled, since light and shade change that less than the luma."""
MEMORY_SECONDS = 1.0


def colours_in(pixels: Pixels, boxes: Floats) -> Floats:
    """The `[N, 3 * BANDS]` mean colours of `[N, 4]` corners, given as fractions of the picture."""
    height, width = pixels.shape[:2]
    x0, y0, x1, y1 = boxes.T[..., None]
    rows = (height * (y0 + _DOWN * (y1 - y0))).astype(int).clip(0, height - 1)
    columns = (width * (x0 + _ACROSS * (x1 - x0))).astype(int).clip(0, width - 1)
    read = pixels[rows[:, :, None], columns[:, None]]
    bands = read.reshape(len(boxes), BANDS, _DOWN.size * _ACROSS.size // BANDS, 3).mean(axis=2)
    return np.reshape(bands @ _TO_LUMA_AND_CHROMA, (len(boxes), 3 * BANDS))


def colour_distances(a: Floats, b: Floats) -> Floats:
    """The `[M, N]` root mean square differences between two sets of colours, in levels of 255."""
    squares = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T
    return np.asarray(np.sqrt(squares.clip(min=0) / a.shape[1]))


class Appearance:
    """A running mean of an object's `colours`. A weak box may be half hidden, and counts less."""

    def __init__(self) -> None:
        self.colours, self._weight = np.zeros(3 * BANDS), 0.0

    def add(self, colours: Floats, confidence: float, seconds: float) -> None:
        """Take in a box's colours, which stand for so many seconds of video."""
        self._weight = self._weight * np.exp(-seconds / MEMORY_SECONDS) + confidence**2
        self.colours = self.colours + (colours - self.colours) * confidence**2 / self._weight
