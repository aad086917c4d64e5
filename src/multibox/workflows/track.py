"""`track`: detection in video, with the stages that follow objects and count them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.progress import log
from multibox.inference.detector import Detector
from multibox.inference.result import Result, Stage
from multibox.inference.sources import OnError, Source, find_sources
from multibox.inference.tracking.counting import SETTLE_SECONDS, Counting
from multibox.inference.tracking.places import Places
from multibox.inference.tracking.totals import Totals
from multibox.inference.tracking.tracker import Tracking, TrackScores
from multibox.workflows.detect import Summary, detect


@dataclass
class TrackSummary(Summary):
    """What `track` did. `totals` holds each video's counts, under its source."""

    totals: dict[str, Totals] = field(default_factory=dict)


def track(
    *sources: StrPath,
    detector: Detector | None = None,
    lines: Places = (),
    zones: Places = (),
    anchor: str = "centre",
    every: str | None = None,
    out: StrPath | None = None,
    new_folder: bool = False,
    drawings: bool = True,
    csv: bool = False,
    blur: bool = False,
    on_result: Callable[[Result], None] | None = None,
) -> TrackSummary:
    """Follow objects through videos, cameras and streams, and count them.

    Args:
        sources: videos, folders or globs of them, cameras and streams.
        detector: the default is `lite`. If it was given a `score`, that is the least
            confidence that starts a track.
        lines: where crossings are counted, each as `(x1, y1, x2, y2)` in pixels or in fractions
            of the frame. A dictionary gives them names, and so does `"door=x1,y1,x2,y2"`.
        zones: where occupancy and time spent are measured, each as three or more `(x, y)`.
        anchor: the point of a box that counts: its `centre`, or `feet` for its lower edge's middle.
        every: write `counts.csv` and its chart, with intervals of this length, such as `1m`.
        out: the folder for the videos, `detections.jsonl`, `events.csv` and `totals.json`.
            Without it, nothing is written.
        new_folder: if `out` exists, make `out-2`, `out-3` and so on instead of adding to it.
        drawings: save the videos with their boxes, ids and counts.
        csv: `detections.csv`.
        blur: hide the objects in the saved videos.
        on_result: is given each frame's result, in order.
    """
    if every is not None and not (len(lines) or len(zones)):
        raise MultiboxError(f"every {every}: there is nothing to count. Add a line or a zone.")
    unread: list[str] = []

    def fail(error: MultiboxError) -> None:
        unread.append(str(error))
        log.error("%s", error)

    videos, detector = find_videos(sources, fail), detector or Detector()
    counting = Counting(lines, zones, anchor, SETTLE_SECONDS if detector.reported_ids[1:] else 0)
    thresholds = TrackScores.for_detector(detector)
    detector = detector.for_tracking([each.weak for each in thresholds])
    stages: list[Stage] = [Tracking(thresholds), counting]
    totals: dict[str, Totals] = {}

    def take(result: Result) -> None:
        if result.counts:
            totals[str(result.source)] = result.counts.totals
        if on_result:
            on_result(result)

    summary = detect(
        *videos, detector=detector, out=out, new_folder=new_folder,
        drawings=drawings, csv=csv, blur=blur, outputs=["events", "totals"] if out else [],
        every=every, stages=stages, check=counting.check, on_result=take,
    )  # fmt: skip
    summary.failures[:0] = unread
    return TrackSummary(**vars(summary), totals=totals)


def find_videos(sources: Sequence[StrPath], on_error: OnError | None = None) -> list[Source]:
    """The videos, cameras and streams that are named. There must be one."""
    listed = find_sources(sources, on_error)
    videos = [source for source in listed if source.is_video]
    if not videos:
        cause = f"{listed[0]}: a picture cannot be tracked" if listed else "nothing to track"
        raise MultiboxError(f"{cause}. Name a video, a camera or a stream.")
    if len(videos) < len(listed):
        log.warning("Leaving out %d pictures: only video is tracked", len(listed) - len(videos))
    return videos
