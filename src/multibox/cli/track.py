"""`multibox track`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import multibox
from multibox.cli.detect import by_class, exit_on_failure, print_json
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
    from multibox.inference.tracking.totals import Totals


def track(
    sources: Annotated[
        list[str], Argument(help="Videos, folders, globs, a camera's number or a stream's URL.")
    ],
    model: Model = DEFAULT_MODEL,
    classes: Classes = None,
    line: Annotated[
        list[str] | None, Option(help="Count crossings of X1,Y1,X2,Y2, in pixels. May be repeated.")
    ] = None,
    zone: Annotated[
        list[str] | None,
        Option(help="Measure occupancy and time spent in X1,Y1,X2,Y2,X3,Y3... May be repeated."),
    ] = None,
    score: Annotated[
        str | None, Option(help="The least score that starts a track, as 0.4 or cat=0.2,dog=0.5.")
    ] = None,
    out: Annotated[Path | None, Option(help="Default: runs/track, or none with --json.")] = None,
    as_json: Json = False,
    tile: Annotated[bool, Option("--tile", help="Find small objects in large frames.")] = False,
    drawings: Annotated[bool, Option(help="Save the videos with boxes, ids and counts.")] = True,
    csv: Annotated[bool, Option("--csv", help="Save detections.csv.")] = False,
    blur: Blur = False,
    size: RunSize = None,
    device: Device = None,
    runtime: Runtime = None,
    threads: Threads = None,
) -> None:
    """Follow objects through video, and count them at lines and in zones.

    \b
    Examples:
      multibox track clip.mp4
      multibox track door.mp4 --classes person --line 320,0,320,480
      multibox track yard.mp4 --zone 0,200,400,200,400,480,0,480 --csv
    """
    detector = multibox.Detector(
        model, size=parse_size(size), score=score, classes=classes or None, tile=tile,
        device=device, runtime=runtime, threads=threads,
    )  # fmt: skip
    new_run = out is None and (not as_json or csv)
    summary = multibox.track(
        *sources, detector=detector, lines=line or (), zones=zone or (),
        out=Path("runs", "track") if new_run else out, new_folder=new_run,
        drawings=drawings, csv=csv, blur=blur, on_result=print_json if as_json else None,
    )  # fmt: skip
    report = [text for each in summary.totals.items() for text in _describe(*each)]
    for text in [*report, *[f"Saved {summary.folder}"] * bool(summary.folder)]:
        log.info("%s", text) if as_json else print(text)
    exit_on_failure(summary)


def _describe(source: str, totals: "Totals") -> list[str]:
    texts = [f"{source}: tracked {by_class(totals.objects)}"]
    for name, line in totals.lines.items():
        texts += [f"  {name}, going {way}: {by_class(counts)}" for way, counts in line.items()]
    for name, zone in totals.zones.items():
        text = f"  {name}, visits: {by_class(zone.visits)}"
        if visits := sum(zone.visits.values()):
            mean = sum(zone.seconds.values()) / visits
            text += f"; {mean:.1f} s on average; at most {zone.peak} at once"
        texts.append(text)
    return texts
