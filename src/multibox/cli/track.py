"""`multibox track`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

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
    context: Context,
    sources: Annotated[
        list[str], Argument(help="Videos, folders, globs, a camera's number or a stream's URL.")
    ],
    model: Model = DEFAULT_MODEL,
    classes: Classes = None,
    line: Annotated[
        list[str] | None,
        Option(
            help="Count crossings of [NAME=]X1,Y1,X2,Y2, in pixels or fractions. May be repeated."
        ),
    ] = None,
    zone: Annotated[
        list[str] | None,
        Option(help="Measure visits to [NAME=]X1,Y1,X2,Y2,X3,Y3... May be repeated."),
    ] = None,
    anchor: Annotated[
        str, Option(metavar="centre|feet", help="The point of a box that counts.")
    ] = "centre",
    every: Annotated[
        str | None,
        Option(metavar="1m", help="Save counts.csv, with a row for each such time, and a chart."),
    ] = None,
    pick: Annotated[
        bool, Option("--pick", help="Write a page on which to click lines and zones, and stop.")
    ] = False,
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
      multibox track door.mp4 --pick
      multibox track door.mp4 --classes person --line door=0.5,0,0.5,1
      multibox track yard.mp4 --zone 0,200,400,200,400,480,0,480 --anchor feet
      multibox track rtsp://camera.example/live --line 0.5,0,0.5,1 --every 1m
    """
    detector = multibox.Detector(
        model, size=parse_size(size), score=score, classes=classes or None, tile=tile,
        device=device, runtime=runtime, threads=threads,
    )  # fmt: skip
    if pick:
        page = multibox.pick_places(
            *sources, lines=line or (), zones=zone or (), anchor=anchor, out=out or "runs",
            blur=detector if blur else None, options=_other_options(context),
        )  # fmt: skip
        print(f"Open {page} in a browser, click the lines and zones, and copy the command.")
        return
    new_run = out is None and (not as_json or csv or every is not None)
    summary = multibox.track(
        *sources, detector=detector, lines=line or (), zones=zone or (), anchor=anchor,
        every=every, out=Path("runs", "track") if new_run else out, new_folder=new_run,
        drawings=drawings, csv=csv, blur=blur, on_result=print_json if as_json else None,
    )  # fmt: skip
    report = [text for each in summary.totals.items() for text in _describe(*each)]
    for text in [*report, *[f"Saved {summary.folder}"] * bool(summary.folder)]:
        log.info("%s", text) if as_json else print(text)
    exit_on_failure(summary)


def _other_options(context: Context) -> list[str]:
    """The options that were given, but for those that the page of `--pick` sets."""
    words = []
    for option in context.command.params:
        value = context.params.get(option.name or "")
        if option.name in ("sources", "line", "zone", "anchor", "pick") or value == option.default:
            continue
        if isinstance(value, bool):
            words += (option.opts if value else option.secondary_opts)[:1]
        else:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [option.opts[0], str(each)]
    return words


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
