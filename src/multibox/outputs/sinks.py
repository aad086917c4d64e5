"""The table of outputs, and the last step of the pipeline, which feeds the chosen ones."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from PIL import Image

from multibox.core.errors import MultiboxError, failure_of
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.outputs.base import Job, Sink
from multibox.outputs.crops import Crops
from multibox.outputs.drawings import Drawings
from multibox.outputs.folder import OutputError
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
}


class _DecodedOnce(Result):
    """The sinks share one decoded picture, which the caller's result does not hold on to."""

    @cached_property
    def image(self) -> Image.Image:
        return super().image


class Outputs:
    """Hands each result to the named sinks. A source that one of them fails on is reported once."""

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
        self._source: Source | None = None
        self._failed: list[Sink] = []

    def add(self, result: Result) -> Result:
        """Write one result, and hand it back."""
        if result.source != self._source:
            self._end_source()
            self._source, self._failed = result.source, []
        shared = _DecodedOnce(**vars(result))
        for sink in self._sinks:
            if sink not in self._failed:
                with self._reporting(sink):
                    sink.add(shared)
        return result

    def close(self) -> None:
        """Finish every file, even if one of them fails."""
        with ExitStack() as steps:
            steps.callback(self._job.folder.close)
            for sink in self._sinks:
                steps.callback(sink.close)
            self._end_source()

    def _end_source(self) -> None:
        for sink in self._sinks if self._source else ():
            with self._reporting(sink):
                sink.end_source()

    @contextmanager
    def _reporting(self, sink: Sink) -> Iterator[None]:
        try:
            yield
        except OutputError:
            raise
        except Exception as error:
            if not self._failed:
                self._on_error(failure_of(self._source, error))
            self._failed.append(sink)
