"""Files that earlier releases wrote must open for ever. Never write them again with newer code.

Commit d1f2dd6 wrote `format-1`, and db60b19 wrote `format-2`. Each run trained a tiny model for 6
epochs on `shapes_dataset(train=20)`: `killed` was stopped at step 14 of 26, and `kept` used
`--keep red`. `expected.json` holds what that commit then found and scored.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import log_of, shapes_dataset
from safetensors.torch import load_file, save_file

import multibox

HERE = Path(__file__).parent


@pytest.fixture(params=["format-1", "format-2"])
def old(request):
    return HERE / request.param


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_finds(model, runtime, data, boxes):
    detector = multibox.Detector(model, score=0.1, runtime=runtime, device="cpu")
    found = detector(data / "images/train/train0.png")
    assert found.class_name.tolist() == [box["class"] for box in boxes]
    np.testing.assert_allclose(found.confidence, [box["confidence"] for box in boxes], atol=1e-4)
    np.testing.assert_allclose(found.xyxy, [box["xyxy"] for box in boxes], atol=0.02)


@pytest.fixture
def data():
    return shapes_dataset(Path("shapes"), train=20)


@pytest.mark.parametrize(
    ("model", "runtime"),
    [("finished", None), ("finished", "torch"), ("finished/best.safetensors", "onnx")],
)
def test_a_model_detects_the_same(data, old, model, runtime):
    assert_finds(old / model, runtime, data, expected(old)["detections"])


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_a_model_with_kept_classes_detects_the_same(data, runtime):
    old = HERE / "format-2"
    assert_finds(old / "kept/best.safetensors", runtime, data, expected(old)["kept"])


def test_a_finished_run_is_scored_on_the_pictures_that_it_held_back(data, old):
    scores = multibox.evaluate(data, old / "finished")
    assert (scores.split, scores.pictures, scores.voc_map) == ("val", 3, expected(old)["voc_map"])


def test_a_killed_run_resumes_to_where_the_unbroken_one_ended(data, old):
    shutil.copytree(old / "killed", "run")
    before = log_of("run")
    multibox.train(data, out="run", resume=True, device="cpu")
    rows = log_of("run")
    assert rows[:2] == before[:2] and float(rows[-1]["epoch"]) == pytest.approx(
        26 * 4 / 17, abs=1e-3
    )
    ours, theirs = load_file("run/last.safetensors"), load_file(old / "finished/best.safetensors")
    start = load_file(old / "killed/best.safetensors")

    def distance(weights):
        return torch.dist(weights["loc.0.weight"], theirs["loc.0.weight"])

    assert distance(ours) < 0.1 * distance(start)
    assert Path("run/report.html").exists() and Path("run/best.onnx").exists()


def manifest_of(file):
    save_file({}, "old.safetensors", {"multibox": (HERE / file).read_text()})
    return multibox.info("old.safetensors")


def test_a_model_from_before_ratios_were_stored_has_the_papers():
    manifest = manifest_of("format-2/classic-manifest.json")
    assert (manifest.default_boxes, manifest.spec.priors.ratios) == (3234, (2, 3))


def test_the_first_bundled_models_manifest_opens():
    manifest = manifest_of("format-1/lite-manifest.json")
    assert (manifest.default_boxes, manifest.spec.classes[14]) == (2125, "person")
    assert manifest.training.train_pictures == 4811
    assert list(manifest.training.held_back.values()) == [200]
    assert manifest.spec.calibration is None
