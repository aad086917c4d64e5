"""Reading and writing files without surprises."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import platformdirs

from multibox.core.errors import MultiboxError, first_line
from multibox.core.progress import log

MAX_TEXT_BYTES = 1 << 30
MAX_FILES = 2_000_000
RESULTS_MARKER = ".multibox-results"
"""The file that marks a folder of pictures and videos which `detect` or `track` wrote."""
DRAFT_RECORD = ".multibox-draft.json"
"""The file that marks a folder of labels which `label` drafted."""
StrPath = str | os.PathLike[str]

_SKIPPED = "Leaving out %s, which holds earlier results. To use them, name that folder."
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_UNSAFE_IN_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[.\s]+|[.\s]+$')
_RESERVED_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def read_bytes(path: Path) -> bytes:
    """Read a file of labels or results, and refuse one over the size limit."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise MultiboxError(f"{path}: larger than the limit of 1 GiB. Split it into parts.")
        return path.read_bytes()
    except OSError as error:
        raise MultiboxError(f"{path}: {error.strerror}") from error


def parse_json(text: str, path: Path) -> Any:
    """Parse JSON text. An error names `path`, the file that the text came from."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MultiboxError(f"{path}: broken JSON ({first_line(error)})") from error


def walk(
    root: Path,
    on_skip: Callable[[Path], None] | None = None,
    on_error: Callable[[MultiboxError], None] | None = None,
) -> Iterator[Path]:
    """Yield every file below `root` that is not hidden, in a fixed order.

    A subfolder that `holds_results` is left out, and goes to `on_skip` or else to the log. A folder
    that cannot be read goes to `on_error`, and without it raises.
    """

    def report(cause: OSError) -> None:
        if not isinstance(cause, FileNotFoundError | NotADirectoryError):
            error = MultiboxError(f"{cause.filename}: cannot read this folder ({cause.strerror})")
            if on_error is None:
                raise error from cause
            on_error(error)

    seen, files = set(), 0
    for folder, folders, names in os.walk(root, onerror=report, followlinks=True):
        parent, real = Path(folder), os.path.realpath(folder)
        if real in seen:
            folders.clear()
            continue
        if parent != root and holds_results(parent):
            folders.clear()
            if on_skip:
                on_skip(parent)
            else:
                log.info(_SKIPPED, parent)
            continue
        seen.add(real)
        if (files := files + len(names)) > MAX_FILES:
            raise MultiboxError(f"{root}: more than {MAX_FILES:,} files. Name a smaller folder.")
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "__MACOSX")
        yield from (parent / name for name in sorted(names) if not name.startswith("."))


def holds_results(folder: Path) -> bool:
    """Return whether this is the folder of a detection run or of a training run."""

    def has(*names: str) -> bool:
        return any(os.path.isfile(folder / name) for name in names)

    is_training_run = has("data.json") and has(
        "samples.jpg", "checkpoint.safetensors", "best.safetensors"
    )
    is_unmarked_run = folder.parent.name == "runs" and has("detections.jsonl")  # Before 0.3.0.
    return is_training_run or is_unmarked_run or has(RESULTS_MARKER)


def in_own_folder(file: Path, root: Path) -> bool:
    """Return whether a folder between `root` and the file holds results or a draft of labels."""
    between = takewhile(lambda folder: folder != root, file.parents)
    return any(holds_results(each) or os.path.isfile(each / DRAFT_RECORD) for each in between)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise MultiboxError(f"{path}: cannot write it ({error.strerror or error})") from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that it appears whole or not at all."""
    with atomic(path) as partial:
        partial.write_bytes(content)


def cache_folder(name: str) -> Path:
    """Return a folder under `MULTIBOX_CACHE`, or else under the user's cache folder."""
    return Path(os.environ.get("MULTIBOX_CACHE") or platformdirs.user_cache_dir("multibox"), name)


def is_free(path: Path) -> bool:
    """Return whether nothing is at the path, or only a folder with no visible files."""
    return not path.exists() or (path.is_dir() and not any(path.glob("[!.]*")))


def numbered(path: Path) -> Iterator[Path]:
    """Yield `path`, `path-2`, `path-3` and so on, with the number before any suffix."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{n}") for n in count(2))


def free_path(path: Path) -> Path:
    """Return the first of `numbered(path)` that is free."""
    return next(filter(is_free, numbered(path)))


def claim_folder(wanted: Path) -> Path:
    """Make the first of `numbered(wanted)` that does not exist. No two processes get the same."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    return next(path for path in numbered(wanted) if _is_new(path.mkdir))


def claim_file(wanted: Path) -> Path:
    """Make an empty file at the first unused of `numbered(wanted)`. No two processes share one."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    return next(path for path in numbered(wanted) if _is_new(path.touch))


def _is_new(create: Callable[..., None]) -> bool:
    try:
        create(exist_ok=False)
    except FileExistsError:
        return False
    return True


def safe_name(text: str) -> str:
    """Turn text into one file name that every system accepts and that stays in its folder."""
    name = _UNSAFE_IN_NAME.sub("_", text.encode(errors="replace")[:180].decode(errors="ignore"))
    return f"_{name}" if not name or _RESERVED_NAME.fullmatch(name) else name


def spreadsheet_text(text: str) -> str:
    """Escape a CSV cell, so that no spreadsheet takes it for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet_text(cell: str) -> str:
    """Undo the escaping of `spreadsheet_text`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
