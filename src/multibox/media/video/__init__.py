"""Frames from video files, cameras and streams: upright, in order, in constant memory."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, pairwise
from pathlib import Path
from types import TracebackType
from typing import Self

import av
import numpy as np

from multibox.core.boxes import Pixels
from multibox.core.errors import MultiboxError, first_line
from multibox.core.progress import log
from multibox.media.images import read_pages
from multibox.media.urls import is_url
from multibox.media.video.input import CAMERA, VideoInput
from multibox.media.video.live import LiveFeed
from multibox.media.video.pixels import FramePicture, deinterlaced

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .mts .m2ts .wmv .flv .3gp .ogv "
    ".asf .mxf .mod .tod .vob .dv .dav .h264 .264 .h265 .265 .hevc .mjpg .mjpeg".split()
)
"""A file with such a suffix is meant to be a video, so it is a failure if it does not open."""
_FINE_TIME_BASE = Fraction(1, 90_000)


def is_camera_or_url(source: str) -> bool:
    """`0`, `camera:NAME`, `/dev/video0`, or a URL."""
    return bool(CAMERA.fullmatch(source)) or is_url(source)


@dataclass(frozen=True)
class VideoInfo:
    """What a copy of the video must keep.

    Attributes:
        file: where its sound can be read again. Cameras and streams have none.
        time_base: the unit of its frames' times, in seconds.
        rate: frames a second, as stated. A live source may well send another number.
        frames: their number, where it is stated.
        live: whether it is known to go on with or without us.
        pages: whether the frames are the pages of a TIFF, which are pictures in their own right.
    """

    file: Path | None
    time_base: Fraction
    rate: Fraction
    frames: int | None
    live: bool
    pages: bool = False


@dataclass(frozen=True, eq=False)
class Frame:
    """`number` counts from 0, dropped frames included. Times are in `video.time_base`.

    `last` marks the final frame of a source that is not live. On that frame, `whole` says that
    nothing of the source was found to be missing or damaged.

    A live source's frame has `clock`, the Unix time at which it arrived, and `gap`, the seconds
    just before it in which the source was not seen, because it stalled or dropped.
    """

    picture: FramePicture
    number: int
    pts: int
    duration: int
    video: VideoInfo
    last: bool = False
    whole: bool = False
    clock: float | None = None
    gap: float = 0.0

    @property
    def pixels(self) -> Pixels:
        """The picture in RGB."""
        return self.picture.pixels


def page_frames(source: Path | bytes, name: str) -> Iterator[Frame]:
    """The frames of an animated picture, or the pages of a TIFF. `name` is for messages."""
    pts, waiting = 0, None
    try:
        for number, (image, milliseconds) in enumerate(read_pages(source, name)):
            if waiting:
                yield waiting
            duration = milliseconds or 1000
            rate = Fraction(1000, duration)
            info = VideoInfo(None, Fraction(1, 1000), rate, None, False, pages=not milliseconds)
            waiting = Frame(FramePicture(np.asarray(image)), number, pts, duration, info)
            pts += duration
    except MultiboxError:
        if waiting:
            yield replace(waiting, last=True)
        raise
    if waiting:
        yield replace(waiting, last=True, whole=True)


class VideoReader:
    """A context manager that gives frames. A file gives all; a live source gives the newest.

    Damage is passed over, and a live source that drops is opened again, each with a warning.
    A video that ends early gives the frames that it has, and then raises a `MultiboxError`.
    `label` is what messages call the source.

    Attributes:
        info: what a copy of the video must keep.
    """

    def __init__(self, source: Path | str, label: str | None = None) -> None:
        self._input = VideoInput(source, label)
        self._label, stream, live = self._input.label, self._input.stream, self._input.is_live()
        # Where a camera states no rate, FFmpeg guesses the rate of its clock.
        rates = (stream.average_rate, stream.guessed_rate)
        self.info = VideoInfo(
            source if isinstance(source, Path) else None,
            Fraction(stream.time_base) if stream.time_base and not live else _FINE_TIME_BASE,  # type: ignore[call-overload]
            Fraction(next((rate for rate in rates if rate and rate < 90_000), 30)),  # type: ignore[arg-type]
            stream.frames or None,
            live,
        )
        self._feed: LiveFeed | None = None
        self._has_frames = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        """Stop reading, and say what was lost."""
        (self._feed or self._input.container).close()
        if damaged := (self._feed or self._input).damaged:
            log.warning("%s: damaged packets of video: %d", self._label, damaged)
        if self._feed and (dropped := self._feed.dropped):
            log.warning("%s: dropped frames, to keep up with it: %d", self._label, dropped)

    def __iter__(self) -> Iterator[Frame]:
        return self._newest_frames() if self.info.live else self._every_frame()

    def start(self, wake: threading.Event) -> None:
        """Begin to read a live source, which sets `wake` whenever `newest` has something to say."""
        self._feed = LiveFeed(self._input, wake)

    def newest(self) -> Frame | None:
        """A started source's newest frame, if it has a new one. `EOFError` says that it is over."""
        assert self._feed is not None
        is_over = self._feed.is_over
        if (new := self._feed.take()) is None:
            if is_over:
                self._require_frames()
                raise EOFError
            return None
        base = self.info.time_base
        return Frame(
            self._picture(new.frame, new.input),
            new.number,
            round(new.seconds / base),
            round((new.step or 1 / self.info.rate) / base),
            self.info,
            clock=new.clock,
            gap=new.gap,
        )

    def _newest_frames(self) -> Iterator[Frame]:
        self.start(wake := threading.Event())
        with suppress(EOFError):
            while True:
                wake.wait(0.1)
                wake.clear()
                if frame := self.newest():
                    yield frame

    def _every_frame(self) -> Iterator[Frame]:
        """With times that rise, whatever the file says."""
        source, previous = self._input, None
        usual = max(round(1 / (self.info.rate * self.info.time_base)), 1)
        frames = chain(deinterlaced(source.frames()), [None])
        for number, (frame, following) in enumerate(pairwise(frames)):
            assert frame is not None
            pts, last = frame.pts or 0, following is None
            previous = pts if previous is None or pts > previous else previous + usual
            whole = last and not (source.failure or source.damaged or source.hung_up)
            picture = self._picture(frame, source)
            yield Frame(picture, number, previous, frame.duration or usual, self.info, last, whole)
        if source.failure:
            raise MultiboxError(f"{self._label}: {source.failure}")
        self._require_frames()
        if source.hung_up:
            log.warning("%s: the server stated no length, so its end may be missing", self._label)

    def _picture(self, frame: av.VideoFrame, source: VideoInput) -> FramePicture:
        self._has_frames = True
        try:
            return FramePicture(frame, source.pixel_aspect)
        except (av.FFmpegError, MemoryError) as error:
            reason = first_line(error)
            raise MultiboxError(f"{self._label}: cannot convert its frames ({reason})") from None

    def _require_frames(self) -> None:
        if not self._has_frames:
            raise MultiboxError(f"{self._label}: holds no frame that can be decoded")
