from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import found
from PIL import Image

import multibox
from multibox.inference.hiding import bridge_gaps, hide_detections
from multibox.inference.result import Result
from multibox.media.drawing.canvas import Canvas
from multibox.media.drawing.hiding import hide
from multibox.model.weights.locate import SAMPLE_PHOTO


def test_a_box_keeps_nothing_but_its_average_and_the_rest_is_untouched():
    rng = np.random.default_rng(0)
    for _ in range(50):
        pixels = rng.integers(0, 256, (40, 60, 3), np.uint8)
        corner, size = rng.uniform(-10, 45, 2), rng.uniform(0, 30, 2)
        hide(Canvas(image := Image.fromarray(pixels)), [np.r_[corner, corner + size]])
        after = np.asarray(image)
        away = abs(np.dstack(np.mgrid[:40, :60][::-1]) + 0.5 - corner - size / 2)
        inside, outside = (away <= 0.6 * size).all(2), (away > 0.6 * size + 1).any(2)
        assert len(np.unique(after[inside], axis=0)) <= 1
        assert (after[outside] == pixels[outside]).all()


def test_no_saved_picture_shows_the_person(cli):
    options = "--classes person --blur --crops --save-labels coco --out out".split()
    assert cli("detect", SAMPLE_PHOTO, *options).code == 0
    x0, y0, x1, y1 = multibox.Detector(classes="person")(SAMPLE_PHOTO).xyxy[0].round().tolist()
    middle = x0 + 40, y0 + 40, x1 - 40, y1 - 40
    original = Image.open(SAMPLE_PHOTO)
    assert np.asarray(original.crop(middle)).std((0, 1)).min() > 30
    saved = list(Path("out").rglob("*.jpg"))
    assert {"crops", "dataset", "sample.jpg"} <= {path.parts[1] for path in saved}
    for path in saved:
        image = Image.open(path)
        part = np.asarray(image if "crops" in path.parts else image.crop(middle))
        assert np.median(abs(part - np.median(part, (0, 1)))) <= 1, path


def test_weak_boxes_are_hidden_but_not_reported():
    sure = float(multibox.Detector(classes="person")(SAMPLE_PHOTO).confidence.max())
    detector, results = multibox.Detector(classes="person", score=(1 + sure) / 2), []
    multibox.detect(detector=detector, blur=True, on_result=results.append)
    [result] = results
    assert len(result.detections) == 0 and result.hidden
    assert result.to_json()["threshold"] == detector.score == (1 + sure) / 2


def test_no_saved_picture_keeps_the_comment_or_exif(cli):
    exif = Image.Exif()
    exif[0x010E] = "Jane Doe"
    Image.open(SAMPLE_PHOTO).save("a.jpg", comment="Jane Doe", exif=exif)
    Image.new("RGB", (80, 80)).save("b.jpg", comment="Jane Doe", exif=exif)
    options = "--classes person --blur --crops --save-labels coco --out out".split()
    assert cli("detect", "a.jpg", "b.jpg", *options).code == 0
    saved = list(Path("out").rglob("*.jpg"))
    assert len(saved) > 6 and not any(b"Jane" in path.read_bytes() for path in saved)


def hidden_in(boxes, fps=10, live=False, source="a.mp4"):
    """The hidden boxes of each frame of a video in which one box or none is found."""
    frame = SimpleNamespace(video=SimpleNamespace(live=live, pages=False))
    results = [
        Result(source, (999, 99), found(*[(*box, 0.5, 0)] if box else []), frame, number / fps)
        for number, box in enumerate(boxes)
    ]
    return [np.round(each.hidden).tolist() for each in bridge_gaps(hide_detections(iter(results)))]


def test_a_place_is_hidden_for_half_a_second_around_its_box():
    box = [10, 10, 30, 30]
    video = [None] * 8 + [box] * 2 + [None] * 8
    assert hidden_in(video) == [[]] * 3 + [[box]] * 12 + [[]] * 3
    assert hidden_in(video, live=True) == [[]] * 8 + [[box]] * 7 + [[]] * 3
    assert hidden_in(video, fps=0.2) == [[]] * 7 + [[box]] * 4 + [[]] * 7


@pytest.mark.parametrize("seed", range(10))
def test_a_moving_object_is_hidden_in_the_frames_that_miss_it(seed):
    rng = np.random.default_rng(seed)
    speed, first, gap = (int(rng.integers(*span)) for span in ((4, 8), (1, 9), (3, 9)))
    path = [[speed * n, 10, speed * n + 30, 40] for n in range(20)]
    seen = [None if first <= n < first + gap else box for n, box in enumerate(path)]
    assert all(box in hidden for box, hidden in zip(path, hidden_in(seen), strict=True))
