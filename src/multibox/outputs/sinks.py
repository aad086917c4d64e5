"""The table of outputs, and the last step of the pipeline, which feeds the chosen ones."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property

from PIL import Image

from multibox.core.errors import MultiboxError, failure_of
from multibox.core.progress import log
from multibox.core.threads import map_ahead
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.outputs.base import Job, Sink
from multibox.outputs.crops import Crops
from multibox.outputs.drawings import Drawings
from multibox.outputs.folder import OutputError
from multibox.outputs.intervals import IntervalCounts
from multibox.outputs.labels import LabelFiles
from multibox.outputs.sorting import Sorted
from multibox.outputs.text_files import Events, Lines, Table, TotalsFile

SINKS: dict[str, type[Sink]] = {
    "lines": Lines,
    "table": Table,
    "labels": LabelFiles,
    "crops": Crops,
    "sorted": Sorted,
    "drawings": Drawings,
    "events": Events,
    "totals": TotalsFile,
    "counts": IntervalCounts,
}
AHEAD, MAX_AHEAD_PIXELS = 2, 50_000_000
"""How many results may wait to be written. Pictures up to that size are decoded as they wait."""
RETRY_SECONDS = 60
"""How long an output of a live source rests after it has failed."""


class _DecodedOnce(Result):
    """The sinks share one decoded picture, which the caller's result does not hold on to."""

    decoding: Future[Image.Image] | None = None

    @cached_property
    def image(self) -> Image.Image:
        return self.decoding.result() if self.decoding else super().image


class Outputs:
    """Hands each result to the named sinks. A source that one of them fails on is reported once.

    Once a live source has been written, no failure to write ends the run.
    """

    def __init__(
        self, names: Iterable[str], job: Job, on_error: Callable[[MultiboxError], None]
    ) -> None:
        chosen = list(dict.fromkeys(names))
        if unknown := [name for name in chosen if name not in SINKS]:
            raise MultiboxError(
                f"there is no output {unknown[0]!r}. Choose from: {', '.join(SINKS)}."
            )
        self._sinks = sorted((SINKS[name](job) for name in chosen), key=lambda sink: sink.paints)
        self._job, self._on_error = job, on_error
        self._finite: Result | None = None
        self._live: dict[Source, Result] = {}
        self._resting: dict[Source, dict[Sink, float]] = {}
        self._is_full = False

    def write(self, results: Iterable[Result]) -> Generator[Result, None, None]:
        """Write the results on another thread, and hand each back once it is written."""
        paints = any(sink.paints for sink in self._sinks)

        def begin(result: Result) -> tuple[Result, Future[Image.Image] | None]:
            is_wanted = paints and not result.frame and math.prod(result.size) <= MAX_AHEAD_PIXELS
            return result, decoders.submit(lambda: result.image) if is_wanted else None

        with ThreadPoolExecutor(AHEAD) as decoders:
            yield from map_ahead(lambda each: self._add(*each), map(begin, results), 1, AHEAD)

    def _add(self, result: Result, decoding: Future[Image.Image] | None) -> Result:
        if self._finite and self._finite.source != result.source:
            last, self._finite = self._finite, None
            self._end_source(last)
        if result.is_live:
            self._check_room()
        else:
            self._finite = result
        shared, resting = _DecodedOnce(**vars(result)), self._resting.get(result.source, {})
        shared.decoding = decoding
        for sink in self._sinks:
            is_resting = sink in resting and time.monotonic() < resting[sink]
            if not is_resting and (sink.is_small or not (result.is_live and self._is_full)):
                with self._reporting(sink, result):
                    sink.add(shared)
        if result.is_live:
            self._live[result.source] = result
        return result

    def close(self) -> None:
        """Finish every file, even if one of them fails."""
        with ExitStack() as steps:
            for close in (self._job.folder.close, *(sink.close for sink in self._sinks)):
                steps.callback(self._finish, close)
            for last in filter(None, [self._finite, *self._live.values()]):
                self._end_source(last)

    def _finish(self, close: Callable[[], None]) -> None:
        try:
            close()
        except OutputError as error:
            if not self._live:
                raise
            self._on_error(error)

    def _check_room(self) -> None:
        was_full = self._is_full
        try:
            self._is_full = not self._job.folder.has_room()
        except OutputError:
            if not self._live:
                raise
        if self._is_full and not was_full:
            log.warning(
                "%s: the disk is nearly full. The run goes on, and saves only counts until there "
                "is room.",
                self._job.folder.path,
            )

    def _end_source(self, last: Result) -> None:
        for sink in self._sinks:
            with self._reporting(sink, last):
                sink.end_source(last)
        self._resting.pop(last.source, None)

    @contextmanager
    def _reporting(self, sink: Sink, result: Result) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OutputError) and not self._live:
                raise
            if result.source not in self._resting:
                self._on_error(failure_of(result.source, error))
            rest = RETRY_SECONDS if result.is_live else math.inf
            self._resting.setdefault(result.source, {})[sink] = time.monotonic() + rest
