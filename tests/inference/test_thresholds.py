import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import TINY_MODEL, random_boxes, shapes_picture
from msgspec.structs import replace

from multibox import Detector, MultiboxError
from multibox.backends.onnx.nms import with_nms
from multibox.backends.onnx.session import open_session
from multibox.core.spec import NMSSpec
from multibox.core.thresholds import Thresholds
from multibox.model.designs import DESIGNS
from multibox.model.nms import non_max_suppression

CLASSES = ("cat", "couch", "tv, or monitor", "7")
TINY_ONNX = TINY_MODEL.with_suffix(".onnx")


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (None, [0.1, 0.4, 0.4, 0.4]),
        (0, [0, 0, 0, 0]),
        (np.float32(0.5), [0.5] * 4),
        (".5", [0.5] * 4),
        ({"Sofa": 0.2}, [0.1, 0.2, 0.4, 0.4]),
        ("0.6, couch = 0.2", [0.6, 0.2, 0.6, 0.6]),
        ("tv, or monitor=1,7=1e-2", [0.1, 0.4, 1, 0.01]),
    ],
)
def test_ways_to_give_thresholds(score, expected):
    assert Thresholds(0.4, {"cat": 0.1}).changed(score, CLASSES).of(CLASSES) == expected


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        *((text, "write it as") for text in ("", "cat", "cat=", "0,5", "cat=0,1", "nan")),
        ("cat=20", "from 0 to 1"),
        ({"cat": "high"}, "from 0 to 1"),
        ("dog=0.2", "no class 'dog'"),
        ("sofa=0.2,couch=0.3", "one threshold"),
    ],
)
def test_bad_thresholds_are_refused(score, cause):
    with pytest.raises(MultiboxError, match=cause):
        Thresholds(0.4).changed(score, CLASSES)


@pytest.fixture
def photo():
    return np.concatenate([shapes_picture(np.random.default_rng(seed))[0] for seed in (0, 1)])


def above(found, red, blue):
    return found[found.confidence > np.array([red, blue])[found.class_id]].to_records()


def test_each_class_is_cut_at_its_own_threshold(photo):
    detector = Detector(TINY_ONNX, score={"red": 0.03, "blue": 0.2})
    everything = detector(photo, score=0.01)
    assert detector(photo).to_records() == above(everything, 0.03, 0.2)
    assert above(everything, 0.03, 0.03) != above(everything, 0.03, 0.2) != []
    assert detector(photo, score="red=1").to_records() == above(everything, 1, 0.2)


def test_an_export_applies_its_thresholds_unless_it_is_given_others(cli):
    picture = shapes_picture(np.random.default_rng(0))[0]
    picture.save("a.png")
    assert cli("export", TINY_MODEL, "--score", "0.2,red=0.03", "--out", "cut.onnx").code == 0
    assert "0.2 (red=0.03)" in cli("info", "cut.onnx").out
    cut, plain = Detector("cut.onnx"), Detector(TINY_ONNX, score=0.01)
    expected = plain(picture, score="0.2,red=0.03")
    assert len(
        json.loads(cli("detect", "a.png", "-m", "cut.onnx", "--json").out)["detections"]
    ) == (len(expected))
    assert len(cut(picture, score=0.01)) == len(plain(picture)) > len(expected) > 0
    alone = open_session(Path("cut.onnx").read_bytes(), Path("cut"))
    scores, counts = alone.run(["scores", "counts"], {"images": cut.prepare(picture).pixels[None]})
    np.testing.assert_allclose(scores[0, : counts[0]], expected.confidence, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_graphs_thresholds_are_those_of_zeroed_scores(seed):
    torch.manual_seed(seed)
    nms = NMSSpec(0.3, 0.01, (None, 9)[seed % 2], 20)
    spec = replace(DESIGNS["lite"], classes=tuple("abcdefghijkl"), nms=nms)
    boxes, scores = random_boxes(400).view(2, 200, 4), torch.rand(2, 200, 12) ** 6
    least = torch.rand(12).clamp(min=(0.02, 0.98)[seed // 2])
    dense = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        given (float[n, 200, 4] b, float[n, 200, 12] s)
         => (float[n, 200, 4] all_boxes, float[n, 200, 12] all_scores)
        { all_boxes = Identity(b) all_scores = Identity(s) }""")
    graph = with_nms(dense, spec, 200, least.tolist()).SerializeToString()
    ours = open_session(graph, Path("nms")).run(None, {"b": boxes.numpy(), "s": scores.numpy()})
    expected = non_max_suppression(boxes, scores * (scores > least), nms)
    for field, theirs in zip(ours, expected, strict=True):
        np.testing.assert_array_equal(field, theirs)
