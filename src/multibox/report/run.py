"""A run's report: how training went, what to do next, and how the best model does."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from multibox.core.durations import format_duration
from multibox.core.manifest import Manifest
from multibox.report.next_steps import Step
from multibox.report.pages import write_page
from multibox.report.training import loss_chart, validation_chart
from multibox.report.verdict import Verdict, format_epoch
from multibox.training.checkpoint import RunState

OPTIMIZERS = {"muon": "Muon", "adamw": "AdamW", "sgd": "SGD"}


def write_run_report(
    run: Path,
    state: RunState,
    best: Manifest,
    verdict: Verdict,
    steps: Sequence[Step],
    evaluation: dict[str, Any],
) -> None:
    """`evaluation` is the `evaluation_content` of the `best` model."""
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
        loss_chart=loss_chart(state.log),
        validation_chart=validation_chart(state.log, best_epoch),
        validations=[row for row in state.log if row.voc_map is not None],
        settings=_settings(state),
        **evaluation,
    )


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
        "Peak learning rate": f"{recipe.rate:g}",
        "Objective": recipe.objective,
        "Augmentation": ", ".join(recipe.applied_augmentation.kinds) or "none",
        "Precision": recipe.precision,
        "Seed": str(recipe.seed),
    }
    return {name: value for name, value in settings.items() if value}
