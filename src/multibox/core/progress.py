"""Notes and progress bars. Both go to standard error, and only where the log level is INFO."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")
log = logging.getLogger("multibox")


@cache
def console() -> "Console":
    """Return the console on standard error. It prints users' text as it is, with no markup."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(title: str, total: float | None) -> Iterator[Callable[[float, str], None]]:
    """Show a progress bar, and yield a function that takes the amount done and a status."""
    if total == 1 or not (log.isEnabledFor(logging.INFO) and console().is_terminal):
        yield lambda done, status: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    title_column, status_column = (
        TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}")
    )
    columns = (title_column, BarColumn(), TimeRemainingColumn(), status_column)
    with Progress(*columns, console=console(), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status)


def track(items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    """Yield the items while a progress bar counts them."""
    with progress_bar(title, total) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done, f"{done:,}")
