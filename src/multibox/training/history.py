"""A run's log of losses and scores, which is written as `metrics.csv`."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from multibox.core.files import write_atomically

SHORTEST_STRETCH = 0.25
"""The least training that a row's losses may rest on, as a share of that of the row before."""


class LogRow(Struct):
    """`losses` holds each of the objective's terms, as `mean_losses` gives them."""

    epoch: float
    seconds: float
    rate: float
    losses: dict[str, float]
    voc07_map: float | None = None
    voc_map: float | None = None

    def columns(self) -> dict[str, float | None]:
        """By their names in `metrics.csv`."""
        return {
            "epoch": self.epoch,
            "seconds": self.seconds,
            "rate": self.rate,
            **{f"{name}_loss": value for name, value in self.losses.items()},
            "voc07_map": self.voc07_map,
            "voc_map": self.voc_map,
        }


def mean_losses(recent: dict[str, float], epoch: float, log: Sequence[LogRow]) -> dict[str, float]:
    """The losses of a new row at `epoch`, from their `recent` means since the last row of `log`.

    A validation can fall a step from an epoch's end, and the loss of one batch would be a spike in
    the curve. So a very short stretch is pooled with the one before it.
    """
    if not log:
        return recent
    last = log[-1]
    stretch, earlier = epoch - last.epoch, last.epoch - (log[-2].epoch if len(log) > 1 else 0)
    if stretch >= SHORTEST_STRETCH * earlier:
        return recent
    share = stretch / (stretch + earlier)
    return {name: share * recent[name] + (1 - share) * last.losses[name] for name in recent}


def write_log(rows: Sequence[LogRow], path: Path) -> None:
    """The whole file each time, so that a resumed run repeats no row."""
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(rows[0].columns())
    for row in rows:
        table.writerow("" if value is None else f"{value:.5g}" for value in row.columns().values())
    write_atomically(path, text.getvalue().encode())
