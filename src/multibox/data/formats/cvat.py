"""CVAT for images: one XML file, with an `<image>` of shapes per picture."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.data.dataset import Problem
from multibox.data.formats.common import Element, parse_xml, starts_with, with_suffix
from multibox.data.raw import Box, Corners, Labels, Record, around, enclose, flag, number
from multibox.data.splits import split_word


def find(files: Sequence[Path]) -> list[Path]:
    """The root is `<annotations>`, where VOC's is `<annotation>`."""
    return [file for file in with_suffix(files, ".xml") if starts_with(file, rb"<annotations[\s>]")]


def read(files: Sequence[Path], nearby: Sequence[Path]) -> Labels:
    """Each box, polygon, ellipse and mask becomes the upright box that encloses it."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels))
    return labels


def _read_file(labels: Labels, file: Path) -> Iterator[Record]:
    root = parse_xml(file)
    if root.find("track") is not None:
        raise MultiboxError(f'{file}: holds video tracks. Export it as "CVAT for images".')
    labels.classes += [name.text or "" for name in root.iterfind("meta//labels/label/name")]
    for image in root.iterfind("image"):
        width, height = (
            number(image.get(k), file, image.sourceline, 0) for k in ("width", "height")
        )
        split = split_word(image.get("subset", "")) or split_word(file.stem)
        record = Record(file, (str(image.attrib["name"]),), size=(width, height), split=split)
        for shape in image:
            name, line = shape.get("label", ""), shape.sourceline
            if corners := _corners(shape, file):
                difficult = flag(shape.findtext("attribute[@name='difficult']"))
                record.boxes.append(Box(name, corners, line, difficult))
            elif shape.tag != "tag":
                labels.problems.append(Problem(file, "point or line, left out", name, line))
        yield record


def _corners(shape: Element, file: Path) -> Corners | None:
    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), file, shape.sourceline) for key in keys]

    angle = math.radians(number(shape.get("rotation"), file, shape.sourceline, 0))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    match shape.tag:
        case "box":
            x0, y0, x1, y1 = values("xtl", "ytl", "xbr", "ybr")
            w, h = x1 - x0, y1 - y0
            turned = around(x0 + w / 2, y0 + h / 2, w * cos + h * sin, w * sin + h * cos)
            return turned if angle else (x0, y0, x1, y1)
        case "ellipse":
            x, y, a, b = values("cx", "cy", "rx", "ry")
            return around(x, y, 2 * math.hypot(a * cos, b * sin), 2 * math.hypot(a * sin, b * cos))
        case "polygon":
            points = re.split("[,;]", shape.get("points", ""))
            return enclose([number(value, file, shape.sourceline) for value in points])
        case "mask":
            x, y, w, h = values("left", "top", "width", "height")
            return x, y, x + w, y + h
    return None
