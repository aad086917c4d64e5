"""Ways to keep memory management out of the way of heavy work."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager


def reuse_freed_memory() -> None:
    """Keep freed memory for reuse. It affects the whole process, so only the command line calls it.

    glibc hands large blocks back at once, and faulting them in takes a fifth of a busy loop.
    A thread's own arena does so whatever the thresholds, so all threads share one.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 28)
        libc.mallopt(arena_max, 1)


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, which slows work that makes millions of objects."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def never_free(value: object) -> None:
    """Leak a native object that a forked child cannot free, since its threads are gone."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
