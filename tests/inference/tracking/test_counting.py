from dataclasses import replace
from itertools import chain, permutations

import numpy as np
import pytest
from matplotlib.path import Path as Polygon

from multibox import MultiboxError
from multibox.inference.tracking.counting import Counting
from multibox.inference.tracking.places import Zone

DOOR = (300, 100, 300, 300)
SQUARE = [(200, 100), (400, 100), (400, 300), (200, 300)]


@pytest.fixture
def walk(video):
    """The events and totals of one object that goes through these points, at 10 fps."""

    def run(points, lines=(), zones=()):
        frames = [[(x, y, 0.9, 0, 7)] for x, y in points]
        counts = [result.counts for result in Counting(lines, zones)(video(frames, rate=10))]
        events = [event for each in counts for event in each.settled] + counts[-1].open_events
        return events, counts[-1].totals

    return run


@pytest.mark.parametrize(
    ("xs", "expected"),
    [
        ([250, 280], []),
        ([250, 290, 310, 350], [("right", 0.2)]),
        ([250, 300, 300, 350], [("right", 0.3)]),
        ([400, 200], [("left", 0.1)]),
        ([250, 350, 250], [("right", 0.1), ("left", 0.2)]),
        ([250, *[290, 310] * 20, 350], [("right", 4.0)]),
        ([250, *[290, 310] * 20, 250], []),
        ([295, 305] * 20, []),
        ([250, 280, 305], [("right", 0.2)]),
        ([295, 305, 350], [("right", 0.1)]),
    ],
)
@pytest.mark.parametrize("line", [DOOR, "300, 300, 300, 100"])
def test_crossings_count_once_however_long_an_object_lingers(walk, xs, expected, line):
    events, _ = walk([(x, 200) for x in xs], [line])
    assert [(event.direction, event.time) for event in events] == expected


def test_a_line_has_ends_and_a_level_one_counts_up_and_down(walk):
    around = [(250, 350), (350, 350), (350, 200), (250, 200), (250, 50)]
    _, totals = walk(around, [DOOR, [(0, 280), (640, 260)]])
    assert totals.lines == {
        "line 1": {"left": {"a": 1}, "right": {}},
        "line 2": {"up": {"a": 1}, "down": {}},
    }


def test_the_net_count_of_a_random_walk_is_where_it_ended(walk):
    rng = np.random.default_rng(0)
    for _ in range(20):
        end = rng.choice([200, 400])
        xs = [200, *(300 + rng.normal(0, 12, 60).cumsum()), end]
        ways = [event.direction for event in walk([(x, 200) for x in xs], [DOOR])[0]]
        assert ways == (["right", "left"] * 60)[: len(ways)]
        assert len(ways) % 2 == (end == 400)


def test_a_visit_is_one_visit_and_only_time_inside_counts(walk):
    xs = [150, 210, 300, 390, 405, 405, 405, 390, 390, 450, 450, 350, 350]
    events, totals = walk([(x, 200) for x in xs], zones=[SQUARE])
    assert [(event.event, event.time, event.duration) for event in events] == [
        ("enter", 0.1, None), ("leave", 0.8, 0.3), ("enter", 1.1, None), ("leave", 1.2, 0.1),
    ]  # fmt: skip
    assert vars(totals.zones["zone 1"]) == {"visits": {"a": 2}, "seconds": {"a": 0.4}, "peak": 1}


def test_occupancy_and_classes_are_counted_anew_in_each_video(video):
    frames = [[(250, 200, 0.9, 0, 1), (x, 200, 0.9, 1, 2)] for x in (100, 250, 350, 500)]
    results = Counting([DOOR], [SQUARE])(chain(video(frames), video(frames, name="other.mp4")))
    counts = [result.counts for result in results]
    assert [each.occupancy["zone 1"] for each in counts] == [1, 2, 2, 1] * 2
    assert counts[3].totals == counts[7].totals
    assert counts[7].totals.objects == {"a": 1, "=b": 1}
    assert counts[7].totals.lines["line 1"]["right"] == {"=b": 1}
    assert counts[7].totals.zones["zone 1"].peak == 2


def test_zones_hold_the_points_that_matplotlib_says():
    rng = np.random.default_rng(0)
    for corners in range(3, 12):
        angles = (np.arange(corners) + rng.uniform(0, 0.4, corners)) * 2 * np.pi / corners
        outline = 50 + rng.uniform(5, 50, (corners, 1)) * np.c_[np.cos(angles), np.sin(angles)]
        points = rng.uniform(0, 100, (100, 2))
        inside = list(map(Zone("yard", outline).contains, points.tolist()))
        assert inside == Polygon(outline).contains_points(points).tolist()


@pytest.mark.parametrize(
    ("lines", "zones", "message"),
    [
        (["1,2,3"], [], "X1,Y1,X2,Y2"),
        (["5,5,5,5"], [], "two different points"),
        (["a,b,c,d"], [], "X1,Y1,X2,Y2"),
        (["0,0,nan,9"], [], "X1,Y1,X2,Y2"),
        (DOOR, [], "X1,Y1,X2,Y2"),
        (["0.5,0,0.5,480"], [], "all in pixels, or all in fractions"),
        (["1.2,0,1.2,1"], [], "outside its 640x480 pixels"),
        (["=1,2,3,4"], [], "give it a name"),
        (["a=1,2,3,4"], ["a=0,0,9,0,9,9"], "2 places are named a"),
        ([], ["0,0,90,0,0,90,90,90,45,30"], "sides cross"),
        (["960,0,960,1080"], [], "outside its 640x480 pixels"),
        ([], [""], "three or more corners"),
        ([], ["0,0,100,100"], "three or more corners"),
        ([], ["0,0,50,50,100,100"], "enclose an area"),
    ],
)
def test_a_place_that_could_count_nothing_is_refused(walk, lines, zones, message):
    with pytest.raises(MultiboxError, match=message):
        walk([(1, 1)], lines, zones)


def last_counts(counting, results):
    return list(counting(results))[-1].counts


@pytest.mark.parametrize(
    "lines", [["a=b, c=300,0,300,480"], {"a=b, c": (300 / 640, 0, 300 / 640, 1.05)}]
)
def test_a_place_has_its_name_and_may_be_in_fractions(walk, lines):
    _, totals = walk([(250, 200), (350, 200)], lines)
    assert totals.lines == {"a=b, c": {"left": {}, "right": {"a": 1}}}


def test_a_line_in_fractions_has_the_directions_of_its_slope_in_pixels(walk):
    _, totals = walk([(1, 1)], ["0,0,0.9,1"])
    assert list(totals.lines["line 1"]) == ["up", "down"]


def test_a_rectangles_corners_may_come_in_any_order(walk):
    path = [(x, 150) for x in range(105, 500, 10)]
    for corners in permutations(SQUARE):
        assert walk(path, zones=[corners])[1].zones["zone 1"].seconds == {"a": 1.9}


def test_a_zone_that_is_passed_between_two_frames_has_a_visit(walk):
    band = "310,100,330,100,330,300,310,300"
    _, totals = walk([(200, 200), (300, 200), (400, 200), (500, 200)], zones=[band])
    assert vars(totals.zones["zone 1"]) == {"visits": {"a": 1}, "seconds": {"a": 0.02}, "peak": 1}
    assert walk([(300, 50), (400, 50), (400, 200), (340, 200)], zones=[band])[0] == []


def test_a_steps_share_of_a_zone_is_that_of_points_along_it():
    rng, zone = np.random.default_rng(0), Zone("u", "2,2,8,2,8,8,6,8,6,4,4,4,4,8,2,8")
    for before, after in rng.integers(0, 11, (200, 2, 2)) + rng.uniform(0.1, 0.9, (200, 2, 2)):
        if not (zone.contains(before) or zone.contains(after)):
            inside = Polygon(zone.points).contains_points(np.linspace(before, after, 2000))
            assert zone.share_inside(before, after) == pytest.approx(inside.mean(), abs=0.003)


@pytest.mark.parametrize("y", [300, 420])
def test_a_zone_on_the_floor_needs_feet_and_the_hint_says_so(video, caplog, y):
    frames, floor = (
        [[(x, y, 0.9, 0, 1)] for x in (100, 200)],
        [f"0,{y + 40},640,{y + 40},640,480,0,480"],
    )
    assert last_counts(Counting([], floor, "feet"), video(frames)).occupancy == {"zone 1": 1}
    assert not caplog.text
    assert last_counts(Counting([], floor), video(frames)).occupancy == {"zone 1": 0}
    assert caplog.text.count("--anchor feet") == 1


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(("x", "warns"), [(10, True), (100, False)])
def test_a_line_too_near_the_edge_is_named(video, caplog, way, x, warns):
    results = list(video([[(at, 200, 0.9, 0, 1)] for at in range(30, 300, 10)[::way]]))
    results[-1] = replace(results[-1], ended_tracks=(1,))
    last_counts(Counting([f"gate={x},0,{x},480"]), results)
    assert ("gate is too near the picture's edge" in caplog.text) == warns


@pytest.mark.parametrize(("change", "name"), [(50, "=b"), (150, "a")])
def test_events_and_totals_agree_on_a_class_that_changes_after_the_crossing(video, change, name):
    frames = [[(250 if n < 2 else 450, 200, 0.9, n > change, 1)] for n in range(200)]
    counts = [result.counts for result in Counting([DOOR])(video(frames, rate=10))]
    assert [event.class_name for event in counts[2].events] == ["a"]
    assert [event.class_name for each in counts for event in each.settled] == [name]
    for each in counts[2:]:
        assert each.totals.lines["line 1"]["right"] == each.totals.objects
