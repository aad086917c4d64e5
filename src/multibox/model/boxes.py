"""The geometry of `xyxy` boxes in torch. Every function broadcasts over leading dimensions."""

import torch
from torch import Tensor


def corners(centre: Tensor, size: Tensor) -> Tensor:
    """Convert centres and sizes, each `[..., 2]`, to `[..., 4]` corners."""
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU (Jaccard overlap) of two `[..., 4]`. Add axes to compare all pairs."""
    return torch.div(*_intersection_and_union(a, b))


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return IoU less the share of the enclosing box that neither covers (Rezatofighi, 2019)."""
    intersection, union = _intersection_and_union(a, b)
    sides = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    hull = (sides[..., 0] * sides[..., 1]).clamp(min=1e-12)
    return intersection / union - (hull - union) / hull


def _intersection_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    # One coordinate at a time: reducing over a last axis of length 2 is several times slower.
    ax0, ay0, ax1, ay1 = a.movedim(-1, 0).contiguous()
    bx0, by0, bx1, by1 = b.movedim(-1, 0).contiguous()
    width = (torch.minimum(ax1, bx1) - torch.maximum(ax0, bx0)).clamp(min=0)
    height = (torch.minimum(ay1, by1) - torch.maximum(ay0, by0)).clamp(min=0)
    shared = width * height
    union = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - shared
    return shared, union.clamp(min=1e-12)


def covers(boxes: Tensor, points: Tensor) -> Tensor:
    """Return whether `[..., 4]` boxes contain `[..., 2]` points."""
    x, y = points.movedim(-1, 0).contiguous().unbind()
    x0, y0, x1, y1 = boxes.unbind(-1)
    return (x > x0) & (x < x1) & (y > y0) & (y < y1)
