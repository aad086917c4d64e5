"""LabelMe: one JSON file of shapes per picture."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import (
    NO_AREA,
    UNSURE,
    Box,
    Labels,
    Record,
    Shape,
    class_name,
    ellipse,
    enclose,
    flag,
    floats,
    join_groups,
    score_of,
)
from multibox.data.reading.text import json_key, read_json

SIGNATURES = {".json": json_key("shapes", "imageData")}
NO_AREA_TYPES = {"point", "points", "line", "linestrip"}
BOX_FLAGS = ("difficult", "crowd")


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Each rectangle, polygon and circle becomes the box that encloses it."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels))
    return labels


def _read_file(labels: Labels, file: Path) -> Iterator[Record]:
    document, shapes = read_json(file), []
    marked = []
    names = file.stem, str(document.get("imagePath") or "")
    if _has_flag(document, UNSURE):
        cure = f"correct it in LabelMe and untick '{UNSURE}'"
        labels.problems.append(Problem(file, "flagged as unsure, left out", cure))
        labels.withheld.append(Record(file, names))
        return
    for shape in document["shapes"]:
        kind, name = shape.get("shape_type"), class_name(shape["label"])
        points = floats(value for x, y in shape["points"] for value in (x, y))
        if kind in NO_AREA_TYPES or len(points) < 4:
            labels.problems.append(Problem(file, NO_AREA, name))
            marked.append(name)
            continue
        (x, y), radius = points[:2], math.dist(points[:2], points[2:4])
        corners = ellipse(x, y, radius, radius) if kind == "circle" else enclose(points)
        difficult, crowd = (_has_flag(shape, key) for key in BOX_FLAGS)
        box = Box(
            name, corners, difficult=difficult, crowd=crowd, score=score_of(shape.get("score"))
        )
        shapes.append(Shape(box, shape.get("group_id"), kind == "rectangle"))
    size = float(document.get("imageWidth") or 0), float(document.get("imageHeight") or 0)
    yield Record(file, names, join_groups(shapes), size, marked=tuple(marked))


def _has_flag(item: dict[str, object], name: str) -> bool:
    """LabelMe shows the flags of a picture or a shape as tick boxes."""
    flags = item.get("flags")
    return isinstance(flags, dict) and flag(flags.get(name))


def write(dataset: Dataset, out: Path) -> None:
    """A file beside each picture, which is where LabelMe looks for it."""
    for split, samples in dataset.splits.items():
        for sample in samples:
            document = {
                "version": "5.0.0",
                "flags": {UNSURE: True} if split == UNSURE else {},
                "shapes": list(_rectangles(sample, dataset.classes)),
                "imagePath": sample.name,
                "imageData": None,
                "imageHeight": sample.size[1],
                "imageWidth": sample.size[0],
            }
            sample.image.with_suffix(".json").write_text(json.dumps(document, indent=2))


def _rectangles(sample: Sample, classes: Sequence[str]) -> Iterator[dict[str, object]]:
    rows = zip(sample.xyxy, sample.class_id, sample.difficult, sample.crowd, strict=True)
    for box, class_id, *flags in rows:
        yield {
            "label": classes[class_id],
            "points": box.round(4).reshape(2, 2).tolist(),
            "group_id": None,
            "description": "",
            "shape_type": "rectangle",
            "flags": {key: True for key, is_set in zip(BOX_FLAGS, flags, strict=True) if is_set},
        }
