"""A run's report: how training went, what to do next, and how the best model does."""

import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from PIL import Image

from multibox.core.durations import format_duration
from multibox.core.files import write_atomically
from multibox.core.manifest import Manifest
from multibox.media.drawing import draw_boxes
from multibox.media.drawing.canvas import Canvas
from multibox.report.advice import Assessment, Step, format_epoch
from multibox.report.pages import encoded, write_page
from multibox.report.plots import new_axes, rendered
from multibox.training.run.state import LogRow, RunState

if TYPE_CHECKING:
    from multibox.training.batches.augment import Example

COLUMNS, GAP = 4, 6
SCORES = ("voc07_map", "voc_map")
OPTIMIZERS = {"muon": "Muon", "adamw": "AdamW", "sgd": "SGD"}


def write_run_report(
    run: Path,
    state: RunState,
    best: Manifest,
    verdict: Assessment,
    steps: Sequence[Step],
    evaluation: dict[str, Any],
) -> None:
    """Write a run's `report.html`. `evaluation` is the `evaluation_content` of its best model."""
    best_epoch = (best.training or state.record).epochs
    write_page(
        run / "report.html",
        "run.html",
        title=f"Run {run.resolve().name}, {datetime.now():%Y-%m-%d %H:%M}",
        state=state,
        verdict=verdict,
        steps=steps,
        epochs=format_epoch(state.log[-1].epoch),
        best_epoch=format_epoch(best_epoch),
        time=format_duration(state.seconds),
        loss_chart=_loss_chart(state.log),
        validation_chart=_validation_chart(state.log, best_epoch),
        validations=[row for row in state.log if row.voc_map is not None],
        settings=_settings(state),
        **evaluation,
    )


def save_curves(log: Sequence[LogRow], path: Path) -> None:
    """Plot the losses, the validation scores and the learning rate by epoch, in a PNG file."""
    losses, scores, rates = new_axes(3)
    _plot_losses(losses, log)
    _plot(scores, log, "Validation", SCORES).set_ylim(0, 1)
    _plot(rates, log, "Learning rate", ["rate"])
    write_atomically(path, rendered(losses, "png"))


def save_samples(examples: Sequence["Example"], classes: Sequence[str], path: Path) -> None:
    """Save a sheet of the augmented images that the network is shown, with their boxes."""
    height, width = examples[0].pixels.shape[:2]
    rows = math.ceil(len(examples) / COLUMNS)
    sheet = Image.new("RGB", (COLUMNS * (width + GAP) + GAP, rows * (height + GAP) + GAP), "white")
    for index, (pixels, xyxy, class_id) in enumerate(examples):
        tile = Image.fromarray(pixels)
        draw_boxes(Canvas(tile), xyxy, class_id, [classes[i] for i in class_id])
        row, column = divmod(index, COLUMNS)
        sheet.paste(tile, (GAP + column * (width + GAP), GAP + row * (height + GAP)))
    write_atomically(path, encoded(sheet, "jpeg"))


def _settings(state: RunState) -> dict[str, str]:
    recipe, record = state.recipe, state.record
    pictures = f"{record.train_pictures:,} for training, {record.val_pictures:,} for validation"
    if record.background_pictures:
        pictures += f", and {record.background_pictures:,} of background"
    length = format_duration(recipe.seconds) if recipe.seconds else f"{recipe.epochs:g} epochs"
    settings = {
        "Model": "{} at {}x{}".format(state.spec.name, *state.spec.size),
        "Started from": record.start,
        "Kept classes": ", ".join(name for branch in state.kept for name in branch.spec.classes),
        "Pictures": pictures,
        "Schedule": length,
        "Stage": "{} of {}".format(*recipe.stage) if recipe.stage[1] > 1 else "",
        "Batch size": str(recipe.batch),
        "Optimiser": OPTIMIZERS.get(recipe.optimizer, recipe.optimizer),
        "Peak learning rate": f"{recipe.lr:g}",
        "Objective": recipe.objective,
        "Augmentation": ", ".join(recipe.applied_augmentation.kinds) or "none",
        "Precision": recipe.precision,
        "Seed": str(recipe.seed),
    }
    return {name: value for name, value in settings.items() if value}


def _loss_chart(log: Sequence[LogRow]) -> bytes:
    [axes] = new_axes()
    _plot_losses(axes, log)
    return rendered(axes, "svg")


def _validation_chart(log: Sequence[LogRow], best_epoch: float) -> bytes:
    """Plot the validation scores as SVG, over the range that they take."""
    [axes] = new_axes()
    axes.axvline(best_epoch, color="grey", linestyle=":", label="best model")
    _plot(axes, log, "Validation", SCORES)
    low, high = axes.dataLim.intervaly
    axes.set_ylim(max(low - 0.05, 0), min(high + 0.05, 1.005))
    return rendered(axes, "svg")


def _plot_losses(axes: Axes, log: Sequence[LogRow]) -> None:
    _plot(axes, log, "Training loss", [f"{name}_loss" for name in log[-1].losses])


def _plot(axes: Axes, log: Sequence[LogRow], title: str, columns: Sequence[str]) -> Axes:
    rows = [row.columns() for row in log]
    for column in columns:
        points = [(row["epoch"], row[column]) for row in rows if row.get(column) is not None]
        axes.plot(*zip(*points, strict=True), marker=".", label=column)
    axes.set(title=title, xlabel="epoch", xlim=(0, 1.04 * log[-1].epoch), ylim=(0, None))
    axes.legend(frameon=False)
    return axes
