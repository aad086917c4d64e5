"""Puts samples into splits: by the lists and folders that the labels name, or else by path."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from multibox.data.dataset import Problem, Sample
from multibox.data.reading.inventory import lying_under
from multibox.data.reading.labels import Labels, Record
from multibox.data.reading.pairing import PictureIndex
from multibox.data.reading.text import read_text
from multibox.data.splits import assign_roles, split_word

LEAK = "also in the training split: a leak"


def group(
    parts: Iterable[Labels], samples: Mapping[Record, Sample], root: Path, problems: list[Problem]
) -> tuple[dict[str, list[Sample]], list[str]]:
    """Return the samples by role, each named by its path in its split, and notes on the roles."""
    named: dict[str, list[Sample]] = {}
    for labels in parts:
        own = {record: samples[record] for record in labels.records if record in samples}
        listed = labels.split_lists or labels.split_folders
        for split, sample in _listed(labels, own, problems) if listed else _by_path(own, root):
            named.setdefault(split, []).append(sample)
    splits, notes = assign_roles(named)
    trained = {sample.image for sample in splits.get("train", ())}
    for role in ("val", "test"):
        leaks = [sample for sample in splits.get(role, ()) if sample.image in trained]
        problems += [Problem(sample.image, LEAK, f"in {role}") for sample in leaks]
    return {role: _named_by_path(members) for role, members in splits.items()}, notes


def listed_pictures(
    labels: Labels, pictures: Iterable[Path], problems: list[Problem]
) -> Iterator[tuple[str, Path]]:
    """Yield the split and the picture of each line in the labels' split lists."""
    index = PictureIndex(pictures if labels.split_lists else ())
    for file, split in labels.split_lists:
        for line, text in enumerate(read_text(file).splitlines(), 1):
            if not text.strip():
                continue
            matches = index.best((text, text.split()[0]), file, split)
            if len(matches) == 1:
                yield split, matches[0].picture
            else:
                kind = "listed name fits several pictures" if matches else "listed, but not usable"
                problems.append(Problem(file, kind, text.strip()[:200], line))


def _listed(
    labels: Labels, samples: Mapping[Record, Sample], problems: list[Problem]
) -> list[tuple[str, Sample]]:
    by_image = {sample.image: sample for sample in samples.values()}
    contents = lying_under([folder for folder, _ in labels.split_folders], by_image)
    in_folders = zip(labels.split_folders, contents, strict=True)
    placed = [(split, picture) for (_, split), pictures in in_folders for picture in pictures]
    placed += listed_pictures(labels, by_image, problems)
    seen = {picture for _, picture in placed}
    problems += [Problem(p, "in no split's list, left out") for p in by_image if p not in seen]
    return [(split, by_image[picture]) for split, picture in placed]


def _by_path(samples: Mapping[Record, Sample], root: Path) -> Iterator[tuple[str, Sample]]:
    by_folder = cache(partial(_by_folder, root))
    for record, sample in samples.items():
        word = record.split or by_folder(_folder(record.file)) or by_folder(_folder(sample.image))
        yield word or "default", sample


def _folder(file: Path) -> str:
    return str(file).rpartition(os.sep)[0] or "."


def _by_folder(root: Path, folder: str) -> str | None:
    folders = os.path.relpath(folder, root).split(os.sep)
    return next(filter(None, map(split_word, reversed(folders))), None)


def _named_by_path(samples: list[Sample]) -> list[Sample]:
    folders = {_folder(sample.image) for sample in samples}
    if len(folders) == 1:
        return samples
    common = os.path.commonpath([os.path.abspath(folder) for folder in folders])
    within = {folder: Path(os.path.relpath(folder, common)).as_posix() for folder in folders}
    return [
        replace(s, name=f"{within[_folder(s.image)]}/{s.image.name}".removeprefix("./"))
        for s in samples
    ]
