"""The one exception that stands for a mistake a user can mend, and the commands that mend one."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

TRAIN_MODULES = {"torch", "torchvision", "timm", "onnx", "onnxscript"}


class MultiboxError(Exception):
    """A mistake that a user can mend. Its message names the cause and, if known, the cure."""


def first_line(error: BaseException) -> str:
    """Return the start of an error's text, short enough to fit in another message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


def shell_words(*words: object) -> str:
    """Quote a command, or a part of one, so that it can be pasted into this platform's shell."""
    return " ".join(map(_for_windows if sys.platform == "win32" else shlex.quote, map(str, words)))


def _for_windows(word: str) -> str:
    # `subprocess.list2cmdline` leaves `&`, `(` and `,` bare, which cmd.exe or PowerShell act on.
    if re.fullmatch(r"[\w.:/\\-]+", word):
        return word
    # Backslashes are special only before a quotation mark, which includes the closing one.
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'


def failure_of(file: object, error: Exception) -> MultiboxError:
    """Turn whatever went wrong with one file of many into an error that names that file.

    Only an unforeseen error is kept as the cause, since a traceback holds on to the file's pixels.
    """
    if isinstance(error, MemoryError):
        cause = "too large for the memory that is free. Shrink it, or cut it up."
    elif isinstance(error, MultiboxError):
        cause = str(error).removeprefix(f"{file}: ")
    elif isinstance(error, OSError) and error.strerror:
        cause = f"{error.strerror} ({error.filename})" if error.filename else error.strerror
    else:
        failure = MultiboxError(f"{file}: {type(error).__name__}: {first_line(error)}")
        failure.__cause__ = error
        return failure
    return MultiboxError(f"{file}: {cause}")


def needs_train_extra(job: str) -> AbstractContextManager[None]:
    """Wrap the imports of code that needs torch, as `needs_extra` does."""
    return needs_extra("train", job, TRAIN_MODULES)


@contextmanager
def needs_extra(extra: str, job: str, modules: set[str], install: str = "") -> Iterator[None]:
    """Wrap the imports of an extra's `modules`, so that a plain install is told what to run.

    `install` names a package that is enough for this job, where the whole extra is far larger.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in modules:
            raise
        wanted = [install] if install else _own_source(extra)
        command = shell_words(sys.executable, "-m", "pip", "install", *wanted)
        run = "In a clone of multibox, run" if wanted[0].startswith(".") else "Run"
        raise MultiboxError(
            f"{job} needs {error.name}, which is not installed. {run}: {command}"
        ) from error


def _own_source(extra: str) -> list[str]:
    """Return pip's arguments for an extra. The name `multibox` on PyPI is not this project's."""
    import json
    from importlib.metadata import distributions
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    records = (each.read_text("direct_url.json") for each in distributions(name="multibox"))
    origin = json.loads(next(records, None) or "{}")
    if vcs := origin.get("vcs_info"):
        return [f"multibox[{extra}] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"]
    url = urlsplit(origin.get("url", ""))
    if url.scheme == "file" and os.path.exists(path := url2pathname(url.path)):
        editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
        return [*editable, f"{path}[{extra}]"]
    return [f".[{extra}]"]
