"""A zip of a data set, unpacked once into the user's cache folder."""

import hashlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from multibox.core.errors import MultiboxError, first_line
from multibox.core.files import cache_folder, safe_name, write_atomically
from multibox.core.progress import track

MAX_ENTRIES = 1_000_000
MAX_BYTES = 100 << 30
MAX_GROWTH = 100
GROWTH_ALLOWANCE = 1 << 28
"""A zip may unpack to `MAX_GROWTH` times its own size, or to this many bytes if that is more."""


def unpacked(path: Path) -> Path:
    """Unpack a zip into the cache, and return its folder. Any other path comes back as it is.

    Each zip has one folder, named after its path. Files that have changed in the zip are replaced,
    and any that were deleted from the folder are unpacked again.
    """
    if path.suffix.lower() != ".zip" or not path.is_file():
        return path
    try:
        with _open(path) as archive:
            entries = [entry for entry in archive.infolist() if not _is_folder(entry)]
            _check_limits(path, entries)
            places = [_place(path, entry) for entry in entries]
            home = cache_folder("zips") / hashlib.sha256(bytes(path.resolve())).hexdigest()[:20]
            folder = home / safe_name(path.resolve().stem)
            listing = {str(p): [e.CRC, e.file_size] for p, e in zip(places, entries, strict=True)}
            _remove_stale(folder, listing)
            folder.mkdir(parents=True, exist_ok=True)
            wanted = zip(entries, places, strict=True)
            missing = [(entry, folder / p) for entry, p in wanted if not (folder / p).is_file()]
            if missing:
                _extract(path, archive, missing, home)
            return folder
    except (BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise MultiboxError(
            f"{path}: damaged zip ({first_line(error)}). Download or pack it again."
        ) from error
    except OSError as error:
        raise MultiboxError(
            f"{path}: cannot unpack it into {cache_folder('zips')} ({error.strerror or error}). "
            "Unpack it yourself and name the folder."
        ) from error


def _remove_stale(folder: Path, listing: dict[str, list[int]]) -> None:
    """Delete the files whose checksum and size are not in `listing`, and then store it.

    The rest stay, since a training run may be reading them.
    """
    record = folder.with_name(".listing.json")
    before = json.loads(record.read_bytes()) if record.is_file() else {}
    if before == listing:
        return
    for parent, _, names in os.walk(folder, topdown=False):
        for file in (Path(parent, name) for name in names):
            name = str(file.relative_to(folder))
            if name not in listing or before.get(name) != listing[name]:
                file.unlink(missing_ok=True)
        with suppress(OSError):  # Only a folder that is empty goes.
            os.rmdir(parent)
    write_atomically(record, json.dumps(listing).encode())


def _open(path: Path) -> ZipFile:
    try:
        # macOS writes names in UTF-8 without setting the flag that says so.
        return ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return ZipFile(path)


def _is_folder(entry: ZipInfo) -> bool:
    return entry.filename.endswith(("/", "\\"))


def _check_limits(path: Path, entries: Sequence[ZipInfo]) -> None:
    """Refuse a zip past the limits. `zipfile` yields no more bytes than an entry states."""
    size = sum(entry.file_size for entry in entries)
    limit = min(MAX_BYTES, max(GROWTH_ALLOWANCE, MAX_GROWTH * path.stat().st_size))
    if len(entries) > MAX_ENTRIES:
        cause = f"holds more than the limit of {MAX_ENTRIES:,} files"
    elif size > limit:
        cause = f"unpacks to {size >> 20:,} MiB, past the limit of {limit >> 20:,} MiB for this zip"
    elif any(entry.flag_bits & 1 for entry in entries):
        cause = "needs a password"
    elif any(entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for entry in entries):
        cause = "is compressed by a method other than deflate"
    else:
        return
    raise MultiboxError(f"{path}: {cause}. Unpack it yourself and name the folder.")


def _place(path: Path, entry: ZipInfo) -> Path:
    """Return an entry's relative path. Windows PowerShell writes it with backslashes."""
    place = Path(entry.filename.replace("\\", "/"))
    if not place.parts or any(p == ".." or Path(p).anchor for p in place.parts):
        raise MultiboxError(
            f"{path}: its entry {entry.filename[:80]!r} points outside the zip's own folder. "
            "Pack it again from inside the data set's folder."
        )
    return place


def _extract(
    path: Path, archive: ZipFile, entries: Sequence[tuple[ZipInfo, Path]], home: Path
) -> None:
    """Unpack each file whole or not at all, so an interrupted or parallel run does no harm.

    Only plain files are made: a link in the zip becomes a file that holds its target's name.
    """
    size, free = sum(entry.file_size for entry, _ in entries), shutil.disk_usage(home).free
    if size > free:
        raise MultiboxError(
            f"{path}: unpacks to {size >> 20:,} MiB, but {home.parent} has {free >> 20:,} MiB "
            "free. Set MULTIBOX_CACHE to a folder with more room."
        )
    if len({target for _, target in entries}) < len(entries):
        raise BadZipFile("two entries have the same name")
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=home) as scratch:
        partial = Path(scratch, "file")
        for entry, target in track(entries, f"Unpacking {path.name}", len(entries)):
            with archive.open(entry) as packed, partial.open("wb") as out:
                shutil.copyfileobj(packed, out)
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(target)
