"""The folder of a detection run. The plain names are always the newest, and nothing is replaced."""

import csv
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from io import FileIO, StringIO
from itertools import chain
from pathlib import Path
from unicodedata import normalize

from PIL import Image

from multibox.core.errors import MultiboxError
from multibox.core.files import RESULTS_MARKER, claim_file, claim_folder, numbered, walk
from multibox.core.progress import log
from multibox.media.images import PICTURE_SUFFIXES
from multibox.media.video import VIDEO_SUFFIXES

JPEG_MAX_SIDE = 65_500
RESERVED_BYTES = 200_000_000
"""What a live run leaves free for its counts, or a twentieth of a disk if that is less."""
TEXT_FILES = "detections.jsonl detections.csv events.csv totals.json counts.csv counts.svg".split()
"""Every run writes the first."""
SUBFOLDERS = ("crops", "sorted", "frames", "dataset")
"""The marker names those of them that the last run made, since a user may have a `dataset` too."""


class OutputError(MultiboxError):
    """Nothing more can be written, so the run ends."""


class OutputFolder:
    """It is made when it is first used, so a run with no results leaves nothing behind.

    Args:
        wanted: its path.
        new: if that exists, add a number. Runs that start together then never share a folder.
        inputs: the files that the run reads, which must stay where they are.

    Attributes:
        made: its path, once it has been made.
        first_drawing: the first picture or video with boxes, once there is one.
    """

    def __init__(self, wanted: Path, new: bool = False, inputs: Iterable[Path] = ()) -> None:
        self.made: Path | None = None
        self.first_drawing: Path | None = None
        self._wanted, self._new, self._inputs = wanted, new, inputs
        self._texts: dict[str, FileIO] = {}
        self._unwritten: dict[str, str] = {}
        self._tables: set[str] = set()
        self._written: set[str] = set()
        self._is_reused = False

    @property
    def path(self) -> Path:
        """Where it is."""
        if self.made is None:
            with _writing(self._wanted):
                if not self._new:
                    self._wanted.mkdir(parents=True, exist_ok=True)
                self.made = claim_folder(self._wanted) if self._new else self._wanted
        return self.made

    @cached_property
    def marked(self) -> Path:
        """Where pictures and videos go. Its marker keeps later runs from taking them for inputs.

        That is the folder itself or, if the user has pictures or videos there, `results` in it.
        """
        folder = next(filter(_may_be_marked, chain([self.path], numbered(self.path / "results"))))
        with _writing(folder):
            folder.mkdir(exist_ok=True)
            self._is_reused = (folder / RESULTS_MARKER).exists()
            (folder / RESULTS_MARKER).touch()
        if folder != self.path:
            log.info("%s holds other pictures or videos, so new ones go to %s", self.path, folder)
        return folder

    def set_aside_last_run(self) -> None:
        """Move an earlier run's files to `earlier`, so that none is taken for this run's.

        A drawing is moved only when a new one needs its name.
        """
        if self._new or not (self._wanted / TEXT_FILES[0]).exists():
            return
        marker = self.marked / RESULTS_MARKER
        with _writing(marker):
            listed = marker.read_text("ascii", "replace").split()
        folders = [self.marked / name for name in SUBFOLDERS if name in listed]
        for folder in folders:
            real = folder.resolve()
            if any(file.is_relative_to(real) for file in self._real_inputs):
                raise MultiboxError(
                    f"{folder} holds the last run's results, which this run both reads and would "
                    "move aside. Name another --out."
                )
        for path in (*folders, *(self.path / name for name in TEXT_FILES)):
            self._set_aside(path)
        with _writing(marker):
            marker.write_text("")

    def has_room(self) -> bool:
        """Whether more than the reserve is free."""
        with _writing(self.path):
            disk = shutil.disk_usage(self.path)
        return disk.free > min(RESERVED_BYTES, disk.total // 20) or not disk.total

    def append(self, name: str, text: str, keep: bool = False) -> None:
        """Add to a text file at once, whole or not at all, so that a crash loses none of it.

        With `keep`, text that cannot be written waits in memory for the next call, or for `close`.
        """
        earlier = self._unwritten.pop(name, "")
        try:
            self._append(name, earlier + text)
        except OutputError as error:
            if not keep:
                raise
            if not earlier:
                log.warning("%s Its rows wait in memory until there is room.", error)
            self._unwritten[name] = earlier + text

    def append_rows(
        self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]], keep: bool = False
    ) -> None:
        """As `append`, for a CSV file that starts with `header`."""
        text = StringIO()
        csv.writer(text).writerows(rows if name in self._tables else [header, *rows])
        self.append(name, text.getvalue(), keep)
        self._tables.add(name)

    @contextmanager
    def new_file(self, name: Path) -> Iterator[Path]:
        """An empty file for a picture or video, which is removed again if the block fails."""
        wanted = next(p for p in numbered(self.marked / name) if _key(p) not in self._written)
        self._note_subfolder(name.parts[0])
        if self._is_reused and os.path.isfile(wanted) and wanted.resolve() not in self._real_inputs:
            self._set_aside(wanted)
        path = claim_file(wanted)
        self._written.add(_key(path))
        try:
            yield path
        except BaseException:
            path.unlink()
            raise

    def new_folder(self, name: str) -> Path:
        """An empty folder, for one of `SUBFOLDERS`."""
        self._note_subfolder(name)
        return claim_folder(self.marked / name)

    def save_picture(self, image: Image.Image, name: Path) -> Path:
        """As JPEG, or as PNG if it is too large for that."""
        suffix = ".jpg" if max(image.size) <= JPEG_MAX_SIDE else ".png"
        with self.new_file(name.with_suffix(suffix)) as path:
            image.save(path, quality=90)
        return path

    def close(self) -> None:
        """Write the text that has waited, and close the text files."""
        try:
            for name in list(self._unwritten):
                self.append(name, "")
        finally:
            for file in self._texts.values():
                file.close()

    def _append(self, name: str, text: str) -> None:
        with _writing(self.path / name):
            if name not in self._texts:
                self._set_aside(self.path / name)
                self._texts[name] = FileIO(claim_file(self.path / name), "w")
            file, rest = self._texts[name], text.encode(errors="replace")
            whole = file.tell()
            try:
                while rest:
                    rest = rest[os.write(file.fileno(), rest) :]
            except OSError:
                file.truncate(file.seek(whole))
                raise

    def _note_subfolder(self, name: str) -> None:
        if name in SUBFOLDERS and not (self.marked / name).exists():
            with (self.marked / RESULTS_MARKER).open("a") as marker:
                marker.write(f"{name}\n")

    def _set_aside(self, path: Path) -> None:
        if path.exists():
            base = self.marked if path.is_relative_to(self.marked) else self.path
            with _writing(path):
                target = self._earlier / path.relative_to(base)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.rename(target)

    @cached_property
    def _earlier(self) -> Path:
        folder = claim_folder(self.marked / "earlier")
        (folder / RESULTS_MARKER).touch()
        log.info("Moving earlier results to %s", folder)
        return folder

    @cached_property
    def _real_inputs(self) -> set[Path]:
        return {file.resolve() for file in self._inputs}


def _may_be_marked(folder: Path) -> bool:
    """Whether it is ours already, or has no picture or video that a marker would hide."""
    if (folder / RESULTS_MARKER).exists():
        return True
    files = walk(folder, on_skip=lambda _: None, on_error=lambda _: None)
    suffixes = PICTURE_SUFFIXES | VIDEO_SUFFIXES
    return not folder.is_file() and not any(file.suffix.lower() in suffixes for file in files)


def _key(path: Path) -> str:
    """The same for any two paths that some file system takes for one."""
    return normalize("NFC", str(path)).casefold()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"{path}: cannot write it ({error.strerror}). Make room, or name another --out."
        ) from error
