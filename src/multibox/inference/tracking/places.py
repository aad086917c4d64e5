"""The geometry of counting lines and zones, in pixels of the upright picture."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from multibox.core.errors import MultiboxError
from multibox.core.spec import Size

Point = tuple[float, float]
Coordinates = str | Sequence[float] | Sequence[Sequence[float]]
"""Points as `"x1,y1,x2,y2"`, as `(x1, y1, x2, y2)` or as `[(x1, y1), (x2, y2)]`."""


class Place:
    """A line or zone. `name` is its kind and number, such as `line 1`."""

    kind = ""
    form = ""

    def __init__(self, number: int, coordinates: Coordinates) -> None:
        self.name = f"{self.kind} {number}"
        self._label = f"{self.kind} {coordinates}"
        try:
            values = coordinates.split(",") if isinstance(coordinates, str) else coordinates
            rows = np.array(values, float).reshape(-1, 2)
        except (ValueError, TypeError):
            rows = np.zeros((0, 2))
        self.points: list[Point] = [(x, y) for x, y in rows.tolist()]
        if not (np.isfinite(rows).all() and self._has_shape()):
            raise MultiboxError(f"{self._label}: write it as {self.form}")
        if abs(rows).max() <= 1:
            raise MultiboxError(f"{self._label}: write it in pixels, not as fractions")

    def _has_shape(self) -> bool:
        raise NotImplementedError

    def check_within(self, size: Size, source: object) -> None:
        """Refuse a place that lies beside the picture, where it could count nothing."""
        if (np.min(self.points, 0) >= size).any() or (np.max(self.points, 0) <= 0).any():
            raise MultiboxError(
                f"{source}: {self._label} lies outside its {size[0]}x{size[1]} pixels. "
                "Measure from the top left corner."
            )


class Line(Place):
    """A segment. Crossings are named as they look, whichever end is given first.

    Attributes:
        directions: `left` and `right` if it is nearer to upright, and else `up` and `down`.
        normal: the unit vector across it, towards `directions[1]`.
    """

    kind, form = "line", "two different points, X1,Y1,X2,Y2"

    def __init__(self, number: int, coordinates: Coordinates) -> None:
        super().__init__(number, coordinates)
        (x0, y0), (x1, y1) = self.points
        x, y = y1 - y0, x0 - x1
        upright = abs(x) >= abs(y)
        length = math.copysign(math.hypot(x, y), x if upright else y)
        self.directions = ("left", "right") if upright else ("up", "down")
        self.normal = x / length, y / length

    def _has_shape(self) -> bool:
        return len(self.points) == len(set(self.points)) == 2

    def distance(self, point: Point) -> float:
        """From the endless line, and positive to its right or below it."""
        x, y = self.points[0]
        return (point[0] - x) * self.normal[0] + (point[1] - y) * self.normal[1]

    def is_crossed(self, before: Point, after: Point) -> bool:
        """Whether a step from one side to the other passes between the line's ends."""
        first, second = (_turn(before, after, end) for end in self.points)
        return first * second <= 0


class Zone(Place):
    """A polygon, which need not be convex."""

    kind, form = "zone", "three or more corners that enclose an area, X1,Y1,X2,Y2,X3,Y3..."

    def _has_shape(self) -> bool:
        return any(_turn(self.points[0], a, b) for a, b in pairwise(self.points))

    def _edges(self) -> list[tuple[Point, Point]]:
        return list(pairwise([*self.points, self.points[0]]))

    def contains(self, point: Point) -> bool:
        """By the even-odd rule."""
        level = [(a, b) for a, b in self._edges() if (a[1] > point[1]) != (b[1] > point[1])]
        return sum(_turn(a, b, point) * (b[1] - a[1]) > 0 for a, b in level) % 2 == 1

    def distance(self, point: Point) -> float:
        """From the nearest edge."""
        return min(_from_segment(point, a, b) for a, b in self._edges() if a != b)


def _turn(a: Point, b: Point, c: Point) -> float:
    """Its sign tells on which side of the way from `a` to `b` the point `c` lies."""
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def _from_segment(point: Point, a: Point, b: Point) -> float:
    x, y = b[0] - a[0], b[1] - a[1]
    share = min(max(((point[0] - a[0]) * x + (point[1] - a[1]) * y) / (x * x + y * y), 0), 1)
    return math.dist(point, (a[0] + share * x, a[1] + share * y))
