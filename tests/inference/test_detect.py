import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import supervision
from helpers import found, picture, python, shapes_picture, snapshot, write
from PIL import Image

from multibox import Detector, MultiboxError
from multibox.core.boxes import pairwise_iou
from multibox.detections import suppress
from multibox.model.weights.locate import SAMPLE_PHOTO

WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "timm", "onnx"]))
from multibox.cli.main import main
main()
"""


@pytest.fixture(scope="module")
def detector():
    return Detector()


def test_the_first_command_needs_no_torch(shapes, shapes_run):
    result = python("-c", WITHOUT_TORCH, "detect")
    assert result.returncode == 0, result.stderr
    assert "person" in result.stdout and "runs/detect/sample.jpg" in result.stdout.replace(
        "\\", "/"
    )
    assert Image.open("runs/detect/sample.jpg").size == (512, 512)
    assert (
        python("-c", WITHOUT_TORCH, "eval", shapes, "-m", shapes_run, "--out", "r").returncode == 0
    )
    refusal = python("-c", WITHOUT_TORCH, "train", shapes)
    assert refusal.stderr.count("\n") == 1 and "[train]" in refusal.stderr


def test_the_import_is_light_and_turns_telemetry_off():
    code = "import multibox.cli.main, os, sys; print(os.environ['ORT_DISABLE_TELEMETRY'], {'numpy', 'torch'} & {*sys.modules})"  # noqa: E501
    assert python("-c", code).stdout == "1 set()\n"


def test_paths_images_and_arrays_give_the_same(detector):
    image = Image.open(SAMPLE_PHOTO)
    forms = [str(SAMPLE_PHOTO), image, np.asarray(image), np.asarray(image.convert("RGBA"))]
    expected = detector(SAMPLE_PHOTO).to_records()
    assert [each.to_records() for each in detector.map(forms)] == [expected] * 4
    for wrong in (
        np.zeros((8, 8, 3)),
        np.zeros((3, 8, 8), np.uint8),
        np.zeros((0, 8, 3), np.uint8),
    ):
        with pytest.raises(MultiboxError, match="uint8 array"):
            detector(wrong)


def test_supervision_is_one_line_away(detector):
    ours = detector(SAMPLE_PHOTO)
    theirs = supervision.Detections(ours.xyxy, confidence=ours.confidence, class_id=ours.class_id)
    assert len(theirs) == len(ours) > 0


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_boxes_land_on_their_objects_with_an_oblong_input(shapes_run, runtime):
    image, rows = shapes_picture(np.random.default_rng(99))
    result, truth = Detector(shapes_run, runtime=runtime)(image), np.array(rows)
    overlap = pairwise_iou(truth[:, 1:].astype(float), result.xyxy)
    assert overlap.max(axis=1).min() > 0.7
    assert result.class_id[overlap.argmax(axis=1)].tolist() == truth[:, 0].tolist()


def test_a_folder_run_goes_on_and_overwrites_nothing(cli):
    for name in ("a/1.jpg", "b/1.jpg", "b/1.png"):
        picture(f"in/{name}")
    picture("in/dot.png", (1, 1)), picture("in/strip.png", (10_000, 20))
    write("in/bad.jpg", "no picture"), write("in/._junk.jpg", "x"), write("in/notes.txt", "x")
    before = snapshot("in")
    code, out, err = cli("detect", "in", "--out", "in", "--json", "--score", 0.02)
    lines = [json.loads(line) for line in out.splitlines()]
    assert code == 1 and "bad.jpg" in err and "junk" not in err
    assert [(line["width"], line["height"]) for line in lines] == [
        (1, 1),
        (10_000, 20),
        *[(100, 80)] * 3,
    ]
    assert list(lines[0]) == ["source", "width", "height", "model", "threshold", "detections"]
    after = snapshot("in")
    assert before.items() <= after.items() and len(after) == len(before) + 7
    assert Path("in/results/a/1.jpg").exists() and Path("in/results/b/1-2.jpg").exists()


def test_globs_and_missing_paths(cli):
    picture("in/a[1].jpg"), picture("in/b.png")
    assert len(cli("detect", "in/*.png", "in/a[1].jpg", "--json").out.splitlines()) == 2
    assert cli("detect", "gone.jpg") == (1, "", "error: gone.jpg: no such file or folder\n")
    assert not Path("runs").exists()


def test_classes_to_keep():
    assert set(Detector(score=0.01, classes=["Person"])(SAMPLE_PHOTO).class_name) == {"person"}
    with pytest.raises(MultiboxError, match="no class 'unicorn'"):
        Detector(classes=["unicorn"])


def test_agnostic_nms():
    rows = (0, 0, 10, 10, 0.8, 0), (0, 0, 10, 9, 0.9, 1), (20, 0, 30, 10, 0.7, 0)
    assert suppress(found(*rows), 0.5, across_classes=True).confidence.tolist() == [0.9, 0.7]
    assert len(suppress(found(*rows), 0.5, across_classes=False)) == 3
    assert len(Detector(score=0.01, agnostic=True)(SAMPLE_PHOTO)) < len(
        Detector(score=0.01)(SAMPLE_PHOTO)
    )


def test_the_summary_has_totals_by_class_and_the_speed(cli):
    each = Detector(score=0.1)(SAMPLE_PHOTO).class_name.tolist()
    shutil.copy(SAMPLE_PHOTO, "copy.jpg")
    *_, totals, speed, saved = cli(
        "detect", SAMPLE_PHOTO, "copy.jpg", "--score", 0.1
    ).out.splitlines()
    count, listed = totals.split(" found with a score over 0.1: ")
    assert int(count) == 2 * len(each)
    assert set(listed.split(", ")) == {f"{2 * each.count(name)} {name}" for name in each}
    assert speed.startswith("2 pictures or frames in ") and " a second, with " in speed
    assert saved == f"Saved {Path('runs', 'detect')}"
