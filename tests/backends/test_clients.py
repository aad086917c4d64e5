"""The manual's recipes for MediaPipe and OpenVINO, in the real libraries.

Both can report their use, so they are imported only in a network namespace that has no network.
"""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import TINY_MODEL, shapes_picture
from PIL import Image

import multibox
from multibox.backends.litert.export import to_litert
from multibox.backends.verify import probe
from multibox.core.boxes import pairwise_iou
from multibox.model.files import load_model

MANUAL = Path(__file__).parents[2] / "docs/deployment.md"
WITHOUT_NETWORK = ["unshare", "--net", "--map-root-user"]
SIZE = 224, 160


def run_recipe(library, then=""):
    """Gives the words of each line that it prints."""
    if not find_spec(library):
        pytest.skip(f"{library} is not installed; .ci/run shows how")
    if not shutil.which("unshare") or subprocess.run([*WITHOUT_NETWORK, "true"]).returncode:
        pytest.skip(f"{library} is run only in a network namespace, which needs unshare")
    blocks = re.findall(r"```py\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    [recipe] = (block for block in blocks if f"import {library}" in block)
    command = [*WITHOUT_NETWORK, sys.executable, "-c", recipe + then]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return [line.split() for line in done.stdout.splitlines()]


@pytest.fixture
def _photo():
    """At the input size and without loss, so that every program sees the same pixels."""
    Image.fromarray(probe(SIZE)[0]).save("street.jpg", "PNG")


@pytest.mark.usefixtures("_photo")
@pytest.mark.parametrize("int8", [False, True])
def test_mediapipe_finds_what_detect_finds(int8):
    model = load_model("classic").at_size(SIZE)
    Path("cells.tflite").write_bytes(to_litert(model, calibration=probe(SIZE) if int8 else None))
    lines = sorted(run_recipe("mediapipe"), key=lambda line: -float(line[-5]))
    expected = multibox.Detector("cells.tflite", score=0.4)("street.jpg")
    assert [" ".join(line[:-5]) for line in lines] == expected.class_name.tolist() != []
    scores, x, y, width, height = np.array([line[-5:] for line in lines], float).T
    np.testing.assert_allclose(scores, expected.confidence, atol=0.03 if int8 else 1e-3)
    xyxy = np.stack([x, y, x + width, y + height], axis=1).clip(0, [*SIZE, *SIZE])
    np.testing.assert_allclose(xyxy, expected.xyxy, atol=3)


@pytest.mark.usefixtures("_photo")
def test_openvino_runs_the_detection_output_with_the_static_shapes_that_frigate_asks_for():
    multibox.export("lite", "cells-openvino.onnx", size=SIZE, detection_output=True)
    ports = "for port in (*network.inputs, *network.outputs): print(*port.get_shape())"
    blank = "print(*network(np.zeros((1, height, width, 3), np.uint8))[0].shape)"
    *lines, source, output, of_blank = run_recipe("openvino", f"{ports}\n{blank}")
    assert source == ["1", "160", "224", "3"] and output == of_blank == ["1", "1", "300", "7"]
    rows = np.array(lines, float)
    expected = multibox.Detector("lite", runtime="torch", size=SIZE, score=0.5)("street.jpg")
    rows = rows[pairwise_iou(expected.xyxy, rows[:, 2:] * [*SIZE, *SIZE]).argmax(axis=1)]
    names = Path("cells-openvino.onnx.txt").read_text().splitlines()
    assert [names[int(each)] for each in rows[:, 0]] == expected.class_name.tolist() != []
    # OpenVINO computes in bfloat16 on the processors that have it.
    np.testing.assert_allclose(rows[:, 1], expected.confidence, atol=0.05)
    np.testing.assert_allclose(rows[:, 2:] * [*SIZE, *SIZE], expected.xyxy, atol=3)


def test_a_detection_output_applies_each_threshold_and_marks_unused_rows(cli):
    assert cli("export", TINY_MODEL, "--detection-output", "--score", "red=1,blue=0.05").code == 0
    file = "finished-detection-output.onnx"
    picture = shapes_picture(np.random.default_rng(1))[0].resize((96, 64))
    [[[rows]]] = onnxruntime.InferenceSession(file).run(None, {"images": np.array(picture)[None]})
    expected = multibox.Detector(TINY_MODEL, runtime="torch", score="red=1,blue=0.05")(picture)
    found, unused = np.split(rows, [len(expected)])
    assert found[:, :2].tolist() == [[0, 2]] * len(expected) != []
    np.testing.assert_allclose(found[:, 3:] * [96, 64, 96, 64], expected.xyxy, atol=0.02)
    assert (unused == [-1, 0, 0, 0, 0, 0, 0]).all()
    assert "without --detection-output" in cli("detect", "-m", file).err
