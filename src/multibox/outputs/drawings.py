"""Pictures and videos with their boxes drawn in."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from multibox.core.progress import log
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.inference.tracking.places import Point
from multibox.inference.tracking.totals import Counts
from multibox.media.drawing import pen_sizes, tag_image
from multibox.media.drawing.canvas import Canvas
from multibox.media.drawing.hiding import hide
from multibox.media.video import Frame
from multibox.media.video.writer import VideoWriter
from multibox.outputs.base import Job, Sink, picture_name

PIECE_SECONDS = 300
"""The length of one piece of a live source's video."""
ESTIMATE_SECONDS = 10
"""How much of a live source's video is measured to say what an hour takes."""


@dataclass
class _Video:
    """A video that is being written. `seconds` leaves out the gaps."""

    path: Path
    writer: VideoWriter
    first: Result
    seconds: float = 0

    def ends_before(self, result: Result) -> bool:
        """Whether a live source's frame belongs to a new piece."""
        age = (result.seconds or 0) - (self.first.seconds or 0)
        return result.is_live and (age >= PIECE_SECONDS or result.size != self.first.size)


class Drawings(Sink):
    """A JPEG for each picture or page and an MP4 for each video, named as their sources are.

    A live source's video is cut into pieces, which are also named after the time of day.
    """

    paints = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._videos: dict[Source, _Video] = {}
        self._estimated: set[Source] = set()

    def add(self, result: Result) -> None:
        """Save the picture, or add the frame to its video."""
        folder = self.job.folder
        if result.frame and result.is_video:
            hide(canvas := result.frame.picture.canvas(), result.hidden)
            _draw(canvas, result)
            path = self._add_frame(result, result.frame, canvas)
        else:
            _draw(Canvas(image := result.image), result)
            path = folder.save_picture(image, picture_name(result))
        folder.first_drawing = folder.first_drawing or path

    def end_source(self, last: Result) -> None:
        """Finish the source's video, if there is one."""
        if video := self._videos.pop(last.source, None):
            video.writer.close()
            self._estimate(video)

    def _add_frame(self, result: Result, frame: Frame, canvas: Canvas) -> Path:
        source = result.source
        if source in self._videos and self._videos[source].ends_before(result):
            self.end_source(result)
        # A writer that fails has closed its file, so it is put back only after it has written.
        video = self._videos.pop(source, None) or self._open(result, frame)
        video.writer.write(canvas, frame)
        self._videos[source] = video
        video.seconds += frame.duration * float(frame.video.time_base)
        if video.seconds >= ESTIMATE_SECONDS:
            self._estimate(video)
        return video.path

    def _open(self, result: Result, frame: Frame) -> _Video:
        name = result.source.name.with_suffix(".mp4")
        if frame.clock is not None:
            began = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(frame.clock))
            name = name.with_stem(f"{name.stem}_{began}")
        with self.job.folder.new_file(name) as path:
            return _Video(path, VideoWriter(path, frame), result)

    def _estimate(self, video: _Video) -> None:
        source = video.first.source
        if video.first.is_live and source not in self._estimated and video.seconds >= 1:
            self._estimated.add(source)
            hourly = video.path.stat().st_size * 3600 / video.seconds
            log.info(
                "%s: its video takes about %s MB of disk an hour, and %s GB are free. "
                "--no-drawings saves none.",
                source,
                f"{float(f'{hourly / 1e6:.2g}'):,g}",
                f"{shutil.disk_usage(video.path.parent).free / 1e9:,.1f}",
            )


def _draw(canvas: Canvas, result: Result) -> None:
    result.detections.draw_on(canvas)
    if result.counts:
        _draw_counts(canvas, result.counts)


def _draw_counts(canvas: Canvas, counts: Counts) -> None:
    """In white with a dark edge, which no box has."""
    width, letters = pen_sizes(canvas.size)
    places: list[tuple[list[Point], str]] = []
    for line in counts.lines:
        text = ", ".join(f"{count} {way}" for way, count in counts.crossings[line.name].items())
        places.append((line.points, f"{line.name}: {text}"))
    for zone in counts.zones:
        text = f"{zone.name}: {counts.occupancy[zone.name]} inside"
        places.append(([*zone.points, zone.points[0]], text))
    for points, _ in places:
        canvas.line(points, "black", width + 2)
        canvas.line(points, "white", width)
    for points, text in places:
        tag, (x, y) = tag_image(text, "", "white", letters), min(points, key=lambda p: p[::-1])
        left, top = min(x, canvas.size[0] - tag.width), min(y, canvas.size[1] - tag.height)
        canvas.paste(tag, (round(max(left, 0)), round(max(top, 0))))
