"""From what a user names (files, folders, globs, cameras, streams) to a list of things to read."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, count, takewhile
from pathlib import Path, PurePath
from typing import NamedTuple

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath, in_own_folder, safe_name, walk
from multibox.core.progress import log
from multibox.media.images import PICTURE_SUFFIXES, is_picture, is_picture_url
from multibox.media.urls import without_secrets
from multibox.media.video import VIDEO_SUFFIXES, is_camera_or_url
from multibox.media.video.input import holds_video

OnError = Callable[[MultiboxError], None]
_COMPANIONS = frozenset(
    ".txt .xml .json .jsonl .csv .yaml .yml .names .md .html .py .log "
    ".ini .db .xmp .aae .thm".split()
)
"""Labels, notes and sidecar files, which lie beside pictures in their thousands."""
_CHANNEL = re.compile(
    r"[?&]((?:ch|chn|channel|cam|camera|monitor|src|stream|subtype)=[\w-]{1,16})(?=&|$)", re.I
)
"""The parts of a query that choose one of a recorder's cameras. Any other may be a secret."""


class Source(NamedTuple):
    """A file, or a camera or URL.

    Attributes:
        address: what is opened. It may hold a password, which `str(source)` never does.
        name: a relative path that tells it from the others.
        label: what `str(source)` gives for a camera or URL. No two in a run have the same.
    """

    address: Path | str
    name: Path
    label: str = ""

    @property
    def is_video(self) -> bool:
        """As against one picture. A URL is a picture if its `name` has a picture's suffix."""
        if isinstance(self.address, str):
            return self.name.suffix.lower() not in PICTURE_SUFFIXES
        return _is_video(self.address)

    def __str__(self) -> str:
        return self.label or without_secrets(str(self.address))


def find_sources(
    wanted: Iterable[StrPath | Source], on_error: OnError | None = None
) -> list[Source]:
    """Everything that is named, in order and each once. Folders are searched to any depth.

    A subfolder that cannot be read goes to `on_error`, or else is logged as a warning.
    """
    found: dict[Path | str | Source, None] = {}
    report = on_error or (lambda error: log.warning("%s", error))
    for one in wanted:
        found |= dict.fromkeys([one] if isinstance(one, Source) else _expand(one, report))
    files = [each for each in found if isinstance(each, Path)]
    names = dict(zip(files, short_names([Path(os.path.abspath(f)) for f in files]), strict=True))
    labels = url_labels([each for each in found if isinstance(each, str)])

    def named(address: Path | str) -> Source:
        if isinstance(address, Path):
            return Source(address, names[address])
        return Source(address, _url_name(address, labels[address]), labels[address])

    return [each if isinstance(each, Source) else named(each) for each in found]


def url_labels(urls: Sequence[str]) -> dict[str, str]:
    """Each URL without its secrets. Those that are then alike keep their channel, or get `#2`."""
    uses = Counter(map(without_secrets, urls))
    labels: dict[str, str] = {}
    for url in urls:
        label = without_secrets(url)
        if uses[label] > 1 and (channel := _CHANNEL.findall(url.rpartition("@")[2])):
            label += "?" + "&".join(channel)
        choices = chain([label], (f"{label}#{number}" for number in count(2)))
        labels[next(choice for choice in choices if choice not in labels)] = url
    return {url: label for label, url in labels.items()}


def short_names(files: Sequence[PurePath]) -> list[Path]:
    """Absolute paths without the folders that all share. Drives that differ become folders."""
    levels = zip(*{file.parts[:-1] for file in files}, strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    if shared:
        return [Path(*file.parts[shared:]) for file in files]
    return [Path(safe_name(file.drive.strip(":\\")), *file.parts[1:]) for file in files]


def _url_name(address: str, label: str) -> Path:
    name = Path(safe_name(label))
    if not is_picture_url(address):
        return Path(f"{name}.mp4")
    return name if name.suffix.lower() in PICTURE_SUFFIXES else Path(f"{name}.jpg")


def _is_video(file: Path) -> bool:
    """By a suffix that is known, or else by the content."""
    if (suffix := file.suffix.lower()) in PICTURE_SUFFIXES or suffix in VIDEO_SUFFIXES:
        return suffix in VIDEO_SUFFIXES
    return os.path.isfile(file) and not is_picture(file) and holds_video(file)


def _expand(wanted: StrPath, on_error: OnError) -> Sequence[Path | str]:
    text = os.fspath(wanted)
    path, is_folder = Path(text), os.path.isdir(text)
    if os.path.isfile(text):
        return [path]
    if not is_folder and is_camera_or_url(text):
        return [text]
    hits = [path] if is_folder else map(Path, sorted(glob.glob(text, recursive=True)))
    root = Path(*takewhile(lambda part: is_folder or not glob.has_magic(part), path.parts))
    results: list[Path] = []
    files: list[Path] = []
    for hit in hits:
        files += walk(hit, results.append, on_error) if os.path.isdir(hit) else [hit]
    is_own = cache(lambda folder: folder != root and in_own_folder(folder / "any", root))
    results += dict.fromkeys(file.parent for file in files if is_own(file.parent))
    media = _media(file for file in dict.fromkeys(files) if not is_own(file.parent))
    if media and results:
        log.info("Leaving out earlier results, such as %s", results[0])
    if media:
        return media
    if results:
        raise MultiboxError(
            f"{text}: only earlier results are there. To use them, name their own folder, "
            f"such as {results[0]}."
        )
    lacks = "holds no pictures or videos" if is_folder or files else "no such file or folder"
    raise MultiboxError(f"{text}: {lacks}")


def _media(files: Iterable[Path]) -> list[Path]:
    """The pictures and videos. Other files that might be taken for such are named."""
    media: list[Path] = []
    others: list[Path] = []
    for file in files:
        if (suffix := file.suffix.lower()) in PICTURE_SUFFIXES:
            media.append(file)
        elif suffix not in _COMPANIONS:
            (media if _is_video(file) else others).append(file)
    if others:
        kinds = Counter(file.suffix.lower() or file.name for file in others).most_common(5)
        listed = ", ".join(f"{kind} ({number})" for kind, number in kinds)
        log.warning("Leaving out files of other kinds than pictures and videos: %s", listed)
    return media
