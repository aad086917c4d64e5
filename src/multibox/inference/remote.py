"""Opens cameras and URLs side by side, and lets the live ones take turns."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack

from multibox.core.errors import MultiboxError, failure_of
from multibox.inference.sources import OnError, Source
from multibox.media.urls import is_http
from multibox.media.video import Frame, VideoReader
from multibox.media.video.live import reconnect_pauses

PATIENCE_SECONDS = 3
"""How long the sources after a URL wait for it to open, so that files keep their order."""


class RemoteVideos:
    """Each is opened on a thread of its own, so that one that hangs holds up no other.

    One that fails to open is reported at once. While live ones keep the run going, it is tried
    again, since after a power cut a camera may start later than the computer.
    """

    def __init__(self, on_error: OnError) -> None:
        self._on_error = on_error
        self._wake, self._closed = threading.Event(), threading.Event()
        self._opening: set[Source] = set()
        self._outcomes: deque[tuple[Source, VideoReader | MultiboxError]] = deque()
        self._failed: list[Source] = []
        self._live: dict[Source, VideoReader] = {}

    def open(self, source: Source) -> Iterator[tuple[Source, VideoReader]]:
        """Begin to open a source, and give those that have turned out not to be live."""
        self._opening.add(source)
        threading.Thread(target=self._open, args=[source], daemon=True).start()
        deadline = time.monotonic() + (PATIENCE_SECONDS if is_http(str(source.address)) else 0)
        while source in self._opening and not self._live and time.monotonic() < deadline:
            self._wait()
            yield from self._finite()

    def turns(self) -> Iterator[tuple[Source, Frame | VideoReader]]:
        """The newest frame of each live source in turn, and any finite video that opens late."""
        while self._live or self._opening:
            self._wait()
            yield from self._finite()
            while self._live and self._failed:
                threading.Thread(target=self._retry, args=[self._failed.pop()], daemon=True).start()
            for source, video in list(self._live.items()):
                try:
                    if frame := video.newest():
                        yield source, frame
                except EOFError:
                    self.drop(source)
                except MultiboxError as error:
                    self.drop(source)
                    self._on_error(error)

    def drop(self, source: Source) -> None:
        """Read a live source no longer."""
        self._live.pop(source).close()

    def close(self) -> None:
        """Stop every source."""
        self._closed.set()
        with ExitStack() as steps:
            for source in self._live:
                steps.callback(self.drop, source)

    def _wait(self) -> None:
        self._wake.wait(0.1)  # On Windows, Ctrl-C does not end a wait.
        self._wake.clear()

    def _finite(self) -> Iterator[tuple[Source, VideoReader]]:
        while self._outcomes:
            source, outcome = self._outcomes.popleft()
            self._opening.discard(source)
            if isinstance(outcome, MultiboxError):
                self._failed.append(source)
                self._on_error(outcome)
            elif outcome.info.live:
                outcome.start(self._wake)
                self._live[source] = outcome
            else:
                yield source, outcome

    def _open(self, source: Source, is_retry: bool = False) -> bool:
        outcome: VideoReader | MultiboxError
        try:
            outcome = VideoReader(source.address, str(source))
        except Exception as error:
            if is_retry:
                return False
            outcome = failure_of(source, error)
        self._outcomes.append((source, outcome))
        self._wake.set()
        return True

    def _retry(self, source: Source) -> None:
        for pause in reconnect_pauses():
            if self._closed.wait(pause) or self._open(source, is_retry=True):
                return
