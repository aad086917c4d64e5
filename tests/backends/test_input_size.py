"""Models run at other input sizes than their own, and give what torch gives there."""

import pickle
import random
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from helpers import TINY_MODEL, shapes_picture
from msgspec.structs import replace

from multibox import Detector, MultiboxError
from multibox.backends.onnx.export import to_onnx
from multibox.backends.onnx.graph import graph_priors
from multibox.backends.onnx.runtime import OnnxRuntime
from multibox.core.spec import Clip, PriorSpec
from multibox.model.designs import DESIGNS
from multibox.model.files import describe, load_model
from multibox.model.network import SSD
from multibox.model.priors import prior_boxes
from multibox.model.weights.surgery import narrowed, save_joined

PICTURE = shapes_picture(np.random.default_rng(0))[0]
FIXED_RUN = TINY_MODEL.parent


def assert_as_in_torch(detector, model, size):
    ours = detector(PICTURE, score=0.005)
    expected = Detector(model, size=size, runtime="torch", device="cpu")(PICTURE, score=0.005)
    assert len(ours) and detector.prepare(PICTURE).pixels.shape == (size[1], size[0], 3)
    np.testing.assert_allclose(ours.confidence[:3], expected.confidence[:3], atol=1e-4)
    np.testing.assert_allclose(ours.xyxy[0], expected.xyxy[0], atol=0.05)


@pytest.mark.parametrize("seed", range(32))
def test_the_graphs_default_boxes_are_those_of_the_definition(seed):
    draw = random.Random(seed)
    steps, reference = draw.choice([None, (8, 50)]), draw.choice([None, 100])
    priors = PriorSpec((20, 70, 130), (4, 6), steps, reference, get_args(Clip)[seed % 4])
    size = draw.choice([(100, 100), (100, 64), (draw.randint(32, 300), draw.randint(32, 300))])
    maps = [(draw.randint(1, 9), draw.randint(1, 9)) for _ in range(2)]
    expected = [box for i, cells in enumerate(maps) for box in prior_boxes(priors, i, size, cells)]
    ours = graph_priors(replace(DESIGNS["ssd300"], priors=priors), size, maps)
    torch.testing.assert_close(ours, torch.tensor(expected))


def test_one_file_with_branches_takes_any_size():
    model = load_model(TINY_MODEL)
    red, blue = narrowed(model, ["red"]), narrowed(model, ["blue"])
    wide = SSD.with_weights(replace(red.manifest.spec, size=(150, 48)), red.network.state_dict())
    save_joined(describe(wide), [blue], Path("both.safetensors"))
    Path("both.onnx").write_bytes(to_onnx(load_model("both.safetensors")))
    for size in [(32, 32), (201, 333), (320, 64)]:
        detector = pickle.loads(pickle.dumps(Detector("both.onnx", size=size)))
        assert_as_in_torch(detector, "both.safetensors", size)


def test_a_network_that_freezes_its_shapes_is_exported_at_one_size(monkeypatch):
    interpolate = torch.nn.functional.interpolate

    def frozen(x, size):
        return interpolate(x, [int(side) for side in size])

    monkeypatch.setattr(torch.nn.functional, "interpolate", frozen)
    assert not OnnxRuntime(to_onnx(load_model(TINY_MODEL)), Path("model")).takes_any_size


def test_a_run_with_a_fixed_graph_is_exported_again():
    assert_as_in_torch(Detector(FIXED_RUN, size=(130, 96), device="cpu"), TINY_MODEL, (130, 96))


def test_a_fixed_graph_alone_says_what_to_do(cli, monkeypatch):
    code, _, err = cli("detect", "-m", FIXED_RUN / "best.onnx", "--size", 200)
    assert code == 1 and "For 200x200, name the run" in err
    monkeypatch.delitem(sys.modules, "multibox.backends.onnx.export")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(MultiboxError, match=r"takes only .* at 200x200 .*pip install .*\[train\]"):
        Detector(FIXED_RUN, size=200, device="cpu")


@pytest.mark.parametrize("size", [0, 31, 4097, (64, 8), (64, 64, 3), 64.5, "640", True])
def test_a_wrong_size_is_refused(size):
    with pytest.raises(MultiboxError, match=r"size|side"):
        Detector(size=size)
