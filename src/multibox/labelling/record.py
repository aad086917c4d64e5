"""A draft's hidden record: its classes, the photos that it is made of, and what was written."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

import msgspec

from multibox.core.class_names import class_key
from multibox.core.errors import MultiboxError
from multibox.core.files import (
    DRAFT_RECORD,
    StrPath,
    free_path,
    is_free,
    numbered,
    write_atomically,
)
from multibox.core.progress import log
from multibox.data.reading.repair import NOT_CLASSES
from multibox.inference.sources import find_sources
from multibox.labelling import DEFAULT_FORMAT
from multibox.labelling.label_file import LabelFile
from multibox.labelling.order import appearance
from multibox.media.images import read_picture

VERSION = 2
DEFAULT_FOLDER = Path("draft")
PHOTOS_COMPARED = 20
"""A draft whose photos have moved is looked for by the content of this many."""


class Photo(NamedTuple):
    """An original, and a relative path that tells it from the others."""

    file: Path
    name: Path


class Identity(NamedTuple):
    """What a draft knows a photo by. The `key` is the digest of its file when it was first met."""

    key: str
    pixels: str
    appearance: bytes


class DraftRecord(msgspec.Struct):
    """What is stored in `DRAFT_RECORD`.

    Attributes:
        names: the file name of each picture's copy, by its key.
        files: by relative path, the digests that are not a person's work. While an update lasts
            there are two, so that a killed run leaves nothing that looks like a correction.
        pixels: the key of each picture, by the digest of its pixels.
        appearances: what the order of review compares, by key.
        originals: the stem that each photo has or will have in the draft, by its `address`.
        failures: what could not be read when the draft was last labelled.
    """

    format: str
    classes: list[str]
    names: dict[str, str] = {}
    files: dict[str, list[str]] = {}
    pixels: dict[str, str] = {}
    appearances: dict[str, bytes] = {}
    originals: dict[str, str] = {}
    failures: list[str] = []
    version: int = 1

    def identify(self, file: Path) -> Identity:
        """Know a photo again by its bytes or, if a rating has changed those, by its pixels."""
        key = digest_of(file)
        if key in self.appearances:
            return Identity(key, "", self.appearances[key])
        image = read_picture(file, (32, 32)).image
        pixels = digest(repr(image.size).encode() + image.tobytes())
        known = key if key in self.names else self.pixels.get(pixels, key)
        return Identity(known, pixels, appearance(image))

    def remember(self, identity: Identity) -> None:
        """Note what `identify` has found out."""
        self.appearances[identity.key] = identity.appearance
        if identity.pixels:
            self.pixels[identity.pixels] = identity.key

    def waiting(self, folder: Path) -> dict[str, Path]:
        """Return the photos that belong to the draft but are not yet copied, by their stems."""
        copied, start = set(map(stem_of, self.names.values())), os.path.realpath(folder)
        files = {
            stem: os.path.normpath(os.path.join(start, os.fsdecode(unquote_to_bytes(address))))
            for address, stem in self.originals.items()
            if stem not in copied
        }
        return {stem: Path(file) for stem, file in files.items() if os.path.isfile(file)}

    def save(self, folder: Path) -> None:
        """Write it atomically."""
        write_atomically(folder / DRAFT_RECORD, msgspec.json.encode(self))


def is_draft(folder: StrPath) -> bool:
    """Tell whether `label` or `review` has made this folder."""
    return os.path.isfile(Path(folder, DRAFT_RECORD)) and not is_free(Path(folder))


def read_record(folder: Path) -> DraftRecord:
    """Read that of an earlier draft. A folder that is new or has been emptied starts afresh."""
    if is_free(folder):
        return DraftRecord(DEFAULT_FORMAT, [], version=VERSION)
    try:
        record = msgspec.json.decode((folder / DRAFT_RECORD).read_bytes(), type=DraftRecord)
    except (OSError, msgspec.DecodeError):
        raise MultiboxError(
            f"{folder} already holds files, and is not a draft. Name a new folder with --out."
        ) from None
    if record.version > VERSION:
        raise MultiboxError(f"{folder}: a newer multibox has made this draft. Upgrade multibox.")
    return record


def upgrade(record: DraftRecord, folder: Path) -> None:
    """Bring a draft of version 1 up to date. Its files do not say that a model has made them."""
    if record.version == VERSION:
        return
    marked = {}
    for name, digests in record.files.items() if record.format == "labelme" else ():
        file = folder / name
        if name.endswith(".json") and file.is_file() and digest_of(file) in digests:
            labels = LabelFile.read(file)
            if labels.state != "unsure":
                marked[name] = labels.with_boxes(labels.boxes, "model").encoded()
                digests.append(digest(marked[name]))
    record.save(folder)
    for name, content in marked.items():
        write_atomically(folder / name, content)
        record.files[name] = [digest(content)]
    # The originals may have been rated or tagged since, so the copies vouch for their pixels.
    keys = {name: key for key, name in record.names.items()}
    for name in record.files:
        with suppress(KeyError, MultiboxError):
            key = keys[PurePosixPath(name).name]
            record.pixels[record.identify(folder / name).pixels] = key
    (folder / "draft.html").unlink(missing_ok=True)
    record.version = VERSION
    record.save(folder)


def find_photos(wanted: Sequence[StrPath], failures: list[MultiboxError]) -> list[Photo]:
    """List the picture files that are named. An unreadable folder is added to `failures`."""
    sources = find_sources(wanted, lambda error: report(error, failures))
    photos = [
        Photo(s.address, s.name) for s in sources if isinstance(s.address, Path) and not s.is_video
    ]
    if not photos:
        raise MultiboxError(
            "a draft takes picture files, and none was found. Name a folder of them."
        )
    if others := len(sources) - len(photos):
        log.warning("A draft takes only picture files. Videos and URLs left out: %d", others)
    return photos


def report(failure: MultiboxError, failures: list[MultiboxError]) -> None:
    """Log what cannot be read, and keep it for the end."""
    log.error("%s", failure)
    failures.append(failure)


def default_draft(
    photos: Sequence[Photo], format: str | None, classes: Sequence[str], exactly: bool = False
) -> Path:
    """Return the latest of `draft`, `draft-2` and so on that has these photos, or else a free one.

    A draft is of another task if it has another `format`, or none of the `classes`, or with
    `exactly` any other list of them.
    """
    keys = set(map(class_key, classes))
    taken = list(takewhile(lambda folder: not is_free(folder), numbered(DEFAULT_FOLDER)))
    for folder in reversed(taken):
        with suppress(MultiboxError):
            record = read_record(folder)
            own = set(map(class_key, record.classes))
            fits = keys == own if exactly else not keys or keys & own
            if fits and format in (None, record.format) and _has_any(record, folder, photos):
                return folder
    return free_path(DEFAULT_FOLDER)


def _has_any(record: DraftRecord, folder: Path, photos: Sequence[Photo]) -> bool:
    address = addresser(folder)
    if any(address(photo.file) in record.originals for photo in photos):
        return True
    for photo in photos[:PHOTOS_COMPARED] if record.names else ():
        with suppress(MultiboxError):
            if record.identify(photo.file).key in record.names:
                return True
    return False


def addresser(folder: Path) -> Callable[[Path], str]:
    """Return a function that gives a photo's path from the draft, as ASCII.

    It is relative, so that the two can be moved together and the record names no home folder.
    """
    start = os.path.realpath(folder)

    @cache
    def relative(parent: str) -> str:
        try:
            return Path(os.path.relpath(os.path.realpath(parent), start)).as_posix()
        except ValueError:  # They are on different drives.
            return os.path.realpath(parent)

    return lambda file: quote(os.fsencode(f"{relative(os.path.dirname(file))}/{file.name}"))


def class_names(classes: str | Iterable[str]) -> list[str]:
    """Check the classes that a user names, in a list or as `cat,dog`."""
    given = classes.split(",") if isinstance(classes, str) else classes
    names = [" ".join(name.split()) for name in given if name.strip()]
    if not names:
        raise MultiboxError('name what to look for, as in --classes "raccoon,hard hat"')
    keys = [class_key(name) for name in names]
    for name, key in zip(names, keys, strict=True):
        if key in NOT_CLASSES or not name.isprintable():
            raise MultiboxError(f"{name!r} cannot be a class. Name the objects to look for.")
        if keys.count(key) > 1:
            raise MultiboxError(f"the class {name!r} is named twice. Name each class once.")
    return names


def stem_of(name: str) -> str:
    """Return a file's name without its folders and its suffix."""
    return os.path.splitext(name.rpartition("/")[2])[0]


def digest(content: bytes) -> str:
    """Return a name for these bytes."""
    return hashlib.sha256(content).hexdigest()[:32]


def digest_of(file: Path) -> str:
    """Return the `digest` of a file's content."""
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()[:32]
    except OSError as error:
        raise MultiboxError(f"{file}: cannot read it ({error.strerror})") from error
