"""PASCAL VOC: one XML file per picture, and lists of names under `ImageSets/Main`."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from lxml import etree
from lxml.builder import E

from multibox.core.errors import MultiboxError
from multibox.data.dataset import Dataset, Sample
from multibox.data.formats.common import class_list, coco_only, parse_xml, starts_with, with_suffix
from multibox.data.raw import Box, Labels, Record, flag, number, short_number
from multibox.data.splits import split_lists

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROOT = rb"<annotation[\s>/]"


def find(files: Sequence[Path]) -> list[Path]:
    """All XML in a folder that holds some VOC, so that a broken file is named and not passed by."""
    candidates = with_suffix(files, ".xml")
    folders: set[Path] = set()
    for file in candidates:
        if file.parent not in folders and starts_with(file, _ROOT):
            folders.add(file.parent)
    return [file for file in candidates if file.parent in folders]


def read(files: Sequence[Path], nearby: Sequence[Path]) -> Labels:
    """Only an object's own `bndbox` counts, never that of a `part`."""
    lists = [f for f in nearby if f.parent.name.lower() not in {"layout", "segmentation", "action"}]
    labels = Labels(first_pixel=1, split_lists=split_lists(lists or nearby))
    labels.read_each(files, _read_file)
    return labels


def _read_file(file: Path) -> Iterator[Record]:
    root = parse_xml(file)
    if root.tag != "annotation":
        return
    width, height = (
        number(root.findtext(f"size/{side}"), file, root.sourceline, 0)
        for side in ("width", "height")
    )
    record = Record(file, (file.stem, root.findtext("filename") or ""), size=(width, height))
    for item in root.iterfind("object"):
        box = item.find("bndbox")
        if box is None:
            raise MultiboxError(f"{file}:{item.sourceline}: an <object> has no <bndbox>")
        x0, y0, x1, y1 = (number(box.findtext(key), file, box.sourceline) for key in CORNERS)
        name, difficult = item.findtext("name") or "", flag(item.findtext("difficult"))
        record.boxes.append(Box(name, (x0, y0, x1, y1), box.sourceline, difficult))
    yield record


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
