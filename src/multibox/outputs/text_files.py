"""The outputs that are text: detections as JSON Lines and CSV, and tracking's events and totals."""

import json
from collections.abc import Iterable
from dataclasses import asdict

from multibox.core.files import spreadsheet_text
from multibox.inference.result import Result
from multibox.inference.tracking.totals import Event, Totals
from multibox.outputs.base import Job, Sink

BOX_COLUMNS = (
    "filename frame width height class confidence xmin ymin xmax ymax seconds model threshold"
).split()
EVENT_COLUMNS = "source time frame event place tracker_id class direction duration".split()


class Lines(Sink):
    """`detections.jsonl`: the same lines as `detect --json` prints."""

    def add(self, result: Result) -> None:
        """Write the result's line."""
        self.job.folder.append("detections.jsonl", json.dumps(result.to_json()) + "\n")


class Table(Sink):
    """`detections.csv`: a row for each box. `frame` and `seconds` are empty for a picture."""

    def add(self, result: Result) -> None:
        """Write the result's rows. Tracking adds a last column."""
        frame = result.frame.number if result.frame else ""
        seconds = "" if result.seconds is None else round(result.seconds, 3)
        picture = spreadsheet_text(str(result.source)), frame, *result.size
        tracked = [] if result.detections.tracker_id is None else ["tracker_id"]
        model = spreadsheet_text(result.settings.get("model", "")), result.settings.get("threshold")
        rows = []
        for box in result.detections.to_records():
            found = spreadsheet_text(box["class"]), box["confidence"], *box["xyxy"]
            rows.append((*picture, *found, seconds, *model, *map(box.get, tracked)))
        self.job.folder.append_rows("detections.csv", [*BOX_COLUMNS, *tracked], rows)


class Events(Sink):
    """`events.csv`: a row for each event, as soon as it and its class are certain."""

    is_small = True

    def add(self, result: Result) -> None:
        """Write the events that the frame settles."""
        if result.counts:
            self._write(result, result.counts.settled)

    def end_source(self, last: Result) -> None:
        """Write what a live, damaged or interrupted video left open."""
        if last.counts:
            self._write(last, last.counts.open_events)

    def _write(self, result: Result, events: Iterable[Event]) -> None:
        rows = [
            [spreadsheet_text(x) if isinstance(x, str) else x for x in (str(result.source), *event)]
            for event in events
        ]
        self.job.folder.append_rows("events.csv", EVENT_COLUMNS, rows, keep=result.is_live)


class TotalsFile(Sink):
    """`totals.json`: each video's totals, under its source."""

    is_small = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._totals: dict[str, Totals] = {}

    def add(self, result: Result) -> None:
        """Keep the video's latest totals."""
        if result.counts:
            self._totals[str(result.source)] = result.counts.totals

    def close(self) -> None:
        """Write the file."""
        if self._totals:
            content = {source: asdict(totals) for source, totals in self._totals.items()}
            self.job.folder.append("totals.json", json.dumps(content, indent=2) + "\n")
