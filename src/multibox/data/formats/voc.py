"""PASCAL VOC: one XML file per picture, and lists of names under `ImageSets/Main`."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from lxml import etree
from lxml.builder import E

from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.formats.writing import class_list, coco_only, short_number
from multibox.data.formats.xml_tree import Element, parse_xml
from multibox.data.inventory import Inventory
from multibox.data.labels import Box, Corners, Labels, Record, flag, number, score_of
from multibox.data.shapes import around, enclose, rotated

SIGNATURES = {".xml": r"<annotation[\s>/]"}
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Only an object's own shapes count, never those of a `part`."""
    labels = Labels(split_lists=inventory.take_split_lists())
    labels.read_each(files, partial(_read_file, labels.problems))
    return labels


def _read_file(problems: list[Problem], file: Path) -> Iterator[Record]:
    root = parse_xml(file)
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
            kind = "object with no box or polygon, left out"
            problems.append(Problem(file, kind, name, item.sourceline))
        score = score_of(item.findtext("confidence") or item.findtext("score"))
        for shape in shapes:
            corners = _corners(shape, item, file)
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
    """`Annotations` and `ImageSets/Main`."""
    lists, annotations = out / "ImageSets" / "Main", out / "Annotations"
    lists.mkdir(parents=True)
    annotations.mkdir()
    for split, samples in dataset.splits.items():
        stems = [PurePosixPath(sample.name).stem for sample in samples]
        (lists / f"{split}.txt").write_text("".join(f"{s}\n" for s in stems), encoding="utf-8")
        for stem, sample in zip(stems, samples, strict=True):
            (annotations / f"{stem}.xml").write_bytes(_document(sample, dataset.classes))


def _document(sample: Sample, classes: Sequence[str]) -> bytes:
    width, height = map(str, sample.size)
    root = E.annotation(
        E.folder("JPEGImages"),
        E.filename(sample.name),
        E.size(E.width(width), E.height(height), E.depth("3")),
    )
    rows = zip(sample.xyxy, sample.class_id, sample.difficult | sample.crowd, strict=True)
    for box, class_id, difficult in rows:
        if min(box[2:] - box[:2]) > 1:
            values = map(short_number, box + (1, 1, 0, 0))  # noqa: RUF005
            corners = E.bndbox(*map(E, CORNERS, values))
            name = E.name(classes[class_id])
            root.append(E.object(name, E.difficult(str(int(difficult))), corners))
    return bytes(etree.tostring(root, encoding="utf-8", pretty_print=True))


def cannot_hold(dataset: Dataset) -> dict[str, int]:
    """What is lost, with counts."""
    samples = dataset.samples
    thin = sum(int(((s.xyxy[:, 2:] - s.xyxy[:, :2]) <= 1).any(axis=1).sum()) for s in samples)
    return {
        "crowds, which become difficult objects": sum(int(s.crowd.sum()) for s in samples),
        "boxes of one pixel or less across, which are left out": thin,
        **class_list(dataset),
        **coco_only(dataset),
    }
