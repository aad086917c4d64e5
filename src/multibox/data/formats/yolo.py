"""YOLO and Darknet: one text file per picture, with a class index and fractions on each row."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import yaml

from multibox.core.errors import MultiboxError
from multibox.data.dataset import BROKEN, Dataset, Problem
from multibox.data.formats import yolo_config
from multibox.data.reading.inventory import Inventory, lying_under, suffix_of
from multibox.data.reading.labels import NO_CLASS_LIST, Box, Labels, Record, around, enclose, number
from multibox.data.reading.text import FIRST_LINE, NUMBER, read_text, short_number
from multibox.data.splits import with_validation

SIGNATURES = {
    ".txt": rf"{FIRST_LINE}{NUMBER}(?:[ \t,;]++{NUMBER}){{4}}",
    **dict.fromkeys(yolo_config.SUFFIXES, yolo_config.SIGNATURE),
}
MAX_FRACTION = 1.5


class _Row(NamedTuple):
    record: Record
    line: int
    name: str
    values: list[float]


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read YOLO labels and their YAML file, if any. A picture with no label file is background."""
    labels = Labels(unlabelled_is_background=True)
    configs = [file for file in files if suffix_of(file) in yolo_config.SUFFIXES]
    if configs:
        config = yolo_config.choose(configs, inventory)
        folders = yolo_config.add_splits(labels, config)
        mirrors = [_labels_of(folder) for folder in folders]
        inventory.include([*folders, *mirrors])
        texts = [f for f in inventory.label_files("yolo") if suffix_of(f) == ".txt"]
        in_splits = [file for group in lying_under(mirrors, texts) for file in group]
        files = list(dict.fromkeys([*in_splits, *texts]))
        inventory.used.update(files, (file for file, _ in labels.split_lists))
        if inventory.images:
            labels.split_folders.clear()
    else:
        config = yolo_config.above(files[0], inventory)
        if config.content:
            labels.notes.append(f"the classes are those of {config.file}")
        labels.split_lists = inventory.take_split_lists()
    names = yolo_config.class_names(config, inventory, labels.problems)

    rows: list[_Row] = []
    labels.read_each(files, partial(_read_file, labels, names, rows))
    _add_boxes(rows, config.has_keypoints, labels)
    if names is None and files:
        indices = {int(box.name) for record in labels.records for box in record.boxes}
        names = {index: str(index) for index in sorted(indices)}
        labels.problems.append(Problem(files[0], NO_CLASS_LIST))
    labels.classes = list(names.values()) if names else []
    return labels


def read_predictions(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read rows that end in a score. Indices serve as names, unless there is a class list."""
    configs = [file for file in files if suffix_of(file) in yolo_config.SUFFIXES]
    config = yolo_config.choose(configs, inventory) if configs else yolo_config.Config(files[0])
    names = yolo_config.class_names(config, inventory, []) or {}
    labels = Labels(unlabelled_is_background=True)
    labels.read_each((f for f in files if f not in configs), partial(_read_predicted, names))
    return labels


def _read_predicted(names: dict[int, str], file: Path) -> Iterator[Record]:
    record = Record(file, (file.stem,), normalised=True)
    for line, cells in _cells(file):
        index, *values = (number(cell, file, line) for cell in cells)
        if len(values) == 6 and values[5].is_integer() and values[5] >= 1:
            values.pop()  # A tracker puts its id after the score.
        score = values.pop() if len(values) % 2 else math.nan
        if len(values) < 4 or not index.is_integer() or max(values) > MAX_FRACTION:
            raise MultiboxError(
                f"{file}:{line}: expected a class index, a box or a polygon in fractions of the "
                "picture, and then the score"
            )
        corners = around(*values) if len(values) == 4 else enclose(values)
        record.boxes.append(Box(names.get(int(index), str(int(index))), corners, line, score=score))
    yield record


def _labels_of(pictures: Path) -> Path:
    parts = list(pictures.parts)
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            return Path(*parts[:index], "labels", *parts[index + 1 :])
    return pictures


def _cells(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not empty."""
    for line, text in enumerate(read_text(file).splitlines(), 1):
        cells = [cell.rstrip(",") for cell in text.partition("#")[0].replace(";", " ").split()]
        cells = [cell for cell in (cells[0].split(",") if len(cells) == 1 else cells) if cell]
        if cells:
            yield line, cells


def _read_file(
    labels: Labels, names: dict[int, str] | None, rows: list[_Row], file: Path
) -> Iterator[Record]:
    record = Record(file, (file.stem,), normalised=True)
    for line, cells in _cells(file):
        try:
            rows.append(_row(record, line, cells, names))
        except MultiboxError as error:
            labels.add_error(file, error)
    yield record


def _row(record: Record, line: int, cells: list[str], names: dict[int, str] | None) -> _Row:
    index, *values = (number(cell, record.file, line) for cell in cells)
    if len(values) < 4:
        cause = "expected a class index and 4 numbers, or a polygon"
    elif not index.is_integer() or index < 0 or (names is not None and index not in names):
        known = f"one of the {len(names)} classes, which count from 0" if names else "an index"
        cause = f"class {cells[0]} is not {known}"
    elif len(values) == 5 and values[0].is_integer() and max(values[1:]) <= MAX_FRACTION:
        cause = (
            "an extra whole number, perhaps a track id, comes before the box. Remove that column."
        )
    elif len(values) == 5 and values[4]:
        cause = (
            f"the extra value {values[4]:g} after the box may be an angle. Export rotated boxes as "
            "polygons (YOLO OBB). If it is a score or an id, remove that column."
        )
    elif any(abs(value) > MAX_FRACTION for value in values[:4]):
        cause = "these look like pixels. YOLO values are fractions of the picture."
    else:
        return _Row(record, line, names[int(index)] if names else str(int(index)), values)
    raise MultiboxError(f"{record.file}:{line}: {cause}")


def _add_boxes(rows: Sequence[_Row], has_keypoints: bool, labels: Labels) -> None:
    """Add each row's box. Long rows are polygons, unless all end in keypoints or attributes."""
    long = [row.values for row in rows if len(row.values) > 5]
    keypoints = has_keypoints or all(map(_ends_in_keypoints, long))
    attributes = not keypoints and all(map(_ends_in_attributes, long))
    ignored: dict[Path, int] = {}
    for record, line, name, values in rows:
        if len(values) > 5 and attributes:
            ignored.setdefault(record.file, line)
        if len(values) <= 5 or keypoints or attributes:
            record.boxes.append(Box(name, around(*values[:4]), line))
        elif len(values) % 2 or any(abs(value) > MAX_FRACTION for value in values):
            cause = (
                "the extra values after the first 4 numbers make no polygon. Remove them or, if "
                "they are keypoints, give kpt_shape in the YAML file."
            )
            labels.errors.append(Problem(record.file, BROKEN, cause, line))
        else:
            record.boxes.append(Box(name, enclose(values), line))
    kind = "extra values after the box, ignored"
    detail = "taken for attributes; export rotated boxes as polygons"
    labels.problems += [Problem(file, kind, detail, line) for file, line in ignored.items()]


def _starts_with_box(values: Sequence[float]) -> bool:
    return 0 < values[0] < 1 and 0 < values[1] < 1


def _ends_in_keypoints(values: Sequence[float]) -> bool:
    """Return whether a box is followed by each keypoint's x, y and visibility of 0, 1 or 2."""
    return _starts_with_box(values) and len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}


def _ends_in_attributes(values: Sequence[float]) -> bool:
    """Return whether a box is followed by whole numbers only, unlike a polygon's fractions."""
    return _starts_with_box(values) and all(value.is_integer() for value in values[4:])


def write(dataset: Dataset, out: Path) -> None:
    """Write `data.yaml`, and `labels/<split>` beside `images/<split>`.

    Ultralytics requires a `val`. Without one, two lists name the pictures that `train` would hold
    back, and the rest.
    """
    config = {"train": None, "val": None} | {split: f"images/{split}" for split in dataset.splits}
    if dataset.splits.get("train") and "val" not in dataset.splits:
        config |= yolo_config.HOLDOUT_LISTS
        held = with_validation(dataset).splits
        for split, name in yolo_config.HOLDOUT_LISTS.items():
            paths = (f"./images/train/{s.name}\n" for s in held.get(split, held["train"]))
            (out / name).write_text("".join(paths), encoding="utf-8")
    text = yaml.safe_dump({**config, "names": dataset.classes}, allow_unicode=True, sort_keys=False)
    (out / "data.yaml").write_text(text, encoding="utf-8")
    for split, samples in dataset.splits.items():
        folder = out / "labels" / split
        folder.mkdir(parents=True)
        for sample in samples:
            low, high = sample.xyxy[:, :2] / sample.size, sample.xyxy[:, 2:] / sample.size
            rows = zip(sample.class_id, (low + high) / 2, high - low, sample.crowd, strict=True)
            lines = (
                f"{index} {' '.join(short_number(v, 7) for v in (*centre, *size))}\n"
                for index, centre, size, crowd in rows
                if not crowd
            )
            (folder / f"{PurePosixPath(sample.name).stem}.txt").write_text("".join(lines))
