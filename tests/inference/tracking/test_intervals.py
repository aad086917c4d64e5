import csv
import errno
import json
import math
import os
import random
import threading
import time
from collections import Counter
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import av
import pytest
from helpers import film
from web_server import send_frames

import multibox
from multibox import Detector, MultiboxError
from multibox.inference.sources import url_labels
from multibox.inference.tracking.counting import Counting
from multibox.outputs import drawings, intervals
from multibox.outputs.base import Job
from multibox.outputs.folder import OutputFolder
from multibox.outputs.intervals import Timeline, local_bounds, local_time
from multibox.outputs.sinks import Outputs

NOON = 1_800_014_400  # 12:00 UTC.
DOOR = {"=door": (320, 0, 320, 480)}


@pytest.fixture
def zone(monkeypatch):
    def choose(rule):
        monkeypatch.setenv("TZ", rule)
        time.tzset()

    if not hasattr(time, "tzset"):
        pytest.skip("the time zone cannot be chosen")
    choose("UTC")
    yield choose
    monkeypatch.undo()
    time.tzset()


@pytest.fixture(scope="module")
def detector():
    return Detector(size=128, classes="person", threads=1)


def walkers(crossings, seconds):
    """At 5 frames a second, someone crosses the door to the right just before each given time."""
    return [
        [
            (321 + 100 * (frame / 5 - when), 200, 0.9, 0, number)
            for number, when in enumerate(crossings, 1)
            if abs(frame / 5 - when) < 1.5
        ]
        for frame in range(5 * seconds)
    ]


def arriving(results, start=NOON, without=(0, 0)):
    """As from a camera that is not seen between the two times."""
    previous = 0
    for result in results:
        if not without[0] < result.seconds < without[1]:
            gap = result.seconds - previous if result.seconds - previous > 1 else 0
            previous = result.seconds
            yield replace(result, frame=replace(result.frame, clock=start + previous, gap=gap))


def write(results, every, errors=None):
    job = Job(OutputFolder(Path("out")), {0: "a", 1: "=b"}, every=every)
    outputs = Outputs(["events", "counts"], job, ([] if errors is None else errors).append)
    list(outputs.write(results))
    outputs.close()
    return table()


def table(name="counts.csv"):
    path = Path("out", name)
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def test_a_file_has_a_row_for_everything_with_zeros_and_names_as_text(video):
    counted = Counting(DOOR)(video(walkers([2, 9.8, 23], 25), rate=5, name="$x_$ 门.mp4"))
    rows = write(counted, 10)
    assert len(rows) == 3 * 2 * 2 and {row["place"] for row in rows} == {"'=door"}
    assert {row["class"] for row in rows} == {"a", "'=b"}
    right = [r for r in rows if (r["direction"], r["class"]) == ("right", "a")]
    spans = [(row["start"], row["end"], row["count"]) for row in right]
    assert spans == [("0", "10", "2"), ("10", "20", "0"), ("20", "25", "1")]
    assert sum(int(row["count"]) for row in rows) == 3
    texts = set(ElementTree.parse("out/counts.svg").getroot().itertext())
    assert {"=door, in $x_$ 门.mp4", "right: 3", "left: 0"} <= texts


@pytest.mark.parametrize("seed", range(4))
def test_a_files_intervals_hold_the_events_of_their_time(video, seed):
    rng = random.Random(seed)
    frames, every = walkers([rng.uniform(2, 28) for _ in range(8)], 30), rng.choice([1, 2.5, 7])
    counting = Counting(DOOR, [(250, 0, 400, 0, 400, 480, 250, 480)], settle_seconds=10)
    rows = write(counting(video(frames, rate=5)), every)
    events = Counter(
        (float(e["time"]) // every * every, e["direction"] or e["event"])
        for e in table("events.csv")
    )
    counts = {(float(r["start"]), r["direction"]): int(r["count"]) for r in rows[::2]}
    assert +Counter(counts) == events and events.total() == 24


def test_a_camera_records_its_outage_and_counts_each_crossing_once(video, zone):
    frames = video(walkers([3, 15, 38], 45), rate=5, live=True)
    counted = list(Counting(DOOR, settle_seconds=10)(arriving(frames, NOON + 4, (18, 33))))
    timeline = Timeline(counted[0], 10_000)
    done = []
    for result in counted:
        if result.frame.gap:
            assert not list(timeline.idle(1000 * (NOON + 23)))
            done += timeline.idle(1000 * (NOON + 31))
            assert len(done) == 3
        done += timeline.add(result)
    done += timeline.end(1000 * (NOON + 62))
    assert [(x.start / 1000 - NOON, x.unseen / 1000, x.counts.total()) for x in done] == [
        (0, 4, 1), (10, 0, 1), (20, 8, 0), (30, 7, 0), (40, 1.2, 1), (50, 10, 0), (60, 2, 0),
    ]  # fmt: skip


def test_the_charts_history_stays_short_and_loses_nothing(video, monkeypatch):
    monkeypatch.setattr(intervals, "MAX_BARS", 4)
    counted = list(Counting(DOOR)(video(walkers([2, 11, 18], 21), rate=5)))
    timeline = Timeline(counted[0], 1000)
    assert len([x for each in counted for x in timeline.add(each)] + list(timeline.end(0))) == 21
    bars = [(each.start, each.end, each.counts.total()) for each in timeline.history]
    assert bars == [(0, 8000, 1), (8000, 16000, 1), (16000, 21000, 1)]


@pytest.mark.parametrize(
    ("rule", "moment", "minutes", "start", "end"),
    [
        ("IST-5:30", "2027-01-05T10:40+05:30", 60, "05T10:00+05:30", "05T11:00+05:30"),
        ("UTC", "2027-01-05T23:58+00:00", 7, "05T23:55+00:00", "06T00:00+00:00"),
        ("CET", "2027-03-28T01:30+01:00", 1440, "28T00:00+01:00", "29T00:00+02:00"),
        ("CET", "2027-03-28T15:00+02:00", 1440, "28T00:00+01:00", "29T00:00+02:00"),
        ("CET", "2027-10-31T02:30+02:00", 60, "31T02:00+02:00", "31T02:00+01:00"),
    ],
)
def test_intervals_follow_the_time_of_day(zone, rule, moment, minutes, start, end):
    zone("CET-1CEST,M3.5.0,M10.5.0/3" if rule == "CET" else rule)
    bounds = local_bounds(int(datetime.fromisoformat(moment).timestamp()) * 1000, minutes * 60_000)
    assert [local_time(b).isoformat(timespec="minutes")[8:] for b in bounds] == [start, end]


def test_rows_wait_while_the_disk_is_full(video, zone, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def results():
        frames = video(walkers([3, 12, 25], 30), rate=5, live=True)
        for result in Counting(DOOR)(arriving(frames)):
            monkeypatch.setattr(os, "write", full if 5 < result.seconds < 22 else works)
            yield result

    works, errors = os.write, []
    monkeypatch.setattr(intervals, "_now", lambda: 1000 * NOON)
    rows = write(results(), 10, errors)
    assert [row["count"] for row in rows[2::4]] == ["1"] * 3 and len(table("events.csv")) == 3
    assert rows[0]["start"] == "2027-01-15T12:00:00+00:00"
    assert not errors and caplog.text.count("wait in memory") == 2


def test_urls_get_names_of_their_own_that_hold_no_secret():
    base = "rtsp://me:SECRET@camera.invalid"
    queries = ["a?channel=1&token=SECRET", "a?token=SECRET&channel=2", "b?k=SECRET", "b?k=SECRET2"]
    labels = url_labels([f"{base}/{query}" for query in [*queries, "c?channel=1"]])
    names = [label.removeprefix("rtsp://camera.invalid/") for label in labels.values()]
    assert names == ["a?channel=1", "a?channel=2", "b", "b#2", "c"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"every": "5"}, "with a unit"), ({"every": "0s"}, "24h"), ({"lines": ()}, "a line")],
)
def test_a_wrong_interval_is_refused(detector, options, cause):
    settings = {"every": "1m", "lines": [(0.5, 0, 0.5, 1)], "out": "out"} | options
    with pytest.raises(MultiboxError, match=cause):
        multibox.track(film("a.mp4", range(2)), detector=detector, **settings)


def test_an_unreadable_subfolder_fails_the_run(cli, monkeypatch):
    def scandir(path):
        if Path(path).name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return works(path)

    Path("clips/locked").mkdir(parents=True)
    film("clips/a.mp4", range(2))
    works = os.scandir
    monkeypatch.setattr(os, "scandir", scandir)
    outcome = cli("track", "clips", "--json", "--size", 128)
    assert outcome.code == 1 and "locked" in outcome.err and outcome.out.count("\n") == 2


def count(urls, detector, until):
    seen = Counter()

    def take(result):
        seen[str(result.source)[-1]] += 1
        if until(seen):
            raise KeyboardInterrupt

    line = [(0.5, 0, 0.5, 1)]
    return multibox.track(
        *urls, detector=detector, lines=line, every="1s", out="out", on_result=take
    )


def test_cameras_are_read_at_once_past_those_that_hang_or_start_late(
    serve, camera, detector, monkeypatch
):
    def answer(request):
        channel = request.path[-1]
        connections[channel] += 1
        if channel == "1":
            over.wait()
        is_late = channel == "2" and connections[channel] == 1
        send_frames(request, 0 if is_late else math.inf, size=(64, 48))

    monkeypatch.setattr("multibox.inference.remote.PATIENCE_SECONDS", 0)
    monkeypatch.setattr(drawings, "PIECE_SECONDS", 0.5)
    connections, over, base = Counter(), threading.Event(), serve(answer)
    urls = [f"{base}/live.mjpg?token=SECRET&channel={channel}" for channel in "123"]
    summary = count(urls, detector, lambda seen: min(seen["2"], seen["3"]) > 40)
    over.set()
    assert sorted(key[-9:] for key in summary.totals) == ["channel=2", "channel=3"]
    assert any("channel=2: cannot open" in text for text in summary.failures)
    lines = [json.loads(line) for line in Path("out/detections.jsonl").read_text().splitlines()]
    for channel in "23":
        frames = []
        for piece in Path("out").glob(f"*channel={channel}_20*.mp4"):
            with av.open(piece) as played:
                frames.append(len(list(played.decode(video=0))))
        assert len(frames) > 1 and sum(frames) == sum(x["source"][-1] == channel for x in lines)
    assert not any(b"SECRET" in f.name.encode() + f.read_bytes() for f in Path("out").iterdir())


def test_intervals_close_while_the_only_camera_is_dead(camera, detector, monkeypatch):
    def turns(self):
        """Ends the run, as Ctrl-C would, once the outage has rows."""
        waits = self._wait

        def wait():
            if sum(row["unseen_seconds"] == "1.0" for row in table()[2:]) >= 2:
                raise KeyboardInterrupt
            waits()

        self._wait = wait
        return real(self)

    remote = multibox.inference.remote.RemoteVideos
    real = remote.turns
    monkeypatch.setattr(remote, "turns", turns)
    summary = count([camera([20])], detector, lambda seen: False)
    assert summary.interrupted and not summary.failures and Path("out/counts.svg").exists()
    assert all(a["end"] == b["start"] for a, b in pairwise(table()[::2]))


def test_a_nearly_full_disk_stops_the_video_and_not_the_counts(
    camera, detector, monkeypatch, caplog
):
    monkeypatch.setattr(OutputFolder, "has_room", lambda self: False)
    count([camera([math.inf])], detector, lambda seen: len(table()) > 2)
    assert caplog.text.count("nearly full") == 1
    names = {file.name for file in Path("out").iterdir()}
    assert names == {"counts.csv", "counts.svg", "events.csv", "totals.json"}


def test_a_camera_that_never_opens_ends_the_run(camera, detector):
    summary = count([camera([])], detector, lambda seen: False)
    assert not summary.interrupted and "cannot open" in summary.failures[0]
