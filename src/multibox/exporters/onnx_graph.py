"""The network and its decoding as an ONNX graph."""

import onnx
import torch
from torch import Tensor, nn

from multibox.core.onnx_session import DENSE_OUTPUTS, FREE_AXES
from multibox.core.spec import Size
from multibox.exporters.graph_priors import graph_priors
from multibox.exporters.torch_onnx import graph_of
from multibox.model.branches import size_of
from multibox.model.decoding import scored_boxes
from multibox.model.network import SSD


class Decoded(nn.Module):
    """Pictures to every default box's corners and scores.

    The input is uint8 `[batch, height, width, 3]` or, if `raw`, float `[batch, 3, height, width]`.
    """

    def __init__(self, network: SSD, raw: bool) -> None:
        super().__init__()
        self.network, self.raw, self.priors = network, raw, network.priors()[None]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """`[batch, boxes, 4]` and `[batch, boxes, classes]`."""
        planes = images if self.raw else images.permute(0, 3, 1, 2).float()
        return scored_boxes(self.network(planes), self.priors, self.network.spec)


class DecodedAtAnySize(Decoded):
    """It lays out the default boxes from the maps that the heads are given."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """`[batch, boxes, 4]` and `[batch, boxes, classes]`."""
        cells: list[Size] = []
        hooks = [
            branch.loc.register_forward_pre_hook(lambda _, maps: cells.extend(map(size_of, *maps)))
            for branch in self.network.modules()
            if isinstance(branch, SSD)
        ]
        planes, spec = images.permute(0, 3, 1, 2).float(), self.network.spec
        try:
            predictions = self.network(planes)
        finally:
            for hook in hooks:
                hook.remove()
        return scored_boxes(predictions, graph_priors(spec, size_of(planes), cells)[None], spec)


def dense_graph(network: SSD, raw: bool, any_size: bool = False) -> onnx.ModelProto:
    """`Decoded` as a graph. A raw one takes a batch of 1, and the other any batch.

    With `any_size`, the height and width of the other are free too. That holds only if the network
    never turns a tensor's shape into plain numbers, so the caller must check it.
    """
    width, height = network.spec.size
    example = torch.zeros(1, 3, height, width) if raw else torch.zeros(2, height, width, 3).byte()
    axes = {} if raw else dict(enumerate(FREE_AXES if any_size else FREE_AXES[:1]))
    module = (DecodedAtAnySize if len(axes) > 1 else Decoded)(network, raw)
    rows = {0: "batch", 1: "default_boxes"} if len(axes) > 1 else axes
    return graph_of(module, example, axes, dict.fromkeys(DENSE_OUTPUTS, rows), network.spec.name)
