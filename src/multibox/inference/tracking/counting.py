"""The counting stage: each video's crossings of lines and visits to zones, and their totals."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

from multibox.core.boxes import Floats
from multibox.core.errors import MultiboxError
from multibox.core.progress import log
from multibox.core.spec import Size
from multibox.detections import Detection
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.inference.tracking.places import Line, Places, Zone, check_names
from multibox.inference.tracking.totals import Counts, Event, Totals
from multibox.inference.tracking.visits import Passage, Sighting, Stay

ANCHORS = ("centre", "feet")
SETTLE_SECONDS = 10.0
"""How long an event waits for its track's class, which later frames may still change."""
HINT_TRACKS = 20
"""After this many tracks, a place that counts badly is named without waiting for the end."""


class Counting:
    """A stage that gives each tracked result its `counts`. It remembers only the living tracks.

    Results of several sources may be interleaved. `settle_seconds` can be 0 where there is only
    one class.
    """

    def __init__(
        self,
        lines: Places = (),
        zones: Places = (),
        anchor: str = "centre",
        settle_seconds: float = SETTLE_SECONDS,
    ) -> None:
        self.lines, self.zones = Line.several(lines), Zone.several(zones)
        check_names([*self.lines, *self.zones])
        self.anchor, self.settle_seconds = anchor.replace("center", "centre"), settle_seconds
        if self.anchor not in ANCHORS:
            raise MultiboxError(f"the anchor must be {' or '.join(ANCHORS)}, not {anchor}")

    def check(self, source: Source, size: Size) -> None:
        """Refuse a video beside whose first frame a place lies, since it could count nothing."""
        try:
            for place in (*self.lines, *self.zones):
                place.placed(size)
        except MultiboxError as error:
            raise MultiboxError(f"{source}: {error}") from None

    def __call__(self, results: Iterator[Result]) -> Iterator[Result]:
        """Count in each video, from zero."""
        videos: dict[Source, _Video] = {}
        try:
            for result in results:
                if result.source not in videos:
                    videos[result.source] = _Video(self, result.source, result.size)
                counts = videos[result.source].count(result)
                if result.frame and result.frame.last:
                    videos.pop(result.source).give_hints()
                yield replace(result, counts=counts)
        finally:
            for video in videos.values():
                video.give_hints()


class _Object:
    """A living track. Its class is fixed once one of its events has settled, so totals agree.

    Attributes:
        waiting: its events that are certain, but for their class.
    """

    def __init__(self, first: Sighting, lines: Sequence[Line], zones: Sequence[Zone]) -> None:
        self.class_name = first.class_name
        self.passages = [Passage(line, first) for line in lines]
        self.stays = [Stay(zone, first) for zone in zones]
        self.waiting: list[Event] = []
        self._places: list[Passage | Stay] = [*self.passages, *self.stays]
        self._waiting_since, self._is_settled = first.time, False

    def step(self, now: Sighting) -> list[Event]:
        if not self._is_settled:
            self.class_name = now.class_name
        if not self.waiting:
            self._waiting_since = now.time
        events = self._named([event for place in self._places for event in place.step(now)])
        self.waiting += events
        return events

    def ending(self) -> list[Event]:
        return self._named([event for place in self._places for event in place.ending()])

    def unsettled(self) -> list[Event]:
        return self._named(self.waiting) + self.ending()

    def settle(self, latest: float) -> list[Event]:
        """Give up the waiting events, if the first has waited since that time."""
        if not self.waiting or not (self._is_settled or self._waiting_since <= latest):
            return []
        events, self.waiting, self._is_settled = self._named(self.waiting), [], True
        return events

    def _named(self, events: list[Event]) -> list[Event]:
        return [event._replace(class_name=self.class_name) for event in events]


class _Video:
    """The counts of one video. All is measured in the pixels of its first frame."""

    def __init__(self, counting: Counting, source: Source, size: Size) -> None:
        self._counting, self._source, self._size = counting, source, size
        self._lines = [line.placed(size) for line in counting.lines]
        self._zones = [zone.placed(size) for zone in counting.zones]
        self._objects: dict[int, _Object] = {}
        self._totals = Totals.empty(self._lines, self._zones)
        self._crossings = {line.name: dict.fromkeys(line.directions, 0) for line in self._lines}
        self._events: Counter[str] = Counter()
        self._lost_at_edge: Counter[str] = Counter()
        self._unhinted = [place.name for place in (*self._lines, *self._zones)]

    def count(self, result: Result) -> Counts:
        totals, objects = self._totals, self._objects
        scale = result.size[0] / self._size[0], result.size[1] / self._size[1]
        events, occupancy = [], dict.fromkeys(totals.zones, 0)
        for one in result.detections:
            now = self._sighting(result, one, one.xyxy, scale)
            if now.tracker_id not in objects:
                origin = result.new_tracks.get(now.tracker_id, one.xyxy)
                first = self._sighting(result, one, origin, scale)
                objects[now.tracker_id] = _Object(first, self._lines, self._zones)
            events += objects[now.tracker_id].step(now)
            for stay in objects[now.tracker_id].stays:
                occupancy[stay.zone.name] += stay.is_inside

        over = list(objects) if result.frame and result.frame.last else result.ended_tracks
        ended = [objects.pop(number) for number in over if number in objects]
        events += [event for each in ended for event in each.ending()]
        latest = (result.seconds or 0.0) - self._counting.settle_seconds
        settled = [event for each in objects.values() for event in each.settle(latest)]
        settled += [event for each in ended for event in each.unsettled()]
        totals.add(settled, (each.class_name for each in ended))
        self._note(events, ended)
        for name, zone in totals.zones.items():
            zone.peak = max(zone.peak, occupancy[name], min(self._events[name], 1))

        open_events = [event for each in objects.values() for event in each.unsettled()]
        final = deepcopy(totals)
        final.add(open_events, (each.class_name for each in objects.values()))
        lines = [line.scaled(*scale) for line in self._lines]
        zones = [zone.scaled(*scale) for zone in self._zones]
        crossings = {name: dict(ways) for name, ways in self._crossings.items()}
        return Counts(lines, zones, events, open_events, occupancy, crossings, final, settled)

    def _sighting(
        self, result: Result, one: Detection, xyxy: Floats, scale: tuple[float, float]
    ) -> Sighting:
        if result.frame is None or result.seconds is None or one.tracker_id is None:
            raise ValueError("only tracked video can be counted")
        x0, y0, x1, y1 = (xyxy / (*scale, *scale)).tolist()
        y, width, height = (y0 + y1) / 2, x1 - x0, y1 - y0
        if self._counting.anchor == "feet":
            # Feet that the picture cuts off are still in a zone that reaches its lower edge.
            # On the floor, an object takes up no more depth than width.
            y, height = min(y1, self._size[1] - 2), min(width, height)
        return Sighting(
            result.seconds, result.frame.number, one.tracker_id, one.class_name,
            ((x0 + x1) / 2, y), (width, height),
        )  # fmt: skip

    def _note(self, events: list[Event], ended: list[_Object]) -> None:
        for event in events:
            self._events[event.place] += 1
            if event.direction:
                self._crossings[event.place][event.direction] += 1
        for passage in (passage for each in ended for passage in each.passages):
            self._lost_at_edge[passage.line.name] += passage.is_lost_at_edge(self._size)
        if ended and sum(self._totals.objects.values()) >= HINT_TRACKS:
            self.give_hints()

    def give_hints(self) -> None:
        """Warn, once for each, of places that objects never reach or cannot be seen to cross."""
        tracks = sum(self._totals.objects.values()) + len(self._objects)
        pending = {event.place for each in self._objects.values() for event in each.ending()}
        for name in list(self._unhinted):
            if (lost := self._lost_at_edge[name]) > self._events[name] / 4:
                hint = (
                    f"{name} is too near the picture's edge to see objects on both sides of it, "
                    f"and has missed {lost}. Move it inwards by half an object's size or more."
                )
            elif tracks and not self._events[name] and name not in pending:
                hint = f"no object has {'entered' if name in self._totals.zones else 'crossed'} "
                hint += f"{name}. --pick shows where it lies."
                if self._counting.anchor == "centre":
                    hint += " A box's centre counts, so on the floor use --anchor feet."
            else:
                continue
            log.warning("%s: %s", self._source, hint)
            self._unhinted.remove(name)
