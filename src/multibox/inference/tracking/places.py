"""The geometry of counting lines and zones, in pixels of the upright picture."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import combinations, pairwise
from typing import Self

import numpy as np

from multibox.core.errors import MultiboxError
from multibox.core.spec import Size

Point = tuple[float, float]
Coordinates = str | Sequence[float] | Sequence[Sequence[float]]
"""Points as `"x1,y1,x2,y2"`, `"name=x1,y1,x2,y2"`, `(x1, y1, x2, y2)` or `[(x1, y1), (x2, y2)]`."""
Places = Sequence[Coordinates] | Mapping[str, Coordinates]
"""Several lines or several zones, as a list or by name."""

MAX_FRACTION = 2
"""A place whose numbers are all under this is in fractions, which may overshoot the frame."""


class Place:
    """A line or zone. `name` is the user's, or else its kind and number, such as `line 1`."""

    kind = ""
    form = ""

    def __init__(self, name: str, coordinates: Coordinates) -> None:
        self._label = f"{self.kind} {coordinates}"
        if isinstance(coordinates, str) and "=" in coordinates:
            name, _, coordinates = coordinates.rpartition("=")
        self.name = name.strip()
        if not (self.name and self.name.isprintable()):
            raise MultiboxError(f"{self._label!r}: give it a name on one line, as in door=...")
        try:
            values = coordinates.split(",") if isinstance(coordinates, str) else coordinates
            rows = np.array(values, float).reshape(-1, 2)
        except (ValueError, TypeError):
            rows = np.zeros((0, 2))
        self.points: list[Point] = [(x, y) for x, y in rows.tolist()]
        if not (np.isfinite(rows).all() and self._has_shape()):
            raise MultiboxError(f"{self._label}: write it as {self.form}")
        is_small = abs(rows).max(axis=0) < MAX_FRACTION
        self._is_fractions = bool(is_small.all())
        if not self._is_fractions and (rows[:, is_small] % 1).any():
            raise MultiboxError(f"{self._label}: write it all in pixels, or all in fractions")

    @classmethod
    def several(cls, places: Places) -> list[Self]:
        """Those that have no name are numbered by their position."""
        if isinstance(places, Mapping):
            return [cls(str(name), each) for name, each in places.items()]
        listed = [places] if isinstance(places, str) else places
        return [cls(f"{cls.kind} {number}", each) for number, each in enumerate(listed, 1)]

    def _has_shape(self) -> bool:
        raise NotImplementedError

    def placed(self, size: Size) -> Self:
        """In the pixels of a video whose first frame has this size. It must reach into them."""
        place = self.scaled(*size) if self._is_fractions else copy(self)
        if (np.min(place.points, 0) >= size).any() or (np.max(place.points, 0) <= 0).any():
            raise MultiboxError(
                f"{self._label} lies outside its {size[0]}x{size[1]} pixels. "
                "Measure from the top left corner, or in fractions of the frame."
            )
        return place

    def scaled(self, x_scale: float, y_scale: float) -> Self:
        """The same place in a picture that has been resized by these factors."""
        place = copy(self)
        place.points = [(x * x_scale, y * y_scale) for x, y in self.points]
        return place


def check_names(places: Sequence[Place]) -> None:
    """Refuse two places of one name, whose counts could not be told apart."""
    for name, count in Counter(place.name for place in places).items():
        if count > 1:
            raise MultiboxError(f"{count} places are named {name}. Give each its own name.")


class Line(Place):
    """A segment. Crossings are named as they look, whichever end is given first.

    Attributes:
        directions: `left` and `right` if it is nearer to upright, and else `up` and `down`.
        normal: the unit vector across it, towards `directions[1]`.
    """

    kind, form = "line", "two different points, X1,Y1,X2,Y2"
    directions: tuple[str, str]
    normal: Point

    def placed(self, size: Size) -> Self:
        """Only here does it get its directions, since the slope of fractions follows the size."""
        line = super().placed(size)
        (x0, y0), (x1, y1) = line.points
        x, y = y1 - y0, x0 - x1
        upright = abs(x) >= abs(y)
        length = math.copysign(math.hypot(x, y), x if upright else y)
        line.directions = ("left", "right") if upright else ("up", "down")
        line.normal = x / length, y / length
        return line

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

    def __init__(self, name: str, coordinates: Coordinates) -> None:
        super().__init__(name, coordinates)
        if any(_cross(*a, *b) for a, b in combinations(self._edges(), 2)):
            # The corners of a convex shape, such as a rectangle's in reading order, have only one
            # outline. Any other corners have several.
            x, y = np.mean(self.points, axis=0)
            ring = sorted(set(self.points), key=lambda p: math.atan2(p[1] - y, p[0] - x))
            if any(_turn(ring[i - 2], ring[i - 1], ring[i]) < 0 for i in range(len(ring))):
                raise MultiboxError(
                    f"{self._label}: its sides cross. List the corners in order around it."
                )
            self.points = ring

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

    def share_inside(self, before: Point, after: Point) -> float:
        """How much of a step between two points outside it lies inside, from 0 to 1."""
        # As in `contains`, a corner that lies on the step's way counts as being to one side of it.
        cuts = []
        for a, b in self._edges():
            if (_turn(before, after, a) > 0) != (_turn(before, after, b) > 0):
                near, far = _turn(a, b, before), _turn(a, b, after)
                cuts.append(min(max(near / (near - far), 0), 1) if near != far else 0)
        cuts.sort()
        return sum(cuts[1::2]) - sum(cuts[::2])


def _turn(a: Point, b: Point, c: Point) -> float:
    """Its sign tells on which side of the way from `a` to `b` the point `c` lies."""
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def _cross(a: Point, b: Point, c: Point, d: Point) -> bool:
    """Whether the segments `ab` and `cd` pass through each other. Touching is not enough."""
    return _turn(a, b, c) * _turn(a, b, d) < 0 and _turn(c, d, a) * _turn(c, d, b) < 0


def _from_segment(point: Point, a: Point, b: Point) -> float:
    x, y = b[0] - a[0], b[1] - a[1]
    share = min(max(((point[0] - a[0]) * x + (point[1] - a[1]) * y) / (x * x + y * y), 0), 1)
    return math.dist(point, (a[0] + share * x, a[1] + share * y))
