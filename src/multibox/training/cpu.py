"""What makes training fast on a CPU: frozen early layers, and float32 where bfloat16 is slow."""

import torch
from torch import Tensor, nn

from multibox.model.features import FeatureExtractor
from multibox.model.network import SSD

_PROBE_SIDE = 256


def freeze(network: SSD, stride: int) -> None:
    """Stop the backbone layers that read maps at `stride` or finer, and all depthwise filters.

    Early layers hold edges and textures, which suit any data, and their large maps make them the
    slowest. The gradient of a depthwise filter is slow on a CPU for the few numbers that it moves.
    The network is left in training mode, and must stay in it.
    """
    inputs = _inputs_of_layers(network.features) if stride else []
    network.train()
    for layer, shape in inputs:
        if isinstance(layer, nn.Conv2d) and layer.groups > 1:
            layer.weight.requires_grad_(False)
        if len(shape) == 4 and shape[2] * stride >= _PROBE_SIDE:
            layer.eval().requires_grad_(False)


def _inputs_of_layers(features: FeatureExtractor) -> list[tuple[nn.Module, torch.Size]]:
    """Each convolution and batch norm of the backbone, with the shape of its input."""
    inputs: list[tuple[nn.Module, torch.Size]] = []
    hooks = [
        layer.register_forward_pre_hook(lambda layer, x: inputs.append((layer, x[0].shape)))
        for layer in features.backbone.modules()
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    ]
    batch = 0 if features.takes_empty_batch else 1
    probe = next(features.parameters()).new_zeros(batch, 3, _PROBE_SIDE, _PROBE_SIDE)
    with torch.no_grad():
        features.backbone.eval()(probe)
    for hook in hooks:
        hook.remove()
    return inputs


class GuardedConv2d(nn.Conv2d):
    """A convolution that computes in float32, even under autocast, in two cases.

    Depthwise filters are slow in bfloat16. And where a stride passes over a map that is one cell
    wide, oneDNN returns uninitialised memory as the filters' gradient.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Convolve, and return a tensor of the input's type."""
        if self.groups == 1 and x.shape[-1] > 1:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


def guard_convolutions(network: nn.Module) -> None:
    """Turn the affected layers into `GuardedConv2d`. Their weights and names stay as they are."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and (layer.groups > 1 or layer.stride[1] > 1):
            layer.__class__ = GuardedConv2d
