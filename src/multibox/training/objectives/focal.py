"""Quality focal loss (Li et al., "Generalized Focal Loss", 2020)."""

from typing import Any

import torch
from torch import Tensor

CACHED_LOGITS = 200_000
"""A CPU works through about this many logits at a time, so that they stay in its cache."""


class QualityFocalLoss(torch.autograd.Function):
    """Each box's sum over classes of `(score - target)^2 * cross_entropy(score, target)`.

    The target is `quality` for the box's `class_id`, and 0 for every other class. Those zeros are
    left out for the classes that are `unlabelled` in the box's picture.

    The gradient is written by hand because there is a term for every box and class. With 80
    classes, autograd's temporary tensors took a tenth of a training step on a CPU.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, class_id: Tensor, quality: Tensor, unlabelled: Tensor | None
    ) -> Tensor:
        """`[batch, boxes]`, from `[batch, boxes, classes]` logits and `[batch, boxes]` targets."""
        loss, gradient = torch.empty_like(quality), torch.empty_like(logits)
        step = max(CACHED_LOGITS // logits[0].numel(), 1) if logits.is_cpu else len(logits)
        for rows in (slice(start, start + step) for start in range(0, len(logits), step)):
            x, own, target = logits[rows], class_id[rows, :, None], quality[rows, :, None]
            terms, slopes = _focal_terms(x, None)
            if unlabelled is not None and (not logits.is_cpu or unlabelled[rows].any()):
                taught = (~unlabelled[rows, None]).float()
                terms, slopes = terms.mul_(taught), slopes.mul_(taught)
            own_terms, own_slopes = _focal_terms(x.gather(2, own), target)
            terms.scatter_(2, own, own_terms.where(target > 0, terms.gather(2, own)))
            slopes.scatter_(2, own, own_slopes.where(target > 0, slopes.gather(2, own)))
            loss[rows], gradient[rows] = terms.sum(dim=-1), slopes
        ctx.save_for_backward(gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, None, None, None]:
        """Only the logits have a gradient."""
        return ctx.saved_tensors[0] * outer[0][..., None], None, None, None


def _focal_terms(logits: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor]:
    """The quality focal loss of each logit, and its derivative. No target means a target of 0."""
    # The floor keeps the logarithm finite and the squares clear of slow denormal numbers.
    x = logits.clamp(min=-20)
    score = x.sigmoid()
    error = score if target is None else score - target
    entropy = (x if target is None else x * (1 - target)).sub_(score.log())
    weighted = entropy.mul_(error)
    spread = torch.addcmul(score, score, score, value=-1)
    return weighted * error, error.pow(3).addcmul_(weighted, spread, value=2)
