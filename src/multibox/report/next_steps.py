"""The commands that are worth running after a run."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from multibox.core.boxes import box_area
from multibox.core.errors import shell_words
from multibox.core.spec import ModelSpec
from multibox.data.check import size_that_would_do
from multibox.data.dataset import Dataset, Sample
from multibox.model.locate import NAMES
from multibox.report.verdict import BARELY_TRAINED, Trend, Verdict
from multibox.training.checkpoint import RunState
from multibox.training.options import TrainOptions
from multibox.training.recipe import MATCH_IOU, NEGATIVES


class Step(NamedTuple):
    """A reason, and the command line."""

    advice: str
    command: str


def next_steps(
    verdict: Verdict, dataset: Dataset, run: Path, state: RunState, options: TrainOptions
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
            rate = None if options.rate else f"{recipe.rate / 10:.2g}"
            advice = "Train again, with a lower learning rate:"
            steps = [train(advice, options.model if again else run, rate=rate, **start)]
        case _ if stage < stages:
            length = {"epochs": recipe.epochs, "time": recipe.seconds and f"{recipe.seconds:g}s"}
            steps = [train("Go on with the next stage:", stage=f"{stage + 1}/{stages}", **length)]
        case Trend.SHORT | Trend.IMPROVING:
            steps = [train("Train on from this model, with a longer schedule:")]
        case Trend.UNSTABLE:
            advice = "Train on from the best model, with a lower learning rate:"
            steps = [train(advice, rate=f"{recipe.rate / 3:.2g}")]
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
    return [*steps, Step("Try it on a picture:", detect_command(dataset, run))]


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
