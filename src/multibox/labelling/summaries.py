"""What the list and the order of a draft's pictures need to know of each label file.

Summaries are cached, so that opening a large draft reads only the files that have changed.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from multibox.core.errors import MultiboxError
from multibox.core.files import cache_folder, write_atomically
from multibox.labelling.label_file import CONFIRMED_STATES, LabelFile, State
from multibox.labelling.record import digest

MIN_CACHED = 100
"""Fewer files than this are read in no time."""


class Summary(msgspec.Struct, array_like=True, gc=False):
    """A picture's state and, by class, its confirmed labels or else the mistakes to expect."""

    state: State
    counts: dict[str, float] = {}


def summarise(labels: LabelFile) -> Summary:
    """Count a label with the score `p` as `1 - p` mistakes, and a doubt as `p`."""
    counts = defaultdict[str, float](float)
    for box in labels.boxes:
        if labels.state in CONFIRMED_STATES:
            counts[box.label] += not box.doubt
        else:
            counts[box.label] += (
                0 if box.score is None else box.score if box.doubt else 1 - box.score
            )
    return Summary(labels.state, dict(counts))


def read_summaries(folder: Path, files: Iterable[str]) -> dict[str, Summary | MultiboxError]:
    """Summarise each of a draft's label files. That of one which does not exist says `new`."""
    cache = cache_folder("drafts") / digest(os.fsencode(os.path.realpath(folder)))
    known: dict[bytes, Summary] = {}
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.msgpack.decode(cache.read_bytes(), type=dict[bytes, Summary])
    found: dict[str, Summary | MultiboxError] = {}
    current = {}
    for file in files:
        try:
            status = os.stat(file)
            stamp = os.path.basename(file), status.st_ino, status.st_size, status.st_ctime_ns
            key = ascii((*stamp, status.st_mtime_ns)).encode()
            found[file] = current[key] = known.get(key) or summarise(LabelFile.read(Path(file)))
        except OSError:
            found[file] = Summary("new")
        except MultiboxError as error:
            found[file] = error
    if len(current.keys() - known.keys()) >= MIN_CACHED:
        with suppress(MultiboxError, OSError, UnicodeError):  # It is only a cache.
            write_atomically(cache, msgspec.msgpack.encode(current))
    return found
