"""The one place where labels are compared with their pictures and mended, in any format."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from multibox.core.boxes import Bools, Floats, box_area, corner_scale
from multibox.core.class_names import class_key
from multibox.core.errors import MultiboxError
from multibox.core.spec import Size
from multibox.data.dataset import Problem, Sample, unreadable
from multibox.data.reading.labels import Labels, Record
from multibox.media.images import Header, read_header, read_picture, turn_boxes

NOT_CLASSES = frozenset({"", "background", "_background_", "__background__", "__ignore__"})
SLIGHTLY_OUTSIDE = 0.02
"""A box that overhangs by less than this share of the picture is clipped without a report."""
DEEP_PICTURES_TRIED = 32
"""Only so many 16-bit pictures are decoded, since one camera's pictures are all alike."""


def merge_classes(labels: Labels) -> tuple[list[str], dict[str, int]]:
    """Return the classes, and the index that each spelling means, which is -1 for no class."""
    uses = Counter([box.name for record in labels.records for box in record.boxes])
    # Of the spellings that no list declares, the most used comes first and so names the class.
    undeclared = sorted(
        uses.keys() - set(labels.classes), key=lambda s: (_tidy(s).casefold(), -uses[s], s)
    )
    found = [*dict.fromkeys(labels.classes), *undeclared]
    classes: list[str] = []
    by_key: dict[str, int] = dict.fromkeys(NOT_CLASSES, -1)
    index, respelled = {}, {}
    for spelling in found:
        name = _tidy(spelling)
        index[spelling] = by_key.setdefault(class_key(name), len(classes))
        if index[spelling] == len(classes):
            classes.append(name)
        elif index[spelling] >= 0 and name != classes[index[spelling]]:
            respelled[spelling] = classes[index[spelling]]
    if respelled and labels.records:
        labels.problems += _respellings(labels.records, respelled)
    return classes, index


def _respellings(records: Sequence[Record], respelled: Mapping[str, str]) -> Iterator[Problem]:
    """Report each file that uses another spelling of a class, at its first use there."""
    lines: dict[str, dict[Path, int | None]] = {spelling: {} for spelling in respelled}
    for record in records:
        for box in record.boxes:
            if box.name in lines:
                lines[box.name].setdefault(record.file, box.line)
    for spelling, kept in respelled.items():
        name = _tidy(spelling)
        same = name.casefold() == kept.casefold()
        kind = "names differ only in case" if same else "VOC's and COCO's names for one class"
        for file, line in (lines[spelling] or {records[0].file: None}).items():
            yield Problem(file, f"{kind}, joined", f"{name!r} and {kept!r}", line)


def measure(records: Sequence[Record], problems: list[Problem]) -> Iterator[tuple[Record, Header]]:
    """Yield each record whose picture opens and agrees with its stated size, with its header."""
    for record in records:
        stated = record.stated_size
        if record.picture is None:
            if stated:
                yield record, Header(stated, 1)
            continue
        try:
            header = read_header(record.picture)
        except MultiboxError as error:
            problems.append(unreadable(record.picture, error))
            continue
        turned = stated is not None and _on_stored_pixels(stated, header)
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


def _on_stored_pixels(stated: Size, header: Header) -> bool:
    """Return whether the stated size is the picture's before its EXIF rotation."""
    return header.orientation > 4 and stated != header.size and stated == header.size[::-1]


def _fits_only_upright(record: Record, size: Size) -> bool:
    """Detect upright boxes beside a stored size, as tools that run in a browser write them."""
    right = max((box.corners[2] for box in record.boxes), default=0) / 1.02
    bottom = max((box.corners[3] for box in record.boxes), default=0) / 1.02
    return right <= size[0] and bottom <= size[1] and (right > size[1] or bottom > size[0])


def report_deep(headers: Mapping[Record, Header]) -> list[Problem]:
    """Report what is odd in 16-bit pictures, such as a thermal camera's narrow range."""
    deep = [r.picture for r, header in headers.items() if header.deep and r.picture]
    problems: list[Problem] = []
    for picture in deep[:: math.ceil(len(deep) / DEEP_PICTURES_TRIED) or 1]:
        remarks: list[str] = []
        # A picture whose pixels are damaged is reported when all are decoded, before training.
        with suppress(MultiboxError):
            read_picture(picture, report=remarks.append)
        problems += [Problem(picture, "16-bit picture of low contrast", text) for text in remarks]
    return problems


def build_samples(
    headers: Mapping[Record, Header], class_index: dict[str, int], problems: list[Problem]
) -> dict[Record, Sample]:
    """Make a sample of each record. All boxes are mended together, in arrays."""
    measured = list(headers.items())
    boxes = [box for record, _ in measured for box in record.boxes]
    counts = [len(record.boxes) for record, _ in measured]
    owner = np.repeat(np.arange(len(measured)), counts)
    xyxy = np.fromiter(chain.from_iterable(b.corners for b in boxes), np.float64).reshape(-1, 4)
    class_id = np.array([class_index[box.name] for box in boxes], np.int64)
    keep = np.ones(len(boxes), bool)

    def report(rows: Bools | np.bool_, kind: str, drop: bool = False) -> None:
        for row in np.flatnonzero(rows & keep):
            box, record = boxes[row], measured[owner[row]][0]
            values = ", ".join(f"{value:g}" for value in box.corners)
            detail = f"{box.name.strip()!r} at {values} in {record.names[0]}"
            problems.append(Problem(record.file, kind, detail, box.line))
        if drop:
            keep[rows] = False

    # The object of such a box is in the picture, though its class or its place is unknown.
    missing = ~(np.abs(xyxy) < 1e9).all(axis=1)
    lost = {r: _without_box(r) for r in headers if r.boxless or r.marked}
    for row in np.flatnonzero(np.where(class_id < 0, (xyxy > 0).any(axis=1), missing)):
        lost.setdefault(measured[owner[row]][0], []).append(boxes[row].name)

    report(class_id < 0, "box with no class name, or named background, dropped", drop=True)
    report(missing, "box with a missing number, dropped", drop=True)
    xyxy[~keep] = 0
    reversed_ = (xyxy[:, 2] < xyxy[:, 0]) | (xyxy[:, 3] < xyxy[:, 1])
    _refuse_misread(xyxy[keep], reversed_[keep], [measured[i][0] for i in owner[keep][:1]])
    report(reversed_, "corners reordered")
    xyxy = np.sort(xyxy.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    report(box_area(xyxy) == 0, "box with no width or height, dropped", drop=True)
    xyxy[:, :2] -= np.array([record.first_pixel for record in headers])[owner, None]

    ends = np.cumsum(counts)
    area = np.array([box.area for box in boxes], np.float64)
    for (record, header), start, end in zip(measured, ends - counts, ends, strict=True):
        if record.normalised or record.stated_size not in (None, header.size):
            xyxy[start:end] = _onto_picture(xyxy[start:end], record, header)
            area[start:end] = np.nan
    limits = np.array([corner_scale(header.size) for _, header in measured], np.float64)[owner]
    clipped = xyxy.clip(0, limits)
    overhangs = (abs(xyxy - clipped) > 1 + SLIGHTLY_OUTSIDE * limits).any(axis=1)
    assumed = np.array([record.size_assumed for record in headers])[owner] & keep
    if assumed.any():
        file = measured[owner[assumed][0]][0].file
        _refuse_corners(xyxy[assumed], limits[assumed], overhangs[assumed], file)
    report(box_area(clipped) == 0, "box outside the picture, dropped", drop=True)
    report(overhangs, "box clipped")
    # Dropping a copy would change the scores from those that other tools give on the same labels.
    report(_repeats(np.column_stack([xyxy, class_id, owner])), "the same box twice, both kept")

    columns: tuple[np.ndarray, ...] = (
        clipped,
        class_id,
        np.array([box.difficult for box in boxes], bool),
        np.array([box.crowd for box in boxes], bool),
        np.where((area > 0) & np.isfinite(area), area, box_area(clipped)),
    )
    cuts = [0, *np.cumsum(np.bincount(owner[keep], minlength=len(measured))).tolist()]
    kept = [column[keep] for column in columns]
    per_picture = ([column[start:end] for column in kept] for start, end in pairwise(cuts))
    samples = {
        r: Sample(path := _path(r), path.name, h.size, xyxy, ids, hard, crowd, area, r.source_id)
        for (r, h), (xyxy, ids, hard, crowd, area) in zip(measured, per_picture, strict=True)
    }
    by_key = {class_key(_tidy(name)): index for name, index in class_index.items() if index >= 0}
    for record, names in lost.items():
        keys = {class_key(_tidy(name)) for name in names}
        unlabelled = {index for key, index in by_key.items() if key in keys or "" in keys}
        samples[record] = replace(samples[record], unlabelled=tuple(sorted(unlabelled)))
    return samples


def _without_box(record: Record) -> list[str]:
    """List the classes of objects with no box. A point beside a box of its class is not one."""
    marked = set(record.marked) - {box.name for box in record.boxes}
    return [name for name in (*record.boxless, *marked) if name.strip()]


def _repeats(rows: Floats) -> Bools:
    """Mark the rows that equal an earlier one. Sorting by a hash beats sorting by all columns."""
    mixed = (rows * np.pi ** np.arange(rows.shape[1])).sum(axis=1)
    order, repeats = mixed.argsort(kind="stable"), np.zeros(len(rows), bool)
    ties = np.flatnonzero(np.diff(mixed[order]) == 0)
    earlier, later = order[ties], order[ties + 1]
    repeats[later] = (rows[earlier] == rows[later]).all(axis=1)
    return repeats


def _refuse_misread(xyxy: Floats, reversed_: Bools, first: Sequence[Record]) -> None:
    """Refuse boxes if most are odd, since the numbers must then mean something else."""
    if reversed_.sum() > max(len(xyxy) / 2, 1):
        raise MultiboxError(
            f"{first[0].file}: {reversed_.sum():,} of {len(xyxy):,} boxes end before they start. "
            "The last two numbers are probably a width and a height, where corners are expected."
        )
    if len(xyxy) and not first[0].normalised and xyxy.max() <= 1 and (xyxy % 1).any():
        raise MultiboxError(
            f"{first[0].file}: every box lies within one pixel. The numbers are probably fractions "
            "of the picture, where this format has pixels."
        )


def _refuse_corners(xyxy: Floats, limits: Floats, overhangs: Bools, file: Path) -> None:
    """Refuse assumed widths and heights that often overhang, where as corners all would fit."""
    last_two = xyxy[:, 2:] - xyxy[:, :2]
    fit = (last_two > xyxy[:, :2]) & (last_two <= limits[:, 2:] + 1)
    if len(xyxy) > 1 and fit.all() and overhangs.mean() >= 0.1:
        raise MultiboxError(
            f"{file}: {overhangs.sum():,} of {len(xyxy):,} boxes leave the picture. The last two "
            "numbers are probably a corner, where a width and a height are expected."
        )


def _onto_picture(xyxy: Floats, record: Record, header: Header) -> Floats:
    stated = record.stated_size or header.size
    fractions = xyxy if record.normalised else xyxy / corner_scale(stated)
    if _on_stored_pixels(stated, header):
        return turn_boxes(fractions * corner_scale(stated), header)
    return np.asarray(fractions * corner_scale(header.size))


def _path(record: Record) -> Path:
    """Return the picture's path or, if it is missing, where its name points."""
    return record.picture or record.file.parent / record.names[0].replace("\\", "/").lstrip("/")


def _tidy(name: str) -> str:
    words = unicodedata.normalize("NFC", name).split()
    # The two joiners are invisible, but they are part of Persian and Indic spelling.
    return "".join(c for c in " ".join(words) if c.isprintable() or c in "\u200c\u200d")
