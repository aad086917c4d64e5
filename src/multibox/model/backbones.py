"""Backbones from timm: finding them by name, their input scaling, and their pretrained weights."""

from collections.abc import Sequence
from typing import Any, cast

import timm
import torch
from torch import nn

from multibox.core.errors import MultiboxError, first_line
from multibox.model.weights.downloads import DOWNLOADS, backbone_file

Triple = tuple[float, float, float]


def create_backbone(name: str, pretrained: bool, **options: Any) -> nn.Module:
    """Build a backbone with `timm.create_model`. Only timm's own names are accepted."""
    _require_known(name)
    if pretrained and name in DOWNLOADS:
        options["pretrained_cfg_overlay"] = {"file": str(backbone_file(name))}
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # timm and the hub's client raise errors with no narrower base.
        if not pretrained:
            raise MultiboxError(f"timm cannot build {name} ({first_line(error)})") from error
        raise MultiboxError(
            f"could not get the ImageNet weights of {name} ({first_line(error)}). "
            "Check the connection to huggingface.co and try again, or use --init random."
        ) from error


def tapped_backbone(
    name: str, pretrained: bool, strides: Sequence[int]
) -> tuple[nn.Module, list[int], list[int]]:
    """Return a convolutional backbone, the indices of its maps at `strides`, and their channels."""
    backbone = create_backbone(name, pretrained, features_only=True)
    stages = cast(timm.models.FeatureInfo, backbone.feature_info)
    last_at = {stride: index for index, stride in enumerate(stages.reduction())}
    if not set(strides) <= set(last_at):
        raise MultiboxError(
            f"{name} has maps at strides {list(last_at)}, but a backbone needs {list(strides)}. "
            "Choose a convolutional model, such as resnet18."
        )
    taps = [last_at[stride] for stride in strides]
    return backbone, taps, [stages.channels()[tap] for tap in taps]


def is_transformer(name: str) -> bool:
    """Return whether the backbone is a plain vision transformer, which has one scale."""
    with torch.device("meta"):
        return isinstance(create_backbone(name, False), timm.models.VisionTransformer)


def input_scaling(name: str) -> tuple[Triple, Triple]:
    """Return the mean and deviation, for RGB of 0 to 255, that a backbone was trained with."""
    _require_known(name)
    try:
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise MultiboxError(
            f"timm has no weights named {name!r}. See timm.list_pretrained()."
        ) from error
    (r, g, b), (sr, sg, sb) = (
        [round(255 * v, 4) for v in row] for row in (config.mean, config.std)
    )
    return (r, g, b), (sr, sg, sb)


def _require_known(name: str) -> None:
    # timm would fetch a name with a source prefix from elsewhere, and a model file can hold any.
    if ":" in name or not timm.is_model(name):
        raise MultiboxError(f"timm has no model named {name!r}. See timm.list_models().")
