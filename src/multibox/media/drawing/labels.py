"""Finds room for the labels of boxes, so that they cover neither one another nor an object."""

from collections.abc import Sequence

import numpy as np

from multibox.core.boxes import Floats, box_area, pairwise_intersection
from multibox.core.spec import Size

MAX_COVERED = 0.3
"""The share of any box that all labels together may cover."""


class LabelPlacer:
    """Places the labels of one picture. Ask for the most important labels first.

    Args:
        xyxy: `[N, 4]`, all the picture's boxes.
        size: the picture's width and height.
        line: the width of the boxes' outlines, which a label overlaps.
    """

    def __init__(self, xyxy: Floats, size: Size, line: int) -> None:
        self._xyxy, self._size, self._line = xyxy.astype(np.float64), size, line
        self._obstacles = np.vstack([self._xyxy, np.zeros_like(self._xyxy)])
        self._room = np.append(MAX_COVERED * box_area(self._xyxy), np.zeros(len(xyxy)))

    def place(self, row: int, size: Size, insist: bool = False) -> tuple[int, int] | None:
        """Return the top left corner for a box's label, or `None` if there is no room.

        With `insist`, it may cover boxes, though still no label.
        """
        spots = self._spots(self._xyxy[row].tolist(), size)
        (x0, y0), (x1, y1) = spots[:, :2].min(axis=0), spots[:, 2:].max(axis=0)
        left, top, right, bottom = self._obstacles.T
        near = np.flatnonzero((left < x1) & (right > x0) & (top < y1) & (bottom > y0))
        covered = pairwise_intersection(spots, self._obstacles[near])
        fits, count = covered <= self._room[near], len(self._xyxy)
        free = fits.all(axis=1)
        if insist and not free.any():
            free = fits[:, near >= count].all(axis=1)
        if not free.any():
            return None
        chosen = int(free.argmax())
        self._room[near] = (self._room[near] - covered[chosen]).clip(min=0)
        self._obstacles[count + row] = spots[chosen]
        return int(spots[chosen, 0]), int(spots[chosen, 1])

    def _spots(self, box: Sequence[float], size: Size) -> Floats:
        """List the places to try: above, inside and below the box, and then beside it."""
        (x0, y0, x1, y1), (width, height) = map(round, box), size
        tops = y0 - height + self._line, y0, y1 + 1 - self._line
        corners = [(left, top) for top in tops for left in (x0, x1 + 1 - width)]
        corners += [(x1, y0), (x0 - width, y0)]
        inside = np.minimum(corners, np.subtract(self._size, size)).clip(min=0)
        return np.hstack([inside, inside + size]).astype(np.float64)
