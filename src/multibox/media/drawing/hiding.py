"""Removes what lies in boxes from a picture."""

import math
from collections.abc import Iterable

from multibox.core.boxes import Floats
from multibox.media.drawing.canvas import Canvas

MARGIN = 0.1
"""How far a box grows on each side, as a fraction of its size, since boxes often cut off edges."""


def hide(canvas: Canvas, boxes: Iterable[Floats]) -> None:
    """Replace each box with its average colour.

    A Gaussian blur or a mosaic keeps enough to recover faces and text, above all over many frames.
    """
    for x0, y0, x1, y1 in (box.tolist() for box in boxes):
        across, down = MARGIN * (x1 - x0), MARGIN * (y1 - y0)
        left, top = max(math.floor(x0 - across), 0), max(math.floor(y0 - down), 0)
        right = min(math.ceil(x1 + across), canvas.size[0])
        bottom = min(math.ceil(y1 + down), canvas.size[1])
        if left < right and top < bottom:
            canvas.flatten((left, top, right, bottom))
