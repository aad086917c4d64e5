"""Carries a video's sound over to an MP4 file, in a form that browsers play."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby

import av
import numpy as np
from av.container import OutputContainer

from multibox.media.video.input import Packet, VideoInput, has_jumps, seconds

RATE = 48_000
_SLACK = Fraction(1, 20)
"""In seconds. Sound that is further than this from its timestamps is brought back in step."""


class Sound:
    """A stream of `out` that holds the source's first decodable sound, from `start` on.

    `start` is in the source's seconds. `damaged` counts the packets that were left out.
    """

    def __init__(self, source: VideoInput, out: OutputContainer, start: Fraction) -> None:
        self._source, self._start = source, start
        self.damaged = 0
        theirs = next((s for s in source.container.streams.audio if s.codec_context), None)
        if theirs is None:
            raise ValueError("its codec is unknown")
        self._theirs, codec = theirs, theirs.codec_context
        # MP4 describes the sound once, which joined recordings may outdate, and has no slow MP3.
        self._is_copy = not has_jumps(source.container) and (
            (codec.name == "aac" and bool(codec.extradata))
            or (codec.name in ("mp3", "mp3float") and codec.sample_rate >= 16_000)
        )
        self._ours = (
            out.add_stream_from_template(theirs)
            if self._is_copy
            else out.add_stream("aac", RATE, {"aac_coder": "fast"}, layout="stereo")
        )
        # Browsers play the source's own packets, or else they get AAC.
        self._packets = self._copied() if self._is_copy else self._converted()
        self._waiting: Packet | None = None

    def until(self, end: Fraction | float) -> Iterator[Packet]:
        """The packets not yet given that begin less than `end` seconds after the start."""
        while packet := self._waiting or next(self._packets, None):
            self._waiting = packet if (seconds(packet) or 0) >= end else None
            if self._waiting:
                return
            yield packet

    def _decoded(self) -> Iterator[tuple[Packet, list[av.AudioFrame]]]:
        """Even a packet that is copied is decoded, since a browser stops at a damaged one."""
        for packet in self._source.packets():
            if packet.stream_index == self._theirs.index:
                try:
                    yield packet, self._theirs.decode(packet)
                except av.FFmpegError:
                    self.damaged += 1

    def _copied(self) -> Iterator[Packet]:
        # Decoders need the packet or two before the start, which players then skip.
        latest = self._start - 2 * _SLACK
        for packet, _ in self._decoded():
            if (time := seconds(packet)) is not None and time > latest and packet.time_base:
                latest = time
                packet.pts = packet.dts = round((time - self._start) / packet.time_base)
                packet.stream = self._ours
                yield packet

    def _converted(self) -> Iterator[Packet]:
        written = 0
        for samples in self._in_step():
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", "stereo")
            frame.sample_rate, frame.pts, frame.time_base = RATE, written, Fraction(1, RATE)
            written += frame.samples
            yield from self._ours.encode(frame)
        yield from self._ours.encode(None)

    def _in_step(self) -> Iterator[np.typing.NDArray[np.float32]]:
        """`[2, samples]` from the start on, with silence in the gaps and overlaps cut."""
        written = 0
        for frame in self._resampled():
            samples = np.nan_to_num(frame.to_ndarray().astype(np.float32))
            due = written if frame.time is None else round((frame.time - self._start) * RATE)
            if not written or abs(due - written) > _SLACK * RATE:
                for at in range(written, due, RATE):
                    yield np.zeros((2, min(due - at, RATE)), np.float32)
                samples, written = samples[:, max(written - due, 0) :], max(written, due)
            if samples.size:
                written += samples.shape[1]
                yield samples

    def _resampled(self) -> Iterator[av.AudioFrame]:
        """A broadcast changes its layout between programmes, and a resampler takes only one."""
        frames = (frame for _, group in self._decoded() for frame in group)
        for _, alike in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
            resampler = av.AudioResampler("fltp", "stereo", RATE)
            for frame in alike:
                yield from resampler.resample(frame)
            yield from resampler.resample(None)
