"""Rounds filters to whole steps while keeping their outputs (GPTQ: Frantar et al., 2022).

Rounding each weight to its nearest step costs a small network about 0.02 of mAP. Here the
weights are rounded one input at a time, and those still free make up for the error so far.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from multibox.detections import Array

PATCHES_PER_MAP = 128
MAX_INPUTS = 1024
"""The work grows as the cube of this. Wider filters, as in VGG, take their nearest steps."""
DAMPING = 0.01
"""Keeps the fit from leaning on inputs that the few pictures hardly vary."""


def round_to_grid(filters: Tensor, gram: Tensor, steps: int) -> Tensor:
    """`filters` is `[groups, outputs, inputs]`, and `gram` sums `x @ x.T` over groups' inputs."""
    damping = DAMPING * gram.diagonal(0, 1, 2).mean(dim=1)[:, None, None] + 1e-12
    # A plain inverse would magnify the rounding that leaves `gram` not quite symmetric.
    damped = gram.double() + damping * torch.eye(gram.shape[-1])
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(damped))
    shares = torch.linalg.cholesky(inverse, upper=True).float()
    step = filters.abs().amax(dim=-1, keepdim=True).clamp(min=1e-20) / steps
    exact = filters / step
    # The largest weight must not move, since the step is worked out from it again.
    pinned, units = exact.abs() == exact.abs().amax(dim=-1, keepdim=True), exact.clone()
    for i in range(filters.shape[-1]):
        rounded = torch.where(pinned[..., i], exact[..., i], units[..., i]).round()
        error = (units[..., i] - rounded.clamp(-steps, steps)) / shares[:, i, i, None]
        units[..., i:].addcmul_(error[..., None], shares[:, None, i, i:], value=-1)
    return units.round() * step


def input_gram(x: Array, filters: Sequence[int], dilation: Sequence[int]) -> Array:
    """`round_to_grid`'s `gram`, from some patches of `x` for filters of this shape."""
    kernel, spacing = (filters[2], filters[3]), (dilation[0], dilation[1])
    reach = spacing[0] * (kernel[0] // 2), spacing[1] * (kernel[1] // 2)
    stride = math.ceil(math.sqrt(x[0, 0].size / PATCHES_PER_MAP))
    patches = functional.unfold(torch.from_numpy(x), kernel, spacing, reach, stride)
    patches = patches.reshape(x.shape[1] // filters[1], -1, patches.shape[-1])
    return patches.bmm(patches.mT).numpy()
