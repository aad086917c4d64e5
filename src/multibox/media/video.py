"""Frames from video files, cameras and streams: upright, in order, in constant memory."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from queue import Empty, Queue
from types import TracebackType
from typing import Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from multibox.core.boxes import Pixels
from multibox.core.errors import MultiboxError

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .mts .m2ts .wmv .flv .3gp .ogv".split()
)
TIMEOUT_SECONDS = 15
_CAMERA = re.compile(r"camera:(.+)|(\d{1,2})|/dev/video(\d+)")
_URL = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp|srt)://", re.IGNORECASE)


def is_camera_or_url(source: str) -> bool:
    """`0`, `camera:NAME`, `/dev/video0`, or a URL."""
    return bool(_CAMERA.fullmatch(source) or _URL.match(source))


def without_secrets(source: str) -> str:
    """A URL with no password and no query, fit to print and to store."""
    return re.sub(r"(?<=://).*@|\?.*", "", source) if _URL.match(source) else source


@dataclass(frozen=True)
class VideoInfo:
    """What a copy of the video must keep.

    Attributes:
        file: where its sound can be read again. Cameras and streams have none.
        time_base: the unit of its frames' times, in seconds.
        frames: their number, where it is stated.
        live: whether it goes on with or without us.
    """

    file: Path | None
    time_base: Fraction
    rate: Fraction
    pixel_aspect: Fraction
    frames: int | None
    live: bool


@dataclass(frozen=True, eq=False)
class Frame:
    """`number` counts from 0, dropped frames included. Times are in `video.time_base`."""

    pixels: Pixels
    number: int
    pts: int
    duration: int
    turned: bool
    video: VideoInfo


class VideoReader:
    """A context manager that gives frames. A file gives all; a live source gives the newest."""

    def __init__(self, source: Path | str) -> None:
        self._label = without_secrets(str(source))
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        name, format = _address(source)
        timeout = None if isinstance(source, Path) else TIMEOUT_SECONDS
        try:
            self._container = av.open(
                name, format=format, timeout=timeout, metadata_errors="replace"
            )
        except (av.FFmpegError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise MultiboxError(f"{self._label}: cannot open it as a video ({reason})") from None
        if not self._container.streams.video:
            self._container.close()
            raise MultiboxError(f"{self._label}: holds no video")
        self._stream = stream = self._container.streams.video[0]
        file = source if isinstance(source, Path) else None
        self.info = VideoInfo(
            file,
            stream.time_base or Fraction(1, 90_000),
            stream.average_rate or stream.guessed_rate or Fraction(30),
            stream.sample_aspect_ratio or Fraction(1),
            stream.frames or None,
            live=file is None and not self._container.duration,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        converter, previous = VideoReformatter(), None
        usual = max(round(1 / (self.info.rate * self.info.time_base)), 1)
        for number, frame in self._newest() if self.info.live else self._decoded():
            pixels = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
            turns = round(frame.rotation / 90) % 4
            pts = frame.pts
            if pts is None or (previous is not None and pts <= previous):
                pts = 0 if previous is None else previous + usual
            previous = pts
            upright = np.ascontiguousarray(np.rot90(pixels, turns), np.uint8)
            yield Frame(upright, number, pts, frame.duration or usual, turns % 2 == 1, self.info)
        if previous is None:
            raise MultiboxError(f"{self._label}: holds no frame that can be decoded")

    def _decoded(self) -> Iterator[tuple[int, av.VideoFrame]]:
        try:
            yield from enumerate(self._container.decode(self._stream))
        except av.FFmpegError as error:
            raise MultiboxError(f"{self._label}: the video broke off ({error.strerror})") from None

    def _newest(self) -> Iterator[tuple[int, av.VideoFrame]]:
        slot: Queue[tuple[int, av.VideoFrame]] = Queue(1)
        ending: list[Exception] = []

        def read() -> None:
            try:
                for item in self._decoded():
                    if self._stop.is_set():
                        return
                    with suppress(Empty):
                        slot.get_nowait()
                    slot.put(item)
            except Exception as error:
                ending.append(error)

        self._thread = threading.Thread(target=read, daemon=True)
        self._thread.start()
        while self._thread.is_alive() or not slot.empty():
            with suppress(Empty):
                yield slot.get(timeout=0.05)
        if ending:
            raise ending[0]


def _address(source: Path | str) -> tuple[str, str | None]:
    """What FFmpeg calls the source, and the name of its camera driver if it is one."""
    if isinstance(source, Path):
        return str(source.absolute()), None
    if not (camera := _CAMERA.fullmatch(source)):
        return source, None
    name = next(filter(None, camera.groups()))
    drivers = {"darwin": (name, "avfoundation"), "win32": (f"video={name}", "dshow")}
    return drivers.get(sys.platform, (f"/dev/video{name}", "v4l2"))
