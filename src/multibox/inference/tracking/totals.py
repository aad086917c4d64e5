"""What counting gives: events, and their totals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from multibox.inference.tracking.places import Line, Zone


class Event(NamedTuple):
    """Something that one tracked object did.

    Attributes:
        time: in seconds since the video's first frame.
        frame: the number of the frame at that time.
        event: `cross` for a line, and `enter` or `leave` for a zone.
        place: the line or zone, such as `door` or `line 1`.
        direction: of a crossing: `left`, `right`, `up` or `down`.
        duration: on leaving, the seconds that the object spent in the zone.
    """

    time: float
    frame: int
    event: str
    place: str
    tracker_id: int
    class_name: str
    direction: str | None = None
    duration: float | None = None

    def to_json(self) -> dict[str, Any]:
        """Its fields, with `class` named as in a detection."""
        return {key.removesuffix("_name"): value for key, value in self._asdict().items()}


@dataclass
class ZoneTotals:
    """The visits to one zone.

    Attributes:
        visits: by class.
        seconds: the time spent inside, added up by class.
        peak: the most objects that were inside at once.
    """

    visits: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    peak: int = 0


@dataclass
class Totals:
    """The counts of one video.

    Attributes:
        objects: the number of tracks, by class.
        lines: crossings by line, direction and class, as `lines["line 1"]["left"]["person"]`.
        zones: by zone, as `zones["zone 1"]`.
    """

    objects: dict[str, int]
    lines: dict[str, dict[str, dict[str, int]]]
    zones: dict[str, ZoneTotals]

    @classmethod
    def empty(cls, lines: Sequence[Line], zones: Sequence[Zone]) -> Self:
        """Before the first frame."""
        crossings: dict[str, dict[str, dict[str, int]]] = {
            line.name: {direction: {} for direction in line.directions} for line in lines
        }
        return cls({}, crossings, {zone.name: ZoneTotals() for zone in zones})

    def add(self, events: Iterable[Event], objects: Iterable[str]) -> None:
        """Count events, and the classes of tracks that have ended."""
        for name in objects:
            self.objects[name] = self.objects.get(name, 0) + 1
        for event in events:
            name = event.class_name
            if event.direction:
                crossings = self.lines[event.place][event.direction]
                crossings[name] = crossings.get(name, 0) + 1
            elif event.duration is not None:
                zone = self.zones[event.place]
                zone.visits[name] = zone.visits.get(name, 0) + 1
                zone.seconds[name] = round(zone.seconds.get(name, 0) + event.duration, 3)


@dataclass(frozen=True)
class Counts:
    """The state of counting after one frame. A live source may end after any frame.

    Attributes:
        lines: the counting lines.
        zones: the zones.
        events: those that became certain in this frame, with their track's class so far. They may
            have happened earlier.
        open_events: those that would be settled next, should the video end here.
        occupancy: the number of objects in each zone.
        crossings: for each line, the certain crossings so far, by direction.
        totals: as they are should the video end here.
        settled: the events whose class became final in this frame. These make up the totals.
    """

    lines: Sequence[Line]
    zones: Sequence[Zone]
    events: list[Event]
    open_events: list[Event]
    occupancy: dict[str, int]
    crossings: dict[str, dict[str, int]]
    totals: Totals
    settled: list[Event]

    def to_json(self) -> dict[str, Any]:
        """What a frame's line of JSON gains where there are lines or zones."""
        events = {"events": [event.to_json() for event in self.events]}
        occupancy = {"occupancy": self.occupancy} if self.zones else {}
        return events | occupancy if self.lines or self.zones else {}
