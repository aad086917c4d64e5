import os
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_MODEL, film, found, picture, snapshot, write
from PIL import Image

import multibox

TINY_ONNX = TINY_MODEL.with_suffix(".onnx")


def sort(class_ids, classes=("red", "blue"), most=None, failures=0):
    """`class_ids` says what is found in a source's first picture or frame, by its name."""
    detector = multibox.Detector(TINY_ONNX)
    detector.classes = classes

    def given(results):
        for each in islice(results, most):
            ids = () if each.frame and each.frame.number else class_ids[each.source.name.as_posix()]
            yield replace(
                each, detections=found(*[(0, 0, 9, 9, 1, i) for i in ids], classes=classes)
            )

    summary = multibox.detect(
        "in", detector=detector, out="in/out", sort=True, drawings=False, stages=[given]
    )
    assert len(summary.failures) == failures
    return {p.relative_to("in/out/sorted").as_posix() for p in snapshot("in/out/sorted")}


def test_files_are_copied_whole_and_the_originals_stay():
    class_ids = {"x/a.jpg": (0, 0, 1), "y/a.jpg": (0,), "b.png": (), "c.mp4": (1,), "d.mp4": ()}
    for name in class_ids:
        (film if name.endswith("mp4") else picture)(Path("in", name))
    os.utime("in/b.png", (1e9, 1e9))
    originals = snapshot("in")
    copies = sort(class_ids)
    assert copies == {
        *("red/x/a.jpg", "red/y/a.jpg", "blue/x/a.jpg", "blue/c.mp4", "empty/b.png", "empty/d.mp4")
    }
    for copy in copies:
        original = Path("in", copy.partition("/")[2])
        assert Path("in/out/sorted", copy).read_bytes() == originals[original]
        assert not Path("in/out/sorted", copy).samefile(original)
    assert Path("in/out/sorted/empty/b.png").stat().st_mtime == 1e9
    assert sort(class_ids) == copies  # No copy was read back,
    assert len(snapshot("in/out/earlier")) > len(copies)  # and none replaced.
    assert originals.items() <= snapshot("in").items()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Empty", {"Empty/a.jpg", "no-objects/b.jpg"}), ("../up", {"__up/a.jpg", "empty/b.jpg"})],
)
def test_awkward_class_names(name, expected):
    picture("in/a.jpg"), picture("in/b.jpg")
    assert sort({"a.jpg": (0,), "b.jpg": ()}, (name, "blue")) == expected


def test_a_video_that_was_not_seen_whole_is_not_called_empty():
    picture("in/a.jpg"), film("in/b.mp4")
    assert sort({"a.jpg": (), "b.mp4": ()}, most=2) == {"empty/a.jpg"}


def test_a_cut_file_is_not_called_empty():
    noise = np.random.default_rng(0).integers(0, 256, (8, 400, 64, 3), np.uint8)
    first, *rest = map(Image.fromarray, noise)
    Path("in").mkdir()
    first.save("in/a.jpg"), film("in/a.ts", range(30))
    first.save("in/a.gif", save_all=True, append_images=rest)
    first.save("in/a.tif", save_all=True, append_images=rest)
    whole = {path.name: path.read_bytes() for path in Path("in").iterdir()}
    for name, content in whole.items():
        write(f"in/cut-{name}", content[: len(content) * 19 // 20])
    nothing = {path.name: () for path in Path("in").iterdir()}
    assert sort(nothing, failures=3) == {f"empty/{name}" for name in whole}


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.tif"])
def test_every_page_and_frame_is_looked_at(name):
    first, *rest = (Image.new("RGB", (32, 32), colour) for colour in ("black", "navy", "white"))
    first.save(name, save_all=True, append_images=rest, duration=200)

    def bright_is_red(results):
        for each in results:
            boxes = [(0, 0, 9, 9, 1, 0)] * (min(each.image.getpixel((0, 0))) > 200)
            yield replace(each, detections=found(*boxes, classes=("red", "blue")))

    detector, seen = multibox.Detector(TINY_ONNX), []
    detector.classes = "red", "blue"
    options = {"sort": True, "stages": [bright_is_red], "on_result": seen.append}
    assert not multibox.detect(name, detector=detector, out="out", **options).failures
    assert list(snapshot("out/sorted")) == [Path("out/sorted/red", name)]
    assert [each.frame.number for each in seen] == [0, 1, 2]
    assert name == "a.tif" or seen[-1].seconds == pytest.approx(0.4)


def test_a_subfolder_that_cannot_be_read_is_a_failure(monkeypatch):
    picture("in/a.jpg"), picture("in/locked/b.jpg")
    scandir = os.scandir

    def locked(path):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", locked)
    summary = multibox.detect("in", detector=multibox.Detector(TINY_ONNX))
    assert summary.results == 1 and ["locked: cannot read" in x for x in summary.failures] == [True]


def test_the_command(cli):
    picture("a.jpg")
    assert cli("detect", "a.jpg", "-m", TINY_ONNX, "--score", 1, "--sort", "--json").code == 0
    assert Path("runs/detect/sorted/empty/a.jpg").exists()
    assert "Give only one" in cli("detect", "a.jpg", "-m", TINY_ONNX, "--sort", "--blur").err
