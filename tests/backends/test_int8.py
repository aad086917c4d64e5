"""Int8 graphs stay close to the float graphs that they are made from."""

import logging
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from msgspec.structs import replace
from torch import nn

from multibox import Detector, info
from multibox.backends.onnx.graph import dense_graph
from multibox.backends.onnx.int8 import int8_graph
from multibox.backends.onnx.int8.products import with_int8_products
from multibox.backends.onnx.session import open_session
from multibox.backends.verify import probe
from multibox.core.boxes import pairwise_iou
from multibox.model.designs import DESIGNS
from multibox.model.network import SSD
from multibox.model.weights.locate import SAMPLE_PHOTO


class Toy(nn.Module):
    """Its layers have the names that those of an exported detector have."""

    def __init__(self, features, head):
        super().__init__()
        self.network = nn.Sequential()
        self.network.features, self.network.head = features, head

    def forward(self, images):
        mean, std = torch.tensor([[120.0, 118, 116], [50, 60, 70]])[..., None, None]
        return self.network((images.permute(0, 3, 1, 2).float() - mean) / std)


class Layers(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def pictures(count, width=32, height=24):
    return np.random.default_rng(count).integers(0, 256, (count, height, width, 3), np.uint8)


def errors(features, head, *sizes):
    """The int8 graph, and at each size its worst channel's error, against that channel's spread."""
    toy, axes = Toy(features, head).eval(), {"images": {0: "batch", 1: "height", 2: "width"}}
    example = (torch.tensor(pictures(1)),)
    torch.onnx.export(
        toy, example, "toy.onnx", dynamo=False, opset_version=17, input_names=["images"],
        dynamic_axes=axes,
    )  # fmt: skip
    graph = int8_graph(onnx.load("toy.onnx"), list(pictures(16)))
    onnx.checker.check_model(graph)
    session, worst = open_session(graph.SerializeToString(), Path("toy")), []
    for size in sizes or [(32, 24)]:
        [ours] = session.run(None, {"images": pictures(2, *size)})
        exact = toy(torch.tensor(pictures(2, *size))).detach().numpy()
        assert ours.shape == exact.shape
        worst.append((abs(ours - exact).mean(axis=(0, 2, 3)) / exact.std(axis=(0, 2, 3))).max())
    return graph, max(worst)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*[Tt]race")


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "channels"),
    [(3, 2, 1, 12), (3, 1, 1, 12), (7, 2, 3, 12), (4, 4, 0, 12), (2, 2, 0, 12), (3, 3, 1, 3)],
)
def test_the_first_layer_is_right_at_any_width(kernel, stride, padding, channels):
    stem = nn.Sequential(nn.Conv2d(3, 8, kernel, stride, padding), nn.ReLU())
    graph, error = errors(stem, nn.Conv2d(8, 4, 1), *((width, 21) for width in range(32, 36)))
    assert error < 0.04
    [conv] = (node for node in graph.graph.node if node.op_type == "QLinearConv")
    [filters] = (each for each in graph.graph.initializer if each.name == conv.input[3])
    assert filters.dims[1] == channels
    assert abs(onnx.numpy_helper.to_array(filters)).max() == 64


@pytest.mark.parametrize(
    "between",
    [nn.ReLU(), nn.SiLU(), nn.ReLU6(), nn.MaxPool2d(2), nn.Upsample(None, 2, "bilinear")],
    ids=str,
)
def test_any_layer_may_stand_between_convolutions(between):
    layers = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), between, nn.Conv2d(8, 8, 3, 1, 1, groups=2))
    assert errors(layers, nn.Conv2d(8, 4, 3, padding=1))[1] < 0.05


def test_a_weak_channel_keeps_its_precision():
    first, second = nn.Conv2d(3, 8, 1, bias=False), nn.Conv2d(8, 8, 3, groups=8, bias=False)
    first.weight.data[:4] /= 30
    second.weight.data[:4] *= 30
    assert errors(nn.Sequential(first, nn.ReLU(), second), nn.Conv2d(8, 8, 1, groups=8))[1] < 0.04


def test_a_sum_may_have_other_strong_channels_than_its_skip_connection():
    def residual(x, first, second):
        x = first(x)
        return x + second(x)

    first, second = nn.Conv2d(3, 8, 3, bias=False), nn.Conv2d(8, 8, 1, bias=False)
    second.weight.data[0] *= 40
    last = nn.Conv2d(8, 8, 3, groups=8, bias=False)
    graph, error = errors(Layers(residual, first, second), last)
    assert error < 0.05
    assert [node.op_type for node in graph.graph.node].count("QLinearConv") == 3


def test_maps_are_enlarged_as_in_torch_at_odd_sizes():
    def pyramid(x, fine, coarse):
        x = fine(x)
        return x + nn.functional.interpolate(coarse(x), x.shape[2:])

    layers = Layers(pyramid, nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1))
    graph, error = errors(layers, nn.Conv2d(8, 4, 1), (32, 24), (41, 34))
    assert error < 0.04 and not {"Resize", "Conv"} & {node.op_type for node in graph.graph.node}


@pytest.mark.parametrize("size", [None, (417, 250)])
def test_the_bundled_int8_file_is_of_the_bundled_weights(size):
    assert Detector("lite-int8").manifest == info("lite-int8") == replace(info("lite"), int8=True)
    exact = Detector(size=size, runtime="onnx", score=0.5)(SAMPLE_PHOTO)
    ours = Detector("lite-int8", size=size, score=0.3)(SAMPLE_PHOTO)
    overlaps = pairwise_iou(exact.xyxy, ours.xyxy) * (exact.class_id[:, None] == ours.class_id)
    assert len(exact) and overlaps.max(axis=1).min() > 0.8
    np.testing.assert_allclose(ours.confidence[overlaps.argmax(axis=1)], exact.confidence, atol=0.1)
    # The relative error of all scores is about 0.15, and 0.7 for another training stage's weights.
    pixels = probe(size or info("lite").spec.size)
    a, b = (Detector(x, runtime="onnx").runtime.dense(pixels)[1] for x in ("lite", "lite-int8"))
    assert np.linalg.norm(a - b) < 0.3 * np.linalg.norm(a)


def test_only_the_name_decides_whether_lite_runs_in_int8(cli):
    assert not Detector(device="cpu").manifest.int8
    assert Detector("lite-int8").manifest.int8
    assert cli("detect", SAMPLE_PHOTO, "-m", "lite-int8", "--size", 320).code == 0
    assert "Name lite instead" in cli("export", "lite-int8").err


@pytest.mark.parametrize(
    ("design", "backbone"),
    [("classic", None), ("ssd300-pool6", None), ("lite", "test_efficientnet")],
)
def test_other_designs_keep_their_scores(design, backbone):
    spec = replace(DESIGNS[design], size=(96, 64))
    spec = replace(spec, features=spec.features | {"backbone": backbone or spec.backbone})
    network, pixels = SSD(spec), probe((96, 64))
    for _ in range(3):  # Batch norms that have seen a picture keep its signal from fading.
        network(torch.tensor(np.concatenate([pixels, 255 - pixels])).permute(0, 3, 1, 2).float())
    dense = dense_graph(network.eval(), raw=False)
    exact, ours = (
        open_session(graph.SerializeToString(), Path(design)).run(None, {"images": pixels})[1]
        for graph in (dense, int8_graph(dense, list(pixels)))
    )
    assert 0 < abs(ours - exact).mean() < 0.1 * exact.std()


def test_int8_products_leave_the_hosts_logging_alone(monkeypatch):
    """A product of two activations is one that the quantiser logs a line about."""
    graph = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        square (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }
    """)
    monkeypatch.setattr(logging.root, "handlers", [])
    assert [node.op_type for node in with_int8_products(graph).graph.node] == ["MatMul"]
    assert logging.root.handlers == []
