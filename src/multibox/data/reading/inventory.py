"""The files of a data set: its pictures, and the format that each text file's content shows."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.core.files import walk
from multibox.data.dataset import Problem
from multibox.data.reading.labels import Labels
from multibox.data.reading.pairing import PICTURE_FOLDERS, fold
from multibox.data.reading.text import read_start
from multibox.data.splits import role_of, split_lists
from multibox.media.images import PICTURE_SUFFIXES

UNREADABLE_FOLDER = "folder that cannot be read, left out"
FIRST_LOOK = 1 << 14
SECOND_LOOK = 1 << 24
"""How many bytes are searched for a signature. JSON and YAML, with keys in any order, get more."""


@dataclass(frozen=True, eq=False)
class Format:
    """A label format: one line of the table in `multibox.data.formats`.

    Attributes:
        title: what its users call it.
        signatures: for each file suffix, a regular expression that the start of such a file holds.
        read: takes its files and the inventory. It is `None` for a format that is only named.
        per_picture: the suffix of its files, where each picture has one of its own.
        gives_way: whether it is left unread where another format labels the same pictures.
        advice: how to convert a format that is only named.
    """

    title: str
    signatures: Mapping[str, str]
    read: Callable[[Sequence[Path], "Inventory"], Labels] | None = None
    per_picture: str | None = None
    gives_way: bool = False
    advice: str = ""


class Inventory:
    """Everything under a data set's folder, and under any other folder that its labels name.

    Attributes:
        root: the data set's folder.
        images: the folder of pictures, where the user named one.
        others: the files that are no pictures, in a fixed order.
        used: those of them that have been read, or that a problem or a note already names.
        notes: a sentence on each group of files that was set aside on purpose.
        unreadable: a problem for each folder that could not be listed.
    """

    def __init__(self, root: Path, images: Path | None, formats: Mapping[str, Format]) -> None:
        """List the files under `root`. If `root` is a file, it is the only one."""
        files, root = ([root], root.parent) if root.is_file() else (self._walk(root), root)
        self.root, self.images, self._formats = root, images, formats
        self.used: set[Path] = set()
        self.notes: list[str] = []
        self.unreadable: list[Problem] = []
        self._pictures, self.others = _pictures_and_others(files)
        if images:
            self._pictures = _pictures_and_others(self._walk(images))[0]
        self._recognised: dict[Path, str | None] = {}
        self._signatures: dict[str, list[tuple[str, re.Pattern[str]]]] = {}
        for name, row in formats.items():
            for suffix, pattern in row.signatures.items():
                self._signatures.setdefault(suffix, []).append((name, re.compile(pattern, re.I)))

    def _walk(self, root: Path) -> Iterator[Path]:
        def skipped(folder: Path) -> None:
            if (note := f"not read (multibox's own results): {folder}") not in self.notes:
                self.notes.append(note)

        def failed(error: MultiboxError) -> None:
            folder, _, cause = str(error).rpartition(": cannot read this folder ")
            problem = Problem(Path(folder or root), UNREADABLE_FOLDER, cause.strip("()"))
            if problem not in self.unreadable:
                self.unreadable.append(problem)

        return walk(root, skipped, failed)

    @cached_property
    def pictures(self) -> list[Path]:
        """The pictures that were found so far, or else those in a folder next to `root`."""
        if self._pictures or self.images:
            return self._pictures
        beside = sorted(Path(os.path.normpath(self.root / "..")).iterdir())
        likely = [f for f in beside if f.name.lower() in PICTURE_FOLDERS or role_of(f.name)]
        return _pictures_and_others(file for folder in likely for file in self._walk(folder))[0]

    @cached_property
    def _picture_stems(self) -> set[str]:
        return {fold(name) for picture in self.pictures for name in (picture.name, picture.stem)}

    def include(self, folders: Iterable[Path]) -> None:
        """Add the files of folders that may lie outside `root`."""
        covered, outside = {Path(os.path.abspath(self.root))}, []
        for folder in folders:
            whole = Path(os.path.abspath(folder))
            if whole == whole.parent:
                raise MultiboxError(
                    f"{self.root}: its labels name the whole drive, {whole}, as a folder of "
                    "pictures. Name the pictures' own folder."
                )
            if covered.isdisjoint((whole, *whole.parents)):
                covered.add(whole)
                outside.append(folder)
        if not outside:
            return
        pictures, others = _pictures_and_others(file for f in outside for file in self._walk(f))
        self.others = _distinct([*self.others, *others], os.path.realpath)
        if not self.images:
            self._pictures = _distinct([*self._pictures, *pictures], os.path.abspath)
        for stale in ("pictures", "_picture_stems"):
            vars(self).pop(stale, None)

    def format_of(self, file: Path) -> str | None:
        """Return the name of the first format in the table whose signature the file holds."""
        if file not in self._recognised:
            self._recognised[file] = self._recognise(file)
        return self._recognised[file]

    def _recognise(self, file: Path) -> str | None:
        suffix = suffix_of(file)
        if suffix not in self._signatures or not os.path.isfile(file):
            return None
        keyed = suffix in {".json", ".jsonl", ".yaml", ".yml"}
        for size in (FIRST_LOOK, SECOND_LOOK) if keyed else (FIRST_LOOK,):
            start = read_start(file, size)
            for name, signature in self._signatures[suffix]:
                if signature.search(start):
                    return name
        return None

    def label_files(self, name: str) -> list[Path]:
        """List the files of a format.

        Where each picture has a file, empty and damaged ones show no signature. They count if they
        are named after a picture or lie among the others, so that they are read and not passed by.
        """
        row = self._formats[name]
        candidates = [file for file in self.others if suffix_of(file) in row.signatures]
        own = [file for file in candidates if self.format_of(file) == name]
        if not own or not row.per_picture:
            return own
        homes = {os.path.dirname(f) for f in own if suffix_of(f) == row.per_picture}
        taken = {os.path.dirname(f) for f in candidates if self.format_of(f)} - homes

        def belongs(file: Path) -> bool:
            if self.format_of(file) or suffix_of(file) != row.per_picture:
                return self.format_of(file) == name
            folder = os.path.dirname(file)
            if fold(file.stem) in self._picture_stems and folder not in taken:
                return folder in homes or is_blank(file)
            return folder in homes and is_blank(file) and not role_of(file.stem)

        return list(filter(belongs, candidates))

    def unrecognised(self, *suffixes: str) -> list[Path]:
        """List the files with these suffixes that are of no format and are not yet used."""
        candidates = (f for f in self.others if suffix_of(f) in suffixes and f not in self.used)
        return [file for file in candidates if not self.format_of(file) and file.is_file()]

    def set_aside(self, files: Sequence[Path], what: str) -> None:
        """Note that files are not read, where that is no fault of theirs."""
        self.used.update(files)
        if files:
            more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
            self.notes.append(f"not read ({what}): {files[0]}{more}")

    def take_split_lists(self) -> list[tuple[Path, str]]:
        """Mark as used, and return with their splits, the text files that list a split."""
        found = [
            entry for entry in split_lists(self.unrecognised(".txt")) if not is_blank(entry[0])
        ]
        self.used.update(file for file, _ in found)
        # VOC keeps the lists of its other tasks beside `Main`.
        other_tasks = re.compile(r"imagesets/(layout|segmentation|action)/[^/]*$", re.IGNORECASE)
        return [entry for entry in found if not other_tasks.search(entry[0].as_posix())]


def suffix_of(file: Path) -> str:
    """Return a file's suffix in lower case."""
    _, dot, ending = file.name.rpartition(".")
    return f".{ending.lower()}" if dot else ""


def is_blank(file: Path) -> bool:
    """Return whether the file holds nothing but white space."""
    return os.path.isfile(file) and not read_start(file, FIRST_LOOK).strip()


def lying_under(folders: Sequence[Path], files: Iterable[Path]) -> list[list[Path]]:
    """List for each folder the files that lie in it at any depth, in their given order."""
    found: dict[str, list[Path]] = {os.path.abspath(folder): [] for folder in folders}

    @cache
    def lists_for(folder: str) -> list[list[Path]]:
        path = Path(os.path.abspath(folder))
        return [found[above] for above in map(str, (path, *path.parents)) if above in found]

    for file in files:
        for members in lists_for(os.path.dirname(file)):
            members.append(file)
    return [found[os.path.abspath(folder)] for folder in folders]


def _pictures_and_others(files: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    pictures: list[Path] = []
    others: list[Path] = []
    for file in files:
        (pictures if suffix_of(file) in PICTURE_SUFFIXES else others).append(file)
    return pictures, others


def _distinct(files: Iterable[Path], resolve: Callable[[str], str]) -> list[Path]:
    """Drop each path whose folder resolves to that of an earlier file of the same name."""
    place = cache(resolve)
    first: dict[tuple[str, str], Path] = {}
    for file in files:
        first.setdefault((place(os.path.dirname(file)), file.name), file)
    return list(first.values())
