"""Looks at each labelled picture, and compares it with the size that its labels state."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from multibox.core.errors import MultiboxError
from multibox.core.spec import Size
from multibox.data.dataset import Problem
from multibox.data.dataset import unreadable as unreadable
from multibox.data.labels import Record
from multibox.media.images import Header, read_header, read_picture

DEEP_PICTURES_TRIED = 32
"""Each must be decoded, and one camera's pictures are all alike."""


def measure(records: Sequence[Record], problems: list[Problem]) -> Iterator[tuple[Record, Header]]:
    """The records whose picture opens and agrees with its stated size, each with its header."""
    for record in records:
        stated = stated_size(record)
        if record.picture is None:
            if stated:
                yield record, Header(stated, 1)
            continue
        try:
            header = read_header(record.picture)
        except MultiboxError as error:
            problems.append(unreadable(record.picture, error))
            continue
        turned = stated is not None and on_stored_pixels(stated, header)
        if turned and (record.upright or _fits_only_upright(record, header.size)):
            record.size = header.size
        elif stated and stated != header.size:
            (a, b), (width, height) = stated[::-1] if turned else stated, header.size
            sizes = f"{stated[0]}x{stated[1]}, but {record.picture.name} is {width}x{height}"
            if not record.normalised and not math.isclose(a / b, width / height, rel_tol=0.02):
                problems.append(Problem(record.file, "stated size is wrong, left out", sizes))
                continue
            kind = (
                "boxes turned with the picture" if turned else "stated size differs, boxes scaled"
            )
            problems.append(Problem(record.file, kind, sizes))
        yield record, header


def stated_size(record: Record) -> Size | None:
    """In whole pixels, if the labels state one that a picture could have."""
    width, height = record.size
    return (round(width), round(height)) if 1 <= width < 1e9 and 1 <= height < 1e9 else None


def on_stored_pixels(stated: Size, header: Header) -> bool:
    """Whether the stated size is the picture's before its EXIF turn."""
    return header.orientation > 4 and stated != header.size and stated == header.size[::-1]


def _fits_only_upright(record: Record, size: Size) -> bool:
    """Tools that run in a browser show the upright picture, and may still state the stored size."""
    right = max((box.corners[2] for box in record.boxes), default=0) / 1.02
    bottom = max((box.corners[3] for box in record.boxes), default=0) / 1.02
    return right <= size[0] and bottom <= size[1] and (right > size[1] or bottom > size[0])


def report_deep(headers: Mapping[Record, Header]) -> list[Problem]:
    """What the decoder finds odd in 16-bit pictures, such as a thermal camera's narrow range."""
    deep = [r.picture for r, header in headers.items() if header.deep and r.picture]
    problems: list[Problem] = []
    for picture in deep[:: math.ceil(len(deep) / DEEP_PICTURES_TRIED) or 1]:
        remarks: list[str] = []
        # A picture whose pixels are damaged is reported when all are decoded, before training.
        with suppress(MultiboxError):
            read_picture(picture, report=remarks.append)
        problems += [Problem(picture, "16-bit picture of low contrast", text) for text in remarks]
    return problems
