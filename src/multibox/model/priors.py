"""Default boxes and prior boxes (the paper's section 2.2, "Choosing scales and aspect ratios")."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_convert

from multibox.core.spec import Clip, PriorSpec, Size


def default_boxes(spec: PriorSpec, size: Size, maps: Sequence[Size]) -> list[Tensor]:
    """Each map's `[height, width, boxes, 4]`: centre and size, as fractions of the input.

    Args:
        spec: the shapes and their spacing.
        size: the input's width and height.
        maps: each map's width and height, as the network gave them.
    """
    extent = torch.tensor(size, dtype=torch.float64)
    levels = []
    for level, cells in enumerate(maps):
        step = torch.tensor(spec.step(level, size, cells), dtype=torch.float64)
        columns_rows = torch.meshgrid(*(torch.arange(n) for n in cells), indexing="xy")
        centres = (torch.stack(columns_rows, dim=-1) + 0.5) * step
        shapes = torch.tensor(spec.shapes(level, size), dtype=torch.float64) / extent
        boxes = torch.cat(torch.broadcast_tensors(centres[:, :, None], shapes), dim=-1)
        levels.append(_clip(boxes, spec.clip).float())
    return levels


def prior_boxes(spec: PriorSpec, size: Size, maps: Sequence[Size]) -> list[Tensor]:
    """Each map's `[height, width, boxes, 8]`: a default box, then its four variances."""
    variances = torch.tensor(spec.variances)
    return [
        torch.cat([boxes, variances.expand_as(boxes)], dim=-1)
        for boxes in default_boxes(spec, size, maps)
    ]


def _clip(boxes: Tensor, clip: Clip) -> Tensor:
    match clip:
        case "none":
            return boxes
        case "corners":
            corners = box_convert(boxes, "cxcywh", "xyxy").clamp(0, 1)
            return torch.as_tensor(box_convert(corners, "xyxy", "cxcywh"))
        case "size":
            return torch.cat([boxes[..., :2], boxes[..., 2:].clamp(0, 1)], dim=-1)
        case "centre-and-size":
            return boxes.clamp(0, 1)
