"""The upright box around each kind of shape that labelling tools draw."""

import math
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from multibox.data.labels import Box, Corners

NOWHERE = (math.nan,) * 4


def enclose(points: Sequence[float]) -> Corners:
    """The box around the points x, y, x, y and so on."""
    if len(points) < 2 or any(map(math.isnan, points)):
        return NOWHERE
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, width: float, height: float) -> Corners:
    """The box with this centre and size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def from_corner(x: float, y: float, width: float, height: float) -> Corners:
    """The box with this top left corner and size."""
    return x, y, x + width, y + height


def rotated(corners: Corners, radians: float) -> Corners:
    """The box around one that is turned about its centre."""
    if not radians:
        return corners
    x0, y0, x1, y1 = corners
    w, h, cos, sin = x1 - x0, y1 - y0, abs(math.cos(radians)), abs(math.sin(radians))
    return around(x0 + w / 2, y0 + h / 2, w * cos + h * sin, w * sin + h * cos)


def ellipse(x: float, y: float, a: float, b: float, radians: float = 0) -> Corners:
    """The box around an ellipse with this centre and these radii."""
    cos, sin = math.cos(radians), math.sin(radians)
    return around(x, y, 2 * math.hypot(a * cos, b * sin), 2 * math.hypot(a * sin, b * cos))


def floats(values: Iterable[Any]) -> list[float]:
    """JSON values as numbers, where `null` is a missing one."""
    return [math.nan if value is None else float(value) for value in values]


def from_bbox(bbox: Any) -> Corners:
    """A JSON `bbox`, which is x, y, width and height: as a list, as text, or by name.

    Raises:
        ValueError: it is anything else. The message shows it.
    """
    try:
        if isinstance(bbox, dict):
            named = {key.lower(): value for key, value in bbox.items()}
            if "xmax" in named:
                x0, y0, x1, y1 = floats(named[key] for key in ("xmin", "ymin", "xmax", "ymax"))
                return x0, y0, x1, y1
            spellings = ("x", "left"), ("y", "top"), ("width", "w"), ("height", "h")
            return from_corner(*floats(named[a if a in named else b] for a, b in spellings))
        values = re.findall(r"[^\s,;\[\]()]+", bbox) if isinstance(bbox, str) else bbox
        return from_corner(*floats(values))
    except (TypeError, ValueError, KeyError):
        raise ValueError(f"the bbox {str(bbox)[:80]} is not [x, y, width, height]") from None


class Shape(NamedTuple):
    """A drawn shape's box, the group that it is in, and whether it was drawn as a rectangle."""

    box: Box
    group: Hashable | None
    is_rectangle: bool


def join_groups(shapes: Iterable[Shape]) -> list[Box]:
    """One box for the shapes of one class in one group, which are pieces of a part-hidden object.

    Several rectangles in a group stay apart, since each is already the box of a whole object.
    """
    groups: dict[Hashable, list[Shape]] = {}
    for index, shape in enumerate(shapes):
        key = index if shape.group is None else (shape.box.name, shape.group)
        groups.setdefault(key, []).append(shape)
    boxes = []
    for pieces in groups.values():
        if len(pieces) == 1 or sum(piece.is_rectangle for piece in pieces) > 1:
            boxes += [piece.box for piece in pieces]
        else:
            first = pieces[0].box
            corners = enclose([value for piece in pieces for value in piece.box.corners])
            boxes.append(Box(first.name, corners, first.line, first.difficult, score=first.score))
    return boxes
