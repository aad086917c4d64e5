"""`base`'s extractor. timm's own forward pass is the oracle."""

import pytest
import torch
from helpers import tiny_base
from msgspec.structs import replace
from torch.nn import functional

from multibox import MultiboxError
from multibox.model.network import SSD
from multibox.training.options import TrainOptions
from multibox.training.setup.network import design_and_source


# The first has a class token with a position of its own, and the second a register token.
@pytest.mark.parametrize("backbone", ["test_vit", "test_vit2"])
def test_the_tapped_features_are_timms(backbone):
    extractor, x = tiny_base(backbone).features, torch.randn(2, 3, 160, 160)
    theirs = extractor.backbone.forward_intermediates(x, extractor.taps, intermediates_only=True)
    expected = [functional.layer_norm(t.movedim(1, 3), t.shape[1:2]).movedim(3, 1) for t in theirs]
    torch.testing.assert_close(extractor.frozen_features(x)[0], torch.cat(expected, dim=1))


@pytest.mark.parametrize(
    ("size", "maps"),
    [((96, 64), [(12, 8), (6, 4), (3, 2), (2, 1)]), ((33, 100), [(6, 14), (3, 7), (2, 4), (1, 2)])],
)
def test_any_input_size_gives_one_output_per_prior(size, maps):
    network = SSD(replace(tiny_base().spec, size=size)).eval()
    assert network.map_sizes() == maps
    assert network(torch.zeros(1, 3, *size[::-1])).logits.shape[1] == len(network.priors())


def test_gradients_reach_every_layer_but_the_backbone():
    network = tiny_base().train()
    sum(each.sum() for each in network(255 * torch.rand(2, 3, 96, 160))).backward()
    for name, weight in network.named_parameters():
        assert (weight.grad is None) == name.startswith("features.backbone."), name


@pytest.mark.parametrize(
    ("options", "kind", "backbone"),
    [
        ({"init": "imagenet"}, "transformer", "vit_small_patch14_dinov2.lvd142m"),
        ({"backbone": "test_vit"}, "transformer", "test_vit"),
        ({"backbone": "resnet18"}, "pyramid", "resnet18"),
    ],
)
def test_the_backbone_decides_what_base_is(options, kind, backbone):
    spec, _ = design_and_source(TrainOptions("base", **options), [], ["a"])
    assert (spec.features["type"], spec.backbone) == (kind, backbone)
    assert spec.name == ("base" if kind == "transformer" else "wide")


@pytest.mark.parametrize("backbone", [None, "test_vit"])
def test_a_random_transformer_is_refused(backbone):
    with pytest.raises(MultiboxError, match="would stay frozen"):
        design_and_source(TrainOptions("base", backbone=backbone, init="random"), [], ["a"])
