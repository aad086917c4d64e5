"""The paper's method with other settings, and designs of a user's own."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import random_boxes, shapes_dataset, targets
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator

import multibox
from multibox import DESIGNS, MultiboxError
from multibox.model.network import SSD, Predictions
from multibox.model.priors import box_shapes
from multibox.training.objectives import task_aligned
from multibox.training.objectives.multibox import loss
from multibox.training.setup.network import carry_over

CLASSIC = DESIGNS["classic"]


@pytest.fixture
def tiny():
    return shapes_dataset(Path("tiny"), train=4, val=2)


def test_other_ratios_give_torchvisions_shapes():
    priors = CLASSIC.priors.with_ratios([1, 1.5, 4, 6])
    scales = [side / 320 for side in priors.sizes]
    theirs = DefaultBoxGenerator([[1.5, 4, 6]] * 6, scales=scales, clip=False)._wh_pairs
    for level, shapes in enumerate(theirs):
        np.testing.assert_allclose(box_shapes(priors, level, (320, 320)), 320 * shapes, rtol=1e-5)


def test_maps_with_fewer_boxes_keep_only_the_first_ratio():
    priors = DESIGNS["ssd300"].priors
    assert priors.with_ratios([2, 3]) == priors
    assert priors.with_ratios([2, 3, 5]).boxes_per_cell == (4, 8, 8, 8, 4, 4)
    assert priors.with_ratios([1]).boxes_per_cell == (2,) * 6


def test_the_settings_of_the_loss_on_paper():
    """The object is the first box, and overlaps the others by 0.6, 0.4 and not at all."""
    widths, centres = [0.5, 0.3, 0.2, *[0.1] * 7], [0.25, 0.25, 0.25, *[0.9] * 7]
    rows = [[x, 0.5, w, 1, 0.1, 0.1, 0.2, 0.2] for x, w in zip(centres, widths, strict=True)]
    logits = torch.stack([torch.zeros(10), torch.arange(10.0)], dim=1)
    given = Predictions(torch.zeros(1, 10, 4), logits[None]), torch.tensor(rows)

    def taught(**settings):
        result = loss(*given, targets([[0, 0, 0.5, 1]]), (9, 9), **settings)
        return [mask[0].nonzero()[:, 0].tolist() for mask in (result.matched >= 0, result.negative)]

    assert taught() == [[0, 1], [4, 5, 6, 7, 8, 9]]
    assert taught(match_iou=0.35, negatives=1) == [[0, 1, 2], [7, 8, 9]]
    assert taught(match_iou=0.7, negatives=math.inf) == [[0], list(range(1, 10))]
    torch.manual_seed(0)
    assert len({tuple(taught(negatives=1, hard_negatives=False)[1]) for _ in range(9)}) > 3


@pytest.mark.parametrize("seed", range(3))
def test_the_aligned_loss_is_the_same_the_way_that_a_gpu_computes_it(seed, monkeypatch):
    torch.manual_seed(seed)
    priors = SSD(DESIGNS["lite"]).priors((96, 64))
    predictions = Predictions(torch.randn(3, len(priors), 4), torch.randn(3, len(priors), 2))
    objects = targets(random_boxes(9).tolist(), [], random_boxes(2).tolist())
    sparse = task_aligned.loss(predictions, priors, objects, (96, 64))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(task_aligned.loss(predictions, priors, objects, (96, 64)), sparse)


def test_new_boxes_start_from_the_last_wide_and_tall_ones():
    old = SSD(CLASSIC.replace(size=(64, 64))).eval()
    new = SSD(old.spec.replace(priors=CLASSIC.priors.with_ratios([2, 3, 5]))).eval()
    assert carry_over(old, new) == 20
    images = torch.rand(1, 3, 64, 64) * 255
    for before, after in zip(old(images), new(images), strict=True):
        torch.testing.assert_close(after[:, :8], before[:, [0, 1, 2, 3, 4, 5, 4, 5]])


def test_the_method_is_stored_exported_and_explained(cli, tiny):
    method = ["--ratios", "1.5,2,4", "--negatives", 5, "--match-iou", 0.35]
    code, _, err = cli("train", tiny, "-m", "classic", *method, "--size", 96, "--epochs", 1)
    assert code == 0 and "--match-iou 0.35 --negatives 5" in err
    manifest = multibox.info("runs/tiny/best.onnx")
    assert manifest.spec.priors.ratios == (1.5, 2, 4) and manifest.format_version > 2
    assert manifest.default_boxes == 8 * sum(width * height for width, height in manifest.maps)
    image = tiny / "images/val/val0.png"
    page = multibox.explain(image, "runs/tiny", labels=tiny).read_text()
    assert all(text in page for text in ("1:1.5", "4:1", "IoU of 0.35", "5 for each positive"))


def test_a_spec_is_built_as_it_stands(tiny, no_report):
    mine = CLASSIC.replace(
        name="mine",
        size=(96, 64),
        features=CLASSIC.features | {"width": 64},
        nms=CLASSIC.nms.replace(iou=0.6),
    )
    manifest = multibox.info(multibox.train(tiny, mine, epochs=1))
    assert manifest.spec.with_calibration(None) == mine.replace(classes=("red", "blue"))
    assert manifest.training.recipe["optimizer"] == "muon"


def test_an_edit_of_a_bundled_design_takes_effect(tiny, no_report, monkeypatch):
    edited = CLASSIC.replace(priors=CLASSIC.priors.with_ratios([4]))
    monkeypatch.setitem(DESIGNS, "classic", edited)
    run = multibox.train(tiny, "classic", epochs=1, size=96)
    assert multibox.info(run).spec.priors == edited.priors


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": CLASSIC.features | {"widht": 64}}, "no setting named 'widht'"),
        ({"features": CLASSIC.features | {"extras": 2}}, "has 4 feature maps"),
        ({"size": (8, 8)}, "size"),
        ({"scores": "hinge"}, "hinge"),
    ],
)
def test_an_edit_that_cannot_take_effect_is_refused(tiny, changes, message):
    with pytest.raises(MultiboxError, match=message):
        multibox.train(tiny, CLASSIC.replace(**changes), epochs=1)


def test_a_ratio_that_no_map_would_use_is_refused():
    with pytest.raises(ValueError, match="make 8 boxes in a cell, not 6"):
        CLASSIC.priors.replace(ratios=(2, 3, 4))
