"""`detect`: the pipeline from sources, through the detector and any stages, to the outputs."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.progress import log, progress_bar
from multibox.inference.detector import Detector
from multibox.inference.hiding import (
    bridge_gaps,
    hide_detections,
    sensitive_copy,
    without_weak_boxes,
)
from multibox.inference.result import Result, Stage
from multibox.inference.sources import Source, find_sources
from multibox.inference.streaming import SizeCheck
from multibox.model.weights.locate import SAMPLE_PHOTO
from multibox.outputs.base import Job
from multibox.outputs.folder import OutputFolder
from multibox.outputs.intervals import interval_seconds
from multibox.outputs.sinks import Outputs


@dataclass
class Summary:
    """What `detect` did.

    Attributes:
        results: the number of pictures and frames.
        objects: the number of boxes in them.
        by_class: the same, by the name of each class that was found.
        seconds: how long the run took, with reading and writing.
        first_drawing: the first picture or video that was saved with its boxes.
        failures: a message for each source that could not be read, or its outputs written.
        interrupted: whether Ctrl-C ended the run.
        folder: where the files went, if any were written.
    """

    results: int = 0
    objects: int = 0
    first_drawing: Path | None = None
    failures: list[str] = field(default_factory=list)
    interrupted: bool = False
    folder: Path | None = None
    by_class: Counter[str] = field(default_factory=Counter)
    seconds: float = 0


def detect(
    *sources: StrPath | Source,
    detector: Detector | None = None,
    out: StrPath | None = None,
    new_folder: bool = False,
    drawings: bool = True,
    csv: bool = False,
    crops: bool = False,
    blur: bool = False,
    sort: bool = False,
    save_labels: str | None = None,
    every: str | None = None,
    outputs: Sequence[str] = (),
    stages: Sequence[Stage] = (),
    check: SizeCheck | None = None,
    on_result: Callable[[Result], None] | None = None,
) -> Summary:
    """Detect in files, folders, globs, cameras and streams, or else in the sample photo.

    Reading, inference and writing overlap. A bad file is logged and passed by, and Ctrl-C ends
    the run with whole files. Live sources are read at once, after the others, until Ctrl-C.

    Args:
        sources: what to look at.
        detector: the default is `lite`.
        out: the folder for `detections.jsonl` and the rest. Without it, nothing is written.
            An earlier run's results there are moved to `earlier` in it.
        new_folder: if `out` exists, make `out-2`, `out-3` and so on instead of using it.
        drawings: pictures with their boxes, and videos as H.264.
        csv: `detections.csv`.
        crops: each object as a picture.
        blur: hide the objects in every picture and video that is saved, also those that are found
            only weakly, or that a stage drops.
        sort: a copy of each file in `sorted/<class>` for each class found, or in `sorted/empty`.
        save_labels: a data set under `dataset`, as `voc`, `coco`, `yolo` or `csv`.
        every: the length of the intervals in `counts.csv`, such as `1m`, if a stage counts.
        outputs: further outputs, by their names in `multibox.outputs.sinks.SINKS`.
        stages: functions from an iterator of results to another. They run in order, between the
            detector and the outputs.
        check: is given each video's source and the size of its first frame. A `MultiboxError` from
            it fails that source alone.
        on_result: is given each result, in order.
    """
    summary = Summary()

    def fail(error: MultiboxError) -> None:
        summary.failures.append(str(error))
        log.error("%s", error)

    def report(result: Result) -> None:
        summary.results += 1
        summary.objects += len(result.detections)
        summary.by_class.update(result.detections.class_name.tolist())
        if on_result:
            on_result(result)

    def reporting_live(results: Iterator[Result]) -> Iterator[Result]:
        """Writing holds a result back until the next, which a camera may never send."""
        for result in results:
            yield result
            if result.is_live:
                report(result)

    interval = Job.every if every is None else interval_seconds(every)
    listed = find_sources(sources or [SAMPLE_PHOTO], fail)
    switches = {"table": csv, "crops": crops, "sorted": sort, "labels": save_labels}
    switches["counts"] = every
    extras = [*(name for name, asked in switches.items() if asked), *outputs]
    if extras and not out:
        raise MultiboxError("tables, crops, copies and labels need a folder to go to: give `out`")
    if blur and "sorted" in extras:
        raise MultiboxError("--sort copies the originals, which --blur cannot hide. Give only one.")
    detector = detector or Detector()
    files = [source.address for source in listed if isinstance(source.address, Path)]
    folder = OutputFolder(Path(out), new_folder, files) if out else None
    if blur:
        strong = partial(without_weak_boxes, detector=detector)
        # A stage may add boxes, as tracking does, so those are hidden after it.
        later = [*stages, hide_detections] if stages else []
        stages = [hide_detections, bridge_gaps, strong, *later]
        detector = sensitive_copy(detector)

    began = time.perf_counter()
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        summary.interrupted = True
        if folder:
            classes = {index: detector.classes[index] for index in detector.reported_ids}
            job = Job(folder, classes, save_labels or Job.label_format, blur, interval)
            sinks = Outputs(["lines", *["drawings"] * drawings, *extras], job, fail)
            cleanup.callback(sinks.close)
            folder.set_aside_last_run()
        found = _with_progress(detector.stream(*listed, on_error=fail, check=check), listed)
        results: Iterator[Result] = cleanup.enter_context(closing(found))
        for stage in (*stages, reporting_live):
            results = stage(results)
        if folder:
            results = cleanup.enter_context(closing(sinks.write(results)))
        for result in results:
            if not result.is_live:
                report(result)
        summary.interrupted = False
    summary.seconds = time.perf_counter() - began
    if folder:
        summary.folder, summary.first_drawing = folder.made, folder.first_drawing
    return summary


def _with_progress(
    results: Iterable[Result], sources: Sequence[Source]
) -> Generator[Result, None, None]:
    place = {source: index for index, source in enumerate(sources)}
    with progress_bar("Detecting", len(sources)) as show:
        for result in results:
            frame = result.frame
            part = frame.number / (frame.video.frames or float("inf")) if frame else 1
            show(place[result.source] + part, f"frame {frame.number:,}" if frame else "")
            yield result
