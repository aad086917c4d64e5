"""LabelMe: one JSON file of shapes per picture."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from multibox.core.files import parse_json, read_text
from multibox.data.dataset import Problem
from multibox.data.formats.common import starts_with, with_suffix
from multibox.data.raw import Box, Labels, Record, around, enclose

NO_AREA = {"point", "points", "line", "linestrip"}


def find(files: Sequence[Path]) -> list[Path]:
    """Either key may come first, and the embedded picture can be very long."""
    return [f for f in with_suffix(files, ".json") if starts_with(f, rb'"(shapes|imageData)"\s*:')]


def read(files: Sequence[Path], nearby: Sequence[Path]) -> Labels:
    """Each rectangle, polygon and circle becomes the box that encloses it."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels.problems))
    return labels


def _read_file(problems: list[Problem], file: Path) -> Iterator[Record]:
    document = parse_json(read_text(file), file)
    size = float(document.get("imageWidth") or 0), float(document.get("imageHeight") or 0)
    record = Record(file, (file.stem, str(document.get("imagePath") or "")), size=size)
    for shape in document["shapes"]:
        kind, name = shape.get("shape_type"), str(shape["label"])
        points = [float(value) for x, y in shape["points"] for value in (x, y)]
        if kind in NO_AREA or len(points) < 4:
            problems.append(Problem(file, "point or line, left out", name))
        elif kind == "circle":
            diameter = 2 * math.dist(points[:2], points[2:4])
            record.boxes.append(Box(name, around(points[0], points[1], diameter, diameter)))
        else:
            record.boxes.append(Box(name, enclose(points)))
    yield record
