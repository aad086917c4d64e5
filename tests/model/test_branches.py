"""Models of several branches give what each branch gives alone."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY_MODEL
from msgspec.structs import replace
from PIL import Image

from multibox.core.spec import Calibration
from multibox.model.branches import shrink
from multibox.model.decoding import scored_boxes
from multibox.model.files import describe, load_model
from multibox.model.network import SSD
from multibox.model.weights.surgery import branches_of, narrowed, save_joined
from multibox.training.objectives import OBJECTIVES


def random_model(classes, objective, size=(96, 64), calibration=None, threshold=None):
    spec = OBJECTIVES[objective].suited(load_model(TINY_MODEL).manifest.spec)
    network = SSD(replace(spec, classes=tuple(classes), size=size, calibration=calibration)).eval()
    for bias in (p for p in network.conf.parameters() if p.ndim == 1):
        torch.nn.init.normal_(bias)
    return describe(network, score_threshold=threshold)


@torch.no_grad()
def outputs(model, images):
    return scored_boxes(model.network(images), model.network.priors(), model.manifest.spec)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("calibration", [None, Calibration(1.7, -0.4)])
def test_kept_classes_have_the_very_boxes_and_scores_that_they_had(objective, calibration):
    torch.manual_seed(0)
    old = random_model("abcd", objective, calibration=calibration, threshold=0.3)
    new = random_model("xy", "aligned", calibration=Calibration(0.8, 1.0), threshold=0.6)
    save_joined(new, [narrowed(old, "db")], Path("both.safetensors"))
    both, images = load_model("both.safetensors"), 255 * torch.rand(2, 3, 64, 96)
    assert both.manifest.spec.classes == tuple("xydb")
    assert both.manifest.class_thresholds == {"d": 0.3, "b": 0.3}

    boxes, scores = outputs(both, images)
    (new_boxes, new_scores), (old_boxes, old_scores) = outputs(new, images), outputs(old, images)
    assert both.manifest.default_boxes == boxes.shape[1]
    torch.testing.assert_close(boxes, torch.cat([new_boxes, old_boxes], dim=1))
    for picture, mine, theirs in zip(scores, new_scores, old_scores, strict=True):
        torch.testing.assert_close(picture, torch.block_diag(mine, theirs[:, [3, 1]]))

    first, second = branches_of(both)
    assert [first.manifest.score_threshold, second.manifest.score_threshold] == [0.6, 0.3]
    torch.testing.assert_close(outputs(first, images)[1], new_scores)
    torch.testing.assert_close(outputs(narrowed(second, "b"), images)[1], old_scores[..., [1]])


def test_each_branch_sees_its_own_size_and_all_follow_another_input_size():
    new, old = random_model("x", "aligned", (160, 32)), random_model("a", "aligned", (96, 64))
    save_joined(new, [old], Path("both.safetensors"))
    network, manifest = load_model("both.safetensors")
    assert manifest.spec.size == (160, 64)
    assert torch.equal(network.priors(), torch.cat([new.network.priors(), old.network.priors()]))
    doubled = torch.cat([new.network.priors((320, 64)), old.network.priors((192, 128))])
    assert torch.equal(network.priors((320, 128)), doubled)
    assert network(torch.zeros(1, 3, 128, 320)).logits.shape == (1, len(doubled), 2)


@pytest.mark.parametrize("size", [(200, 120), (160, 96), (64, 100), (36, 32)])
def test_shrinking_is_close_to_pillows(size):
    coarse = np.random.default_rng(0).uniform(0, 255, (12, 20)).astype(np.float32)
    image = Image.fromarray(coarse).resize((200, 120), Image.Resampling.BICUBIC)
    ours = shrink(torch.tensor(np.asarray(image))[None, None], size)[0, 0].numpy()
    assert np.abs(ours - np.asarray(image.resize(size, Image.Resampling.HAMMING))).mean() < 2


def test_shrinking_turns_fine_stripes_grey():
    stripes = (torch.arange(320) % 2).float().expand(1, 1, 8, 320)
    assert (shrink(stripes, (64, 8)) - 0.5).abs().max() < 0.11


def test_branches_must_add_up_to_the_model():
    spec = load_model(TINY_MODEL).manifest.spec
    with pytest.raises(ValueError, match="do not add up"):
        replace(spec, branches=(spec, spec))
