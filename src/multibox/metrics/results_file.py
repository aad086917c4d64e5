"""Detections that were saved: by `detect`, as COCO results, or in a label format with scores."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibox.core.class_names import class_ids_in
from multibox.core.errors import MultiboxError, first_line
from multibox.core.files import parse_json
from multibox.core.progress import log
from multibox.data.dataset import Dataset, Sample
from multibox.data.formats.coco import SIGNATURES, id_key
from multibox.data.reading.labels import Box, Record, class_name, from_corner
from multibox.data.reading.pairing import PictureIndex
from multibox.data.reading.selection import read_predictions
from multibox.data.reading.text import read_text
from multibox.detections import Detections
from multibox.metrics.scores import in_classes
from multibox.metrics.voc import MATCH_IOU, overlaps

_COCO_LIST = r'(?s)\s*\[\s*(\]|\{.*?"category_id")'
MIN_VOTES = 10
"""So many objects must speak against a numbering of the classes that otherwise fits."""


class Results(NamedTuple):
    """A model's detections.

    Attributes:
        name: of the model or of the file.
        found: in the data set's classes. A picture that the model did not see has no entry.
        threshold: the score below which a file has no boxes, or 0 if nothing is missing.
        classes: those that the model looked for, if that is known.
        unlisted: the pictures that a file omits, and in which nothing is taken to be found.
    """

    name: str
    found: dict[Sample, Detections]
    threshold: float = 0
    classes: Sequence[str] | None = None
    unlisted: Collection[Path] = ()


@dataclass
class _Saved:
    """A file's content as it is written.

    Attributes:
        lists_empty: whether it also names the pictures in which nothing was found.
    """

    records: list[Record]
    lists_empty: bool = False
    threshold: float | None = None
    classes: list[str] = field(default_factory=list)


def read_results(
    path: Path, dataset: Dataset, samples: Sequence[Sample], warnings: list[str]
) -> Results:
    """Read these samples' detections from a file or a folder, and add doubts to `warnings`."""
    saved = _read(path, samples)
    paired = _pair(saved.records, path, dataset, samples)
    if not paired and saved.records:
        example = saved.records[0].names[0]
        raise MultiboxError(
            f"{path}: all its pictures, such as {example}, lie outside this split. Check DATA and "
            "--split."
        )
    names = tuple(dict.fromkeys(box.name for record in paired.values() for box in record.boxes))
    index = {name: i for i, name in enumerate(names)}
    found = {sample: _detections(record, sample, index, names) for sample, record in paired.items()}
    _require_pixels(found, path)
    if all(map(str.isdecimal, names)) and any(map(len, found.values())):
        renamed = _class_names(names, found, dataset, path, warnings)
        found = {sample: replace(each, classes=renamed) for sample, each in found.items()}
    known = {sample: in_classes(each, dataset.classes) for sample, each in found.items()}

    total = sum(len(record.boxes) for record in saved.records)
    in_split, usable = (sum(map(len, each.values())) for each in (found, known))
    if in_split and not usable:
        raise MultiboxError(
            f"{path}: every detection is of unknown classes, such as {names[0]}. Check DATA."
        )
    for count, what in (
        (total - in_split, "pictures outside this split"),
        (in_split - usable, "unknown classes"),
    ):
        if count:
            warnings.append(f"{path}: {count:,} detections of {what} were left out.")
    unlisted = [] if saved.lists_empty else [sample for sample in samples if sample not in known]
    known |= dict.fromkeys(unlisted, Detections.empty(dataset.classes))
    lowest = min((box.score for record in saved.records for box in record.boxes), default=0)
    threshold = lowest if saved.threshold is None else saved.threshold
    return Results(str(path), known, threshold, saved.classes or None, {s.image for s in unlisted})


def _read(path: Path, samples: Sequence[Sample]) -> _Saved:
    if (path / "detections.jsonl").is_file():
        path /= "detections.jsonl"
    text = "" if path.is_dir() else read_text(path)
    try:
        if re.match(_COCO_LIST, text) or re.match(SIGNATURES[".json"], text):
            return _read_coco(text, path, samples)
        if re.match(r'\s*\{.*"detections"', text) or (path.is_file() and not text.strip()):
            return _read_lines(text, path)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise MultiboxError(
            f"{path}: neither COCO results nor the lines of `detect --json` "
            f"({type(error).__name__}: {first_line(error)})"
        ) from error
    return _Saved(read_predictions(path).records)


def _read_lines(text: str, file: Path) -> _Saved:
    """Read the JSON lines of `detect`, which writes one for every picture that it sees."""
    lines = [parse_json(line, file) for line in filter(str.strip, text.split("\n"))]
    if not lines:
        raise MultiboxError(f"{file} is empty. Detect again, and save the results.")
    records = []
    for line in lines:
        size = float(line.get("width", 0)), float(line.get("height", 0))
        records.append(record := Record(file, [str(line["source"])], size=size))
        for box in line["detections"]:
            x0, y0, x1, y1 = map(float, box["xyxy"])
            name, score = class_name(box["class"]), float(box["confidence"])
            record.boxes.append(Box(name, (x0, y0, x1, y1), score=score))
    if models := dict.fromkeys(str(line["model"]) for line in lines if "model" in line):
        log.info("%s holds the detections of %s", file, " and ".join(models))
    threshold = max((float(x["threshold"]) for x in lines if "threshold" in x), default=None)
    return _Saved(records, True, threshold, list(map(str, lines[0].get("classes", ()))))


def _read_coco(text: str, file: Path, samples: Sequence[Sample]) -> _Saved:
    """Read a whole COCO file, or a bare list whose image ids are the data's own or stems."""
    content = parse_json(text, file)
    document = content if isinstance(content, dict) else {"annotations": content}
    classes = {id_key(c["id"]): class_name(c["name"]) for c in document.get("categories", ())}
    records = {
        id_key(image["id"]): Record(file, [str(image["file_name"])])
        for image in document.get("images", ())
    }
    ids = {id_key(item["image_id"]) for item in document["annotations"]}
    by_id = {str(sample.source_id): str(sample.image) for sample in samples}
    # Ultralytics turns a stem such as 0042 into a number.
    stems = [sample.image.stem for sample in samples]
    by_stem = {str(int(s)): s for s in stems if s.isdecimal()} | {id_key(s): s for s in stems}
    pictures = max(by_id, by_stem, key=lambda names: len(ids.intersection(names)))
    for item in document["annotations"]:
        image, category = id_key(item["image_id"]), id_key(item["category_id"])
        if image not in records:
            # An id that is not the data's must not be taken for a stem.
            name = pictures.get(image, f"image_id {image}" if image.isdecimal() else image)
            records[image] = Record(file, [str(item.get("file_name", name))])
        x, y, width, height = map(float, item["bbox"])
        corners, score = from_corner(x, y, width, height), float(item.get("score", math.nan))
        records[image].boxes.append(Box(classes.get(category, category), corners, score=score))
    return _Saved(list(records.values()), bool(document.get("images")))


def _pair(
    records: Sequence[Record], path: Path, dataset: Dataset, samples: Sequence[Sample]
) -> dict[Sample, Record]:
    """Find the record of each of these samples that has one."""
    scored = {sample.image.resolve(): sample for sample in samples}
    everywhere = {sample.image.resolve() for sample in dataset.samples}
    in_split, in_any = PictureIndex(scored), PictureIndex(everywhere)
    paired: dict[Sample, Record] = {}
    for record in records:
        stated = record.names[0]
        # A name with a folder may mean a namesake in another split.
        index = in_any if re.search(r"[/\\]", stated) else in_split
        if (exact := Path(stated).resolve()) in everywhere:
            pictures = [exact]
        else:
            near = record.file if path.is_dir() else Path()
            pictures = [match.picture for match in index.best(record.names, near, record.split)]
        own = [scored[picture] for picture in pictures if picture in scored]
        if own and (len(pictures) > 1 or own[0] in paired):
            raise MultiboxError(f"{record.file}: {stated} comes twice, or fits several pictures")
        paired |= dict.fromkeys(own, record)
    return paired


def _detections(
    record: Record, sample: Sample, ids: Mapping[str, int], names: tuple[str, ...]
) -> Detections:
    """Convert a record to the sample's pixels, even if the detector saw a resized copy."""
    table = np.array([(*box.corners, box.score) for box in record.boxes]).reshape(-1, 5)
    if np.isnan(table[:, 4]).any():
        raise MultiboxError(
            f"{record.file}: a box has no score, so these are labels, not detections. Save them "
            "with their scores, as Ultralytics does with save_conf=True."
        )
    if not (np.isfinite(table).all() and (abs(table[:, 4] - 0.5) <= 0.5).all()):
        raise MultiboxError(
            f"{record.file}: a box is not a finite number, or a score is not from 0 to 1"
        )
    size = (1, 1) if record.normalised else record.stated_size or sample.size
    scale = np.tile(np.divide(sample.size, size), 2)
    xyxy = (table[:, :4] - [record.first_pixel, record.first_pixel, 0, 0]) * scale
    return Detections(xyxy, table[:, 4], np.array([ids[b.name] for b in record.boxes], int), names)


def _require_pixels(found: Mapping[Sample, Detections], path: Path) -> None:
    """Refuse boxes in a convention that the file does not state, since they would score 0."""
    corners = np.concatenate([np.zeros((0, 4)), *(each.xyxy for each in found.values())])
    outside = sum(
        (each.xyxy[:, 2:] > np.multiply(sample.size, 1.25)).any(axis=1).sum()
        for sample, each in found.items()
    )
    if len(corners) and corners.max() <= 2:
        raise MultiboxError(f"{path}: its boxes look like fractions. Save them in pixels.")
    if outside >= max(len(corners) / 3, 2):
        raise MultiboxError(
            f"{path}: {outside:,} of {len(corners):,} boxes reach far outside their pictures. Save "
            "them in the pictures' own pixels, and a COCO bbox as x, y, width and height."
        )


def _class_names(
    numbers: Sequence[str],
    found: Mapping[Sample, Detections],
    dataset: Dataset,
    path: Path,
    warnings: list[str],
) -> tuple[str, ...]:
    """Work out what class numbers mean. Tools count from 0, from 1, or by COCO's ids."""
    classes = dataset.classes
    numberings = {
        "as the data's class names": {name: name for name in classes if name.isdecimal()},
        "by the data's ids": {str(i): name for name, i in dataset.class_source_ids.items()},
        "from 0": {str(i): name for i, name in enumerate(classes)},
        "from 1": {str(i): name for i, name in enumerate(classes, 1)},
    }
    meanings = {
        how: tuple(names.get(number, "") for number in numbers)
        for how, names in numberings.items()
        if names
    }
    ids = {how: class_ids_in(names, classes) for how, names in meanings.items()}
    # Each object votes for the numberings under which its most confident box has its class.
    votes, voters = dict.fromkeys(meanings, 0), 0
    for sample, each in found.items():
        pairs = overlaps(sample, each, MATCH_IOU)
        order = np.argsort(-each.confidence[pairs.detection], kind="stable")
        objects, first = np.unique(pairs.object[order], return_index=True)
        said, voters = each.class_id[pairs.detection[order[first]]], voters + len(objects)
        for how in votes:
            votes[how] += int((ids[how][said] == sample.class_id[objects]).sum())
    usual, best = next(iter(votes)), max(votes, key=votes.__getitem__)
    if votes[best] > 2 * votes[usual]:
        if votes[best] >= MIN_VOTES or ids[usual].min() < 0 <= ids[best].min():
            warnings.append(f"{path}: its class numbers were read as counting {best}, which fits.")
            usual = best
        else:
            warnings.append(
                f"{path}: its class numbers were read as counting {usual}, but look shifted: "
                f"more boxes would be right if they counted {best}."
            )
    if voters >= MIN_VOTES and 3 * votes[usual] < voters:
        warnings.append(
            f"{path}: only {votes[usual]:,} of the {voters:,} objects that it finds have the right "
            "class. If its classes are in another order than the data's, save them by name."
        )
    return tuple(name or f"class {n}" for name, n in zip(meanings[usual], numbers, strict=True))
