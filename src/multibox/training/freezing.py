"""Leaves out the part of a backbone's training that costs a CPU most and teaches least."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from multibox.model.network import SSD

_PROBE_SIDE = 256


def freeze(network: SSD, stride: int) -> None:
    """Stop the backbone layers that read maps at `stride` or finer, and all depthwise filters.

    Early layers hold edges and textures, which suit any data, and their large maps make them the
    dearest. The gradient of a depthwise filter is slow on a CPU for the few numbers that it moves.
    The network is left in training mode, and must stay in it.
    """
    calls = _trace(network.features.backbone, network.mean.device)
    network.train()
    makers = {id(output): layer for layer, _, output in calls}
    for layer, x, _ in calls:
        if isinstance(layer, nn.Conv2d) and layer.groups > 1 and stride:
            layer.weight.requires_grad_(False)
        if x.ndim == 4 and x.shape[2] * stride >= _PROBE_SIDE:
            layer.eval().requires_grad_(False)
            maker = makers.get(id(x))
            if isinstance(layer, nn.BatchNorm2d) and isinstance(maker, nn.Conv2d):
                _fold(maker, layer)


def _trace(backbone: nn.Module, device: torch.device) -> list[tuple[nn.Module, Tensor, Tensor]]:
    """Each layer that has weights, with its input and output."""
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, x, y: calls.append((layer, x[0], y)))
        for layer in backbone.modules()
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    ]
    with torch.no_grad():
        backbone.eval()(torch.zeros(0, 3, _PROBE_SIDE, _PROBE_SIDE, device=device))
    for hook in hooks:
        hook.remove()
    return calls


def _fold(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    """Run a frozen pair as one convolution. Their stored weights stay as they are."""
    if type(conv) is not nn.Conv2d or norm.running_mean is None or norm.running_var is None:
        return
    weight, bias = fuse_conv_bn_weights(
        conv.weight,
        conv.bias,
        norm.running_mean,
        norm.running_var,
        norm.eps,
        norm.weight,
        norm.bias,
    )
    conv.forward = partial(conv._conv_forward, weight=weight, bias=bias)  # type: ignore[method-assign]
    # timm keeps the activation inside its norm layers.
    norm.forward = getattr(norm, "act", nn.Identity()).forward  # type: ignore[method-assign]
