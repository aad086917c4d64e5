"""Frames from video files, cameras and streams: upright, in order, in constant memory."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, count, pairwise
from pathlib import Path
from queue import Empty, Queue
from types import TracebackType
from typing import NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from multibox.core.boxes import Pixels
from multibox.core.errors import MultiboxError, first_line
from multibox.core.progress import log
from multibox.media.images import read_pages
from multibox.media.urls import is_url, without_secrets
from multibox.media.video.input import CAMERA, VideoInput
from multibox.media.video.pixels import deinterlaced, shown_pixels

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .mts .m2ts .wmv .flv .3gp .ogv "
    ".asf .mxf .mod .tod .vob .dv .dav .h264 .264 .h265 .265 .hevc .mjpg .mjpeg".split()
)
"""A file with such a suffix is meant to be a video, so it is a failure if it does not open."""
RECONNECT_PAUSES = (0.5, 1, 2, 4, 8, 15)
"""The seconds before each try to open a live source again."""
STEADY_SECONDS = 10
"""A connection that lasts this long earns all the tries anew."""


def is_camera_or_url(source: str) -> bool:
    """`0`, `camera:NAME`, `/dev/video0`, or a URL."""
    return bool(CAMERA.fullmatch(source)) or is_url(source)


@dataclass(frozen=True)
class VideoInfo:
    """What a copy of the video must keep.

    Attributes:
        file: where its sound can be read again. Cameras and streams have none.
        time_base: the unit of its frames' times, in seconds.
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

    pixels: Pixels
    number: int
    pts: int
    duration: int
    video: VideoInfo
    last: bool = False
    whole: bool = False
    clock: float | None = None
    gap: float = 0.0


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
            waiting = Frame(np.asarray(image), number, pts, duration, info)
            pts += duration
    except MultiboxError:
        if waiting:
            yield replace(waiting, last=True)
        raise
    if waiting:
        yield replace(waiting, last=True, whole=True)


class _Decoded(NamedTuple):
    frame: av.VideoFrame
    number: int
    pts: int
    duration: int


class VideoReader:
    """A context manager that gives frames. A file gives all; a live source gives the newest.

    Damage is passed over, and a live source that drops is opened again, each with a warning.
    A video that ends early gives the frames that it has, and then raises a `MultiboxError`.

    Attributes:
        info: what a copy of the video must keep.
        dropped: how many frames of a live source a newer one has replaced.
    """

    def __init__(self, source: Path | str) -> None:
        self._source, self._label = source, without_secrets(str(source))
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._input = VideoInput(source)
        stream = self._input.stream
        # Where a camera states no rate, FFmpeg guesses the rate of its clock.
        rates = (stream.average_rate, stream.guessed_rate)
        self.info = VideoInfo(
            source if isinstance(source, Path) else None,
            Fraction(stream.time_base or Fraction(1, 90_000)),
            Fraction(next((rate for rate in rates if rate and rate < 90_000), 30)),
            stream.frames or None,
            self._input.is_live(),
        )
        self._pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
        self.dropped = self._damaged = 0
        self._numbers = count()
        self._latest: tuple[int, float] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop()
        if self._thread:
            # It closes the source itself, which takes until the timeout if that has stalled.
            self._thread.join(1)
        else:
            self._input.container.close()
        if damaged := self._damaged + self._input.damaged:
            log.warning("%s: damaged packets of video: %d", self._label, damaged)
        if self.dropped:
            log.warning("%s: dropped frames, to keep up with it: %d", self._label, self.dropped)

    def stop(self) -> None:
        """End the iteration over a live source. Any thread may call it."""
        self._stop.set()

    def __iter__(self) -> Iterator[Frame]:
        converter = VideoReformatter()
        items = self._newest() if self.info.live else self._every()
        for (frame, number, pts, duration), last in items:
            try:
                pixels = shown_pixels(frame, self._pixel_aspect, converter)
            except (av.FFmpegError, MemoryError) as error:
                reason = first_line(error)
                raise MultiboxError(
                    f"{self._label}: cannot convert its frames ({reason})"
                ) from None
            whole = last and not (self._input.failure or self._input.damaged or self._input.hung_up)
            yield Frame(pixels, number, pts, duration, self.info, last, whole)
        if self._stop.is_set():
            return
        if self._input.failure:
            raise MultiboxError(f"{self._label}: {self._input.failure}")
        if self._latest is None:
            raise MultiboxError(f"{self._label}: holds no frame that can be decoded")
        if self._input.hung_up and not self.info.live:
            log.warning("%s: the server stated no length, so its end may be missing", self._label)

    def _decoded(self) -> Iterator[_Decoded]:
        """The frames of the present input, with times that rise and go on from any earlier one."""
        base, shift = self.info.time_base, None
        usual = max(round(1 / (self.info.rate * base)), 1)
        scale = (self._input.stream.time_base or base) / base
        for frame in deinterlaced(self._input.frames()):
            pts = None if frame.pts is None else round(frame.pts * scale)
            if self._latest is None:
                pts, shift = pts or 0, 0
            else:
                previous, arrived = self._latest
                if shift is None:
                    shift = previous + round((time.monotonic() - arrived) / base) - (pts or 0)
                is_usable = pts is not None and pts + shift > previous
                pts = (pts or 0) + shift if is_usable else previous + usual
            self._latest = pts, time.monotonic()
            duration = round((frame.duration or 0) * scale) or usual
            yield _Decoded(frame, next(self._numbers), pts, duration)

    def _every(self) -> Iterator[tuple[_Decoded, bool]]:
        for item, following in pairwise(chain(self._decoded(), [None])):
            if item:
                yield item, following is None

    def _newest(self) -> Iterator[tuple[_Decoded, bool]]:
        slot: Queue[_Decoded] = Queue(1)
        ending: list[Exception] = []

        def read() -> None:
            try:
                for item in self._reconnecting():
                    if self._stop.is_set():
                        return
                    with suppress(Empty):
                        slot.get_nowait()
                        self.dropped += 1
                    slot.put(item)
            except Exception as error:
                ending.append(error)
            finally:
                self._input.container.close()

        self._thread = threading.Thread(target=read, daemon=True)
        self._thread.start()
        while not self._stop.is_set() and (self._thread.is_alive() or not slot.empty()):
            with suppress(Empty):
                yield slot.get(timeout=0.05), False
        if ending:
            raise ending[0]

    def _reconnecting(self) -> Iterator[_Decoded]:
        pauses = iter(RECONNECT_PAUSES)
        while True:
            opened = time.monotonic()
            yield from self._decoded()
            self._input.container.close()
            if self._latest and self._latest[1] > opened + STEADY_SECONDS:
                pauses = iter(RECONNECT_PAUSES)
            if not self._reconnect(pauses):
                return

    def _reconnect(self, pauses: Iterator[float]) -> bool:
        log.warning("%s: %s. Reconnecting.", self._label, self._input.failure or "the stream ended")
        for pause in pauses:
            if self._stop.wait(pause):
                return False
            with suppress(MultiboxError):
                again = VideoInput(self._source)
                if again.container.duration:
                    # The broadcast is over, and its address now holds the recording.
                    again.container.close()
                    return False
                self._damaged, self._input = self._damaged + self._input.damaged, again
                return True
        log.warning("%s: gave up after %d tries to reconnect", self._label, len(RECONNECT_PAUSES))
        return False
