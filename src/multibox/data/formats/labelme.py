"""LabelMe: one JSON file of shapes per picture."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from multibox.core.spec import Size
from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.provenance import ModelRecord
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import (
    NO_AREA,
    UNSURE,
    Box,
    Corners,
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
CONFIRMED = "confirmed"
"""A picture's flag. Where it is present but not ticked, the labels are a model's."""
DOUBT = "doubt"
"""A shape's flag. Among a model's labels, it marks a region that training leaves out."""
Json = dict[str, Any]


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Each rectangle, polygon and circle becomes the box that encloses it."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels))
    return labels


def _read_file(labels: Labels, file: Path) -> Iterator[Record]:
    content, shapes, marked = read_json(file), [], []
    names = file.stem, str(content.get("imagePath") or "")
    if has_flag(content, UNSURE):
        cure = "confirm it with multibox review"
        labels.problems.append(Problem(file, "flagged as unsure, left out", cure))
        labels.withheld.append(Record(file, names))
        return
    by_model = is_model_labelled(content)
    for shape in content["shapes"]:
        name = class_name(shape["label"])
        if (corners := corners_of(shape)) is None:
            labels.problems.append(Problem(file, NO_AREA, name))
            marked.append(name)
            continue
        difficult, crowd = (has_flag(shape, key) for key in BOX_FLAGS)
        crowd = crowd or (by_model and has_flag(shape, DOUBT))
        box = Box(
            name, corners, difficult=difficult, crowd=crowd, score=score_of(shape.get("score"))
        )
        shapes.append(Shape(box, shape.get("group_id"), shape.get("shape_type") == "rectangle"))
    size = float(content.get("imageWidth") or 0), float(content.get("imageHeight") or 0)
    kind = ModelRecord if by_model else Record
    yield kind(file, names, join_groups(shapes), size, marked=tuple(marked))


def corners_of(shape: Json) -> Corners | None:
    """Return the box around a shape, or `None` for a point or a line."""
    kind = shape.get("shape_type")
    points = floats(value for x, y in shape["points"] for value in (x, y))
    if kind in NO_AREA_TYPES or len(points) < 4:
        return None
    (x, y), radius = points[:2], math.dist(points[:2], points[2:4])
    return ellipse(x, y, radius, radius) if kind == "circle" else enclose(points)


def has_flag(item: Json, name: str) -> bool:
    """Tell whether a flag of a picture or a shape is set. LabelMe shows flags as tick boxes."""
    flags = item.get("flags")
    return isinstance(flags, dict) and flag(flags.get(name))


def is_model_labelled(content: Json) -> bool:
    """Tell whether a picture's labels wait for a person's confirmation."""
    flags = content.get("flags")
    return isinstance(flags, dict) and CONFIRMED in flags and not flag(flags[CONFIRMED])


def write(dataset: Dataset, out: Path) -> None:
    """Write a file beside each picture, which is where LabelMe looks for it."""
    for sample in dataset.samples:
        flags = {CONFIRMED: False} if sample.model_labelled else {}
        content = document(sample.name, sample.size, _rectangles(sample, dataset.classes), flags)
        sample.image.with_suffix(".json").write_text(json.dumps(content, indent=2))


def document(picture: str, size: Size, shapes: list[Json], flags: dict[str, bool]) -> Json:
    """Return the content of the file for the picture of this name."""
    return {
        "version": "5.0.0",
        "flags": flags,
        "shapes": shapes,
        "imagePath": picture,
        "imageData": None,
        "imageHeight": size[1],
        "imageWidth": size[0],
    }


def rectangle(label: str, xyxy: Sequence[float]) -> Json:
    """Return a shape with no flags."""
    x0, y0, x1, y1 = (round(value, 4) for value in xyxy)
    return {
        "label": label,
        "points": [[x0, y0], [x1, y1]],
        "group_id": None,
        "description": "",
        "shape_type": "rectangle",
        "flags": {},
    }


def _rectangles(sample: Sample, classes: Sequence[str]) -> list[Json]:
    rows = zip(sample.xyxy.tolist(), sample.class_id, sample.difficult, sample.crowd, strict=True)
    return [
        rectangle(classes[class_id], xyxy)
        | {"flags": {key: True for key, is_set in zip(BOX_FLAGS, flags, strict=True) if is_set}}
        for xyxy, class_id, *flags in rows
    ]
