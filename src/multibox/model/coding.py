"""Boxes as offsets from prior boxes (the paper's equation 2), and their overlap.

Boxes are `xyxy` and priors are the 8 numbers of `prior_boxes`, all as fractions of the input.
Every function broadcasts over leading dimensions.
"""

import torch
from torch import Tensor

MAX_LOG_GROWTH = 8.0
"""Keeps `exp` finite on an untrained network's offsets."""


def corners(centre: Tensor, size: Tensor) -> Tensor:
    """Two `[..., 2]` to `[..., 4]`."""
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def prior_corners(priors: Tensor) -> Tensor:
    """`[..., 8]` to `[..., 4]`."""
    return corners(priors[..., :2], priors[..., 2:4])


def encode(boxes: Tensor, priors: Tensor) -> Tensor:
    """The offsets that move each prior onto its box."""
    centre = (boxes[..., :2] + boxes[..., 2:]) / 2
    size = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-8)
    shift = (centre - priors[..., :2]) / priors[..., 2:4]
    return torch.cat([shift, torch.log(size / priors[..., 2:4])], dim=-1) / priors[..., 4:]


def decode(offsets: Tensor, priors: Tensor) -> Tensor:
    """The inverse of `encode`."""
    scaled = offsets * priors[..., 4:]
    centre = priors[..., :2] + scaled[..., :2] * priors[..., 2:4]
    return corners(centre, priors[..., 2:4] * scaled[..., 2:].clamp(max=MAX_LOG_GROWTH).exp())


def intersection_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Two `[..., 4]` to two areas `[...]`. The union is never 0."""
    # One coordinate at a time: reducing over a last axis of length 2 is several times slower.
    ax0, ay0, ax1, ay1 = a.movedim(-1, 0).contiguous()
    bx0, by0, bx1, by1 = b.movedim(-1, 0).contiguous()
    width = (torch.minimum(ax1, bx1) - torch.maximum(ax0, bx0)).clamp(min=0)
    height = (torch.minimum(ay1, by1) - torch.maximum(ay0, by0)).clamp(min=0)
    shared = width * height
    union = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - shared
    return shared, union.clamp(min=1e-12)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """The Jaccard overlap of two `[..., 4]`. Add axes to compare all pairs."""
    shared, union = intersection_and_union(a, b)
    return shared / union
