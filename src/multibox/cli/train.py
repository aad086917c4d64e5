"""`multibox train`."""

import os
from collections.abc import Callable
from pathlib import Path
from string import digits
from typing import Annotated, TypeVar, cast

from typer import Option

import multibox
from multibox.cli.options import (
    Device,
    Images,
    InputSize,
    LabelFormatOption,
    Model,
    SeveralData,
    parse_size,
)
from multibox.core.errors import MultiboxError
from multibox.model.designs import DEFAULT_MODEL
from multibox.training.objectives import OBJECTIVES
from multibox.training.options import Init

T = TypeVar("T")
METHOD = "The paper's method"


def train(
    data: SeveralData,
    model: Model = DEFAULT_MODEL,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder. Default: runs/<data>.")
    ] = None,
    epochs: Annotated[float | None, Option(help="The length of the schedule.")] = None,
    time: Annotated[str | None, Option(help="Fit the whole run into 90s, 5m, 2h...")] = None,
    stage: Annotated[
        str, Option(metavar="K/N", help="Run part K of a schedule of N equal parts.")
    ] = "1/1",
    size: InputSize = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="CLASSES", help="Classes of the starting model to keep: person,dog or all."),
    ] = None,
    background: Annotated[
        Path | None, Option(metavar="DIR", help="A folder of pictures with no objects.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with an unfinished run.")] = False,
    images: Images = None,
    format: LabelFormatOption = None,
    batch: Annotated[int | None, Option(help="Pictures in a step.")] = None,
    rate: Annotated[float | None, Option("--rate", "--lr", help="The peak learning rate.")] = None,
    backbone: Annotated[str | None, Option(help="A timm model, for lite or base.")] = None,
    objective: Annotated[str | None, Option(help=f"The loss: {', '.join(OBJECTIVES)}.")] = None,
    ratios: Annotated[
        str | None, Option(help="Aspect ratios of the default boxes: 2,3.", rich_help_panel=METHOD)
    ] = None,
    match_iou: Annotated[
        float | None, Option(help="The IoU that makes a match: 0.5.", rich_help_panel=METHOD)
    ] = None,
    negatives: Annotated[
        float | None, Option(help="Negatives for each positive: 3.", rich_help_panel=METHOD)
    ] = None,
    hard_negatives: Annotated[
        bool, Option(help="Switch off for random negatives.", rich_help_panel=METHOD)
    ] = True,
    init: Annotated[Init | None, Option(help="Start here, not from a detector.")] = None,
    paper: Annotated[bool, Option("--paper", help="The paper's 60,000 SGD steps.")] = False,
    mirror: Annotated[bool, Option(help="Switch off for letters and arrows.")] = True,
    colour: Annotated[bool, Option(help="Switch off where the colour is the class.")] = True,
    zoom_out: Annotated[bool, Option(help="Also show pictures smaller.")] = True,
    patches: Annotated[bool, Option(help="Sample patches of pictures.")] = True,
    seed: Annotated[int, Option(help="Repeats a CPU run.")] = 0,
    device: Device = None,
    cache_gb: Annotated[float | None, Option(help="Memory for decoded pictures.")] = None,
) -> None:
    """Train a detector on labelled pictures. No option is needed.

    \b
    Examples:
      multibox train cells
      multibox train cells --time 5m --size 480x288 --out runs/wide
      multibox train raccoons --keep person,dog
      multibox train cells --resume
    """
    _keep_idle_threads_from_spinning()
    from multibox.report.advice import detect_command

    dataset = multibox.load_dataset(data, images, format=format)
    run = multibox.train(
        dataset,
        model,
        out=out,
        keep=",".join(keep) if keep else None,
        background=background,
        resume=resume,
        epochs=epochs,
        time=time,
        stage=cast(tuple[int, int], _numbers("--stage", stage, int, "2/5")),
        size=parse_size(size),
        batch=batch,
        rate=rate,
        backbone=backbone,
        objective=objective,
        ratios=None if ratios is None else _numbers("--ratios", ratios, float, "2,3"),
        match_iou=match_iou,
        negatives=negatives,
        hard_negatives=hard_negatives,
        init=init,
        paper=paper,
        mirror=mirror,
        colour=colour,
        zoom_out=zoom_out,
        patches=patches,
        seed=seed,
        device=device,
        cache_gb=cache_gb,
    )
    if os.environ.get("RANK", "0") == "0":
        print(f"The model is in {run}. Open {run / 'report.html'} to see how it does. Try it:")
        print(" ", detect_command(dataset, run))


def _numbers(option: str, text: str, kind: Callable[[str], T], example: str) -> tuple[T, ...]:
    """A list of numbers that are separated as in the example."""
    try:
        return tuple(map(kind, text.split(example.strip(digits))))
    except ValueError:
        raise MultiboxError(f"{option} {text}: write it as {example}") from None


def _keep_idle_threads_from_spinning() -> None:
    """A thread that spins while its partner waits for a core makes a busy machine ten times slower.

    OpenMP reads these as torch is imported. A short spin keeps the speed on an idle machine.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
