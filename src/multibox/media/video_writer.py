"""Writes H.264 that a browser plays, with the source's own frame times and sound."""

from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeAlias

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from multibox.core.boxes import Pixels
from multibox.core.threads import cores
from multibox.media.video import Frame

BROWSER_SOUND = {"aac", "mp3", "mp3float"}
_BT709 = 1
_X264 = {"preset": "ultrafast", "x264-params": "cabac=1:deblock=0,0", "crf": "23", "bf": "0"}
"""The fastest preset, with the two cheap tools that win back most of its file size. Without
B-frames, packets leave in the order of their frames, whatever the frame rate."""
Packet: TypeAlias = "av.Packet[Any]"


class VideoWriter:
    """An MP4 file. It is whole only after `close`."""

    def __init__(self, path: Path, first: Frame) -> None:
        info, (height, width) = first.video, first.pixels.shape[:2]
        self._files = ExitStack()
        self._out = self._files.enter_context(
            av.open(str(path.absolute()), "w", format="mp4", options={"movflags": "+faststart"})
        )
        self._stream = self._out.add_stream("libx264", info.rate.limit_denominator(65535), _X264)
        codec = self._stream.codec_context
        codec.thread_count = max(cores() // 2, 1)
        codec.width, codec.height = width + width % 2, height + height % 2
        codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", _BT709, ColorRange.MPEG
        codec.time_base = self._stream.time_base = self._time_base = info.time_base
        codec.sample_aspect_ratio = 1 / info.pixel_aspect if first.turned else info.pixel_aspect
        self._converter = VideoReformatter()
        self._origin = first.pts
        self._durations: dict[int | None, int] = {}
        self._sound = self._open_sound(info.file) if info.file else iter(())
        self._sound_time = Fraction(-1)

    def write(self, pixels: Pixels, source: Frame) -> None:
        """The pixels take the place of the source's frame."""
        height, width = pixels.shape[:2]
        if width % 2 or height % 2:
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        frame = self._converter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, format="rgb24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts, frame.time_base = source.pts - self._origin, self._time_base
        self._durations[frame.pts] = source.duration
        self._encode(frame)
        self._copy_sound(until=(source.pts - self._origin) * self._time_base)

    def close(self) -> None:
        """Finish the file."""
        with self._files:
            self._encode(None)
            self._copy_sound(until=None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._out.mux(packet)

    def _copy_sound(self, until: Fraction | None) -> None:
        while (until is None or self._sound_time <= until) and (packet := next(self._sound, None)):
            if packet.pts is not None and packet.dts is not None and packet.time_base:
                shift = round(self._origin * self._time_base / packet.time_base)
                packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
                self._sound_time = packet.pts * packet.time_base
                self._out.mux(packet)

    def _open_sound(self, file: Path) -> Iterator[Packet]:
        """Its packets as they are if browsers play them, and else as AAC."""
        source = self._files.enter_context(av.open(str(file.absolute()), metadata_errors="replace"))
        if not source.streams.audio:
            return iter(())
        theirs = source.streams.audio[0]
        if theirs.codec_context.name in BROWSER_SOUND:
            copy = self._out.add_stream_from_template(theirs)
            return (_moved(packet, copy) for packet in source.demux(theirs) if packet.size)
        ours = self._out.add_stream("aac", 48_000)
        frames = (frame for group in (source.decode(theirs), [None]) for frame in group)
        return (packet for frame in frames for packet in ours.encode(frame))


def _moved(packet: Packet, stream: av.stream.Stream) -> Packet:
    packet.stream = stream
    return packet
