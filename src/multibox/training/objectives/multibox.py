"""The paper's training objective (section 2.2): matching, hard negative mining and the loss."""

import torch
from torch import Tensor
from torch.nn import functional

from multibox.core.spec import Size
from multibox.model.boxes import iou
from multibox.model.network import Predictions
from multibox.model.offsets import encode, prior_corners
from multibox.training.batches.targets import Targets
from multibox.training.objectives.base import UNMATCHED, Loss, in_crowd, matched_objects
from multibox.training.recipes import MATCH_IOU, NEGATIVES

ALPHA = 1.0
"""The weight of the localisation loss in equation 1."""


def loss(
    predictions: Predictions,
    priors: Tensor,
    targets: Targets,
    size: Size,
    match_iou: float = MATCH_IOU,
    negatives: float = NEGATIVES,
    hard_negatives: bool = True,
) -> Loss:
    """Equation 1: `L = (L_conf + alpha * L_loc) / N`, where `N` counts the matched default boxes.

    `L_loc` (equation 2) is the smooth L1 distance between the predicted offsets `l` and the
    object's offsets `g_hat`, over the positives. `L_conf` (equation 3) is the softmax cross-entropy
    of the positives' classes, and of background for the mined negatives. `Recipe` describes the
    last three arguments.
    """
    matched = match(targets, priors, match_iou)
    positive = matched != UNMATCHED
    boxes, class_id = matched_objects(matched, targets)
    n = positive.sum().clamp(min=1)

    g_hat = encode(boxes, priors)
    distance = functional.smooth_l1_loss(predictions.offsets.float(), g_hat, reduction="none")
    l_loc = (distance.sum(dim=-1) * positive).sum()

    entropy = cross_entropy(predictions.logits, class_id, positive, targets.unlabelled)
    eligible = ~positive & ~in_crowd(targets, priors)
    ranking = entropy if hard_negatives else torch.rand_like(entropy)
    negative = mine_hard_negatives(ranking, positive, eligible, negatives)
    l_conf = (entropy * (positive | negative)).sum()
    return Loss({"conf": l_conf / n, "loc": ALPHA * l_loc / n}, matched, negative, entropy)


def match(targets: Targets, priors: Tensor, match_iou: float = MATCH_IOU) -> Tensor:
    """The paper's matching strategy, as `[batch, boxes]` object indices or `UNMATCHED`.

    Every object first gets the default box that overlaps it most. Then each box that is left over
    takes its best object, if they overlap by `match_iou` or more.
    """
    overlap = iou(targets.boxes[:, :, None], prior_corners(priors))
    overlap.masked_fill_(~targets.valid[..., None], -1)
    best, matched = overlap.max(dim=1)
    matched.masked_fill_(best < match_iou, UNMATCHED)
    box, placed = _best_box_of_each_object(overlap)
    number = torch.arange(box.shape[1], device=box.device).where(placed, UNMATCHED)
    forced = torch.full_like(matched, UNMATCHED).scatter_reduce_(1, box, number, "amax")
    return forced.where(forced != UNMATCHED, matched)


def _best_box_of_each_object(overlap: Tensor) -> tuple[Tensor, Tensor]:
    """Pair the object and box that overlap most, remove both, and repeat until no object is left.

    This is that rule for a whole batch. All objects ask for their best box at once, and where two
    ask for the same one, the worse pair is struck out. `overlap` is overwritten.

    Returns:
        `[batch, objects]` box indices, and whether each object has a box.
    """
    order = torch.arange(overlap.shape[1], device=overlap.device)
    earlier = order < order[:, None]
    while True:
        best, box = overlap.max(dim=2)
        mine, theirs = best[:, :, None], best[:, None]
        stronger = (theirs > mine) | ((theirs == mine) & earlier)
        beaten = (stronger & (box[:, :, None] == box[:, None])).any(dim=2) & (best >= 0)
        if not beaten.any():
            return box, best >= 0
        overlap.scatter_(2, box[..., None], best.masked_fill(beaten, -1)[..., None])


def cross_entropy(
    logits: Tensor, class_id: Tensor, positive: Tensor, unlabelled: Tensor | None
) -> Tensor:
    """`[batch, boxes]`: `-log(c_hat)` of its object's class for a positive, and else of background.

    Where a picture is not labelled for some classes, a negative may as well be one of those.
    """
    log_c_hat = logits.float().log_softmax(dim=-1)
    slot = (class_id + 1) * positive
    entropy = -log_c_hat.take_along_dim(slot[..., None], dim=-1)[..., 0]
    if unlabelled is None:
        return entropy
    allowed = functional.pad(unlabelled, (1, 0), value=True)[:, None]
    return entropy.where(positive, -log_c_hat.masked_fill(~allowed, -torch.inf).logsumexp(dim=-1))


def mine_hard_negatives(
    entropy: Tensor, positive: Tensor, eligible: Tensor, negatives: float = NEGATIVES
) -> Tensor:
    """Per picture, the `eligible` boxes with the highest loss: `negatives` for each positive.

    A picture with no positives counts as having one, so that photos of background teach something.
    The tensors and the result are `[batch, boxes]`.
    """
    wanted = negatives * positive.sum(dim=1, keepdim=True).clamp(min=1)
    order = entropy.detach().masked_fill(~eligible, -1).argsort(dim=1, descending=True, stable=True)
    first = torch.arange(entropy.shape[1], device=entropy.device) < wanted
    return torch.zeros_like(eligible).scatter_(1, order, first) & eligible
