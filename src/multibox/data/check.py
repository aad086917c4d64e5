"""Whether a data set is fit to train on: every picture decoded, leaks found, objects measured."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from multibox.core.boxes import Floats, pairwise_iou
from multibox.core.spec import MAX_SIDE, Size
from multibox.data.copies import fingerprints, near_copies
from multibox.data.dataset import BROKEN, Dataset, Problem, Sample, by_kind
from multibox.data.provenance import without_overlooked
from multibox.data.reading.grouping import LEAK
from multibox.data.splits import with_validation

TINY = 12
"""An object under this many input pixels is hard to find, since the finest map's stride is 8."""
TINY_SHARE = 0.1
"""The share of tiny objects above which a larger input is advised."""
STACKED_IOU = 0.9
"""Two boxes that overlap this much are taken to mark one object."""
RARE = 30
"""A class in at most this many pictures may be a slip, so its pictures are named."""


@dataclass(frozen=True)
class Check:
    """The outcome of `check_dataset`.

    Attributes:
        dataset: what training would use. Unreadable pictures are gone, validation pictures that
            are also in training are gone, and part is held back if there was no validation split.
        size: the input size that objects were measured at.
        blockers: why training could not go on. It can if there are none.
    """

    dataset: Dataset
    size: Size
    blockers: list[str]

    @property
    def size_advice(self) -> str | None:
        """Advice on the input size where many objects become tiny at `size`, or else `None`."""
        samples, (width, height) = self.dataset.samples, self.size
        if zoom_for_small_objects(samples, self.size) == 1:
            return None
        better = size_that_would_do(samples, self.size)
        if better == self.size:
            cure = "a larger input would not help, since the pictures are no larger"
        elif zoom_for_small_objects(samples, better) == 1:
            cure = f"--size {better[0]}x{better[1]} would do"
        else:
            cure = f"--size {better[0]}x{better[1]} would help, as far as the pictures' size allows"
        share = np.mean(shorter_sides(samples, self.size) < TINY)
        return f"{share:.0%} of the objects are under {TINY} px across at {width}x{height}; {cure}"

    @property
    def size_verdict(self) -> str:
        """How many objects are tiny at `size`, and whether that matters."""
        sides, (width, height) = shorter_sides(self.dataset.samples, self.size), self.size
        if not (tiny := int((sides < TINY).sum())):
            return f"No object is under {TINY} px across at {width}x{height}. That size will do."
        count = f"{tiny:,} of {len(sides):,}"
        if advice := self.size_advice:
            return f"Too many objects are tiny: {count}. {advice}."
        return (
            f"Few objects are under {TINY} px across at {width}x{height}: {count}. "
            "That size will do, though those few may be missed."
        )

    @property
    def class_gaps(self) -> list[str]:
        """A sentence on the classes that training never meets, and one on those never validated."""
        data, sentences = self.dataset, []
        for split, effect in (("train", "cannot learn"), ("val", "cannot be scored on")):
            counts = boxes_per_class(data.splits.get(split, ()), data.classes)
            if any(counts.values()) and (absent := [name for name, n in counts.items() if not n]):
                names = ", ".join(absent)
                sentences.append(f"A model {effect} classes with no box in {split}: {names}.")
        return sentences

    @property
    def tiny_objects(self) -> dict[Path, Floats]:
        """By picture, the `[N, 2]` sizes in input pixels of its tiny objects, smallest first."""
        tiny = {}
        for sample in self.dataset.samples:
            sizes = object_sizes([sample], self.size)
            if (small := (sides := sizes.min(axis=1)) < TINY).any():
                tiny[sample.image] = sizes[small][sides[small].argsort()]
        return dict(sorted(tiny.items(), key=lambda item: item[1][0].min()))

    def to_json(self) -> dict[str, Any]:
        """Return what `multibox check --json` prints."""
        data = self.dataset
        sides = shorter_sides(data.samples, self.size)
        return {
            "format": data.format,
            "classes": data.classes,
            "splits": {
                name: {"pictures": len(samples), "boxes": boxes_per_class(samples, data.classes)}
                for name, samples in data.splits.items()
            },
            "notes": data.notes,
            "problems": [
                {"file": str(p.file), "line": p.line, "kind": p.kind, "detail": p.detail}
                for p in data.problems
            ],
            "size": self.size,
            "median_object_side": float(np.median(sides)) if len(sides) else None,
            "tiny_objects": int((sides < TINY).sum()),
            "pictures_with_tiny_objects": [str(file) for file in self.tiny_objects],
            "size_that_would_do": size_that_would_do(data.samples, self.size),
            "blockers": self.blockers,
        }


def check_dataset(
    dataset: Dataset,
    size: Size,
    *,
    held_back: Collection[str] | None = None,
    threads: int | None = None,
) -> Check:
    """Decode every picture, and find what would spoil a training run at this input size.

    Args:
        dataset: as it was loaded.
        size: the input's width and height.
        held_back: the names of the pictures to hold back from a set that has no validation split.
        threads: for decoding. The default is one for each core.
    """
    files = list(dict.fromkeys(sample.image for sample in dataset.samples))
    blockers = []
    if broken := [problem.file for problem in dataset.problems if problem.kind == BROKEN]:
        blockers.append(f"Some label files cannot be read: {len(set(broken)):,}. Mend them first.")
    if not any(file.exists() for file in files):
        absent = "No pictures were found. Name their folder with --images."
        return Check(dataset, size, blockers or [absent])
    digests, thumbnails = fingerprints(files, threads)
    problems = [*dataset.problems, *(d for d in digests.values() if isinstance(d, Problem))]
    problems += [*_assumed_empty(dataset), *_mistyped(dataset), *_stacked(dataset)]
    splits = {
        name: [sample for sample in samples if not isinstance(digests[sample.image], Problem)]
        for name, samples in dataset.splits.items()
    }

    trained = {digests[sample.image]: sample.image for sample in splits.get("train", ())}
    known = set(trained.values()) | {problem.file for problem in problems if problem.kind == LEAK}
    problems += [
        Problem(sample.image, LEAK, f"in {name}, a copy of {trained[digests[sample.image]]}")
        for name in ("val", "test")
        for sample in splits.get(name, ())
        if digests[sample.image] in trained and sample.image not in known
    ]
    splits["val"] = [s for s in splits.get("val", ()) if digests[s.image] not in trained]
    usable = {name: samples for name, samples in splits.items() if samples}
    dataset = with_validation(replace(dataset, splits=usable, problems=problems), held_back)
    dataset = without_overlooked(_without_copies_of_validation(dataset, digests))
    near = near_copies(dataset, digests, thumbnails)
    dataset = replace(dataset, problems=[*dataset.problems, *near])

    train = dataset.splits.get("train", [])
    if not train:
        blockers.append(f"There is no training split, only: {', '.join(dataset.splits) or 'none'}.")
    elif not any((~sample.crowd).any() for sample in train):
        blockers.append("The training split has no boxes.")
    elif "val" not in dataset.splits:
        blockers.append("Training needs two pictures or more, so that one can validate.")
    return Check(dataset, size, blockers)


def _without_copies_of_validation(
    dataset: Dataset, digests: dict[Path, bytes | Problem]
) -> Dataset:
    """Drop the training pictures that are copies of held-back ones, as where two sets overlap."""
    validated = {digests[sample.image]: sample.image for sample in dataset.splits.get("val", ())}
    train = dataset.splits.get("train", [])
    rest = [sample for sample in train if digests[sample.image] not in validated]
    if len(rest) in (0, len(train)):
        return dataset
    leaks = [
        Problem(sample.image, LEAK, f"left out of train, as a copy of {original}")
        for sample in train
        if (original := validated.get(digests[sample.image]))
    ]
    splits, problems = dataset.splits | {"train": rest}, [*dataset.problems, *leaks]
    return replace(dataset, splits=splits, problems=problems)


def _assumed_empty(dataset: Dataset) -> Iterator[Problem]:
    """Report pictures with no label file, since a lost file looks like one never written."""
    kind = "no label file, so taught as background (an empty label file confirms that)"
    used = {sample.image for sample in dataset.samples}
    return (Problem(picture, kind) for picture in dataset.assumed_empty if picture in used)


def _mistyped(dataset: Dataset) -> Iterator[Problem]:
    """Report the pictures of each rare class whose name may be a typo of a far commoner one."""
    pictures = pictures_per_class(dataset)
    for name, files in pictures.items():
        if 0 < len(files) <= RARE:
            commoner = (other for other in pictures if len(pictures[other]) >= 2 * len(files))
            if meant := next((other for other in commoner if _is_slip(name, other)), None):
                detail = f"{name!r} for {meant!r}"
                yield from (
                    Problem(file, "class name that may be mistyped", detail) for file in files
                )


def _is_slip(a: str, b: str) -> bool:
    """Return whether the names differ by one letter. `car` for `cat` is too short to tell."""
    a, b = a.casefold(), b.casefold()
    if abs(len(a) - len(b)) > 1 or re.sub(r"\d", "", a) == re.sub(r"\d", "", b):
        return False
    if max(len(a), len(b)) < 4 + (len(a) == len(b)):
        return sorted(a) == sorted(b)
    first, second = ({s, *(s[:i] + s[i + 1 :] for i in range(len(s)))} for s in (a, b))
    return not first.isdisjoint(second)


def _stacked(dataset: Dataset) -> Iterator[Problem]:
    """Report each pair of boxes that give one object two classes."""
    for sample in {sample.image: sample for sample in dataset.samples}.values():
        xyxy, ids = sample.xyxy[~sample.crowd], sample.class_id[~sample.crowd]
        if len(set(ids.tolist())) < 2:
            continue
        for start in range(0, len(ids), 256):  # In blocks, to keep memory in line with the boxes.
            rows = slice(start, start + 256)
            stacked = (pairwise_iou(xyxy[rows], xyxy) >= STACKED_IOU) & (ids[rows, None] < ids)
            for row, other in np.argwhere(stacked) + np.array([start, 0]):
                names = " and ".join(repr(dataset.classes[i]) for i in ids[[row, other]])
                place = ", ".join(f"{value:.0f}" for value in xyxy[row])
                kind = "stacked boxes, which may give one object two classes"
                yield Problem(sample.image, kind, f"{names} at {place}")


def boxes_per_class(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, int]:
    """Count the boxes of each class, in the order of `classes`."""
    counts = Counter(int(index) for sample in samples for index in sample.class_id)
    return {name: counts[index] for index, name in enumerate(classes)}


def pictures_per_class(dataset: Dataset) -> dict[str, list[Path]]:
    """List the pictures that have a box of each class."""
    pictures: list[dict[Path, None]] = [{} for _ in dataset.classes]
    for sample in dataset.samples:
        for index in set(sample.class_id.tolist()):
            pictures[index][sample.image] = None
    return {name: list(files) for name, files in zip(dataset.classes, pictures, strict=True)}


def object_sizes(samples: Sequence[Sample], size: Size) -> Floats:
    """Return the objects' widths and heights, `[objects, 2]`, in pictures resized to `size`."""
    sizes = [(s.xyxy[:, 2:] - s.xyxy[:, :2]) / s.size for s in samples]
    return np.asarray(np.concatenate([np.zeros((0, 2)), *sizes]) * size)


def shorter_sides(samples: Sequence[Sample], size: Size) -> Floats:
    """Return each object's shorter side in input pixels, as `[objects]`."""
    return np.asarray(object_sizes(samples, size).min(axis=1))


def zoom_for_small_objects(samples: Sequence[Sample], size: Size) -> float:
    """Return the factor, 1 or more, by which `size` must grow for 90% of objects not to be tiny."""
    sides = shorter_sides(samples, size)
    return max(float(TINY / np.quantile(sides, TINY_SHARE)), 1.0) if len(sides) else 1.0


def size_that_would_do(samples: Sequence[Sample], size: Size) -> Size:
    """Enlarge `size` in steps of 32 for small objects, but never past the pictures' size."""
    zoom = zoom_for_small_objects(samples, size)
    if zoom == 1:
        return size
    native = np.median([sample.size for sample in samples], axis=0)
    width, height = (
        max(side, 32 * min(math.ceil(zoom * side / 32), int(max_side // 32), MAX_SIDE // 32))
        for side, max_side in zip(size, native, strict=True)
    )
    return width, height


def summarise(problems: Sequence[Problem]) -> list[str]:
    """Write a line for each kind of problem, with its first case."""
    return [
        f"{first}, and {len(rest):,} more like it" if rest else str(first)
        for first, *rest in by_kind(problems).values()
    ]
