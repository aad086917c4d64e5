"""From a network's raw output to scored boxes."""

import torch
from torch import Tensor

from multibox.core.spec import ModelSpec
from multibox.model.coding import decode
from multibox.model.network import Raw


def probabilities(logits: Tensor, spec: ModelSpec) -> Tensor:
    """A score for every slot, background included where there is one."""
    return logits.float().softmax(dim=-1) if spec.scores == "softmax" else logits.float().sigmoid()


def scored_boxes(raw: Raw, priors: Tensor, spec: ModelSpec) -> tuple[Tensor, Tensor]:
    """Corners `[batch, boxes, 4]` from 0 to 1, and scores `[batch, boxes, classes]`."""
    boxes = decode(raw.offsets.float(), priors).clamp(0, 1)
    return boxes, probabilities(raw.logits, spec)[..., spec.class_slots]


def concatenated_output(raw: Raw, priors: Tensor, spec: ModelSpec) -> Tensor:
    """`[batch, boxes, slots + 4 + 8]`: scores, offsets and prior boxes side by side, for study."""
    repeated = priors.expand(len(raw.offsets), -1, -1)
    return torch.cat([probabilities(raw.logits, spec), raw.offsets, repeated], dim=-1)
