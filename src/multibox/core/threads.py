"""How many threads to use, and overlapping work on them in bounded memory."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
ROOT = Path("/")


def cores() -> int:
    """Return how many threads to use: `available_cores`, or `OMP_NUM_THREADS` if fewer."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(asked) if asked.isdecimal() else 0
    return min(available_cores(), limit) if limit else available_cores()


def available_cores() -> int:
    """Count the processors that this process may use, within its container's CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, _cpu_quota(ROOT)))


@cache
def _cpu_quota(root: Path) -> float:
    """Return the tightest limit, in processors, on this process's cgroup or one above it."""
    quota = math.inf
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        own = Path(group.lstrip("/"))
        for name in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / name
            # Version 2 has both numbers in one file, and version 1 has a file for each.
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            with suppress(ValueError, ZeroDivisionError):
                allowed, period = map(int, " ".join(_read(folder / f) for f in files).split())
                quota = min(quota, allowed / period) if allowed > 0 else quota
    return quota


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def map_ahead(
    work: Callable[[T], R], items: Iterable[T], threads: int, ahead: int
) -> Generator[R, None, None]:
    """Apply `work` on threads, and yield the results in order. At most `ahead` of them wait."""
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield the items in lists of `size`, of which the last may be shorter."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
