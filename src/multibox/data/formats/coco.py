"""COCO: one JSON file per split, with `images`, `annotations` and `categories`."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from multibox.core.boxes import xyxy_to_xywh
from multibox.core.errors import MultiboxError, first_line
from multibox.core.files import read_text
from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.formats.common import starts_with, with_suffix
from multibox.data.raw import Box, Corners, Labels, Record, enclose, flag
from multibox.data.splits import split_word

_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')


class _Annotation(Struct):
    """Masks take most of a file, so one is parsed only where there is no `bbox`."""

    image_id: Any
    category_id: Any
    bbox: Any = None
    segmentation: Raw = Raw(b"null")
    area: Any = None
    iscrowd: Any = None
    difficult: Any = None


class _Document(Struct):
    images: list[dict[str, Any]]
    categories: list[dict[str, Any]]
    annotations: tuple[_Annotation, ...] = ()


def find(files: Sequence[Path]) -> list[Path]:
    """COCO's own folder also has captions and keypoints; there, only the instances count."""
    keys = rb'"(images|annotations|categories)"\s*:\s*\['
    found = [file for file in with_suffix(files, ".json") if starts_with(file, keys)]
    others = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")
    return [file for file in found if not file.name.startswith(others)] or found


def read(files: Sequence[Path], nearby: Sequence[Path]) -> Labels:
    """Classes are joined by name, so ids may differ from file to file."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels))
    return labels


def _read_file(labels: Labels, file: Path) -> Iterator[Record]:
    document = _parse(file)
    split = split_word(file.stem)
    records = {
        id_key(image["id"]): Record(
            file,
            (str(image["file_name"]),),
            size=(float(image.get("width") or 0), float(image.get("height") or 0)),
            split=split,
            source_id=image["id"] if isinstance(image["id"], int) else id_key(image["id"]),
        )
        for image in document.images
    }
    categories = sorted(document.categories, key=lambda category: int(id_key(category["id"])))
    names = {id_key(c["id"]): "" if c["name"] is None else str(c["name"]) for c in categories}
    if len(records) < len(document.images) or len(names) < len(categories):
        raise MultiboxError(f"{file}: two images or two categories share an id")

    used: Counter[str] = Counter()
    for item in document.annotations:
        record, category = records.get(id_key(item.image_id)), id_key(item.category_id)
        if category not in names:
            raise MultiboxError(f"{file}: category_id {category} is not among the categories")
        if record is None:
            detail = f"image_id {item.image_id}"
            labels.problems.append(Problem(file, "box of an unlisted picture, dropped", detail))
            continue
        used[category] += 1
        difficult, crowd = flag(item.difficult), flag(item.iscrowd)
        area = float(item.area or math.nan)
        record.boxes.append(Box(names[category], _corners(item), None, difficult, crowd, area))

    # Roboflow starts the list with a parent of all classes.
    parents = {category.get("supercategory") for category in categories[1:]}
    for index, (category, name) in enumerate(names.items()):
        if index or used[category] or name not in parents:
            labels.classes.append(name)
            labels.class_source_ids.setdefault(name, int(category))
    yield from records.values()


def _parse(file: Path) -> _Document:
    text = read_text(file)
    if "NaN" in text or "Infinity" in text:
        # Python writes them, though JSON has neither. As text, they still convert to floats.
        text = _STRING_OR_NAN.sub(lambda match: match[1] or f'"{match[0]}"', text)
    try:
        return msgspec.json.decode(text, type=_Document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise MultiboxError(f"{file}: broken JSON ({first_line(error)})") from error


def id_key(source_id: object) -> str:
    """A file that went through a data frame may have 1.0 in one place and 1 in another."""
    return str(source_id).removesuffix(".0")


def _corners(item: _Annotation) -> Corners:
    if item.bbox:
        x, y, width, height = [math.nan if v is None else float(v) for v in item.bbox]
        return x, y, x + width, y + height
    polygons = json.loads(bytes(item.segmentation))
    points = [float(v) for part in polygons for v in part] if isinstance(polygons, list) else []
    return enclose(points or [math.nan])


def write(dataset: Dataset, out: Path) -> None:
    """`annotations/instances_<split>.json`. Ids that came from a COCO file are kept."""
    (out / "annotations").mkdir(parents=True)
    ids = _own_or_new([dataset.class_source_ids.get(name) for name in dataset.classes])
    for split, samples in dataset.splits.items():
        content = document(samples, dataset.classes, ids, image_ids(samples))
        (out / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))


def image_ids(samples: Sequence[Sample]) -> list[Any]:
    """The ids that a COCO file of these samples has."""
    return _own_or_new([sample.source_id for sample in samples])


def document(
    samples: Sequence[Sample], classes: Sequence[str], class_ids: Sequence[int], ids: Sequence[Any]
) -> dict[str, Any]:
    """Samples as the content of a COCO file."""
    numbers = count(1)
    return {
        "info": {},
        "licenses": [],
        "categories": [{"id": i, "name": name} for i, name in zip(class_ids, classes, strict=True)],
        "images": [
            {"id": i, "file_name": s.name, "width": s.size[0], "height": s.size[1]}
            for i, s in zip(ids, samples, strict=True)
        ],
        "annotations": [
            {
                "id": next(numbers),
                "image_id": i,
                "category_id": class_ids[s.class_id[row]],
                "bbox": box,
                "area": float(s.area[row]),
                "iscrowd": int(s.crowd[row]),
                **({"difficult": 1} if s.difficult[row] else {}),
            }
            for i, s in zip(ids, samples, strict=True)
            for row, box in enumerate(xyxy_to_xywh(s.xyxy).round(4).tolist())
        ],
    }


def _own_or_new(ids: list[Any]) -> list[Any]:
    usable = None not in ids and len(set(ids)) == len(ids)
    return ids if usable else list(range(1, len(ids) + 1))
