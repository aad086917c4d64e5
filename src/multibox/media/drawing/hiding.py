"""Removes what lies in boxes from a picture."""

import math
from collections.abc import Iterable

from PIL import Image

from multibox.core.boxes import Floats

MARGIN = 0.1
"""How far a box grows on each side, as a fraction of its size, since boxes often cut off edges."""


def hide(image: Image.Image, boxes: Iterable[Floats]) -> Image.Image:
    """Replace each box with its average colour, on the image itself.

    A Gaussian blur or a mosaic keeps enough to recover faces and text, above all over many frames.
    """
    for x0, y0, x1, y1 in (box.tolist() for box in boxes):
        across, down = MARGIN * (x1 - x0), MARGIN * (y1 - y0)
        left, top = max(math.floor(x0 - across), 0), max(math.floor(y0 - down), 0)
        right = min(math.ceil(x1 + across), image.width)
        bottom = min(math.ceil(y1 + down), image.height)
        if left < right and top < bottom:
            box = left, top, right, bottom
            average = image.resize((1, 1), Image.Resampling.BOX, box).getpixel((0, 0))
            image.paste(average or 0, box)
    return image
