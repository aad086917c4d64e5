"""Puts samples into splits: by the lists and folders that the labels name, or else by path."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from multibox.core.files import read_text
from multibox.data.dataset import Problem, Sample
from multibox.data.pairing import PictureIndex
from multibox.data.raw import Labels, Record
from multibox.data.splits import assign_roles, split_word

LEAK = "also in the training split: a leak"


def group(
    labels: Labels, records: Sequence[Record], samples: Sequence[Sample], root: Path
) -> tuple[dict[str, list[Sample]], list[str]]:
    """Samples by role, each named by its path within its split, and notes on the roles."""
    named: dict[str, list[Sample]] = {}
    if labels.split_lists or labels.split_folders:
        for split, sample in _listed(labels, samples):
            named.setdefault(split, []).append(sample)
        placed = {sample for members in named.values() for sample in members}
        labels.problems += [
            Problem(s.image, "in no split's list, left out") for s in samples if s not in placed
        ]
    else:
        by_folder = cache(partial(_by_folder, root))
        for record, sample in zip(records, samples, strict=True):
            folders = map(os.path.dirname, (record.file, sample.image))
            word = record.split or next(filter(None, map(by_folder, folders)), None)
            named.setdefault(word or "default", []).append(sample)
    splits, notes = assign_roles(named)
    trained = {sample.image for sample in splits.get("train", ())}
    for role in ("val", "test"):
        leaks = [sample for sample in splits.get(role, ()) if sample.image in trained]
        labels.problems += [Problem(sample.image, LEAK, f"in {role}") for sample in leaks]
    return {role: _named_by_path(members) for role, members in splits.items()}, notes


def _listed(labels: Labels, samples: Sequence[Sample]) -> Iterator[tuple[str, Sample]]:
    for folder, split in labels.split_folders:
        prefix = os.path.join(os.path.abspath(folder), "")
        yield from ((split, s) for s in samples if os.path.abspath(s.image).startswith(prefix))
    by_image = {sample.image: sample for sample in samples}
    index = PictureIndex(by_image)
    for file, split in labels.split_lists:
        for line, text in enumerate(read_text(file).splitlines(), 1):
            if not text.strip():
                continue
            matches = index.best((text, text.split()[0]), file, split)
            if len(matches) == 1:
                yield split, by_image[matches[0].picture]
            else:
                kind = "listed name fits several pictures" if matches else "listed, but not usable"
                labels.problems.append(Problem(file, kind, text.strip()[:200], line))


def _by_folder(root: Path, folder: str) -> str | None:
    folders = os.path.relpath(folder or ".", root).split(os.sep)
    return next(filter(None, map(split_word, reversed(folders))), None)


def _named_by_path(samples: list[Sample]) -> list[Sample]:
    folders = {os.path.dirname(sample.image) for sample in samples}
    if len(folders) == 1:
        return samples
    common = os.path.commonpath([os.path.abspath(folder) for folder in folders])
    return [replace(s, name=Path(os.path.relpath(s.image, common)).as_posix()) for s in samples]
