"""`multibox detect`."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import multibox
from multibox.cli.options import (
    Blur,
    Classes,
    Device,
    Json,
    Model,
    RunSize,
    Runtime,
    Threads,
    parse_size,
)
from multibox.core.progress import log
from multibox.model.designs import DEFAULT_MODEL

if TYPE_CHECKING:
    from multibox.inference.detector import Detector
    from multibox.inference.result import Result
    from multibox.workflows.detect import Summary


def detect(
    sources: Annotated[
        list[str] | None,
        Argument(help="Pictures, videos, folders, globs, a camera's number or a stream's URL."),
    ] = None,
    model: Model = DEFAULT_MODEL,
    score: Annotated[
        str | None, Option(help="0.4, or by class as cat=0.2,dog=0.5. Default: the model's best.")
    ] = None,
    out: Annotated[Path | None, Option(help="Default: runs/detect, or none with --json.")] = None,
    as_json: Json = False,
    classes: Classes = None,
    agnostic: Annotated[bool, Option("--agnostic", help="NMS across classes.")] = False,
    tile: Annotated[bool, Option("--tile", help="Find small objects in large pictures.")] = False,
    tile_size: Annotated[int | None, Option(help="Tile, with this side in pixels.")] = None,
    drawings: Annotated[bool, Option(help="Save pictures and videos with boxes.")] = True,
    csv: Annotated[bool, Option("--csv", help="Save detections.csv.")] = False,
    crops: Annotated[bool, Option("--crops", help="Save each object as a picture.")] = False,
    blur: Blur = False,
    sort: Annotated[
        bool, Option("--sort", help="Copy each file into a folder for each class found.")
    ] = False,
    save_labels: Annotated[
        str | None, Option(help="Save a data set to correct: labelme, voc, coco, yolo...")
    ] = None,
    size: RunSize = None,
    device: Device = None,
    runtime: Runtime = None,
    threads: Threads = None,
) -> None:
    """Find objects in pictures and video. With no source, in a sample photo.

    \b
    Examples:
      multibox detect street.jpg
      multibox detect photos --classes person,car --score 0.5 --csv
      multibox detect clip.mp4 -m runs/cells --size 640
      multibox detect 0 --json
    """
    detector = multibox.Detector(
        model, size=parse_size(size), score=score, classes=classes or None, agnostic=agnostic,
        tile=tile if tile_size is None else tile_size,
        device=device, runtime=runtime, threads=threads,
    )  # fmt: skip
    new_run = out is None and bool(not as_json or csv or crops or sort or save_labels)
    summary = multibox.detect(
        *sources or (), detector=detector,
        out=Path("runs", "detect") if new_run else out, new_folder=new_run,
        drawings=drawings, csv=csv, crops=crops, blur=blur, sort=sort, save_labels=save_labels,
        on_result=print_json if as_json else _print_counts,
    )  # fmt: skip
    if summary.folder:
        for text in _describe(summary, detector, sort):
            if as_json:
                log.info("%s", text)
            else:
                print(text)
    exit_on_failure(summary)


def _describe(summary: "Summary", detector: "Detector", is_sorted: bool) -> list[str]:
    found = f"{summary.objects:,} found with a score over {detector.thresholds}"
    if summary.results <= 1:
        return [f"{found}. Saved {(not is_sorted and summary.first_drawing) or summary.folder}"]
    return [
        f"{found}: {by_class(summary.by_class)}" if summary.objects else found,
        f"{summary.results:,} pictures or frames in {summary.seconds:.1f} s, "
        f"{summary.results / summary.seconds:.1f} a second, with {detector.runtime.name}",
        f"Saved {summary.folder}",
    ]


def by_class(counts: Mapping[str, int]) -> str:
    """Write counts as `3 person, 1 dog`, with the most frequent first."""
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {name}" for name, count in ranked) or "nothing"


def exit_on_failure(summary: "Summary") -> None:
    """Exit with the status 1 if a source failed, or 130 if the run was stopped."""
    if summary.failures and summary.results:
        log.error("%d of the sources could not be read or written", len(summary.failures))
    if summary.failures or summary.interrupted:
        raise Exit(130 if summary.interrupted else 1)


def print_json(result: "Result") -> None:
    """Print a result as one line of JSON, at once, for a program that reads along."""
    print(json.dumps(result.to_json()), flush=True)


def _print_counts(result: "Result") -> None:
    if result.frame is None:
        print(f"{result.source}: {by_class(Counter(result.detections.class_name.tolist()))}")
