"""Decodes several frames of a file at once, and knows which of its last ones that has lost.

Each thread holds back a packet until the decoder is drained. If one of those is damaged, PyAV stops
draining there without a word, and the frames after it can no longer be had from that decoder.
"""

from collections import deque
from collections.abc import Iterable
from typing import Any

import av

from multibox.core.threads import cores

MAX_THREADS = 8
"""Each holds a frame in memory, and the network cannot keep up with more."""
MAX_HELD = MAX_THREADS + 16
"""A decoder also holds up to 16 frames to put them in order."""
_TIME_EVERY_PACKET = frozenset({"mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", "mpegts"})


class FrameThreads:
    """Switches a stream to frame threads before its first packet."""

    def __init__(self, stream: av.VideoStream) -> None:
        codec = stream.codec_context
        # One more than the cores, since a thread often waits for the frame that it refers to.
        codec.thread_type, codec.thread_count = "AUTO", min(cores() + 1, MAX_THREADS)
        self._count = 0
        # In an open group of pictures, a frame also needs those before its own keyframe.
        self._keyframes = deque([0], maxlen=2)
        self._sent: deque[tuple[int | None, int]] = deque(maxlen=MAX_HELD)
        self._shown: deque[int | None] = deque(maxlen=2 * MAX_HELD)

    @staticmethod
    def suit(stream: av.VideoStream) -> bool:
        """Whether there are several cores, and every packet has a time to find lost frames by."""
        return cores() > 1 and stream.container.format.name in _TIME_EVERY_PACKET

    def note(self, packet: "av.Packet[Any] | None", frames: Iterable[av.VideoFrame]) -> None:
        """Record a packet that went into the decoder, and the frames that came out."""
        if packet is not None:
            if packet.is_keyframe:
                self._keyframes.append(self._count)
            if not packet.is_discard:
                self._sent.append((packet.pts, self._keyframes[0]))
            self._count += 1
        self._shown.extend(frame.pts for frame in frames)

    def missing(self) -> dict[int | None, int]:
        """For the time of each last frame that never came, the packet to decode again from."""
        return {pts: start for pts, start in self._sent if pts not in self._shown}
