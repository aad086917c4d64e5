"""The counting stage: crossings of lines and visits to zones, by the centres of tracked boxes."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from multibox.inference.result import Result
from multibox.inference.tracking.places import Coordinates, Line, Point, Zone
from multibox.inference.tracking.totals import Counts, Event, Totals

MARGIN = 1 / 3
"""How far a centre must go past a line or out of a zone to be clear of it, as a fraction of its
box. Nearer than that, going to and fro is taken for lingering."""


class _Sighting(NamedTuple):
    """One tracked object in one frame."""

    time: float
    frame: int
    tracker_id: int
    class_name: str
    centre: Point
    size: tuple[float, float]

    def event(self, kind: str, place: str) -> Event:
        return Event(round(self.time, 3), self.frame, kind, place, self.tracker_id, self.class_name)


class _Passage:
    """One object's way past one line. `_side` is where it began, or was last clear of the line."""

    def __init__(self, line: Line, first: _Sighting) -> None:
        self._line, self._last = line, first
        self._distance = line.distance(first.centre)
        self._side, self._farthest = self._distance > 0, abs(self._distance)
        self._crossed: _Sighting | None = None

    def step(self, now: _Sighting) -> list[Event]:
        distance = self._line.distance(now.centre)
        side = distance > 0
        if side != (self._distance > 0):
            self._crossed = now if self._line.is_crossed(self._last.centre, now.centre) else None
        self._last, self._distance, events = now, distance, []
        if side != self._side and abs(distance) > self._margin():
            events = self.ending()
            self._side, self._farthest = side, 0.0
        if side == self._side:
            self._farthest = max(self._farthest, abs(distance))
        return events

    def ending(self) -> list[Event]:
        """A track that ends just past the line has crossed it, unless it has hardly moved."""
        side, travelled = self._distance > 0, self._farthest + abs(self._distance)
        if side == self._side or self._crossed is None or travelled <= self._margin():
            return []
        event = self._crossed.event("cross", self._line.name)
        return [event._replace(direction=self._line.directions[side])]

    def _margin(self) -> float:
        (width, height), (x, y) = self._last.size, self._line.normal
        return MARGIN * (width * abs(x) + height * abs(y))


class _Stay:
    """One object's time in one zone. `_latest` is its last sighting inside, during a visit."""

    def __init__(self, zone: Zone) -> None:
        self.zone, self.is_inside = zone, False
        self._latest: _Sighting | None = None
        self._seconds = 0.0

    def step(self, now: _Sighting) -> list[Event]:
        was_inside, self.is_inside = self.is_inside, self.zone.contains(now.centre)
        events = []
        if self.is_inside:
            if self._latest is None:
                events, self._seconds = [now.event("enter", self.zone.name)], 0.0
            elif was_inside:
                self._seconds += now.time - self._latest.time
            self._latest = now
        elif self._latest and self.zone.distance(now.centre) > MARGIN * min(now.size):
            events, self._latest = self.ending(), None
        return events

    def ending(self) -> list[Event]:
        if self._latest is None:
            return []
        event = self._latest.event("leave", self.zone.name)
        return [event._replace(duration=round(self._seconds, 3))]


class _Object:
    def __init__(self, first: _Sighting, lines: Sequence[Line], zones: Sequence[Zone]) -> None:
        self.class_name = first.class_name
        self.stays = [_Stay(zone) for zone in zones]
        self._places: list[_Passage | _Stay] = [*(_Passage(x, first) for x in lines), *self.stays]

    def step(self, now: _Sighting) -> list[Event]:
        self.class_name = now.class_name
        return [event for place in self._places for event in place.step(now)]

    def ending(self) -> list[Event]:
        return [event for place in self._places for event in place.ending()]


class Counting:
    """A stage that gives each tracked result its `counts`. It remembers only the living tracks."""

    def __init__(
        self, lines: Sequence[Coordinates] = (), zones: Sequence[Coordinates] = ()
    ) -> None:
        self._lines = [Line(number, line) for number, line in enumerate(lines, 1)]
        self._zones = [Zone(number, zone) for number, zone in enumerate(zones, 1)]

    def __call__(self, results: Iterator[Result]) -> Iterator[Result]:
        """Count in each video, from zero."""
        for source, video in groupby(results, key=lambda result: result.source):
            objects: dict[int, _Object] = {}
            totals = Totals.empty(self._lines, self._zones)
            for index, result in enumerate(video):
                for place in () if index else (*self._lines, *self._zones):
                    place.check_within(result.size, source)
                yield replace(result, counts=self._count(result, objects, totals))

    def _count(self, result: Result, objects: dict[int, _Object], totals: Totals) -> Counts:
        events, occupancy = [], dict.fromkeys(totals.zones, 0)
        for now in _sightings(result):
            if now.tracker_id not in objects:
                objects[now.tracker_id] = _Object(now, self._lines, self._zones)
            events += objects[now.tracker_id].step(now)
            for stay in objects[now.tracker_id].stays:
                occupancy[stay.zone.name] += stay.is_inside
        for name, zone in totals.zones.items():
            zone.peak = max(zone.peak, occupancy[name])

        over = list(objects) if result.frame and result.frame.last else result.ended_tracks
        ended = [objects.pop(number) for number in over if number in objects]
        events += [event for each in ended for event in each.ending()]
        totals.add(events, (each.class_name for each in ended))
        crossings = {
            name: {direction: sum(counts.values()) for direction, counts in line.items()}
            for name, line in totals.lines.items()
        }

        open_events = [event for each in objects.values() for event in each.ending()]
        final = deepcopy(totals)
        final.add(open_events, (each.class_name for each in objects.values()))
        return Counts(self._lines, self._zones, events, open_events, occupancy, crossings, final)


def _sightings(result: Result) -> Iterator[_Sighting]:
    for one in result.detections:
        if result.frame is None or result.seconds is None or one.tracker_id is None:
            raise ValueError("only tracked video can be counted")
        x0, y0, x1, y1 = one.xyxy.tolist()
        centre, size = ((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0)
        yield _Sighting(
            result.seconds, result.frame.number, one.tracker_id, one.class_name, centre, size
        )
