"""Finds the picture that a label means, without confusing `a/1.jpg` with `b/1.jpg`."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from multibox.data.dataset import Problem
from multibox.data.reading.labels import Labels, Record
from multibox.data.splits import role_of
from multibox.media.images import PICTURE_SUFFIXES

PICTURE_FOLDERS = frozenset({"images", "jpegimages", "imgs", "img", "pictures", "photos"})
_UPLOAD_PREFIX = re.compile(r"^(\d{1,6}-)?[0-9a-f]{8}(-|__)")


class Match(NamedTuple):
    """A picture that a label may mean. Only `shared_folders` and `fit` are compared."""

    shared_folders: int
    fit: tuple[int, ...]
    picture: Path


class _Entry(NamedTuple):
    folder: str
    name: str
    stem: str
    picture: Path


def stem_of(name: str) -> str:
    """Strip a picture's suffix from a file name. Any other dot is part of the name."""
    stem, _, ending = name.rpartition(".")
    return stem if stem and f".{ending.lower()}" in PICTURE_SUFFIXES else name


def fold(name: str) -> str:
    """Normalise a name, so that case and the way accents are composed make no difference."""
    return unicodedata.normalize("NFC", name).casefold()


def _as_uploaded(name: str) -> str:
    """Rename as web tools do, which turn spaces into underscores and drop most punctuation."""
    return re.sub(r"[^-\w.]", "", fold(name).replace(" ", "_"))


@lru_cache(maxsize=4096)
def _words(folder: str) -> tuple[str, ...]:
    """Split a path into folder names, with all spellings of one split made the same."""
    return tuple(role_of(part) or part.casefold() for part in folder.replace("\\", "/").split("/"))


@lru_cache(maxsize=4096)
def _context(home: str, stated: str, split: str) -> frozenset[str]:
    """Collect the folder names that point to a label's picture: its own, and those it states."""
    return frozenset({*_words(home), *_words(stated), *_words(split)} - PICTURE_FOLDERS)


@lru_cache(maxsize=4096)
def _nearness(folder: str, home: str, stated: str, split: str) -> tuple[int, int, bool, int]:
    """Rate how well a picture's folder suits a label in `home` that states a folder and split.

    That is the names they share, the length of their common ending, whether it is a usual place
    for pictures, and how shallow it is.
    """
    place, label = _words(folder), (*_words(home), *filter(None, _words(stated)))
    ending = sum(takewhile(bool, map(str.__eq__, reversed(place), reversed(label))))
    usual = not PICTURE_FOLDERS.isdisjoint(place[-2:])
    return len(_context(home, stated, split).intersection(place)), ending, usual, -len(place)


@lru_cache(maxsize=16)
def _folder_of(file: Path) -> str:
    return os.path.dirname(file)


class PictureIndex:
    """Pictures by stem. Two stems are the same if `key` gives the same text for both."""

    def __init__(self, pictures: Iterable[Path], key: Callable[[str], str] = fold) -> None:
        self._key = key
        self._by_stem: dict[str, list[_Entry]] = {}
        self._by_word: dict[str, dict[str, list[_Entry]]] = {}
        for picture in pictures:
            folder, _, name = str(picture).rpartition(os.sep)
            stem = stem_of(name)
            self._by_stem.setdefault(key(stem), []).append(_Entry(folder, name, stem, picture))

    def best(self, names: Sequence[str], near: Path, split: str | None = None) -> list[Match]:
        """Return the pictures that fit best: none, one, or several that fit equally well.

        Args:
            names: paths or stems as a label gives them, the most trusted first.
            near: the file that gives them.
            split: the split that this file speaks of.
        """
        paths = [name.strip().replace("\\", "/").rpartition("/") for name in names]
        home, given = _folder_of(near), [path[2] for path in paths]
        for distrust, (stated, _, name) in enumerate(paths):
            where, stem, matches = (home, stated, split or ""), stem_of(name), []
            # `x.webp` may be a whole name, or the stem of `x.webp.jpg`.
            for key in {self._key(stem), self._key(name)}:
                for entry in self._namesakes(key, where):
                    shared_folders, ending, usual, depth = _nearness(entry.folder, *where)
                    same = entry.name in given, entry.stem == name, entry.stem == stem
                    fit = -distrust, ending, *same, usual, depth
                    matches.append(Match(shared_folders, fit, entry.picture))
            if len(matches) > 1:
                top = max(match[:2] for match in matches)
                return [match for match in matches if match[:2] == top]
            if matches:
                return matches
        return []

    def _namesakes(self, key: str, where: tuple[str, str, str]) -> Sequence[_Entry]:
        """Return the pictures with this stem, less any that cannot be the nearest.

        Frames of a thousand videos may all be `1.jpg`. Those whose folders share every name with
        the label that any of them shares must win, and they are found through the rarest name.
        """
        entries = self._by_stem.get(key, ())
        if len(entries) < 4:
            return entries
        if key not in self._by_word:
            self._by_word[key] = {}
            for entry in entries:
                for word in set(_words(entry.folder)):
                    self._by_word[key].setdefault(word, []).append(entry)
        by_word = self._by_word[key]
        shared = {word for word in _context(*where) if word in by_word}
        rarest = min((by_word[word] for word in shared), key=len, default=())
        return [entry for entry in rarest if shared.issubset(_words(entry.folder))] or entries


def pair(labels: Labels, pictures: Sequence[Path]) -> list[Problem]:
    """Set each record's `picture` where it has one, and report those that have none."""
    records, index = labels.records, PictureIndex(pictures)
    choices = [index.best(_names(r), r.file, r.split) for r in records]
    _match_renamed(labels, choices, pictures)
    groups = [(_folder_of(r.file), r.names[0].rpartition("/")[0], r.split) for r in records]
    # Where a label's neighbours find their pictures close by, a namesake far off is not its own.
    closest: dict[object, int] = {}
    for group, matches in zip(groups, choices, strict=True):
        if matches:
            closest[group] = max(closest.get(group, 0), matches[0].shared_folders)

    problems: list[Problem] = []
    owners: set[tuple[Path, str | None]] = set()
    merits = [matches[0][:2] if matches else () for matches in choices]
    best_first = sorted(range(len(records)), key=merits.__getitem__, reverse=True)
    for record, group, matches in ((records[i], groups[i], choices[i]) for i in best_first):
        if not matches or matches[0].shared_folders < closest[group]:
            problems.append(Problem(record.file, "picture not found", record.names[0]))
        elif len(matches) > 1:
            both = " or ".join(sorted(str(match.picture) for match in matches[:2]))
            problems.append(Problem(record.file, "more than one picture fits, left out", both))
        elif (matches[0].picture, record.split) in owners:
            taken = str(matches[0].picture)
            problems.append(Problem(record.file, "its picture has other labels, left out", taken))
        else:
            record.picture = matches[0].picture
            owners.add((record.picture, record.split))
    return problems


def _names(record: Record) -> Sequence[str]:
    """List the names to try. `x.webp.txt` labels `x.webp.jpg` if there is one, else `x.webp`."""
    first = record.names[0]
    if record.file.name.startswith(f"{first}.") and stem_of(first) != first:
        return [f"{first}.jpg", *record.names]
    return record.names


def _match_renamed(labels: Labels, choices: list[list[Match]], pictures: Sequence[Path]) -> None:
    """Match labels that found nothing to pictures that nothing found, by their original names.

    Label Studio puts eight hex digits before an upload's name, and percent-encodes the rest.
    """
    lost = [number for number, matches in enumerate(choices) if not matches]
    if not lost or not pictures:
        return
    found = {match.picture for matches in choices for match in matches}
    free = [picture for picture in pictures if picture not in found]
    plain, uploaded = PictureIndex(free), PictureIndex(free, _as_uploaded)
    proposals = {}
    for number in lost:
        record = labels.records[number]
        folder, slash, name = unquote(record.names[0]).replace("\\", "/").rpartition("/")
        matches = plain.best([folder + slash + name], record.file, record.split)
        if not matches and (prefix := _UPLOAD_PREFIX.match(name)):
            original = folder + slash + name[prefix.end() :]
            matches = uploaded.best([original], record.file, record.split)
        if matches:
            proposals[number] = matches
    claims = Counter(matches[0].picture for matches in proposals.values())
    sure = [number for number, matches in proposals.items() if claims[matches[0].picture] == 1]
    for number in sure:
        choices[number] = proposals[number]
    if sure:
        name, picture = labels.records[sure[0]].names[0], choices[sure[0]][0].picture
        labels.notes.append(
            f"{len(sure):,} labels were matched to pictures by their names before upload, such as "
            f"{name} to {picture.name}"
        )
