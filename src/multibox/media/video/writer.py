"""Writes H.264 that a browser plays, with the source's own frame times and sound."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from uuid import uuid4

import av
import numpy as np
from av.video.reformatter import ColorRange

from multibox.core.errors import MultiboxError, first_line
from multibox.core.progress import log
from multibox.core.threads import cores
from multibox.media.drawing.canvas import Canvas
from multibox.media.video import Frame
from multibox.media.video.frame_threads import MAX_THREADS
from multibox.media.video.input import VideoInput
from multibox.media.video.pixels import to_yuv
from multibox.media.video.sound import Sound

_X264 = {"preset": "ultrafast", "x264-params": "cabac=1:deblock=0,0", "crf": "23", "bf": "0"}
"""The fastest preset, with the two cheap tools that win back most of its file size. Without
B-frames, packets leave in the order of their frames, whatever the frame rate."""
_FRAGMENTS = {
    "movflags": "+empty_moov+default_base_moof+frag_discont",
    "avoid_negative_ts": "make_non_negative",
    "max_interleave_delta": "500000",
    "frag_duration": "1000000",
    "flush_packets": "1",
}
"""Each second of video goes to the file at once, with an index of its own. Since sound
begins a little before the first frame, everything is moved later by as much."""


class VideoWriter:
    """An MP4 file that plays at every moment, and so outlives a killed process or a full disk.

    It grows as a fragmented MP4. `close` replaces that with an ordinary MP4, which has one
    index at the front, as editors and browsers like it.
    """

    def __init__(self, path: Path, first: Frame) -> None:
        info, (width, height) = first.video, first.picture.size
        self._path, self._info, self._origin = path, info, first.pts
        self._durations: dict[int | None, int] = {}
        self._sound: Sound | None = None
        self._sound_source = ExitStack()
        self._is_open, self._is_empty = True, True
        self._out = av.open(str(path.absolute()), "w", "mp4", container_options=_FRAGMENTS)
        with self._writing():
            rate = info.rate.limit_denominator(65535)
            self._stream = self._out.add_stream("libx264", rate, _X264)
            codec = self._stream.codec_context
            # Frame threads are the faster, but hold back frames, and a camera's may be far apart.
            codec.thread_type = "SLICE" if info.live else "FRAME"
            codec.thread_count = min(cores(), MAX_THREADS)
            codec.width, codec.height = width + width % 2, height + height % 2
            codec.pix_fmt, codec.color_range = "yuv420p", ColorRange.MPEG
            codec.colorspace = first.picture.matrix
            codec.time_base = self._stream.time_base = info.time_base
            if info.file:
                self._open_sound(info.file)
            self._out.start_encoding()

    def write(self, canvas: Canvas, source: Frame) -> None:
        """The canvas, which is that of the source's picture, takes the place of its frame."""
        if not self._is_open:
            raise MultiboxError(f"{self._path}: cannot write to a video that is closed")
        frame, codec = _as_frame(canvas), self._stream.codec_context
        frame.colorspace, frame.color_range = source.picture.matrix, ColorRange.MPEG
        with self._writing():
            frame = to_yuv(frame, (codec.width, codec.height), codec.colorspace)
            frame.pts, frame.time_base = source.pts - self._origin, self._info.time_base
            self._durations[frame.pts] = source.duration
            self._encode(frame)
            # Sound may outlast the last frame, as in the source, but no frame before that.
            end = (source.pts + source.duration - self._origin) * self._info.time_base
            self._add_sound(math.inf if source.last else end)

    def close(self) -> None:
        """Finish the file. After a failure, or a second time, it does nothing."""
        if not self._is_open:
            return
        with self._writing():
            self._is_open = False
            self._sound_source.close()
            self._encode(None)
            self._out.close()
        if not self._is_empty:
            self._finish()
        if self._sound and (damaged := self._sound.damaged):
            log.warning("%s: skipped damaged packets of sound: %d", self._info.file, damaged)

    def _open_sound(self, file: Path) -> None:
        try:
            source = VideoInput(file)
            if self._sound_source.enter_context(source.container).streams.audio:
                self._sound = Sound(source, self._out, self._origin * self._info.time_base)
        except (av.FFmpegError, ValueError, MultiboxError) as error:
            reason = getattr(error, "strerror", None) or first_line(error)
            log.warning("%s: written without sound (%s)", self._path, reason)

    def _add_sound(self, end: Fraction | float) -> None:
        try:
            for packet in self._sound.until(end) if self._sound else ():
                self._out.mux(packet)
        except (av.FFmpegError, ValueError) as error:
            if isinstance(error, OSError):  # The disk has failed, and not the sound.
                raise
            self._sound = None
            log.warning("%s: its sound breaks off (%s)", self._path, first_line(error))

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._out.mux(packet)
            self._is_empty = False

    def _finish(self) -> None:
        with self._replacement() as partial, ExitStack() as files:
            out = files.enter_context(av.open(str(partial), "w", "mp4", {"movflags": "+faststart"}))
            fragments = files.enter_context(av.open(str(self._path.absolute())))
            video = fragments.streams.video[0]
            start = (video.start_time or 0) * Fraction(video.time_base or 0)  # type: ignore[arg-type]
            streams = [out.add_stream_from_template(stream) for stream in fragments.streams]
            for packet in fragments.demux():
                if packet.size and packet.pts is not None and packet.time_base:
                    packet.pts = packet.dts = packet.pts - round(start / packet.time_base)
                    packet.stream = streams[packet.stream_index]
                    out.mux(packet)

    @contextmanager
    def _replacement(self) -> Iterator[Path]:
        """A file that takes the video's place once it is whole. The video's name may be long."""
        partial = self._path.absolute().with_name(f".partial-{uuid4().hex}")
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(self._path)
        except OSError as error:
            raise self._failure(error.strerror) from None
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            self._is_open = False
            self._sound_source.close()
            with suppress(av.FFmpegError):
                self._out.close()
            with suppress(OSError):
                _drop_torn_fragment(self._path)
            raise self._failure(error.strerror) from None

    def _failure(self, reason: str | None) -> MultiboxError:
        kept = "" if self._is_empty else " What was written plays."
        return MultiboxError(f"{self._path}: cannot write it ({reason}).{kept}")


def _as_frame(canvas: Canvas) -> av.VideoFrame:
    """H.264 needs even sides, so a last odd row or column is repeated."""
    width, height = canvas.size
    frame = av.VideoFrame(width + width % 2, height + height % 2, "yuv420p")
    for plane, (image, *_) in zip(frame.planes, canvas.planes, strict=True):
        rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, plane.line_size)
        rows[: image.height, : image.width] = np.asarray(image)
        rows[:, plane.width - 1] = rows[:, image.width - 1]
        rows[-1] = rows[image.height - 1]
    return frame


def _drop_torn_fragment(path: Path) -> None:
    """Cut a file after its last whole fragment, since players stop with an error at half of one."""
    size, position, whole = path.stat().st_size, 0, 0
    with path.open("r+b") as file:
        while len(box := file.read(8)) == 8 and (length := int.from_bytes(box[:4])) >= 8:
            position = file.seek(position + length)
            if box[4:] in (b"moov", b"mdat") and position <= size:
                whole = position
        file.truncate(whole)
