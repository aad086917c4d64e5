"""The two objectives: the paper's MultiBox loss, and the task-aligned one. Both use float32."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from multibox.core.spec import Scores, Size
from multibox.model.coding import decode, encode
from multibox.model.network import Raw
from multibox.training.matching import in_crowd, match_by_overlap, match_task_aligned
from multibox.training.targets import Targets

NEGATIVES_PER_POSITIVE = 3
GIOU_WEIGHT = 2.0


class Loss(NamedTuple):
    """Two scalar terms, already weighted and divided, and what they were made of.

    Attributes:
        conf: the confidence term.
        loc: the localisation term.
        matched: `[batch, boxes]` object indices, or -1.
        negative: `[batch, boxes]`, the boxes that were taught as background.
        box_conf: `[batch, boxes]`, each box's confidence loss before any was left out.
    """

    conf: Tensor
    loc: Tensor
    matched: Tensor
    negative: Tensor
    box_conf: Tensor


def mine_hard_negatives(loss: Tensor, positive: Tensor, eligible: Tensor) -> Tensor:
    """Per picture, the `eligible` boxes with the highest loss: three for each positive.

    A picture with no positives gives three, so that photos of background teach something.
    All arguments and the result are `[batch, boxes]`.
    """
    wanted = NEGATIVES_PER_POSITIVE * positive.sum(dim=1, keepdim=True).clamp(min=1)
    order = loss.detach().masked_fill(~eligible, -1).argsort(dim=1, descending=True, stable=True)
    first = torch.arange(loss.shape[1], device=loss.device) < wanted
    return torch.zeros_like(eligible).scatter_(1, order, first) & eligible


def multibox_loss(raw: Raw, priors: Tensor, targets: Targets, size: Size) -> Loss:
    """The paper's equations 1 to 3: softmax and smooth L1, over the number of matched boxes."""
    matched = match_by_overlap(targets, priors)
    positive = matched >= 0
    boxes, class_id = _objects_of(matched, targets)
    slot = (class_id + 1) * positive
    conf = -raw.logits.float().log_softmax(dim=-1).take_along_dim(slot[..., None], dim=-1)[..., 0]
    negative = mine_hard_negatives(conf, positive, ~positive & ~in_crowd(targets, priors))
    loc = functional.smooth_l1_loss(raw.offsets.float(), encode(boxes, priors), reduction="none")
    count = positive.sum().clamp(min=1)
    return Loss(
        (conf * (positive | negative)).sum() / count,
        (loc.sum(dim=-1) * positive).sum() / count,
        matched,
        negative,
        conf,
    )


def task_aligned_loss(raw: Raw, priors: Tensor, targets: Targets, size: Size) -> Loss:
    """Quality focal loss (Li et al., 2020) and GIoU loss, over the sum of the target scores.

    Nothing is mined: every box counts, and the focal weight silences the easy ones.
    """
    logits, predicted = raw.logits.float(), decode(raw.offsets.float(), priors)
    scores = logits.sigmoid()
    matched, quality = match_task_aligned(targets, priors, predicted, scores, size)
    positive = matched >= 0
    boxes, class_id = _objects_of(matched, targets)
    wanted = torch.zeros_like(logits).scatter_(2, class_id[..., None], quality[..., None])
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    conf = (entropy * (scores - wanted).square()).sum(dim=-1)
    negative = ~positive & ~in_crowd(targets, priors)
    loc = generalized_box_iou_loss(predicted[positive], boxes[positive]) * quality[positive]
    total = quality.sum().clamp(min=1)
    return Loss(
        (conf * (positive | negative)).sum() / total,
        GIOU_WEIGHT * loc.sum() / total,
        matched,
        negative,
        conf,
    )


OBJECTIVES: dict[Scores, Callable[[Raw, Tensor, Targets, Size], Loss]] = {
    "softmax": multibox_loss,
    "sigmoid": task_aligned_loss,
}
"""The objective that trains each type of score."""


def _objects_of(matched: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    index = matched.clamp(min=0)
    return targets.boxes.take_along_dim(index[..., None], dim=1), targets.class_id.gather(1, index)
