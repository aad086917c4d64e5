"""Hugging Face's image folder: a `metadata.jsonl` with a line of `objects` for each picture."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from multibox.core.errors import MultiboxError, first_line
from multibox.data.dataset import BROKEN, Problem
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import (
    NO_CLASS_LIST,
    ONLY_CLASS,
    Box,
    Labels,
    Record,
    class_name,
    flag,
    from_bbox,
)
from multibox.data.reading.text import json_key, read_text
from multibox.data.splits import split_word

SIGNATURES = {
    ".jsonl": rf"(?s)\A(?=.*?{json_key('file_name')}).*?{json_key('bbox', 'bboxes', 'boxes')}"
}
BOX_KEYS = ("bbox", "bboxes", "boxes")
CLASS_KEYS = (
    "category_name", "category", "categories", "label", "labels", "class", "classes", "category_id",
)  # fmt: skip


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read boxes as x, y, width and height in pixels, as in Hugging Face's own guides."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels))
    names = {box.name for record in labels.records for box in record.boxes} - {""}
    if names and all(name.isdecimal() for name in names):
        labels.classes = sorted(names, key=lambda name: (len(name), name))
        labels.problems.append(Problem(files[0], NO_CLASS_LIST))
    return labels


def _read_file(labels: Labels, file: Path) -> Iterator[Record]:
    lines = read_text(file).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for line, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            item = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise MultiboxError(
                f"{file}:{line}: expected one whole JSON object on each line ({first_line(error)})"
            ) from error
        try:
            boxes = [_box(one, line) for one in _objects(item.get("objects", item) or [])]
        except ValueError as error:
            labels.errors.append(Problem(file, BROKEN, str(error), line))
            boxes = []
        name, split = str(item["file_name"]), split_word(file.stem)
        yield Record(file, (name,), boxes, size_assumed=True, split=split)


def _objects(objects: Any) -> list[dict[str, Any]]:
    """Return a dictionary for each object, also from the usual form of a list for each key."""
    if isinstance(objects, list):
        return objects
    columns = {key: objects[key] for key in (*BOX_KEYS, *CLASS_KEYS, "iscrowd") if key in objects}
    lengths = {len(column) if isinstance(column, list) else -1 for column in columns.values()}
    if len(lengths) > 1 or -1 in lengths:
        raise ValueError(f"{' and '.join(columns)} must be lists of the same length")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _box(item: dict[str, Any], line: int) -> Box:
    bbox = next((item[key] for key in BOX_KEYS if key in item), None)
    name = next((class_name(item[key]) for key in CLASS_KEYS if key in item), ONLY_CLASS)
    return Box(name, from_bbox(bbox), line, crowd=flag(item.get("iscrowd")))
