"""`counts.csv`: the crossings and visits of each interval of time, written as it ends."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from multibox.core.durations import parse_duration
from multibox.core.errors import MultiboxError
from multibox.core.files import spreadsheet_text
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.inference.tracking.totals import Event
from multibox.media.video.live import longest_wait
from multibox.outputs.base import Job, Sink

COLUMNS = "source start end place direction class count unseen_seconds".split()
DAY = 86_400_000
"""Every time in this module is a whole number of milliseconds, so that boundaries are exact."""
MAX_HOLD = 60_000
"""How long an interval of a file waits for a crossing in it to become certain."""
MAX_BARS = 240
"""The chart's intervals are joined in pairs when there are more, so memory does not grow."""


class Interval(NamedTuple):
    """`counts` are by place, direction and class."""

    start: int
    end: int
    unseen: int
    counts: Counter[tuple[str, str, str]]

    def joined(self, later: "Interval") -> "Interval":
        """The two as one."""
        return Interval(
            self.start, later.end, self.unseen + later.unseen, self.counts + later.counts
        )


def interval_seconds(every: str) -> float:
    """The length of an interval, from text such as `15m`."""
    seconds = parse_duration(every, "every")
    if not 0.1 <= seconds <= DAY / 1000:
        raise MultiboxError(f"every {every}: an interval may be from 0.1s to 24h long")
    return seconds


def local_time(moment: int) -> datetime:
    """A Unix time as the time of day here, with its UTC offset."""
    return datetime.fromtimestamp(moment / 1000, UTC).astimezone()


def local_bounds(moment: int, length: int) -> tuple[int, int]:
    """The interval that holds a Unix time. They are counted from local midnight."""

    def offset(at: int) -> int:
        return time.localtime(at // 1000).tm_gmtoff * 1000

    def on_the_clock(bound: int) -> int:
        """Where the clocks change between the moment and a bound, that is an hour off."""
        shift = offset(moment) - offset(bound)
        return bound + shift if shift % length and offset(bound + shift) == offset(bound) else bound

    since_midnight = (moment + offset(moment)) % DAY
    start = moment - since_midnight % length
    end = min(start + length, moment - since_midnight + DAY)
    return on_the_clock(start), on_the_clock(end)


class Timeline:
    """Sorts one source's events into intervals.

    Attributes:
        is_live: whether its times are Unix times, and not times since the first frame.
        directions: of each place.
        history: the finished intervals, of which each holds `joined` of those in the table.
    """

    def __init__(self, first: Result, length: int) -> None:
        assert first.counts is not None
        self.is_live, self._length, self._latest = first.is_live, length, first
        self.directions = {line.name: tuple(line.directions) for line in first.counts.lines}
        self.directions |= {zone.name: ("enter", "leave") for zone in first.counts.zones}
        self.history: list[Interval] = []
        self.joined, self._finished = 1, 0
        self._start, self._end = self._bounds(_moment(first))
        self._seen = 0
        self._waiting: dict[object, tuple[int, Event]] = {}
        self._counted_early: set[object] = set()

    def add(self, result: Result) -> Iterator[Interval]:
        """Take a frame, and give the intervals that it ends."""
        assert result.counts is not None and result.frame is not None
        before, now, self._latest = _moment(self._latest), _moment(result), result
        self._note([*result.counts.events, *result.counts.settled])
        self._counted_early -= set(map(_identity, result.counts.settled))
        seen_from = now if result.frame.gap else before
        # A file can wait until a crossing and its class are certain. A camera may be killed.
        doubtful = [] if self.is_live else [self._when(e) for e in result.counts.open_events]
        while self._end <= max(min([now, *doubtful]), now - MAX_HOLD):
            self._seen += max(self._end - max(seen_from, self._start), 0)
            yield self._finish(now)
        self._seen += max(now - max(seen_from, self._start), 0)

    def idle(self, now: int) -> Iterator[Interval]:
        """Give the intervals that have ended while a live source sent nothing."""
        if self.is_live and now > _moment(self._latest) + 1000 * longest_wait(self._step / 1000):
            while self._end <= now:
                self._note(self._open_events)
                yield self._finish(now)

    def end(self, now: int) -> Iterator[Interval]:
        """Give the remaining intervals. The last is cut short."""
        latest = _moment(self._latest)
        if not self.is_live or now <= latest + 1000 * longest_wait(self._step / 1000):
            now = latest + (1 if self.is_live else self._step)
        self._note(self._open_events)
        while self._start < now:
            self._end = min(self._end, now)
            yield self._finish(now)

    @property
    def _open_events(self) -> list[Event]:
        return self._latest.counts.open_events if self._latest.counts else []

    @property
    def _step(self) -> int:
        frame = self._latest.frame
        return max(round(1000 * frame.duration * frame.video.time_base) if frame else 0, 1)

    def _bounds(self, moment: int) -> tuple[int, int]:
        start = moment - moment % self._length
        return local_bounds(moment, self._length) if self.is_live else (start, start + self._length)

    def _when(self, event: Event) -> int:
        ago = round(1000 * (self._latest.seconds or 0)) - round(1000 * event.time)
        return _moment(self._latest) - max(ago, 0)

    def _note(self, events: Iterable[Event]) -> None:
        for event in events:
            if (identity := _identity(event)) not in self._counted_early:
                self._waiting[identity] = self._when(event), event

    def _finish(self, now: int) -> Interval:
        if self.is_live and now - self._end > 7 * DAY:
            # The computer has slept or set its clock, which is one interval and not millions.
            self._end = self._bounds(now)[0]
        unsettled = {_identity(event): event for event in self._open_events}
        counts: Counter[tuple[str, str, str]] = Counter()
        for identity in [key for key, (when, _) in self._waiting.items() if when < self._end]:
            event = unsettled.get(identity, self._waiting.pop(identity)[1])
            counts[event.place, event.direction or event.event, event.class_name] += 1
            if identity in unsettled:
                self._counted_early.add(identity)
        unseen = max(self._end - self._start - self._seen, 0) if self.is_live else 0
        interval = Interval(self._start, self._end, unseen, counts)
        self._start, self._end, self._seen = self._end, self._bounds(self._end)[1], 0
        self._remember(interval)
        return interval

    def _remember(self, interval: Interval) -> None:
        if self._finished == MAX_BARS * self.joined:
            pairs = zip(self.history[::2], self.history[1::2], strict=True)
            self.history, self.joined = [a.joined(b) for a, b in pairs], 2 * self.joined
        if self._finished % self.joined:
            interval = self.history.pop().joined(interval)
        self.history.append(interval)
        self._finished += 1


class IntervalCounts(Sink):
    """A row for each interval, place, direction and class, and at the end `counts.svg`.

    A thread of its own ends the intervals of live sources that send nothing.
    """

    is_small = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._timelines: dict[Source, Timeline] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._timer = threading.Thread(target=self._keep_time, daemon=True)

    def add(self, result: Result) -> None:
        """Write the intervals that the frame ends."""
        if result.counts is None:
            return
        with self._lock:
            if result.source not in self._timelines:
                self._timelines[result.source] = Timeline(result, round(1000 * self.job.every))
                self.job.folder.append_rows("counts.csv", COLUMNS, [], keep=result.is_live)
            self._write(result.source, self._timelines[result.source].add(result))
        if result.is_live and self._timer.ident is None:
            self._timer.start()

    def end_source(self, last: Result) -> None:
        """Write the source's remaining intervals."""
        if last.is_live:
            self._closed.set()
        with self._lock:
            if timeline := self._timelines.get(last.source):
                self._write(last.source, timeline.end(_now()))

    def close(self) -> None:
        """Draw the chart."""
        from multibox.outputs.chart import counts_chart  # matplotlib takes a while to import.

        self._closed.set()
        with self._lock:
            if drawn := {str(key): each for key, each in self._timelines.items() if each.history}:
                self.job.folder.append("counts.svg", counts_chart(drawn, self.job.every))

    def _keep_time(self) -> None:
        while not self._closed.wait(0.2):
            with self._lock:
                for source, timeline in () if self._closed.is_set() else self._timelines.items():
                    self._write(source, timeline.idle(_now()))

    def _write(self, source: Source, intervals: Iterable[Interval]) -> None:
        timeline = self._timelines[source]
        for start, end, unseen, counts in intervals:
            times = [self._text(moment, timeline.is_live) for moment in (start, end)]
            keys = (
                (place, direction, name)
                for place, directions in timeline.directions.items()
                for direction in directions
                for name in self.job.classes.values()
            )
            label, seconds = spreadsheet_text(str(source)), round(unseen / 1000, 1)
            rows = [(label, *times, *map(spreadsheet_text, k), counts[k], seconds) for k in keys]
            self.job.folder.append_rows("counts.csv", COLUMNS, rows, keep=timeline.is_live)

    def _text(self, moment: int, is_live: bool) -> str:
        if not is_live:
            return f"{moment / 1000:.3f}".rstrip("0").rstrip(".")
        precision = "milliseconds" if self.job.every % 1 else "seconds"
        return local_time(moment).isoformat(timespec=precision)


def _now() -> int:
    return round(1000 * time.time())


def _moment(result: Result) -> int:
    clock = result.frame.clock if result.frame else None
    return round(1000 * ((result.seconds or 0) if clock is None else clock))


def _identity(event: Event) -> object:
    """What stays the same when an event's class is settled."""
    return event.tracker_id, event.place, event.event, event.frame
