"""`--background`: pictures that hold no objects, as a further part of a run's data."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from multibox.core.errors import MultiboxError
from multibox.data.dataset import Dataset, Problem, Sample, unreadable
from multibox.data.splits import MAX_SHARE, PICTURES, fingerprint
from multibox.inference.sources import find_sources
from multibox.media.images import read_header

PREFIX = "background"
IN_DATA = "background picture that the data has too, left out"


def with_background(dataset: Dataset, folder: Path, validating: Collection[str] | None) -> Dataset:
    """Add the folder's pictures, still unchecked, to the data set's `train` and `val` splits.

    A run that is resumed gives the names of the pictures that it was `validating` on.
    """
    problems: list[Problem] = []
    samples = list(_read(folder, dataset, problems))
    if not samples:
        cause = f"\n{problems[0]}" if problems else ""
        raise MultiboxError(f"{folder}: holds no picture that can serve as background.{cause}")
    if validating is None:
        validating = _validation_names(samples, dataset)
    splits = dict(dataset.splits)
    for role, wanted in (("train", False), ("val", True)):
        if added := [sample for sample in samples if (sample.name in validating) == wanted]:
            splits[role] = [*splits.get(role, ()), *added]
    return replace(dataset, splits=splits, problems=[*dataset.problems, *problems])


def is_background(sample: Sample, dataset: Dataset) -> bool:
    """Tell whether the sample comes from the background folder."""
    return sample.part == _part(dataset)


def own_pictures(dataset: Dataset, split: str) -> list[Sample]:
    """List the samples of a split that are not from the background folder."""
    return [s for s in dataset.splits.get(split, ()) if not is_background(s, dataset)]


def _part(dataset: Dataset) -> int:
    """A number after those of the data's own parts, which are thus held back as they always are."""
    return len(dataset.parts or (dataset,))


def _read(folder: Path, dataset: Dataset, problems: list[Problem]) -> Iterator[Sample]:
    if not folder.is_dir():
        raise MultiboxError(f"{folder}: no such folder. --background takes a folder of pictures.")
    files = [Path(source.address) for source in find_sources([folder]) if not source.is_video]
    originals = _originals(files, [sample.image for sample in dataset.samples])
    for file in files:
        if file in originals:
            problems.append(Problem(file, IN_DATA, f"as {originals[file]}"))
            continue
        try:
            size = read_header(file).size
        except MultiboxError as error:
            problems.append(unreadable(file, error))
            continue
        name = f"{PREFIX}/{file.relative_to(folder).as_posix()}"
        empty = Sample.from_boxes(file, name, size, np.zeros((0, 4)), np.zeros(0, np.int64))
        yield replace(empty, part=_part(dataset))


def _originals(files: Sequence[Path], labelled: Sequence[Path]) -> dict[Path, Path]:
    """For each file that has the same bytes as a labelled picture, that picture."""
    lengths: dict[Path, int] = {}
    for file in (*files, *labelled):
        with suppress(OSError):
            lengths[file] = os.path.getsize(file)
    shared = {lengths.get(file) for file in files} & {lengths.get(file) for file in labelled}
    digests: dict[Path, bytes] = {}
    for file in (file for file, length in lengths.items() if length in shared):
        with suppress(OSError):
            digests[file] = hashlib.sha256(file.read_bytes()).digest()
    known = {digests[file]: file for file in labelled if file in digests}
    return {file: known[digests[file]] for file in files if digests.get(file) in known}


def _validation_names(samples: Sequence[Sample], dataset: Dataset) -> set[str]:
    """The usual share, but no more than the data's own, which would else lose their say."""
    held_back = min(round(MAX_SHARE * len(dataset.splits.get("train", ()))), PICTURES)
    own = len(dataset.splits.get("val", ())) or held_back
    count = min(max(min(round(MAX_SHARE * len(samples)), own), 1), len(samples) - 1)
    shuffled = sorted(samples, key=lambda sample: fingerprint([sample]))
    return {sample.name for sample in shuffled[:count]}
