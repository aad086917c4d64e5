import csv
import gc
import json
import sys
from dataclasses import replace
from itertools import chain
from pathlib import Path

import av
import numpy as np
import pytest
from msgspec import structs
from PIL import Image

import multibox
from multibox.core.spec import Calibration
from multibox.inference.tracking.counting import Counting
from multibox.inference.tracking.tracker import Tracking, TrackScores
from multibox.media.video.pixels import FramePicture
from multibox.model.weights.locate import SAMPLE_PHOTO


def tracked(results):
    return Tracking([TrackScores(0.1, 0.3, 0.5)] * 2)(results)


def ids(results):
    return [result.detections.tracker_id.tolist() for result in tracked(results)]


@pytest.mark.parametrize(("rate", "every"), [(60, 1), (25, 1), (5, 1), (2, 1), (30, 8), (1000, 33)])
def test_walkers_keep_their_ids_at_any_frame_rate(video, rate, every):
    steps = np.arange(0, 3, every / rate) * 170
    frames = [[(50 + x, 100, 0.8, 0), (590 - x, 350, 0.8, 0)] for x in steps]
    assert ids(video(frames, rate, every=every)) == [[1, 2]] * len(frames)


def test_weak_boxes_continue_a_track_but_start_none_and_nor_does_a_flash(video):
    frames = [[(100, 100, 0.15 if n else 0.6, 0), (400, 100, 0.45, 0)] for n in range(10)]
    frames[5].append((250, 350, 0.9, 0))
    assert ids(video(frames)) == [[1]] * 10


@pytest.mark.parametrize(("rate", "every", "wait"), [(5, 1, 1), (60, 1, 3), (1000, 33, 1)])
def test_a_newcomer_gets_its_id_after_a_fifteenth_of_a_second_but_in_a_file_at_once(
    video, rate, every, wait
):
    frames = [[]] + [[(100, 100, 0.8, 0)]] * 5
    live = ids(video(frames, rate, live=True, every=every))
    assert live == [[]] * (1 + wait) + [[1]] * (5 - wait)
    assert ids(video(frames, rate, every=every)) == [[]] + [[1]] * 5


@pytest.mark.parametrize("live", [False, True])
def test_an_object_that_crosses_before_it_has_its_id_is_counted(video, live):
    frames = [[]] + [[(310 + 25 * n, 100, 0.8, 0)] for n in range(5)]
    *_, last = Counting([(320, 0, 320, 480)])(tracked(video(frames, 5, live=live)))
    assert last.counts.crossings == {"line 1": {"left": 0, "right": 1}}


def test_the_uneven_arrival_of_live_frames_does_not_move_the_boxes(video):
    even = list(video([[(50 + 4 * n, 100, 0.8, 0)] for n in range(130)], 5, live=True))
    delays = np.random.default_rng(0).uniform(0, 0.06, len(even))
    late = [replace(x, seconds=x.seconds + delay) for x, delay in zip(even, delays, strict=True)]
    a, b = ([x.detections.xyxy for x in tracked(iter(each))][100:] for each in (even, late))
    np.testing.assert_allclose(a, b, atol=0.05)


def test_a_gap_is_filled_in_a_file_and_not_waited_for_in_a_live_source(video):
    frames = [[] if 20 <= n < 30 else [(100 + 4 * n, 100, 0.8, 0)] for n in range(40)]
    centres = [result.detections.xyxy[0, ::2].mean() for result in tracked(video(frames))]
    assert centres == pytest.approx(100 + 4 * np.arange(40), abs=2)
    assert ids(video(frames, live=True)) == [[1]] * 20 + [[]] * 10 + [[1]] * 10


def test_a_track_ends_after_two_seconds_and_ids_begin_anew_in_each_video(video):
    frames = [[(100, 100, 0.8, 0)]] * 3 + [[]] * 55 + [[(100, 100, 0.8, 0)]] * 3
    results = list(tracked(chain(video(frames), video(frames[:1], name="other.mp4"))))
    assert [result.detections.tracker_id.tolist() for result in results[-2:]] == [[2], [1]]
    assert [number for result in results for number in result.ended_tracks] == [1]


def test_an_object_whose_class_wavers_is_one_object_of_its_usual_class(video):
    usual, odd = (100, 100, 0.8, 0), (101, 100, 0.9, 1)
    results = tracked(video([[usual]] * 3 + [[odd], [usual, odd]] + [[usual]] * 3))
    assert [[(x.tracker_id, x.class_name) for x in r.detections] for r in results] == [
        [(1, "a")]
    ] * 8


def first_class_only(results):
    for result in results:
        found, is_other = result.detections, result.detections.class_id > 0
        yield replace(result, detections=found[~is_other], other_classes=found[is_other])


@pytest.mark.parametrize(("score", "during"), [(0.9, [(1, "a")]), (0.2, [])])
def test_a_confident_box_of_a_class_that_is_not_tracked_continues_a_track_but_starts_none(
    video, score, during
):
    kinds = [(0.8, 0)] * 5 + [(score, 1)] * 10
    frames = [[(100 + 4 * n, 100, *kind), (400, 350, 0.9, 1)] for n, kind in enumerate(kinds)]
    results = list(tracked(first_class_only(video(frames, live=True))))
    assert [[(x.tracker_id, x.class_name) for x in r.detections] for r in results] == [
        *[[(1, "a")]] * 5,
        *[during] * 10,
    ]
    if during:
        assert results[-1].detections.xyxy[0, ::2].mean() == pytest.approx(156, abs=1)


def test_a_seat_keeps_its_sitters_id_for_no_more_than_two_seconds(video):
    frames = [[(100, 100, 0.8, 0)]] * 3 + [[(100, 100, 0.9, 1)]] * 20
    assert ids(first_class_only(video(frames, 4))) == [[1]] * 11 + [[]] * 12


def test_a_second_name_of_a_tracked_object_does_not_continue_another_track(video):
    front, behind = (100, 100, 0.9, 0), (108, 100, 0.8, 0)
    frames = [[front, behind]] * 3 + [[front, (100, 100, 0.9, 1)]] * 3
    assert ids(first_class_only(video(frames, live=True))) == [[1, 2]] * 3 + [[1]] * 3


@pytest.mark.parametrize(("rate", "widths"), [(30, 0.6), (10, 0.75), (10, 2), (3, 2.5)])
def test_objects_too_fast_to_overlap_themselves_keep_their_ids(video, rate, widths):
    xs = np.arange(40, 600, 60 * widths)
    frames = [[]] + [[(x, 100, 0.8, 0), (640 - x, 350, 0.7, 0)] for x in xs]
    assert ids(video(frames, rate)) == [[]] + [[1, 2]] * len(xs)


@pytest.mark.parametrize(("kind", "number"), [(0, 1), (1, 2)])
def test_what_appears_where_an_object_was_lost_is_it_only_if_of_its_class(video, kind, number):
    frames = [[(100, 100, 0.8, 0)]] * 5 + [[]] * 6 + [[(100, 100, 0.8, kind)]] * 5
    assert ids(video(frames))[-1] == [number]


def dressed(results, colours):
    """Each frame shows its boxes in its row of `colours`, at a quarter of the video's size."""
    for result, row in zip(results, colours, strict=True):
        image = Image.new("RGB", (160, 120), "grey")
        for box, colour in zip(result.detections.xyxy / 4, row, strict=True):
            image.paste(colour, tuple(box.astype(int)))
        yield replace(result, frame=replace(result.frame, picture=FramePicture(np.array(image))))


@pytest.mark.parametrize(("colour", "number"), [("#c83232", 1), ("#b42828", 1), ("#3232c8", 2)])
def test_what_appears_where_an_object_was_lost_is_it_only_if_it_looks_alike(video, colour, number):
    frames = [[(100, 100, 0.8, 0)]] * 5 + [[]] * 45 + [[(100, 100, 0.8, 0)]] * 5
    colours = [["#c83232"]] * 5 + [[]] * 45 + [[colour]] * 5
    assert ids(dressed(video(frames), colours))[-1] == [number]


def test_an_object_may_change_its_colours_in_plain_sight(video):
    frames = [[(100 + 4 * n, 100, 0.8, 0)] for n in range(20)]
    assert ids(dressed(video(frames), [["white"]] * 10 + [["black"]] * 10)) == [[1]] * 20


def test_people_who_meet_and_turn_back_keep_their_ids_by_their_colours(video):
    gaps = [100, 80, 60, 40, 20, 10, 20, 40, 60, 80, 100]
    frames = [[(320 - gap, 200, 0.9, 0), (320 + gap, 200, 0.8, 0)] for gap in gaps]
    *_, last = tracked(dressed(video(frames, 5), [["red", "blue"]] * len(gaps)))
    assert last.detections.tracker_id[last.detections.xyxy[:, 0].argsort()].tolist() == [1, 2]


def test_a_weak_box_moves_its_track_less_than_a_confident_one(video):
    def moved(score):
        *_, last = tracked(video([[(100, 100, 0.9, 0)]] * 20 + [[(110, 100, score, 0)]]))
        return last.detections.xyxy[0, 0] - 70

    assert 0 < moved(0.2) < moved(0.9) / 3 < 10


def test_a_jolt_of_the_camera_moves_every_track_also_a_hidden_one(video):
    def people(shift, count):
        return [(100 + 130 * n + shift, 200, 0.9 - n / 100, 0) for n in range(count)]

    frames = [people(0, 4)] * 9 + [people(min(20 * n, 80), 3) for n in range(9)] + [people(80, 4)]
    assert ids(video(frames))[-1] == [1, 2, 3, 4]


def test_legs_get_no_id_of_their_own_whichever_scores_higher(video):
    rng, results = np.random.default_rng(0), []
    for result in video([[(100 + n, 200, 0.9, 0)] * 2 for n in range(50)]):
        result.detections.xyxy[1, 1] += 65
        result.detections.confidence[:] = rng.uniform(0.15, 0.9, 2)
        results.append(result)
    assert {number for frame in ids(results) for number in frame} == {1}


@pytest.mark.parametrize(("gap", "after"), [(0, 1), (5, 2)])
def test_a_track_outlasts_a_still_but_not_an_outage(video, gap, after):
    results = list(video([[(100 + 8 * n, 100, 0.8, 0)] for n in range(20)], live=bool(gap)))
    results[10:] = [replace(result, seconds=result.seconds + 5) for result in results[10:]]
    results[10] = replace(results[10], frame=replace(results[10].frame, gap=gap))
    assert ids(results) == [[1]] * 10 + [[after]] * 10


def test_tracks_and_places_follow_a_change_of_size(video):
    results = list(video([[(200 + 10 * n, 100, 0.8, 0)] for n in range(20)]))
    for n in range(8, 20):
        found = replace(results[n].detections, xyxy=results[n].detections.xyxy / [2, 4, 2, 4])
        results[n] = replace(results[n], size=(320, 120), detections=found)
    *_, last = Counting(["300,0,300,480"])(tracked(results))
    assert last.detections.xyxy[0] == pytest.approx([180, 10, 210, 40], abs=0.5)
    assert last.counts.lines[0].points == [(150, 0), (150, 120)]
    assert last.counts.totals.objects == last.counts.totals.lines["line 1"]["right"] == {"a": 1}


def test_interleaved_cameras_are_counted_apart(video):
    frames = [[(200 + 10 * n, 100, 0.8, 0)] for n in range(20)]
    both = zip(video(frames, live=True), video(frames[::-1], name="b", live=True), strict=True)
    *_, first, second = Counting(["300,0,300,480"])(tracked(chain.from_iterable(both)))
    assert first.counts.crossings == {"line 1": {"left": 0, "right": 1}}
    assert second.counts.crossings == {"line 1": {"left": 1, "right": 0}}


def test_a_calibrated_model_with_a_low_threshold_tracks_by_the_same_odds():
    assert TrackScores.around(0.2, 0.2, True) == pytest.approx(TrackScores.around(0.4, 0.4, True))


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("best", [0.02, 0.35, 0.6, 0.97])
def test_thresholds_keep_their_order_and_a_users_score_starts_tracks(best, calibrated):
    weak, confident, start = TrackScores.around(best, best, calibrated)
    assert 0 < weak < confident <= start < 1
    assert confident >= best
    for score in (0.01, 0.8):
        weak, confident, start = TrackScores.around(best, score, calibrated)
        assert weak < confident <= start == score


def test_thresholds_follow_the_model_and_the_class():
    runtime = multibox.Detector().runtime
    for calibration, usual in [(Calibration(2, 1), (0.1, 0.4, 0.5)), (None, (0.3, 0.4, 0.48))]:
        spec = runtime.manifest.spec.with_calibration(calibration)
        runtime.manifest = structs.replace(runtime.manifest, spec=spec, score_threshold=0.4)
        detector = multibox.Detector(runtime, score={"dog": 0.7})
        by_class = dict(zip(detector.classes, TrackScores.for_detector(detector), strict=True))
        assert by_class["person"] == pytest.approx(usual)
        assert by_class["dog"].start == 0.7


def test_memory_does_not_grow_with_the_frames_or_the_tracks(video):
    frames = ([(40 + n % 20 * 28, 200, 0.8, 0)] for n in range(1201))
    counting, blocks = Counting(["300,0,300,480"], ["0,0,200,0,200,480,0,480"]), []
    for result in counting(tracked(video(frames, rate=5))):
        if result.frame.number in (300, 1100):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert result.counts.crossings == {"line 1": {"left": 0, "right": 60}}
    assert blocks[1] - blocks[0] < 200


@pytest.fixture
def clip():
    """The sample photo slides 150 px to the right in 16 frames, at 10 fps."""
    photo = Image.open(SAMPLE_PHOTO).resize((200, 200))
    with av.open("clip.mp4", "w") as out:
        stream = out.add_stream("libx264", 10, width=352, height=200)
        for number in range(16):
            image = Image.new("RGB", (352, 200), "grey")
            image.paste(photo, (10 * number, 0))
            out.mux(stream.encode(av.VideoFrame.from_image(image)))
        out.mux(stream.encode())
    return "clip.mp4"


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_writes_a_hidden_video_events_and_totals(cli, clip):
    options = "--classes person --line 160,0,160,200 --zone 0,0,352,0,352,200,0,200 --csv --blur"
    code, out, err = cli("track", clip, *options.split(), "--json", "--out", "out")
    assert code == 0
    assert "line 1, going right: 1 person" in err
    lines = [json.loads(line) for line in out.splitlines()]
    assert [line["time"] for line in lines] == [n / 10 for n in range(16)]
    assert all(line["detections"][0]["tracker_id"] == 1 for line in lines)
    assert Path("out/detections.jsonl").read_text() == out
    assert rows_of("out/detections.csv")[0]["tracker_id"] == "1"

    enter, cross, leave = (row for row in rows_of("out/events.csv") if row["tracker_id"] == "1")
    first_past = next(x for x in lines if sum(x["detections"][0]["xyxy"][::2]) > 320)
    assert (float(cross["time"]), cross["direction"]) == (first_past["time"], "right")
    assert (enter["time"], leave["duration"]) == ("0.0", "1.5")
    totals = json.loads(Path("out/totals.json").read_text())[clip]
    assert totals["lines"] == {"line 1": {"left": {}, "right": {"person": 1}}}

    with av.open("out/clip.mp4") as drawn:
        faces = [
            frame.to_ndarray(format="gray")[35:65, 10 * n + 75 : 10 * n + 100]
            for n, frame in enumerate(drawn.decode(video=0))
        ]
    assert len(faces) == 16
    assert max(np.median(abs(face - np.median(face))) for face in faces) <= 2


def test_the_classes_that_were_not_chosen_reach_the_tracker_and_nothing_else(clip):
    everything, dogs = multibox.Detector(), multibox.Detector(classes="dog")
    scores = [0.4] * len(dogs.classes)
    both = zip(everything.stream(clip), dogs.for_tracking(scores).stream(clip), strict=True)
    for whole, parted in both:
        assert not len(parted.detections)
        assert "person" in parted.other_classes.class_name
        np.testing.assert_array_equal(parted.other_classes.xyxy, whole.detections.xyxy)
    results = []
    multibox.track(clip, detector=dogs, blur=True, on_result=results.append)
    assert [(len(r.detections), r.hidden, r.other_classes) for r in results] == [(0, (), None)] * 16


def test_an_interrupted_run_still_closes_its_visits(clip):
    def stop(result):
        raise KeyboardInterrupt

    detector = multibox.Detector(classes="person")
    before, zone = detector.thresholds, [(0, 0), (352, 0), (352, 200), (0, 200)]
    summary = multibox.track(clip, detector=detector, zones=[zone], out="out", on_result=stop)
    assert summary.interrupted
    assert detector.thresholds == before
    assert [r["event"] for r in rows_of("out/events.csv") if r["tracker_id"] == "1"] == [
        "enter",
        "leave",
    ]
    assert summary.totals[clip].zones["zone 1"].visits["person"] >= 1


def test_a_picture_is_refused(cli):
    assert "Name a video" in cli("track", SAMPLE_PHOTO).err
    assert not Path("runs").exists()


def test_a_clip_too_small_for_the_line_is_named_and_the_rest_are_counted(cli, clip):
    with av.open("a-small.mp4", "w") as out:
        stream = out.add_stream("libx264", 10, width=64, height=48)
        out.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48)))))
        out.mux(stream.encode())
    options = "--classes person --line door=160,0,160,200 --no-drawings".split()
    code, out, err = cli("track", "a-small.mp4", clip, *options)
    assert code == 1
    assert "a-small.mp4: line door=160,0,160,200 lies outside its 64x48 pixels" in err
    assert "door, going right: 1 person" in out
