"""How a run went, according to its log, and the commands that are worth running next."""

import math
import os
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibox.core.boxes import box_area
from multibox.core.errors import shell_words
from multibox.core.spec import ModelSpec
from multibox.data.check import size_that_would_do
from multibox.data.dataset import Dataset, Sample
from multibox.labelling.record import is_draft, read_record
from multibox.model.weights.locate import NAMES
from multibox.training.options import TrainOptions
from multibox.training.recipes import MATCH_IOU, NEGATIVES
from multibox.training.run.state import LogRow, RunState

BARELY_TRAINED = 100
"""In steps."""
MIN_GAIN, MIN_FALL = 0.01, 0.02
"""Smaller changes of `voc_map` make no trend, however smooth the curve."""
CLEAR_GAIN = 0.05
"""A curve that rises by this much has not levelled off, however noisy it is."""
MIN_EPOCHS_TO_LEVEL = 10
MAX_LOSS_GROWTH = 5
"""A healthy run's mean loss stays well under this multiple of its first step's."""
NEXT_TO_NOTHING = 0.05
MAX_WINDOW = 5
"""The most validations in a window. Fewer are taken where that is over a third of them all."""
SETTLING = 0.75
"""After this share of a run the learning rate is low, and even a short run's curve flattens."""


class Trend(Enum):
    """Each value is the heading of a report."""

    SHORT = "Too short to judge"
    IMPROVING = "Still improving"
    LEVEL = "Levelled off"
    OVERFITTING = "Overfitting"
    UNSTABLE = "Unstable"
    DIVERGING = "Learning rate too high"
    STUCK = "Not learning"


class Assessment(NamedTuple):
    """A trend, and a sentence with the figures that show it."""

    trend: Trend
    evidence: str


def assess_run(log: Sequence[LogRow], steps: int, first_loss: float | None = None) -> Assessment:
    """Compare the last window of validations with an earlier one, and with the best one.

    Single scores are too noisy for that: the highest of twenty is well above the last by chance.
    """
    rows = [row for row in log if row.voc_map is not None]
    highest = np.max([sum(row.losses.values()) for row in log], initial=0)
    if first_loss is not None and not highest <= MAX_LOSS_GROWTH * max(first_loss, 1):
        evidence = f"The training loss rose from {first_loss:.1f} to {highest:,.1f}."
        return Assessment(Trend.DIVERGING, evidence)
    if steps < BARELY_TRAINED:
        return Assessment(Trend.SHORT, f"The run ended at step {steps}, so it has barely trained.")
    if len(rows) < 3:
        return Assessment(Trend.SHORT, "It was validated under three times, which shows no trend.")
    scores, width = np.array([row.voc_map for row in rows], float), min(len(rows) // 3, MAX_WINDOW)
    means = np.convolve(scores, np.ones(width) / width, "valid")
    last, chance = len(means) - 1, 2 * _noise(scores) * (2 / width) ** 0.5
    early = sum(row.epoch <= SETTLING * rows[-1].epoch for row in rows)
    before, peak = max(min(last, early) - width, 0), int(means.argmax())

    def window(start: int) -> str:
        first, final = (format_epoch(rows[i].epoch) for i in (start, start + width - 1))
        when = f"over epochs {first} to {final}" if width > 1 else f"at epoch {first}"
        return f"{means[start]:.3f} {when}"

    if means[peak] - means[last] > max(MIN_FALL, chance):
        losses = [sum(row.losses.values()) for row in rows]
        fell = sum(losses[last:]) <= sum(losses[peak : peak + width])
        return Assessment(
            Trend.OVERFITTING if fell else Trend.UNSTABLE,
            f"The validation voc_map fell from {window(peak)} to {window(last)}, while the "
            f"training loss {'kept falling' if fell else 'rose'}.",
        )
    change = f"from {window(before)} to {window(last)}"
    if means[last] - means[before] > np.clip(chance, MIN_GAIN, CLEAR_GAIN):
        return Assessment(Trend.IMPROVING, f"The validation voc_map rose {change}.")
    if scores.max() < NEXT_TO_NOTHING:
        return Assessment(Trend.STUCK, f"The validation voc_map never passed {scores.max():.3f}.")
    if rows[-1].epoch < MIN_EPOCHS_TO_LEVEL:
        return Assessment(
            Trend.SHORT,
            f"The validation voc_map went {change}. After so few epochs, a flat curve does not "
            "show that longer training would gain nothing.",
        )
    return Assessment(
        Trend.LEVEL, f"The validation voc_map went {change}, which is no clear change."
    )


def format_epoch(epoch: float) -> str:
    """To a tenth, or to a hundredth within the first epoch."""
    return f"{round(epoch, 1 if epoch >= 1 else 2):g}"


def _noise(scores: np.ndarray) -> float:
    """The deviation of one score from a smooth curve, leaving out the steep first third."""
    bends = np.diff(scores[len(scores) // 3 :], 2)
    return float(np.sqrt(np.mean(bends**2) / 6)) if len(bends) >= 3 else 0.0


class Step(NamedTuple):
    """A reason, and the command line."""

    advice: str
    command: str


def next_steps(
    verdict: Assessment, dataset: Dataset, run: Path, state: RunState, options: TrainOptions
) -> list[Step]:
    """The most useful first. `dataset` is as the user gave it."""
    data, spec, recipe = _data_arguments(dataset), state.spec, state.recipe
    per_step = recipe.batch / state.record.train_pictures
    epochs = math.ceil(round(2 * state.log[-1].epoch, 6)) if state.log else 1
    epochs = max(epochs, math.ceil(3 * BARELY_TRAINED * per_step))

    def train(advice: str, start: object = run, **changes: object) -> Step:
        settings = _settings(state, options) | {"epochs": epochs} | changes
        return Step(advice, _command("train", *data, "-m", start, *_flags(settings)))

    def check(advice: str, *model: object) -> Step:
        return Step(advice, _command("check", *data, *model, "--out", run / "checked"))

    wrong_labels = "look for wrong labels among those that you have:"
    stage, stages = recipe.stage
    match verdict.trend:
        case Trend.DIVERGING:
            # A resumed run is not told what it started from.
            again = not options.resume and not isinstance(options.model, ModelSpec)
            start = {name: getattr(options, name) for name in ("init", "backbone", "ratios")}
            rate = None if options.rate else f"{recipe.lr / 10:.2g}"
            advice = "Train again, with a lower learning rate:"
            steps = [train(advice, options.model if again else run, rate=rate, **start)]
        case _ if stage < stages:
            length = {"epochs": recipe.epochs, "time": recipe.seconds and f"{recipe.seconds:g}s"}
            steps = [train("Go on with the next stage:", stage=f"{stage + 1}/{stages}", **length)]
        case Trend.SHORT | Trend.IMPROVING:
            steps = [train("Train on from this model, with a longer schedule:")]
        case Trend.UNSTABLE:
            advice = "Train on from the best model, with a lower learning rate:"
            steps = [train(advice, rate=f"{recipe.lr / 3:.2g}")]
        case Trend.STUCK:
            steps = [check("See whether the boxes lie on their objects, and how small those are:")]
        case Trend.OVERFITTING:
            advice = "The best model was saved, so use that. More labelled pictures will help most."
            steps = [check(f"{advice} First {wrong_labels}", "-m", run)]
        case Trend.LEVEL:
            advice = "More labelled pictures are likelier to help than more epochs."
            steps = [check(f"{advice} First {wrong_labels}", "-m", run)]
    larger = size_that_would_do(dataset.samples, spec.size)
    if larger != spec.size and not spec.priors.reference and not state.kept:
        advice = "Many objects are tiny at this input size. A larger one is slower, but finds more:"
        steps.append(train(advice, size="{}x{}".format(*larger)))
    for part in dataset.parts or (dataset,):
        if "test" in part.splits:
            advice = "Score it on the test split, which had no say in choosing the best model:"
            steps.append(Step(advice, _command("eval", *_data_arguments(part), "-m", run)))
    return [*steps, *uses(dataset, run)]


def uses(dataset: Dataset, run: Path) -> list[Step]:
    """Say how to try the model and then, if it learned from a draft, how the loop goes on."""
    steps = [Step("Try it on a picture:", detect_command(dataset, run))]
    for part in dataset.parts or (dataset,):
        if is_draft(draft := part.source):
            is_teacher = not any(sample.model_labelled for sample in part.samples)
            if is_teacher and read_record(draft).waiting(draft):
                advice = "Next, let it label the other photos:"
                return [*steps, Step(advice, _command("label", draft, "-m", run))]
            command = _command("export", run, "--out", f"{run.resolve().name}.tflite")
            return [*steps, Step("Next, export it for a phone or a small board:", command)]
    return steps


def detect_command(dataset: Dataset, run: Path) -> str:
    """On the picture with the largest object, and on a validation picture if one has any."""

    def largest(sample: Sample) -> float:
        plain = sample.xyxy[~(sample.difficult | sample.crowd)]
        return float(box_area(plain).max(initial=0)) / math.prod(sample.size)

    samples = [sample for sample in dataset.splits.get("val", ()) if largest(sample)]
    return _command("detect", max(samples or dataset.samples, key=largest).image, "-m", run)


def _data_arguments(dataset: Dataset) -> list[object]:
    parts = dataset.parts or (dataset,)
    shared = {"images": parts[0].images, "format": parts[0].named_format}
    return [*(part.source for part in parts), *_flags(shared)]


def _settings(state: RunState, options: TrainOptions) -> dict[str, object]:
    """What a further run must be told again. A resumed run has most of it in `state` alone."""
    augmentation, (width, height) = state.recipe.augmentation, state.spec.size
    recipe = state.recipe
    return {
        "size": f"{width}x{height}",
        "keep": ",".join(name for branch in state.kept for name in branch.spec.classes),
        "background": state.background,
        "match-iou": recipe.match_iou != MATCH_IOU and recipe.match_iou,
        "negatives": recipe.negatives != NEGATIVES and recipe.negatives,
        "no-hard-negatives": not recipe.hard_negatives,
        "no-mirror": not augmentation.mirror,
        "no-colour": not augmentation.colour,
        "no-zoom-out": augmentation.zoom_out == 1,
        "no-patches": not augmentation.patch_ious,
        **{
            name: getattr(options, name)
            for name in ("paper", "objective", "batch", "rate", "device")
        },
    }


def _flags(settings: Mapping[str, object]) -> list[object]:
    """A setting that is off or empty is left out."""
    words: list[object] = []
    for name, value in settings.items():
        if value:
            text = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
            words += [f"--{name}"] if value is True else [f"--{name}", text]
    return words


def _command(*words: object) -> str:
    """A folder with the name of a model is written `./lite`, so that it is not taken for that."""
    clear = (os.path.join(".", w) if isinstance(w, Path) and str(w) in NAMES else w for w in words)
    return shell_words("multibox", *clear)
