"""One tracked object's way past a line or through a zone, as events."""

from typing import NamedTuple

from multibox.core.spec import Size
from multibox.inference.tracking.places import Line, Point, Zone
from multibox.inference.tracking.totals import Event

MARGIN = 1 / 3
"""How far an object must go past a line or out of a zone to be clear of it, as a fraction of its
size. Nearer than that, going to and fro is taken for lingering."""


class Sighting(NamedTuple):
    """One tracked object in one frame. `anchor` is the point that stands for it."""

    time: float
    frame: int
    tracker_id: int
    class_name: str
    anchor: Point
    size: tuple[float, float]

    def event(self, kind: str, place: str) -> Event:
        """Something that it did in this frame."""
        return Event(round(self.time, 3), self.frame, kind, place, self.tracker_id, self.class_name)


class Passage:
    """One object's way past one line. `_side` is where it began, or was last clear of the line."""

    def __init__(self, line: Line, first: Sighting) -> None:
        self.line, self._first, self._last = line, first, first
        self._distance = line.distance(first.anchor)
        self._side, self._farthest = self._distance > 0, abs(self._distance)
        self._crossed: Sighting | None = None

    def step(self, now: Sighting) -> list[Event]:
        """The crossing that this sighting makes certain, if any."""
        distance = self.line.distance(now.anchor)
        side = distance > 0
        if side != (self._distance > 0):
            self._crossed = now if self.line.is_crossed(self._last.anchor, now.anchor) else None
        self._last, self._distance, events = now, distance, []
        if side != self._side and abs(distance) > MARGIN * self._extent(now):
            events = self.ending()
            self._side, self._farthest = side, 0.0
        if side == self._side:
            self._farthest = max(self._farthest, abs(distance))
        return events

    def ending(self) -> list[Event]:
        """A track that ends just past the line has crossed it, unless it has hardly moved."""
        side, travelled = self._distance > 0, self._farthest + abs(self._distance)
        if side == self._side or not self._crossed:
            return []
        if travelled <= MARGIN * self._extent(self._last):
            return []
        event = self._crossed.event("cross", self.line.name)
        return [event._replace(direction=self.line.directions[side])]

    def is_lost_at_edge(self, size: Size) -> bool:
        """Whether it came or went over the line where the picture ends too soon to see it cross."""
        for end in () if self._crossed else (self._first, self._last):
            distance, extent = self.line.distance(end.anchor), self._extent(end)
            way = -extent if distance > 0 else extent
            (x, y), (x_way, y_way) = end.anchor, self.line.normal
            beyond = x + way * x_way, y + way * y_way
            if (
                abs(distance) < min(extent, self._farthest - MARGIN * extent)
                and not (0 < beyond[0] < size[0] and 0 < beyond[1] < size[1])
                and self.line.is_crossed(end.anchor, beyond)
            ):
                return True
        return False

    def _extent(self, sighting: Sighting) -> float:
        """The object's size across the line."""
        (width, height), (x, y) = sighting.size, self.line.normal
        return width * abs(x) + height * abs(y)


class Stay:
    """One object's time in one zone. `_latest` is its last sighting inside, during a visit."""

    def __init__(self, zone: Zone, first: Sighting) -> None:
        self.zone, self.is_inside, self._last = zone, False, first
        self._latest: Sighting | None = None
        self._seconds = 0.0

    def step(self, now: Sighting) -> list[Event]:
        """The entry or exit that this sighting makes certain, or both."""
        was_inside, self.is_inside = self.is_inside, self.zone.contains(now.anchor)
        last, self._last, events = self._last, now, []
        share = float(was_inside and self.is_inside)
        if not (was_inside or self.is_inside):
            # It may have passed right through between two frames.
            share = self.zone.share_inside(last.anchor, now.anchor)
        if self.is_inside or share > 0:
            if self._latest is None:
                events, self._seconds = [now.event("enter", self.zone.name)], 0.0
            self._seconds += share * (now.time - last.time)
            self._latest = now
        is_out = self._latest and not self.is_inside
        if is_out and self.zone.distance(now.anchor) > MARGIN * min(now.size):
            events, self._latest = events + self.ending(), None
        return events

    def ending(self) -> list[Event]:
        """A track that ends during a visit has left."""
        if self._latest is None:
            return []
        event = self._latest.event("leave", self.zone.name)
        return [event._replace(duration=round(self._seconds, 3))]
