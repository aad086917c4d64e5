"""Writes H.264 that a browser plays, with the source's own frame times and sound."""

import heapq
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from uuid import uuid4

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from multibox.core.boxes import Pixels
from multibox.core.errors import MultiboxError, first_line
from multibox.core.progress import log
from multibox.core.threads import cores
from multibox.media.resize import as_frame
from multibox.media.sound import Sound
from multibox.media.timeline import Packet, seconds
from multibox.media.video import Frame
from multibox.media.video_input import VideoInput

_BT709 = 1
_X264 = {"preset": "ultrafast", "x264-params": "cabac=1:deblock=0,0", "crf": "23", "bf": "0"}
"""The fastest preset, with the two cheap tools that win back most of its file size. Without
B-frames, packets leave in the order of their frames, whatever the frame rate."""
_FRAGMENTS = {
    "movflags": "+empty_moov+default_base_moof",
    "frag_duration": "1000000",
    "flush_packets": "1",
}
"""Each second of video goes to the file at once, with an index of its own."""


class VideoWriter:
    """An MP4 file that plays at every moment, and so outlives a killed process or a full disk.

    It grows as a fragmented MP4 without sound. `close` replaces that with an ordinary MP4, which
    has the sound, and one index at the front, as editors and browsers like it.
    """

    def __init__(self, path: Path, first: Frame) -> None:
        info, (height, width) = first.video, first.pixels.shape[:2]
        self._path, self._info, self._origin = path, info, first.pts
        self._converter = VideoReformatter()
        self._durations: dict[int | None, int] = {}
        self._end: Fraction | None = None
        self._is_open, self._is_empty = True, True
        self._out = av.open(str(path.absolute()), "w", "mp4", container_options=_FRAGMENTS)
        with self._writing():
            rate = info.rate.limit_denominator(65535)
            self._stream = self._out.add_stream("libx264", rate, _X264)
            codec = self._stream.codec_context
            codec.thread_count = max(cores() // 2, 1)
            codec.width, codec.height = width + width % 2, height + height % 2
            codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", _BT709, ColorRange.MPEG
            codec.time_base = self._stream.time_base = info.time_base
            codec.sample_aspect_ratio = 1 / info.pixel_aspect if first.turned else info.pixel_aspect
            self._out.start_encoding()

    def write(self, pixels: Pixels, source: Frame) -> None:
        """The pixels take the place of the source's frame."""
        if not self._is_open:
            raise MultiboxError(f"{self._path}: cannot write to a video that is closed")
        height, width = pixels.shape[:2]
        if width % 2 or height % 2:
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        with self._writing():
            frame = self._converter.reformat(
                as_frame(pixels),
                self._stream.codec_context.width,
                self._stream.codec_context.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.pts, frame.time_base = source.pts - self._origin, self._info.time_base
            self._durations[frame.pts] = source.duration
            # Sound may outlast the last frame, as in the source, but no frame before that.
            self._end = None if source.last else (source.pts + source.duration) * frame.time_base
            self._encode(frame)

    def close(self) -> None:
        """Finish the file. After a failure, or a second time, it does nothing."""
        if not self._is_open:
            return
        with self._writing():
            self._is_open = False
            self._encode(None)
            self._out.close()
        if self._is_empty:
            return
        try:
            self._finish(self._info.file)
        except (av.FFmpegError, ValueError, MultiboxError) as error:
            self._finish(None)
            reason = getattr(error, "strerror", None) or first_line(error)
            log.warning("%s: written without sound (%s)", self._path, reason)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._out.mux(packet)
            self._is_empty = False

    def _finish(self, with_sound_of: Path | None) -> None:
        with self._replacement() as partial, ExitStack() as files:
            out = files.enter_context(av.open(str(partial), "w", "mp4", {"movflags": "+faststart"}))
            fragments = files.enter_context(av.open(str(self._path.absolute())))
            stream = out.add_stream_from_template(fragments.streams.video[0])
            pictures = (_moved(packet, stream) for packet in fragments.demux() if packet.size)
            sound = None
            if with_sound_of:
                source = VideoInput(with_sound_of)
                if files.enter_context(source.container).streams.audio:
                    sound = Sound(source, out, self._origin * self._info.time_base, self._end)
            sounds = sound.packets() if sound else ()
            for packet in heapq.merge(pictures, sounds, key=lambda packet: seconds(packet) or 0):
                out.mux(packet)
        if sound and sound.damaged:
            log.warning("%s: skipped damaged packets of sound: %d", with_sound_of, sound.damaged)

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
            with suppress(av.FFmpegError):
                self._out.close()
            with suppress(OSError):
                _drop_torn_fragment(self._path)
            raise self._failure(error.strerror) from None

    def _failure(self, reason: str | None) -> MultiboxError:
        kept = "" if self._is_empty else " What was written plays, without sound."
        return MultiboxError(f"{self._path}: cannot write it ({reason}).{kept}")


def _drop_torn_fragment(path: Path) -> None:
    """Cut a file after its last whole fragment, since players stop with an error at half of one."""
    size, position, whole = path.stat().st_size, 0, 0
    with path.open("r+b") as file:
        while len(box := file.read(8)) == 8 and (length := int.from_bytes(box[:4])) >= 8:
            position = file.seek(position + length)
            if box[4:] in (b"moov", b"mdat") and position <= size:
                whole = position
        file.truncate(whole)


def _moved(packet: Packet, stream: av.stream.Stream) -> Packet:
    packet.stream = stream
    return packet
