"""PASCAL VOC: one XML file per picture, and lists of names under `ImageSets/Main`."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from lxml import etree
from lxml.builder import E

from multibox.core.boxes import Ints
from multibox.core.errors import MultiboxError
from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import (
    NO_BOX,
    Box,
    Corners,
    Labels,
    Record,
    around,
    enclose,
    flag,
    number,
    rotated,
    score_of,
)
from multibox.data.reading.text import Element, parse_xml

SIGNATURES = {".xml": r"<annotation[\s>/]"}
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read each object's own shapes, and never those of a `part`."""
    labels = Labels(split_lists=inventory.take_split_lists())
    labels.read_each(files, partial(_read_file, labels))
    return labels


def _read_file(labels: Labels, file: Path) -> Iterator[Record]:
    root, problems = parse_xml(file), labels.problems
    if root.tag != "annotation":
        problems.append(Problem(file, "in no known label format, not read"))
        return
    width, height = (
        number(root.findtext(f"size/{side}"), file, root.sourceline, 0)
        for side in ("width", "height")
    )
    names = file.stem, root.findtext("filename") or ""
    record = Record(file, names, size=(width, height), first_pixel=1)
    for item in root.iterfind("object"):
        if flag(item.findtext("deleted")):  # MIT's LabelMe keeps what was erased.
            continue
        name, difficult = item.findtext("name") or "", flag(item.findtext("difficult"))
        shapes = item.findall("bndbox") or item.findall("robndbox") or item.findall("polygon")
        if not shapes:
            problems.append(Problem(file, NO_BOX, name, item.sourceline))
            record.boxless += (name,)
        score = score_of(item.findtext("confidence") or item.findtext("score"))
        for shape in shapes:
            try:
                corners = _corners(shape, item, file)
            except MultiboxError as error:
                labels.add_error(file, error)
                continue
            record.boxes.append(Box(name, corners, shape.sourceline, difficult, score=score))
    yield record


def _corners(shape: Element, item: Element, file: Path) -> Corners:
    line = shape.sourceline
    if shape.tag == "robndbox":
        x, y, w, h = (number(shape.findtext(key), file, line) for key in ("cx", "cy", "w", "h"))
        angle = number(shape.findtext("angle"), file, line, 0)
        x0, y0, x1, y1 = rotated(around(x, y, w, h), angle)
        return x0 + 1, y0 + 1, x1, y1  # roLabelImg does not count pixels from 1.
    if shape.tag == "polygon" or shape.find("x1") is not None:
        # Tools write <x1><y1><x2>..., or an <x> and a <y> in each <pt>.
        xs, ys = (
            [number(e.text, file, line) for e in shape.iter() if e.tag.rstrip("0123456789") == axis]
            for axis in "xy"
        )
        return enclose([value for point in zip(xs, ys, strict=True) for value in point])
    x0, y0, x1, y1 = (number(shape.findtext(key), file, line) for key in CORNERS)
    if item.find("attributes") is None:
        return x0, y0, x1, y1
    degrees = number(item.findtext("attributes/attribute[name='rotation']/value"), file, line, 0)
    return rotated((x0, y0, x1, y1), math.radians(degrees))


def write(dataset: Dataset, out: Path) -> None:
    """Write the folders `Annotations` and `ImageSets/Main`."""
    lists, annotations = out / "ImageSets" / "Main", out / "Annotations"
    lists.mkdir(parents=True)
    annotations.mkdir()
    for split, samples in dataset.splits.items():
        stems = [PurePosixPath(sample.name).stem for sample in samples]
        (lists / f"{split}.txt").write_text("".join(f"{s}\n" for s in stems), encoding="utf-8")
        for stem, sample in zip(stems, samples, strict=True):
            (annotations / f"{stem}.xml").write_bytes(_document(sample, dataset.classes))


def whole_pixels(sample: Sample) -> Ints:
    """Round boxes for VOC's scorers. Each keeps two pixels, so that its corners differ."""
    low = np.minimum(sample.xyxy[:, :2].round(), np.array(sample.size) - 2).clip(0)
    return np.hstack([low, np.maximum(sample.xyxy[:, 2:].round(), low + 2)]).astype(np.int64)


def _document(sample: Sample, classes: Sequence[str]) -> bytes:
    width, height = map(str, sample.size)
    root = E.annotation(
        E.folder("JPEGImages"),
        E.filename(sample.name),
        E.size(E.width(width), E.height(height), E.depth("3")),
        E.segmented("0"),
    )
    corners = whole_pixels(sample) + np.array([1, 1, 0, 0])
    rows = zip(corners, sample.class_id, sample.difficult | sample.crowd, strict=True)
    for box, class_id, difficult in rows:
        root.append(
            E.object(
                E.name(classes[class_id]),
                E.pose("Unspecified"),
                E.truncated("0"),
                E.difficult(str(int(difficult))),
                E.bndbox(*map(E, CORNERS, map(str, box))),
            )
        )
    return bytes(etree.tostring(root, encoding="utf-8", pretty_print=True))
