"""A surface to draw on: an RGB image, or a video frame's own planes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageColor, ImageDraw

Box = tuple[int, int, int, int]


class Plane(NamedTuple):
    """An image that holds some of a picture's channels.

    Attributes:
        step: how many of the picture's pixels lie along each side of one of its own.
        weights: for a single channel, those of red, green and blue, and then a constant.
    """

    image: Image.Image
    step: int = 1
    weights: tuple[float, float, float, float] | None = None

    def ink(self, colour: str) -> int | str:
        """What a colour is in this plane."""
        if self.weights is None:
            return colour
        return round(float(np.dot(self.weights, (*ImageColor.getrgb(colour), 1))))


class Canvas:
    """Draws in place. Coordinates are the picture's pixels, and colours are as CSS writes them.

    Drawing on a frame's planes saves converting all its pixels to RGB and back.
    """

    def __init__(self, *planes: Image.Image | Plane) -> None:
        self.planes = [each if isinstance(each, Plane) else Plane(each) for each in planes]
        self.size = self.planes[0].image.size

    @classmethod
    def of_yuv(cls, planes: Sequence[Image.Image], red: float, blue: float) -> Self:
        """Wrap YUV 4:2:0 in video range. `red` and `blue` are their shares of the luma."""
        luma = np.array([red, 1 - red - blue, blue])
        rows: tuple[Any, ...] = (
            (*(219 / 255 * luma), 16),
            (*(112 / 255 * (np.array([0, 0, 1]) - luma) / (1 - blue)), 128),
            (*(112 / 255 * (np.array([1, 0, 0]) - luma) / (1 - red)), 128),
        )
        return cls(*map(Plane, planes, (1, 2, 2), rows))

    def rectangle(self, box: Sequence[float], colour: str, width: int) -> None:
        """Outline a box, on its inside."""
        for plane in self.planes:
            corners, pen = [each / plane.step for each in box], ImageDraw.Draw(plane.image)
            pen.rectangle(corners, outline=plane.ink(colour), width=math.ceil(width / plane.step))

    def line(self, points: Sequence[tuple[float, float]], colour: str, width: int) -> None:
        """Join the points."""
        for plane in self.planes:
            path, pen = (
                [(x / plane.step, y / plane.step) for x, y in points],
                ImageDraw.Draw(plane.image),
            )
            pen.line(path, plane.ink(colour), math.ceil(width / plane.step), "curve")

    def paste(self, patch: Image.Image, corner: tuple[int, int]) -> None:
        """Put an RGB image's top left corner there."""
        for image, step, weights in self.planes:
            own = patch.reduce(step).convert("L", weights) if weights else patch
            image.paste(own, (corner[0] // step, corner[1] // step))

    def flatten(self, box: Box) -> None:
        """Fill a box that lies in the picture with its average colour."""
        for image, step, _ in self.planes:
            left, top, right, bottom = box
            own = left // step, top // step, math.ceil(right / step), math.ceil(bottom / step)
            average = image.resize((1, 1), Image.Resampling.BOX, own).getpixel((0, 0))
            image.paste(average or 0, own)
