"""torchvision's SSD300 is the oracle: the same weights must give the same numbers."""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.models.detection import SSD300_VGG16_Weights, ssd300_vgg16
from torchvision.models.detection.image_list import ImageList

from multibox import Detector, MultiboxError
from multibox.media.images import read_picture
from multibox.media.images.resize import resize
from multibox.model.designs import VOC_CLASSES
from multibox.model.files import load_model
from multibox.model.offsets import prior_corners
from multibox.model.weights.locate import SAMPLE_PHOTO
from multibox.training.batches.targets import Targets
from multibox.training.objectives.multibox import loss as multibox_loss

NAMES = SSD300_VGG16_Weights.COCO_V1.meta["categories"]


@pytest.fixture(scope="module")
def theirs():
    torch.manual_seed(0)
    model = ssd300_vgg16(weights=None, weights_backbone=None).eval()
    # Predictions pixel values would saturate an untrained softmax, and make every score a tie.
    model.backbone.features[0].weight.data /= 20
    return model


@pytest.fixture(scope="module")
def checkpoint(theirs, tmp_path_factory):
    path = tmp_path_factory.mktemp("foreign") / "ssd300_vgg16.pth"
    torch.save(theirs.state_dict(), path)
    return path


@pytest.fixture(scope="module")
def pixels():
    return np.array(read_picture(SAMPLE_PHOTO).image.resize((300, 300)))


@pytest.fixture(scope="module")
def outputs(theirs, checkpoint, pixels):
    network, image = load_model(checkpoint).network, torch.tensor(pixels).permute(2, 0, 1).float()
    with torch.no_grad():
        batch, _ = theirs.transform([image / 255])
        features = list(theirs.backbone(batch.tensors).values())
        anchors = theirs.anchor_generator(ImageList(batch.tensors, [(300, 300)]), features)
        return network, network(image[None]), theirs.head(features), anchors


def test_raw_outputs_and_default_boxes_agree(outputs):
    network, predictions, head, anchors = outputs
    slots = [0, *map(NAMES.index, network.spec.classes)]
    assert len(slots) == 81
    torch.testing.assert_close(prior_corners(network.priors()) * 300, anchors[0], atol=1e-3, rtol=0)
    torch.testing.assert_close(predictions.offsets, head["bbox_regression"], atol=2e-3, rtol=0)
    torch.testing.assert_close(
        predictions.logits[..., :81], head["cls_logits"][..., slots], atol=2e-3, rtol=0
    )


def test_the_loss_agrees(theirs, outputs):
    from torchvision.ops import box_iou

    network, predictions, head, anchors = outputs
    boxes = torch.tensor([[20.0, 31, 142, 203], [151, 103, 283, 187], [203, 222, 229, 241]])
    names = ["person", "dog", "toothbrush"]
    labels = torch.tensor([NAMES.index(name) for name in names])
    matched = theirs.proposal_matcher(box_iou(boxes, anchors[0]))
    expected = theirs.compute_loss([{"boxes": boxes, "labels": labels}], head, anchors, [matched])
    ids = torch.tensor([[network.spec.classes.index(name) for name in names]])
    objects = Targets(boxes[None] / 300, ids, ids >= 0, ids < 0)
    loss = multibox_loss(predictions, network.priors(), objects, (300, 300))
    assert torch.equal(loss.matched[0], matched)
    torch.testing.assert_close(loss.terms["loc"], expected["bbox_regression"], rtol=1e-4, atol=0)
    torch.testing.assert_close(loss.terms["conf"], expected["classification"], rtol=1e-4, atol=0)


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_detections_agree(theirs, checkpoint, pixels, runtime):
    with torch.no_grad():
        [expected] = theirs([torch.tensor(pixels).permute(2, 0, 1) / 255])
    named = torch.tensor([NAMES[label] != "N/A" for label in expected["labels"]])
    count = int(named.sum())
    ours = Detector(checkpoint, score=0.01, runtime=runtime, device="cpu")(pixels)[:count]
    assert count > 100
    np.testing.assert_allclose(ours.confidence, expected["scores"][named], atol=2e-4)
    # Scores that differ in the fifth place may swap, so each box is looked for among all.
    for box, label in zip(expected["boxes"][named][:-3], expected["labels"][named], strict=False):
        rivals = ours.xyxy[ours.class_name == NAMES[label]]
        assert np.abs(rivals - box.numpy()).max(axis=1).min() < 0.1


def test_resizing_is_torchvisions(theirs):
    pixels = np.array(read_picture(SAMPLE_PHOTO).image.crop((0, 0, 500, 410)))
    expected = torch.nn.functional.interpolate(
        torch.tensor(pixels).permute(2, 0, 1)[None].float(), (300, 300), mode="bilinear"
    )
    ours = resize(pixels, (300, 300), antialias=False)
    assert np.abs(ours - expected[0].permute(1, 2, 0).numpy()).max() <= 1.01


def test_the_torchvision_name_goes_through_its_download(theirs, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "torchvision.models._api.load_state_dict_from_url",
        lambda url, **options: asked.append(options) or theirs.state_dict(),
    )
    assert load_model("torchvision:ssd300_vgg16").manifest.spec.classes[:2] == ("person", "bicycle")
    assert asked == [{"check_hash": True, "weights_only": True}]


def test_the_name_ssd300_takes_torchvisions_weights_from_torchs_cache(cli, checkpoint, monkeypatch):
    cached = Path("torch/hub/checkpoints", Path(SSD300_VGG16_Weights.COCO_V1.url).name)
    cached.parent.mkdir(parents=True)
    cached.symlink_to(checkpoint)
    monkeypatch.setenv("TORCH_HOME", "torch")
    arguments = "detect", SAMPLE_PHOTO, "--runtime", "torch", "--score", 0.02, "--json", "-m"
    code, out, err = cli(*arguments, "ssd300")
    assert code == 0 and err.count("weights that torchvision publishes") == 1
    by_name, by_path = (json.loads(text) for text in (out, cli(*arguments, checkpoint).out))
    assert by_name["model"] == "ssd300" and by_name["detections"] == by_path["detections"] != []


def port_weights(slots, vgg, norm, extras, loc, conf):
    """Every tensor is filled with its own place in the order of the network."""
    trunk = [3, 64, 64, 128, 128, 256, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024]
    indices = [0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28, 31, 33]
    layers = [
        (f"{vgg}.{n}", trunk[i + 1], trunk[i], 1 if n == 33 else 3) for i, n in enumerate(indices)
    ]
    widths = [1024, 256, 512, 128, 256, 128, 256, 128, 256]
    layers += [(f"{extras}.{i}", widths[i + 1], widths[i], 3 if i % 2 else 1) for i in range(8)]
    sources = list(zip([512, 1024, 512, 256, 256, 256], [4, 6, 6, 6, 4, 4], strict=True))
    for head, values in ((loc, 4), (conf, slots)):
        layers += [(f"{head}.{i}", n * values, c, 3) for i, (c, n) in enumerate(sources)]
    state = {f"{norm}.weight": torch.full((512,), -1.0)}
    for place, (name, width, depth, kernel) in enumerate(layers):
        state[f"{name}.weight"] = torch.tensor(float(place)).expand(width, depth, kernel, kernel)
        state[f"{name}.bias"] = torch.full((width,), float(place))
    return state


@pytest.mark.parametrize("port", ["amdegroot", "lufficc"])
def test_the_ports_import(port):
    if port == "amdegroot":
        content = port_weights(21, "vgg", "L2Norm", "extras", "loc", "conf")
    else:
        content = {"model": lufficc(81), "iteration": 120_000}
    torch.save(content, "port.pth")
    network, manifest = load_model("port.pth")
    convs = [layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)]
    assert [(c.weight.max().item(), c.bias.min().item()) for c in convs] == [
        (i, i) for i in range(35)
    ]
    assert network.priors()[0, 2] * 300 == pytest.approx(30 if port == "amdegroot" else 21)
    assert network.priors()[:, :4].max() == 1
    assert (manifest.spec.classes == VOC_CLASSES) == (port == "amdegroot")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_no_pickle_is_run():
    torch.save({"L2Norm.weight": Trap()}, "trap.pth")
    with pytest.raises(MultiboxError, match=r"trap\.pth.*Nothing in it was run"):
        load_model("trap.pth")
    assert not Path("sprung").exists()


def lufficc(slots):
    heads = (f"box_head.predictor.{kind}_headers" for kind in ("reg", "cls"))
    return port_weights(
        slots, *(f"backbone.{part}" for part in ("vgg", "l2_norm", "extras")), *heads
    )


@pytest.mark.parametrize(
    "content",
    [
        lambda weights: {"model": weights, "args": argparse.Namespace(lr=0.002), "epoch": 9},
        lambda weights: {"model_state_dict": weights, "model": "ssd"},
    ],
)
def test_training_checkpoints_with_custom_classes(content):
    torch.save(content(lufficc(4)), "custom.pth")
    spec = load_model("custom.pth").manifest.spec
    assert (len(spec.classes), spec.priors.sizes[0]) == (3, 30)
