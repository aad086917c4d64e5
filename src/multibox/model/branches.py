"""How the branches of a model run side by side: each at its own size, with its own classes."""

from collections.abc import Sequence
from itertools import chain
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from multibox.core.spec import ModelSpec, Size, largest_size
from multibox.model.heads import class_log_odds
from multibox.model.network import SSD, Predictions, size_of

NEVER = -1e4
"""Log-odds whose score is exactly 0."""


class BranchedSSD(SSD):
    """A model that was trained with `keep`. It is its newest branch, and `kept` holds the others.

    The boxes of all branches follow one another in the output.
    """

    def __init__(self, spec: ModelSpec) -> None:
        newest, *kept = spec.branches
        super().__init__(newest)
        self.spec = spec
        self.kept = nn.ModuleList(SSD(branch) for branch in kept)

    def forward(self, images: Tensor) -> Predictions:
        """Run each branch on the images at its own size."""
        networks, branches = (super().forward, *self.kept), self.spec.branches
        inputs = (_branch_input(images, self.spec, branch) for branch in branches)
        outputs = (network(x) for network, x in zip(networks, inputs, strict=True))
        offsets, logits = zip(*outputs, strict=True)
        return Predictions(torch.cat(offsets, dim=1), join_logits(logits, branches))

    def map_sizes(self, size: Size | None = None) -> list[Size]:
        """Return each feature map's width and height, branch after branch."""
        newest, *others = self.spec.branches_at(size)
        kept = (cast(SSD, ssd).map_sizes(b.size) for ssd, b in zip(self.kept, others, strict=True))
        return [*super().map_sizes(newest.size), *chain.from_iterable(kept)]


def branch_size(spec: ModelSpec, branch: ModelSpec, size: Size) -> Size:
    """Return the size that one branch sees of an input, in arithmetic that can be traced."""
    largest_sides = largest_size(spec.branches or (spec,))
    width, height = (
        side if own == largest else (own * side + largest - 1) // largest
        for side, own, largest in zip(size, branch.size, largest_sides, strict=True)
    )
    return width, height


def _branch_input(images: Tensor, spec: ModelSpec, branch: ModelSpec) -> Tensor:
    """Resize images to the size at which one of `spec.branches` sees them."""
    largest = largest_size(spec.branches)
    if branch.size == largest:
        return images
    size = branch_size(spec, branch, size_of(images))
    return shrink(images, size, shrink_blocks(largest, branch.size))


def shrink(images: Tensor, size: Size, blocks: Size | None = None) -> Tensor:
    """Resize a batch of images to a smaller size.

    ONNX's opset 17 cannot filter as it resizes. Where a side shrinks by a large factor, the
    pictures are therefore resized to a multiple of `size`, and then averaged in `blocks`.
    """
    across, down = blocks or shrink_blocks(size_of(images), size)
    images = functional.interpolate(images, (size[1] * down, size[0] * across), mode="bilinear")
    return images if across == down == 1 else functional.avg_pool2d(images, (down, across))


def shrink_blocks(large: Size, small: Size) -> Size:
    """Return the width and height of the blocks that `shrink` averages between these sizes."""
    across, down = (max(round(a / b), 1) for a, b in zip(large, small, strict=True))
    return across, down


def join_logits(logits: Sequence[Tensor], branches: Sequence[ModelSpec]) -> Tensor:
    """Join the branches' reported scores, as log-odds of `[batch, all boxes, all classes]`.

    A branch's boxes score 0 for the classes of the other branches.
    """
    owner = np.repeat(np.arange(len(branches)), [len(branch.classes) for branch in branches])
    blocks = []
    for number, (own, branch) in enumerate(zip(logits, branches, strict=True)):
        log_odds = class_log_odds(own, branch)
        # Padding would do the same as this product, but exports to a graph with unknown shapes.
        placing = log_odds.new_tensor(np.eye(len(owner))[owner == number])
        blocks.append(log_odds @ placing + log_odds.new_tensor(NEVER * (owner != number)))
    return torch.cat(blocks, dim=1)
