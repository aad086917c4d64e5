"""Reads a live source on a thread of its own, and opens it again for as long as the run lasts."""

import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, repeat
from typing import NamedTuple

import av

from multibox.core.durations import format_duration
from multibox.core.errors import MultiboxError, first_line
from multibox.core.progress import log
from multibox.media.video.input import VideoInput
from multibox.media.video.pixels import deinterlaced

RECONNECT_PAUSES = (0.5, 1, 2, 4, 8, 15)
"""The seconds before each try to open a source again. The last is repeated without end."""
STEADY_SECONDS = 10
"""After a connection that lasted this long, the pauses start again from the shortest."""
GAP_SECONDS = 2
"""A longer wait for a frame is time in which the source was not seen."""
MAX_LAG_SECONDS = 2
"""A source's own timestamps may fall this far behind the arrival of its frames."""


def reconnect_pauses() -> Iterator[float]:
    """The seconds to wait before each try, which grow up to a limit and never run out."""
    return chain(RECONNECT_PAUSES, repeat(RECONNECT_PAUSES[-1]))


def longest_wait(step: float) -> float:
    """The longest wait that is no gap, for frames that usually come `step` seconds apart."""
    return max(GAP_SECONDS, 4 * step)


class Arrival(NamedTuple):
    """A decoded frame of a live source.

    Attributes:
        seconds: its time on the monotonic clock.
        clock: the Unix time of its arrival.
        input: the connection that it came by.
        step: the usual seconds between the frames that are taken.
        gap: the seconds before it in which the source was not seen.
    """

    frame: av.VideoFrame
    number: int
    seconds: float
    clock: float
    input: VideoInput
    step: float = 0.0
    gap: float = 0.0


class LiveFeed:
    """The newest frame of a source. `wake` is set whenever there is a new one, and at the end.

    Attributes:
        dropped: how many frames a newer one has replaced.
        damaged: how many packets of finished connections were damaged.
        is_over: whether no more frames will arrive.
    """

    def __init__(self, opened: VideoInput, wake: threading.Event) -> None:
        self.dropped = self.damaged = 0
        self.is_over = False
        self._label, self._wake, self._stop = opened.label, wake, threading.Event()
        self._newest: deque[Arrival] = deque(maxlen=1)
        self._taken: Arrival | None = None
        self._steps: deque[float] = deque(maxlen=9)
        self._numbers = count()
        self._latest = -math.inf
        self._thread = threading.Thread(target=self._read, args=[opened], daemon=True)
        self._thread.start()

    def take(self) -> Arrival | None:
        """The newest frame, unless it has been taken already."""
        if not self._newest:
            return None
        now, before = self._newest.pop(), self._taken
        self._taken = now
        self.dropped += now.number - (before.number + 1 if before else 0)
        if before is None:
            return now
        # The monotonic clock stands still while a laptop sleeps.
        waited = max(now.seconds - before.seconds, now.clock - before.clock)
        usual = statistics.median_low(self._steps or [0.0])
        self._steps.append(waited)
        if now.input is before.input and waited <= longest_wait(usual):
            return now._replace(step=usual or waited)
        log.warning("%s: not seen for %s, and now back", self._label, format_duration(waited))
        return now._replace(step=usual, gap=waited)

    def close(self) -> None:
        """Stop reading. The thread closes the source, which a stalled one delays."""
        self._stop.set()
        self._thread.join(0.5)

    def _read(self, opened: VideoInput | None) -> None:
        pauses = reconnect_pauses()
        while opened:
            began = time.monotonic()
            try:
                self._receive(opened)
            except Exception as error:  # Decoders fail in many ways, and the next try may work.
                opened.failure = f"the video broke off ({first_line(error)})"
            opened.container.close()
            self.damaged += opened.damaged
            if self._stop.is_set() or self._latest == -math.inf:
                break
            if self._latest > began + STEADY_SECONDS:
                pauses = reconnect_pauses()
            if self._latest >= began:
                reason = opened.failure or "the stream ended"
                log.warning("%s: %s. Reconnecting.", self._label, reason)
            opened = self._reopened(opened, pauses)
        self.is_over = True
        self._wake.set()

    def _receive(self, opened: VideoInput) -> None:
        """A frame is timed by its timestamp while that keeps step with its arrival."""
        offset = -math.inf
        for frame in deinterlaced(opened.frames()):
            stamp = None if opened.is_untimed else frame.time
            if stamp is not None and opened.is_segmented:
                # A whole segment comes at once, and all but its last frame would be dropped.
                self._stop.wait(max(stamp + offset - time.monotonic(), 0))
            if self._stop.is_set():
                return
            seconds = arrived = time.monotonic()
            if stamp is not None:
                if not max(self._latest, arrived - MAX_LAG_SECONDS) < stamp + offset <= arrived:
                    offset = arrived - stamp
                seconds = stamp + offset
            self._latest = max(seconds, self._latest + 0.001)
            number = next(self._numbers)
            self._newest.append(Arrival(frame, number, self._latest, time.time(), opened))
            self._wake.set()

    def _reopened(self, old: VideoInput, pauses: Iterator[float]) -> VideoInput | None:
        while not self._stop.wait(next(pauses)):
            with suppress(MultiboxError):
                again = VideoInput(old.source, self._label)
                if not again.container.duration:
                    return again
                again.container.close()
                log.warning("%s: the broadcast is over, and is now a recording", self._label)
                break
        return None
