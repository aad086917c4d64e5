"""`classic`: the paper's method on `lite`'s backbone."""

import pytest
import torch

from multibox.model.designs import DESIGNS
from multibox.model.files import load_model
from multibox.model.network import SSD
from multibox.training.options import TrainOptions
from multibox.training.setup.network import initial_network

CLASSIC = DESIGNS["classic"]


def test_it_has_six_maps_with_the_papers_default_boxes():
    network = SSD(CLASSIC).eval()
    assert network.map_sizes() == [(n, n) for n in (20, 10, 5, 3, 2, 1)]
    offsets, logits = network(torch.zeros(1, 3, 320, 320))
    assert (offsets.shape, logits.shape) == ((1, 3234, 4), (1, 3234, 21))
    squares = [float(level[0, 0, 0, 2]) for level in network.priors_by_map()]
    assert squares == pytest.approx([0.15, 0.3, 0.45, 0.6, 0.75, 0.9])
    last = network.priors()[-6:]
    assert (last[:, 2] / last[:, 3]).tolist() == pytest.approx([1, 1, 2, 1 / 2, 3, 1 / 3])


@pytest.mark.parametrize(("init", "borrowed"), [(None, True), ("random", False)])
def test_it_starts_from_lites_backbone_unless_told_otherwise(init, borrowed):
    network, start = initial_network(CLASSIC, None, TrainOptions("classic", init=init))
    ours, lites = (n.features.backbone.state_dict() for n in (network, load_model("lite").network))
    assert all(torch.equal(ours[name], lites[name]) for name in lites) == borrowed
    assert start.startswith("the backbone of lite") == borrowed


def test_the_bundled_weights_follow_the_papers_method():
    manifest = load_model("classic").manifest
    spec, recipe = manifest.spec, manifest.training.recipe
    assert (spec.features, spec.priors, spec.scores) == (
        CLASSIC.features,
        CLASSIC.priors,
        "softmax",
    )
    assert recipe["objective"] == "multibox"
    assert recipe["augmentation"]["patch_ious"] == [None, 0.1, 0.3, 0.5, 0.7, 0.9, 0.0]
