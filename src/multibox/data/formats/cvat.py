"""CVAT for images: one XML file, with an `<image>` of shapes per picture."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.data.dataset import Problem
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import (
    NO_AREA,
    Box,
    Corners,
    Labels,
    Record,
    Shape,
    ellipse,
    enclose,
    flag,
    from_corner,
    join_groups,
    number,
    rotated,
)
from multibox.data.reading.text import Element, parse_xml
from multibox.data.splits import split_word

SIGNATURES = {".xml": r"<annotations[\s>]"}
NO_AREA_TYPES = {"tag", "points", "polyline", "skeleton", "cuboid"}


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read each box, polygon, ellipse and mask as the upright box that encloses it."""
    labels = Labels()
    tags: set[str] = set()
    labels.read_each(files, partial(_read_file, labels, tags))
    # A label of the type `any` that only ever tags whole pictures is no class either.
    tags -= {box.name for record in labels.records for box in record.boxes}
    labels.classes = [name for name in labels.classes if name not in tags]
    return labels


def _read_file(labels: Labels, tags: set[str], file: Path) -> Iterator[Record]:
    root = parse_xml(file)
    if root.find("track") is not None:
        raise MultiboxError(f'{file}: holds video tracks. Export it as "CVAT for images".')
    if root.find("image") is None:
        labels.problems.append(Problem(file, "labels no picture"))
    labels.classes += [
        label.findtext("name") or ""
        for label in root.iterfind("meta//labels/label")
        if label.findtext("type") not in NO_AREA_TYPES
    ]
    for image in root.iterfind("image"):
        width, height = (
            number(image.get(k), file, image.sourceline, 0) for k in ("width", "height")
        )
        shapes, marked = [], []
        for shape in image:
            name, line = shape.get("label", ""), shape.sourceline
            if corners := _corners(shape, file):
                box = Box(name, corners, line, flag(shape.findtext("attribute[@name='difficult']")))
                group = shape.get("group_id", "0")
                shapes.append(Shape(box, None if group == "0" else group, shape.tag == "box"))
            elif shape.tag == "tag":
                tags.add(name)
            else:
                labels.problems.append(Problem(file, NO_AREA, name, line))
                marked.append(name)
        split = split_word(image.get("subset", "")) or split_word(file.stem)
        names = (str(image.attrib["name"]),)
        yield Record(
            file, names, join_groups(shapes), (width, height), split=split, marked=tuple(marked)
        )


def _corners(shape: Element, file: Path) -> Corners | None:
    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), file, shape.sourceline) for key in keys]

    angle = math.radians(number(shape.get("rotation"), file, shape.sourceline, 0))
    match shape.tag:
        case "box":
            x0, y0, x1, y1 = values("xtl", "ytl", "xbr", "ybr")
            return rotated((x0, y0, x1, y1), angle)
        case "ellipse":
            x, y, a, b = values("cx", "cy", "rx", "ry")
            return ellipse(x, y, a, b, angle)
        case "polygon":
            points = re.split("[,;]", shape.get("points", ""))
            return enclose([number(value, file, shape.sourceline) for value in points])
        case "mask":
            return from_corner(*values("left", "top", "width", "height"))
    return None
