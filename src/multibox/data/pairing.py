"""Finds the picture that a label means, without confusing `a/1.jpg` with `b/1.jpg`."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from multibox.data.dataset import Problem
from multibox.data.raw import Record
from multibox.data.splits import role_of
from multibox.media.images import PICTURE_SUFFIXES

PICTURE_FOLDERS = frozenset({"images", "jpegimages", "imgs", "img", "pictures", "photos"})


class Match(NamedTuple):
    """`kinship` counts the folder names shared with the label. Only it and `fit` are compared."""

    kinship: int
    fit: tuple[int, ...]
    picture: Path


def stem_of(name: str) -> str:
    """A file name without a picture's suffix. Any other dot is part of the name."""
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in PICTURE_SUFFIXES else name


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", stem_of(name)).casefold()


def _words(folder: str) -> tuple[str, ...]:
    """A path's folder names, with all spellings of one split made the same."""
    return tuple(role_of(part) or part.casefold() for part in folder.replace("\\", "/").split("/"))


@lru_cache(maxsize=4096)
def _nearness(folder: str, home: str, stated: str, split: str) -> tuple[int, int, bool, int]:
    """How well a picture's folder suits a label in `home` that states a folder and a split.

    That is the names they share, the length of their common ending, whether it is a usual place
    for pictures, and how shallow it is.
    """
    place, label = _words(folder), (*_words(home), *filter(None, _words(stated)))
    context = {*label, *_words(stated), *_words(split)} - PICTURE_FOLDERS
    ending = sum(takewhile(bool, map(str.__eq__, reversed(place), reversed(label))))
    usual = not PICTURE_FOLDERS.isdisjoint(place[-2:])
    return len(context.intersection(place)), ending, usual, -len(place)


class PictureIndex:
    """Pictures by stem."""

    def __init__(self, pictures: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = {}
        for picture in pictures:
            self._by_stem.setdefault(_key(picture.name), []).append(picture)

    def best(self, names: Sequence[str], near: Path, split: str | None = None) -> list[Match]:
        """The pictures that fit best: none, one, or several that cannot be told apart.

        Args:
            names: paths or stems as a label gives them, the most trusted first.
            near: the file that gives them.
            split: the split that this file speaks of.
        """
        paths = [name.strip().replace("\\", "/").rpartition("/") for name in names]
        home = os.path.dirname(near)
        for distrust, (stated, _, name) in enumerate(paths):
            matches = []
            for picture in self._by_stem.get(_key(name), ()):
                folder, own = os.path.split(picture)
                kinship, ending, *place = _nearness(folder, home, stated, split or "")
                exact = any(own == path[2] for path in paths)
                same_stem = own == name or stem_of(own) == stem_of(name)
                fit = -distrust, ending, exact, same_stem, *place
                matches.append(Match(kinship, fit, picture))
            if matches:
                top = max(match[:2] for match in matches)
                return [match for match in matches if match[:2] == top]
        return []


def pair(records: Sequence[Record], pictures: Sequence[Path]) -> list[Problem]:
    """Set each record's `picture` where it has one, and report those that have none."""
    index, problems = PictureIndex(pictures), []
    choices = [index.best(r.names, r.file, r.split) for r in records]
    groups = [(os.path.dirname(r.file), os.path.dirname(r.names[0]), r.split) for r in records]
    # Where a label's neighbours find their pictures close by, a namesake far off is not its own.
    closest: dict[object, int] = {}
    for group, matches in zip(groups, choices, strict=True):
        if matches:
            closest[group] = max(closest.get(group, 0), matches[0].kinship)

    owners: set[tuple[Path, str | None]] = set()
    merits = [[match[:2] for match in matches[:1]] for matches in choices]
    best_first = sorted(range(len(records)), key=merits.__getitem__, reverse=True)
    for record, group, matches in ((records[i], groups[i], choices[i]) for i in best_first):
        if not matches or matches[0].kinship < closest[group]:
            problems.append(Problem(record.file, "picture not found", record.names[0]))
        elif len(matches) > 1:
            both = f"{matches[0].picture} or {matches[1].picture}"
            problems.append(Problem(record.file, "more than one picture fits, left out", both))
        elif (matches[0].picture, record.split) in owners:
            taken = str(matches[0].picture)
            problems.append(Problem(record.file, "its picture has other labels, left out", taken))
        else:
            record.picture = matches[0].picture
            owners.add((record.picture, record.split))
    return problems
