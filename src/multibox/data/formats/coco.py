"""COCO: one JSON file per split, with `images`, `annotations` and `categories`."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from multibox.core.boxes import xyxy_to_xywh
from multibox.core.errors import MultiboxError, first_line
from multibox.data.dataset import BROKEN, Dataset, Problem, Sample
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import (
    Box,
    Corners,
    Labels,
    Record,
    class_name,
    enclose,
    flag,
    from_bbox,
    rotated,
)
from multibox.data.reading.text import json_key, read_text
from multibox.data.splits import split_word

_IMAGES = json_key("images", value=r"\[\s*+[{\]]")
_ANNOTATIONS = rf"(?=.*?{json_key('annotations')}).*?{json_key('image_id')}"
SIGNATURES = {".json": rf"(?s)\A\s*+\{{(?:.*?{_IMAGES}|{_ANNOTATIONS})"}
OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")
"""COCO's own download has these files beside its `instances_`."""
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')


class _Annotation(Struct, gc=False):
    """One annotation. Masks take most of a file, so one is parsed only if there is no `bbox`."""

    image_id: int | float | str | None
    category_id: int | float | str | None
    id: Any = None
    bbox: Any = None
    segmentation: Raw = Raw(b"null")
    area: Any = None
    iscrowd: Any = None
    difficult: Any = None
    attributes: Any = None
    score: Any = None


class _Document(Struct):
    images: list[dict[str, Any]]
    categories: list[dict[str, Any]]
    annotations: tuple[_Annotation, ...] = ()
    info: Any = None


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read COCO files. Classes are joined by name, so ids may differ from file to file."""
    if any(file.name.startswith("instances_") for file in files):
        others = [file for file in files if file.name.startswith(OTHER_TASKS)]
        inventory.set_aside(others, "COCO's other tasks")
        files = [file for file in files if not file.name.startswith(OTHER_TASKS)]
    labels = Labels()
    scored: set[Path] = set()
    labels.read_each(files, partial(_read_file, labels, scored))
    # Where two files speak of one picture the first wins, and that must not be a model's output.
    if scored:
        labels.records.sort(key=lambda record: record.file in scored)
    return labels


def _read_file(labels: Labels, scored: set[Path], file: Path) -> Iterator[Record]:
    document = _parse(file)
    split = split_word(file.stem)
    # Label Studio states a photo's stored size, but its boxes are drawn on the upright picture.
    upright = isinstance(document.info, dict) and document.info.get("contributor") == "Label Studio"
    records = {
        id_key(image["id"]): Record(
            file,
            (str(image["file_name"]),),
            size=(float(image.get("width") or 0), float(image.get("height") or 0)),
            upright=upright,
            split=split,
            source_id=image["id"] if isinstance(image["id"], int) else id_key(image["id"]),
        )
        for image in document.images
    }
    categories = sorted(document.categories, key=lambda category: int(id_key(category["id"])))
    names = {id_key(category["id"]): class_name(category["name"]) for category in categories}
    if len(records) < len(document.images) or len(names) < len(categories):
        raise MultiboxError(f"{file}: two images or two categories share an id")
    if not records:
        labels.problems.append(Problem(file, "labels no picture"))
    if document.annotations and document.annotations[0].score is not None:
        scored.add(file)

    used = {i: id_key(i) for i in {item.category_id for item in document.annotations}}
    if unknown := set(used.values()) - names.keys():
        labels.errors += [
            Problem(file, BROKEN, f"category_id {key} is not among the categories")
            for key in sorted(unknown)
        ]
    name_of = {i: names[key] for i, key in used.items() if key in names}
    record_of = {i: records.get(id_key(i)) for i in {a.image_id for a in document.annotations}}
    for item in document.annotations:
        if (record := record_of[item.image_id]) is None:
            detail = f"image_id {item.image_id}"
            labels.problems.append(Problem(file, "box of an unlisted picture, dropped", detail))
            continue
        if item.category_id not in name_of:
            continue
        try:
            corners = _corners(item, file, labels.problems)
        except (ValueError, TypeError, RecursionError) as error:
            cause = f"annotation {item.id}: {first_line(error)}"
            labels.errors.append(Problem(file, BROKEN, cause))
            continue
        box = Box(name_of[item.category_id], corners, area=float(item.area or math.nan))
        if item.difficult or item.iscrowd:
            box.difficult, box.crowd = flag(item.difficult), flag(item.iscrowd)
        record.boxes.append(box)

    # Roboflow starts the list with a parent of all classes.
    parents = [category.get("supercategory") for category in categories[1:]]
    for index, (category, name) in enumerate(names.items()):
        if index or category in used.values() or name not in parents:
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
    except msgspec.ValidationError as error:
        raise MultiboxError(f"{file}: not laid out as COCO ({first_line(error)})") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise MultiboxError(f"{file}: broken JSON ({first_line(error)})") from error


def id_key(source_id: object) -> str:
    """Normalise an id, since a file from a data frame may have both 1.0 and 1 for it."""
    return str(source_id).removesuffix(".0")


def _corners(item: _Annotation, file: Path, problems: list[Problem]) -> Corners:
    match item.bbox:
        case [x, y, width, height] if None not in item.bbox:
            x, y = float(x), float(y)
            corners = x, y, x + float(width), y + float(height)
        case [*box, float() | int() as fifth] if len(box) == 4:
            if not 0 <= fifth <= 1:
                raise ValueError(
                    f"the bbox {item.bbox} has a fifth value, which may be an angle. Export "
                    "upright boxes, or polygons."
                )
            kind = "fifth value in a bbox, taken for a score and ignored"
            problems.append(Problem(file, kind, f"annotation {item.id}"))
            corners = from_bbox(box)
        case bbox if bbox:
            corners = from_bbox(bbox)
        case _:
            polygons = json.loads(bytes(item.segmentation))
            is_list = isinstance(polygons, list)
            return enclose([float(v) for part in polygons for v in part] if is_list else [])
    if item.attributes and isinstance(item.attributes, dict):
        # CVAT stores a rotated box as it was before the turn.
        return rotated(corners, math.radians(float(item.attributes.get("rotation") or 0)))
    return corners


def write(dataset: Dataset, out: Path) -> None:
    """Write `annotations/instances_<split>.json`. Ids that came from a COCO file are kept."""
    (out / "annotations").mkdir(parents=True)
    ids = _own_or_new([dataset.class_source_ids.get(name) for name in dataset.classes])
    for split, samples in dataset.splits.items():
        content = _document(samples, dataset.classes, ids)
        (out / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))


def image_ids(samples: Sequence[Sample]) -> list[Any]:
    """Return the image ids that a COCO file of these samples has."""
    return _own_or_new([sample.source_id for sample in samples])


def _document(
    samples: Sequence[Sample], classes: list[str], class_ids: list[int]
) -> dict[str, Any]:
    ids, numbers = image_ids(samples), count(1)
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
