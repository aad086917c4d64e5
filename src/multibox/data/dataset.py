"""A data set in memory, the same whatever format it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from multibox.core.boxes import Bools, Floats, Ints, box_area
from multibox.core.errors import MultiboxError
from multibox.core.spec import Size

BROKEN = "label that cannot be read"
"""The kind of problem that `load_dataset` refuses, and that `check` lists with all the others."""


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One picture and its `N` objects.

    Attributes:
        image: the picture file.
        name: its relative path with forward slashes, unique in its split.
        size: upright width and height.
        xyxy: `[N, 4]`, in pixels of the upright picture.
        class_id: `[N]`, indices into the data set's classes.
        difficult: `[N]`, VOC's flag for objects that count neither way.
        crowd: `[N]`, regions that are neither object nor background, such as COCO's crowds
            and a model's doubts.
        area: `[N]`, COCO's own figure or else the box's.
        source_id: the picture's id in a COCO file.
        part: which of the data set's `parts` it comes from, or `None` if there are none.
        unlabelled: the ids of classes that may have objects with no box here, since nobody looked
            for them or since a box was lost. They are not taught as absent.
        model_labelled: whether a model has made the labels, and no person has confirmed them.
    """

    image: Path
    name: str
    size: Size
    xyxy: Floats
    class_id: Ints
    difficult: Bools
    crowd: Bools
    area: Floats
    source_id: int | str | None = None
    part: int | None = None
    unlabelled: tuple[int, ...] = ()
    model_labelled: bool = False

    @property
    def own_name(self) -> str:
        """`name` as it is in its own data set, without the prefix that joining adds."""
        return self.name if self.part is None else self.name.partition("/")[2]

    @classmethod
    def from_boxes(cls, image: Path, name: str, size: Size, xyxy: Floats, class_id: Ints) -> Self:
        """With no difficult objects and no crowds."""
        xyxy, no = xyxy.astype(np.float64), np.zeros(len(xyxy), bool)
        return cls(image, name, size, xyxy, class_id, no, no.copy(), box_area(xyxy))

    def renumbered(self, ids: Ints) -> Self:
        """The same with class `i` as `ids[i]`, less the objects of classes whose new id is -1."""
        rows = ids[self.class_id] >= 0
        return replace(
            self,
            xyxy=self.xyxy[rows],
            class_id=ids[self.class_id[rows]],
            difficult=self.difficult[rows],
            crowd=self.crowd[rows],
            area=self.area[rows],
            unlabelled=tuple(int(ids[old]) for old in self.unlabelled if ids[old] >= 0),
        )


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that is amiss, was repaired or was left out. `kind` is shared by all like it."""

    file: Path
    kind: str
    detail: str = ""
    line: int | None = None

    @property
    def place(self) -> str:
        """The file, with the line if there is one."""
        return f"{self.file}:{self.line}" if self.line else str(self.file)

    def __str__(self) -> str:
        return f"{self.place}: {self.kind}" + (f" ({self.detail})" if self.detail else "")


def unreadable(picture: Path, error: MultiboxError) -> Problem:
    """The report on a picture that cannot be decoded."""
    reason = str(error).removeprefix(f"{picture}: ")
    return Problem(picture, "unreadable picture, left out", reason)


def by_kind(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    """Problems by kind, the rarest first, so that many of one never bury a few of another."""
    groups: dict[str, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(problem.kind, []).append(problem)
    return dict(sorted(groups.items(), key=lambda group: len(group[1])))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Classes, and samples by split.

    Attributes:
        source: the folder or label file that was read.
        format: the name of its label format.
        classes: names, without background.
        splits: samples under `train`, `val` and `test`. A split that the files lack is absent.
        problems: what was repaired or left out.
        notes: how the files' split names were understood.
        class_source_ids: the COCO category id of each class name that has one.
        images: the folder of pictures, where one was named.
        parts: the data sets that were joined into this one, if any. `source` is then the first's.
        named_format: the format that was asked for, if any.
        assumed_empty: the pictures that are background only because they have no label file.
    """

    source: Path
    format: str
    classes: list[str]
    splits: dict[str, list[Sample]]
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    class_source_ids: dict[str, int] = field(default_factory=dict)
    images: Path | None = None
    parts: tuple["Dataset", ...] = ()
    named_format: str | None = None
    assumed_empty: list[Path] = field(default_factory=list)

    @property
    def samples(self) -> list[Sample]:
        """Those of all splits."""
        return [sample for samples in self.splits.values() for sample in samples]

    @property
    def name(self) -> str:
        """That of its folder or zip, or those of its parts joined by `+`."""
        if self.parts:
            return "+".join(part.name for part in self.parts)
        path = self.source.resolve()
        if path.suffix.lower() == ".zip":
            return path.stem
        return (path if path.is_dir() else path.parent).name
