"""Where a run stands, as its checkpoint stores it, and the log that becomes `metrics.csv`."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from multibox.core.files import write_atomically
from multibox.core.manifest import FORMAT_VERSION, Manifest, TrainingRecord, upgrade_record
from multibox.core.spec import ModelSpec
from multibox.training.recipes import Recipe

MIN_INTERVAL = 0.25
"""The least training that a row's losses may rest on, as a share of that of the row before."""


class LogRow(Struct):
    """A row of the log. `losses` holds the terms of the loss, as `mean_losses` gives them."""

    epoch: float
    seconds: float
    lr: float = field(name="rate")
    losses: dict[str, float] = {}
    voc07_map: float | None = None
    voc_map: float | None = None

    def columns(self) -> dict[str, float | None]:
        """Return the row's values by the names of their columns in `metrics.csv`."""
        return {
            "epoch": self.epoch,
            "seconds": self.seconds,
            "rate": self.lr,
            **{f"{name}_loss": value for name, value in self.losses.items()},
            "voc07_map": self.voc07_map,
            "voc_map": self.voc_map,
        }


def mean_losses(recent: dict[str, float], epoch: float, log: Sequence[LogRow]) -> dict[str, float]:
    """The losses of a new row at `epoch`, from their `recent` means since the last row of `log`.

    A validation can fall a step from an epoch's end, and the loss of one batch would be a spike in
    the curve. So a very short interval is pooled with the one before it.
    """
    if not log:
        return recent
    last = log[-1]
    interval, earlier = epoch - last.epoch, last.epoch - (log[-2].epoch if len(log) > 1 else 0)
    if interval >= MIN_INTERVAL * earlier:
        return recent
    share = interval / (interval + earlier)
    return {name: share * recent[name] + (1 - share) * last.losses[name] for name in recent}


def write_log(rows: Sequence[LogRow], path: Path) -> None:
    """Write the whole file each time, so that a resumed run repeats no row."""
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(rows[0].columns())
    for row in rows:
        table.writerow("" if value is None else f"{value:.5g}" for value in row.columns().values())
    write_atomically(path, text.getvalue().encode())


class RunState(Struct, kw_only=True):
    """Where a run stands.

    Attributes:
        spec: the branch that learns.
        pictures: a digest of the training pictures' names.
        kept: the frozen branches that are saved beside it.
        background: the folder of pictures without objects.
        first_norm: the weights' length before training, to tell when they blow up.
        first_loss: the loss of the first step, for the same purpose.
        cached_views: how many training views a timed run had time to compute features for.
        step: steps done.
        progress: from 0 to 1.
        seconds: time spent, including that before the run was resumed.
        validated_at: the step and progress of the last validation.
        best_score: the highest validation `voc_map` so far.
    """

    format_version: int = FORMAT_VERSION
    spec: ModelSpec
    recipe: Recipe
    record: TrainingRecord
    pictures: str
    kept: tuple[Manifest, ...] = ()
    background: str | None = None
    first_norm: float = 0.0
    first_loss: float | None = None
    cached_views: int = 0
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    validated_at: tuple[int, float] = (0, 0.0)
    best_score: float = 0.0
    log: list[LogRow] = field(default_factory=list)

    @staticmethod
    def upgrade(content: dict[str, Any]) -> None:
        """In format 1 the model's type implied part of the recipe, and the loss had two terms."""
        spec, recipe = content["spec"], content["recipe"]
        upgrade_record(content["record"])
        recipe["objective"] = "multibox" if spec["scores"] == "softmax" else "aligned"
        if spec["features"]["type"] == "vgg":
            recipe |= {"muon_layers": ["loc", "conf"], "cpu_bfloat16": True}
        for row in content["log"]:
            row["losses"] = {"conf": row.pop("conf_loss"), "loc": row.pop("loc_loss")}
        content["best_score"] = max((row["voc_map"] or 0 for row in content["log"]), default=0)
