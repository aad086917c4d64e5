"""Boxes as offsets from prior boxes (the paper's equation 2).

Boxes are `xyxy` and priors are the 8 numbers of `prior_boxes`, all as fractions of the input.
Every function broadcasts over leading dimensions.
"""

import torch
from torch import Tensor

from multibox.model.boxes import corners
from multibox.model.priors import CENTRE, SIZE, VARIANCES

MAX_LOG_GROWTH = 8.0
"""Keeps `exp` finite on an untrained network's offsets."""


def prior_corners(priors: Tensor) -> Tensor:
    """Convert `[..., 8]` prior boxes to `[..., 4]` corners."""
    return corners(priors[..., CENTRE], priors[..., SIZE])


def encode(boxes: Tensor, priors: Tensor) -> Tensor:
    """Return the offsets that move each default box `d` onto its object `g`.

    They are `(g_centre - d_centre) / d_size` and `log(g_size / d_size)`, each over its variance.
    """
    low, high = boxes.chunk(2, dim=-1)
    g_centre, g_size = (low + high) / 2, (high - low).clamp(min=1e-8)
    d_centre, d_size = priors[..., CENTRE], priors[..., SIZE]
    offsets = torch.cat([(g_centre - d_centre) / d_size, torch.log(g_size / d_size)], dim=-1)
    return offsets / priors[..., VARIANCES]


def decode(offsets: Tensor, priors: Tensor) -> Tensor:
    """Apply offsets to their prior boxes, and return corners. This is the inverse of `encode`."""
    scaled = offsets * priors[..., VARIANCES]
    d_centre, d_size = priors[..., CENTRE], priors[..., SIZE]
    growth = scaled[..., SIZE].clamp(max=MAX_LOG_GROWTH).exp()
    return corners(d_centre + scaled[..., CENTRE] * d_size, d_size * growth)
