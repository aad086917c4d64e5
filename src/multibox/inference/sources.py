"""From what a user names (files, folders, globs, cameras, streams) to a list of things to read."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath, safe_name, walk
from multibox.media.images import PICTURE_SUFFIXES
from multibox.media.video import VIDEO_SUFFIXES, is_camera_or_url, without_secrets


class Source(NamedTuple):
    """A file, or a camera or URL. `name` is a relative path that tells it from the others."""

    address: Path | str
    name: Path

    @property
    def is_video(self) -> bool:
        """As against one picture."""
        return isinstance(self.address, str) or self.address.suffix.lower() in VIDEO_SUFFIXES

    def __str__(self) -> str:
        return without_secrets(str(self.address))


def find_sources(wanted: Iterable[StrPath]) -> list[Source]:
    """In order, each once. Folders are searched to any depth."""
    addresses = list(dict.fromkeys(found for one in wanted for found in _expand(os.fspath(one))))
    folders = {os.path.abspath(a.parent) for a in addresses if isinstance(a, Path)}
    common = os.path.commonpath(folders) if folders else ""
    return [
        Source(a, Path(os.path.relpath(a, common)))
        if isinstance(a, Path)
        else Source(a, Path(safe_name(without_secrets(a)) + ".mp4"))
        for a in addresses
    ]


def _expand(text: str) -> Iterator[Path | str]:
    path = Path(text)
    if os.path.isfile(text):
        yield path
    elif os.path.isdir(text):
        yield from _media(walk(path), f"{text}: holds no pictures or videos")
    elif is_camera_or_url(text):
        yield text
    else:
        hits = map(Path, sorted(glob.glob(text, recursive=True)))
        files = (file for hit in hits for file in (walk(hit) if hit.is_dir() else [hit]))
        yield from _media(files, f"{text}: no such file or folder")


def _media(files: Iterable[Path], complaint: str) -> list[Path]:
    suffixes = PICTURE_SUFFIXES | VIDEO_SUFFIXES
    if media := [file for file in files if file.suffix.lower() in suffixes]:
        return media
    raise MultiboxError(complaint)
