"""Runs a detector over pictures and videos, in order. One bad source never ends the run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from multibox.backends.base import ModelError
from multibox.core.errors import MultiboxError, failure_of
from multibox.core.spec import Size
from multibox.core.threads import batched, map_ahead
from multibox.detections import Detections
from multibox.inference.remote import RemoteVideos
from multibox.inference.result import Result
from multibox.inference.sources import OnError, Source
from multibox.media.images import has_pages
from multibox.media.urls import download
from multibox.media.video import Frame, VideoReader, page_frames

if TYPE_CHECKING:
    from multibox.inference.detector import Detector, Prepared

SizeCheck = Callable[[Source, Size], None]


class _Picture(NamedTuple):
    source: Source
    prepared: "Prepared"
    content: bytes | None


class _Pages(NamedTuple):
    """A picture that turned out to have several pages or frames."""

    source: Source
    content: bytes | None


def stream_results(
    detector: "Detector", sources: Iterable[Source], on_error: OnError, check: SizeCheck | None
) -> Iterator[Result]:
    """A result for each picture and frame.

    Pictures and finite videos come first and in order. Then the live sources take turns.
    """

    def every_frame(source: Source, opened: VideoReader | None = None) -> Iterator[Result]:
        with _reporting(source, on_error), opened or VideoReader(source.address) as video:
            for index, result in enumerate(_frames(detector, source, video)):
                if check and not index:
                    check(source, result.size)
                yield result

    with closing(RemoteVideos(on_error)) as remote:
        for is_video, group in groupby(sources, key=lambda source: source.is_video):
            if not is_video:
                yield from _pictures(detector, group, on_error)
                continue
            for source in group:
                if isinstance(source.address, Path):
                    yield from every_frame(source)
                else:
                    for finite in remote.open(source):
                        yield from every_frame(*finite)

        starts: dict[Source, int] = {}
        for source, item in remote.turns():
            if isinstance(item, VideoReader):
                yield from every_frame(source, item)
                continue
            try:
                prepared = detector.prepare(item.picture)
                if check and source not in starts:
                    check(source, prepared.size)
                [found] = detector.run([prepared])
            except Exception as error:
                remote.drop(source)
                on_error(_failure(source, error))
                continue
            ticks = item.pts - starts.setdefault(source, item.pts)
            yield Result(source, prepared.size, found, item, float(ticks * item.video.time_base))


def _pictures(
    detector: "Detector", sources: Iterable[Source], on_error: OnError
) -> Iterator[Result]:
    def read(source: Source) -> _Picture | _Pages | MultiboxError:
        try:
            content = download(source.address) if isinstance(source.address, str) else None
            picture = Path(source.address) if content is None else content
            if has_pages(picture, str(source)):
                return _Pages(source, content)
            return _Picture(source, detector.prepare(picture, str(source)), content)
        except Exception as error:
            return failure_of(source, error)

    outcomes = map_ahead(read, sources, detector.threads, detector.ahead)
    for batch in batched(outcomes, detector.batch):
        pictures = [each for each in batch if isinstance(each, _Picture)]
        try:
            found = iter(detector.run([each.prepared for each in pictures]) if pictures else ())
        except Exception as error:
            batch = [_failure(x.source, error) if isinstance(x, _Picture) else x for x in batch]
        for each in batch:
            if isinstance(each, _Picture):
                yield Result(each.source, each.prepared.size, next(found), content=each.content)
            elif isinstance(each, _Pages):
                with _reporting(each.source, on_error):
                    frames = page_frames(
                        each.content or Path(each.source.address), str(each.source)
                    )
                    for result in _frames(detector, each.source, frames):
                        yield replace(result, content=each.content)
            else:
                on_error(each)


def _frames(detector: "Detector", source: Source, frames: Iterable[Frame]) -> Iterator[Result]:
    ending: list[Exception] = []

    def until_error() -> Iterator[Frame]:
        """An error waits until the frames that were read before it have their results."""
        try:
            yield from frames
        except Exception as error:
            ending.append(error)

    def run(batch: list[Frame]) -> Iterable[tuple[Frame, Detections]]:
        prepared = [detector.prepare(frame.picture) for frame in batch]
        return zip(batch, detector.run(prepared), strict=True)

    start = None
    for batch in map_ahead(run, batched(until_error(), detector.batch), threads=1, ahead=2):
        for frame, found in batch:
            start = frame.pts if start is None else start
            seconds = float((frame.pts - start) * frame.video.time_base)
            yield Result(source, frame.picture.size, found, frame, seconds)
    if ending:
        raise ending[0]


@contextmanager
def _reporting(source: Source, on_error: OnError) -> Iterator[None]:
    """Decoders fail in many ways, so any error is reported."""
    try:
        yield
    except Exception as error:
        on_error(_failure(source, error))


def _failure(source: Source, error: Exception) -> MultiboxError:
    if isinstance(error, ModelError):
        raise error
    return failure_of(source, error)
