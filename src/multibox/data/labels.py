"""Labels as the files state them. Readers make these; pairing and repair make them a `Dataset`."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from multibox.core.errors import MultiboxError, first_line
from multibox.data.dataset import BROKEN, Problem

ERRORS_SHOWN = 10
READ_ERRORS = (MultiboxError, LookupError, TypeError, ValueError, AttributeError, OverflowError)
"""What a reader raises on a file that is not laid out as its format says."""
ONLY_CLASS = "object"
"""The class of every box in labels that name no classes."""
NO_AREA = "point or line, left out"
NO_BOX = "object with no box or polygon, left out"
NO_CLASS_LIST = "no class list, so indices serve as names"
Corners = tuple[float, float, float, float]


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


@dataclass
class Labels:
    """All that a reader found.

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
    """A number with a decimal point or comma."""
    if text is None or not text.strip():
        return blank
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise MultiboxError(f"{file}:{line}: {text.strip()[:40]!r} is not a number") from None


def flag(value: object) -> bool:
    """Yes or no, as files spell it."""
    return bool(value) and str(value).strip().lower() in {"1", "1.0", "1,0", "true", "yes"}


def class_name(value: object) -> str:
    """A JSON value as a class name. `null` is no name, and `3.0` is the same as `3`."""
    if isinstance(value, list | dict):
        raise TypeError(f"a class must be a name or a number, not {str(value)[:40]}")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def score_of(value: object) -> float:
    """A stated score as a number. Anything else is NaN, since labels may have words there."""
    try:
        return float(str(value).replace(",", ".")) if value is not None else math.nan
    except ValueError:
        return math.nan
