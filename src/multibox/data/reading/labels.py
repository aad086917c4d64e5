"""Labels as the files state them, and the upright box around each shape that tools draw.

Readers make these; pairing and repair make them a `Dataset`.
"""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from multibox.core.errors import MultiboxError, first_line
from multibox.core.spec import Size
from multibox.data.dataset import BROKEN, Problem

ERRORS_SHOWN = 10
READ_ERRORS = (MultiboxError, LookupError, TypeError, ValueError, AttributeError, OverflowError)
"""What a reader raises on a file that is not laid out as its format says."""
ONLY_CLASS = "object"
"""The class of every box in labels that name no classes."""
NO_AREA = "point or line, left out"
NO_BOX = "object with no box or polygon, left out"
NO_CLASS_LIST = "no class list, so indices serve as names"
UNSURE = "unsure"
"""A draft's extra split, whose boxes are only proposals until a person confirms them."""
Corners = tuple[float, float, float, float]
NOWHERE = (math.nan,) * 4


class Box(Struct, gc=False):
    """A box as its file states it: the corners may be reversed, outside the picture or NaN.

    Only a model's predictions have a `score`.
    """

    name: str
    corners: Corners
    line: int | None = None
    difficult: bool = False
    crowd: bool = False
    area: float = math.nan
    score: float = math.nan


@dataclass(slots=True, eq=False)
class Record:
    """What one label file says of one picture.

    Attributes:
        file: the label file.
        names: what the picture may be called, the most trusted first.
        size: the stated width and height.
        normalised: whether corners are fractions of that size.
        first_pixel: 1 where a box's low corner counts pixels from 1.
        upright: whether the boxes are known to be drawn on the upright picture, whatever the size.
        size_assumed: whether the file leaves unsaid that boxes end in a width and a height.
        split: the split that the file gives it, in the file's own word.
        picture: where it was found, once paired.
        boxless: the class of each object that is stated with no box.
        marked: the class of each point, line or brush stroke.
    """

    file: Path
    names: Sequence[str]
    boxes: list[Box] = field(default_factory=list)
    size: tuple[float, float] = (0, 0)
    normalised: bool = False
    first_pixel: int = 0
    upright: bool = False
    size_assumed: bool = False
    split: str | None = None
    source_id: int | str | None = None
    picture: Path | None = None
    boxless: tuple[str, ...] = ()
    marked: tuple[str, ...] = ()

    @property
    def stated_size(self) -> Size | None:
        """`size` in whole pixels, if it is one that a picture could have."""
        width, height = self.size
        return (round(width), round(height)) if 1 <= width < 1e9 and 1 <= height < 1e9 else None


@dataclass
class Labels:
    """Everything that the reader of one format found.

    Attributes:
        classes: the names that the files declare, in their order.
        errors: what cannot be read without guessing. The rest of such a file is still read.
        unpaired: a report on each record that found no picture of its own.
        withheld: records that the reader has reported and left out, such as a draft's unsure ones.
        notes: choices that the reader made, which are no faults of the files.
        unlabelled_is_background: whether a picture with no label file has no objects.
        split_lists: files that list a split's pictures, each with the split's name.
        split_folders: folders that hold a split's pictures, each with the split's name.
    """

    records: list[Record] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    class_source_ids: dict[str, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    errors: list[Problem] = field(default_factory=list)
    unpaired: list[Problem] = field(default_factory=list)
    withheld: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unlabelled_is_background: bool = False
    split_lists: list[tuple[Path, str]] = field(default_factory=list)
    split_folders: list[tuple[Path, str]] = field(default_factory=list)

    def read_each(self, files: Iterable[Path], read: Callable[[Path], Iterable[Record]]) -> None:
        """Add the records of every file, and an error for each file that cannot be read."""
        for file in files:
            try:
                self.records.extend(read(file))
            except READ_ERRORS as error:
                self.add_error(file, error)
                self.withheld.append(Record(file, (file.stem,)))

    def add_error(self, file: Path, error: Exception) -> None:
        """Keep one of `READ_ERRORS` as a problem, with the line that its message names."""
        line, cause = None, str(error)
        if isinstance(error, KeyError):
            cause = f"the field {error} is missing"
        elif not isinstance(error, MultiboxError):
            cause = f"a field holds the wrong kind of value ({first_line(error)})"
        elif place := re.match(r"(?::(\d+))?: ", rest := cause.removeprefix(str(file))):
            line, cause = int(place[1]) if place[1] else None, rest[place.end() :]
        self.errors.append(Problem(file, BROKEN, cause, line))

    def raise_errors(self) -> None:
        """Raise one error that names the first few, if there are any."""
        lines = [f"{error.place}: {error.detail}" for error in self.errors[:ERRORS_SHOWN]]
        if (more := len(self.errors) - ERRORS_SHOWN) > 0:
            lines.append(f"and {more:,} more. multibox check lists them all.")
        if lines:
            raise MultiboxError("\n".join(lines))


def number(text: str | None, file: Path, line: int | None, blank: float = math.nan) -> float:
    """Parse a number with a decimal point or comma. An empty cell gives `blank`."""
    if text is None or not text.strip():
        return blank
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise MultiboxError(f"{file}:{line}: {text.strip()[:40]!r} is not a number") from None


def flag(value: object) -> bool:
    """Parse yes or no, in the ways that files spell them."""
    return bool(value) and str(value).strip().lower() in {"1", "1.0", "1,0", "true", "yes"}


def class_name(value: object) -> str:
    """Convert a JSON value to a class name. `null` is no name, and `3.0` is the same as `3`."""
    if isinstance(value, list | dict):
        raise TypeError(f"a class must be a name or a number, not {str(value)[:40]}")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def score_of(value: object) -> float:
    """Parse a stated score. Anything but a number is NaN, since labels may have words there."""
    try:
        return float(str(value).replace(",", ".")) if value is not None else math.nan
    except ValueError:
        return math.nan


def enclose(points: Sequence[float]) -> Corners:
    """Return the box around the points x, y, x, y and so on."""
    if len(points) < 2 or any(map(math.isnan, points)):
        return NOWHERE
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, width: float, height: float) -> Corners:
    """Return the box with this centre and size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def from_corner(x: float, y: float, width: float, height: float) -> Corners:
    """Return the box with this top left corner and size."""
    return x, y, x + width, y + height


def rotated(corners: Corners, radians: float) -> Corners:
    """Return the upright box around one that is turned about its centre."""
    if not radians:
        return corners
    x0, y0, x1, y1 = corners
    w, h, cos, sin = x1 - x0, y1 - y0, abs(math.cos(radians)), abs(math.sin(radians))
    return around(x0 + w / 2, y0 + h / 2, w * cos + h * sin, w * sin + h * cos)


def ellipse(x: float, y: float, a: float, b: float, radians: float = 0) -> Corners:
    """Return the box around an ellipse with this centre and these radii."""
    cos, sin = math.cos(radians), math.sin(radians)
    return around(x, y, 2 * math.hypot(a * cos, b * sin), 2 * math.hypot(a * sin, b * cos))


def floats(values: Iterable[Any]) -> list[float]:
    """Convert JSON values to numbers, and `null` to NaN."""
    return [math.nan if value is None else float(value) for value in values]


def from_bbox(bbox: Any) -> Corners:
    """Parse a JSON `bbox`, which is x, y, width and height: as a list, as text, or by name.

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
    """Join the shapes of one class in one group, the pieces of a part-hidden object, in a box.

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
