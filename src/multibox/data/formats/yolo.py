"""YOLO and Darknet: one text file per picture, with a class index and fractions on each row."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import yaml

from multibox.core.errors import MultiboxError
from multibox.core.files import read_text, walk
from multibox.data.dataset import Dataset, Problem
from multibox.data.formats import yolo_config
from multibox.data.formats.common import coco_only, starts_with, with_suffix
from multibox.data.raw import Box, Labels, Record, around, enclose, number, short_number
from multibox.data.splits import split_lists

CLASS_LISTS = (".names", "classes.txt", "_darknet.labels", "labels.txt")
LARGEST_FRACTION = 1.5
_ROW = rb"(?m)^\W*\d+(\.0*)?([ \t,;]+-?[\d.,e-]*\d){4}"
_NO_LABELS = re.compile(r"(readme|licen[sc]e|notes|requirements)\b", re.IGNORECASE)


def find(files: Sequence[Path]) -> list[Path]:
    """A YAML file with class names, or else text files with rows of numbers."""
    if configs := _configs(files):
        if len(configs) > 1:
            raise MultiboxError(f"{configs[0]} and {configs[1]} both describe data. Name one.")
        return configs
    return _label_files(files)


def read(files: Sequence[Path], nearby: Sequence[Path]) -> Labels:
    """A picture with no label file is background."""
    labels = Labels(unlabelled_is_background=True)
    has_keypoints = False
    if configs := _configs(files):
        config = yolo_config.read_yaml(configs[0])
        names: dict[int, str] | None = yolo_config.yaml_names(configs[0], config)
        yolo_config.add_splits(labels, configs[0], config)
        has_keypoints = "kpt_shape" in config
        mirrors = [walk(_labels_of(folder)) for folder, _ in labels.split_folders]
        found = {
            os.path.realpath(f): f
            for group in (*mirrors, nearby)
            for f in _label_files(list(group))
        }
        files = list(found.values())
    else:
        names = _class_names(nearby, files[0])
        labels.split_lists = split_lists(set(nearby) - set(files))
    labels.read_each(files, lambda file: [Record(
        file, (file.stem,), list(_boxes(file, names, has_keypoints)), normalised=True
    )])  # fmt: skip
    if names is None:
        indices = {int(box.name) for record in labels.records for box in record.boxes}
        names = {index: str(index) for index in sorted(indices)}
        labels.problems.append(Problem(files[0], "no class list, so indices serve as names"))
    labels.classes = list(names.values())
    return labels


def _configs(files: Sequence[Path]) -> list[Path]:
    yamls = with_suffix(files, ".yaml", ".yml")
    return [file for file in yamls if starts_with(file, rb"(?m)^\W{0,3}names\W?\s*:")]


def _label_files(files: Sequence[Path]) -> list[Path]:
    """All text files in a folder with some labels, so that a broken one is named."""
    texts = [
        file
        for file in with_suffix(files, ".txt")
        if file.name.lower() not in CLASS_LISTS and not _NO_LABELS.match(file.name)
    ]
    folders: set[Path] = set()
    for file in texts:
        if file.parent not in folders and starts_with(file, _ROW):
            folders.add(file.parent)
    lists = {f for f, _ in split_lists(texts) if not starts_with(f, _ROW)}
    return [file for file in texts if file.parent in folders and file not in lists]


def _labels_of(pictures: Path) -> Path:
    parts = list(pictures.parts)
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            return Path(*parts[:index], "labels", *parts[index + 1 :])
    return pictures


def _class_names(nearby: Sequence[Path], label_file: Path) -> dict[int, str] | None:
    """From a list among the files, or from a description just above a lone split's folder."""
    files = [f for f in nearby if f.suffix.lower() == ".names" or f.name.lower() in CLASS_LISTS]
    lists = [yolo_config.listed_names(file) for file in files]
    for file, names in zip(files, lists, strict=True):
        if names != lists[0]:
            raise MultiboxError(f"{files[0]} and {file} list different classes. Keep one list.")
    if lists:
        return lists[0]
    for folder in label_file.absolute().parents[1:3]:
        for file in _configs(sorted(folder.glob("*.y*ml"))):
            return yolo_config.yaml_names(file, yolo_config.read_yaml(file))
    return None


def _boxes(file: Path, names: dict[int, str] | None, has_keypoints: bool) -> Iterator[Box]:
    for line, text in enumerate(read_text(file).splitlines(), 1):
        cells = [cell.rstrip(",") for cell in text.partition("#")[0].replace(";", " ").split()]
        cells = [cell for cell in (cells[0].split(",") if len(cells) == 1 else cells) if cell]
        if not cells:
            continue
        index, *values = (number(cell, file, line) for cell in cells)
        if has_keypoints or len(values) == 5:  # The fifth is a confidence.
            values = values[:4]
        if len(values) < 4 or len(values) % 2:
            raise MultiboxError(
                f"{file}:{line}: expected a class index and 4 numbers, or a polygon"
            )
        if not index.is_integer() or index < 0 or (names is not None and index not in names):
            known = f"one of the {len(names)} classes, which count from 0" if names else "an index"
            raise MultiboxError(f"{file}:{line}: class {cells[0]} is not {known}")
        if any(abs(value) > LARGEST_FRACTION for value in values):
            raise MultiboxError(
                f"{file}:{line}: these look like pixels. YOLO values are fractions of the picture."
            )
        corners = around(*values) if len(values) == 4 else enclose(values)
        yield Box(names[int(index)] if names else str(int(index)), corners, line)


def write(dataset: Dataset, out: Path) -> None:
    """`data.yaml`, and `labels/<split>` beside `images/<split>`."""
    config = {split: f"images/{split}" for split in dataset.splits}
    text = yaml.safe_dump({**config, "names": dataset.classes}, allow_unicode=True, sort_keys=False)
    (out / "data.yaml").write_text(text, encoding="utf-8")
    for split, samples in dataset.splits.items():
        folder = out / "labels" / split
        folder.mkdir(parents=True)
        for sample in samples:
            low, high = sample.xyxy[:, :2] / sample.size, sample.xyxy[:, 2:] / sample.size
            rows = zip(sample.class_id, (low + high) / 2, high - low, sample.crowd, strict=True)
            lines = (
                f"{index} {' '.join(short_number(v, 7) for v in (*centre, *size))}\n"
                for index, centre, size, crowd in rows
                if not crowd
            )
            (folder / f"{PurePosixPath(sample.name).stem}.txt").write_text("".join(lines))


def cannot_hold(dataset: Dataset) -> dict[str, int]:
    """What is lost, with counts."""
    return {
        "crowds, which are left out": sum(int(s.crowd.sum()) for s in dataset.samples),
        "the difficult flag, on objects": sum(int(s.difficult.sum()) for s in dataset.samples),
        **coco_only(dataset),
    }
