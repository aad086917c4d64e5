"""The modern objective: task-aligned matching, quality focal loss and GIoU loss."""

import torch
from torch import Tensor

from multibox.core.spec import Size
from multibox.model.boxes import corners, covers, generalized_iou, iou
from multibox.model.network import Predictions
from multibox.model.offsets import decode
from multibox.model.priors import CENTRE
from multibox.training.batches.targets import Targets, to_device
from multibox.training.objectives.base import UNMATCHED, Loss, in_crowd, matched_objects
from multibox.training.objectives.focal import QualityFocalLoss

GIOU_WEIGHT = 2.0
TOP_ALIGNED = 10
MIN_OBJECT_SIDE = 12
"""In pixels. A smaller object could fall between the cell centres of the finest map."""


def loss(predictions: Predictions, priors: Tensor, targets: Targets, size: Size) -> Loss:
    """Quality focal loss and GIoU loss, both over the sum of the target scores.

    Nothing is mined: every box counts, and the focal weight silences the easy ones.
    """
    logits, predicted = predictions.logits.float(), decode(predictions.offsets.float(), priors)
    matched, quality = match(targets, priors, predicted, logits, size)
    positive = matched != UNMATCHED
    negative = ~positive & ~in_crowd(targets, priors)
    boxes, class_id = matched_objects(matched, targets)
    conf = QualityFocalLoss.apply(logits, class_id, quality, targets.unlabelled)
    taught = _indices(positive)
    loc = (1 - generalized_iou(predicted[taught], boxes[taught])) * quality[taught]
    total = quality.sum().clamp(min=1)
    terms = {
        "conf": (conf * (positive | negative)).sum() / total,
        "loc": GIOU_WEIGHT * loc.sum() / total,
    }
    return Loss(terms, matched, negative, conf)


@torch.no_grad()
def match(
    targets: Targets, priors: Tensor, boxes: Tensor, logits: Tensor, size: Size
) -> tuple[Tensor, Tensor]:
    """Task-aligned matching (TOOD, Feng et al., 2021), which follows the current predictions.

    Among the default boxes centred in an object, it takes the ten with the highest
    `score^0.5 * IoU^6`. A box that several objects take goes to the one that it overlaps most.

    Args:
        targets: the objects.
        priors: `[boxes, 8]`.
        boxes: predicted corners, `[batch, boxes, 4]`.
        logits: of the predicted scores, `[batch, boxes, classes]`.
        size: the input's width and height.

    Returns:
        `[batch, boxes]` object indices or -1, and the `[batch, boxes]` score to learn. An object's
        best box learns the best IoU reached on it, and its others less, in proportion.
    """
    # Most of a batch's objects are padding, and most boxes lie outside an object. Both are skipped.
    index = targets.valid.nonzero() if targets.valid_index is None else targets.valid_index
    picture, number = index.unbind(1)
    objects, class_id = targets.boxes[picture, number], targets.class_id[picture, number]
    low, high = objects.chunk(2, dim=-1)
    min_sides = to_device(MIN_OBJECT_SIDE / torch.tensor(size), low.device)
    reach = corners((low + high) / 2, (high - low).clamp(min=min_sides))
    inside = covers(reach[:, None], priors[:, CENTRE])
    row, box = _indices(inside)
    score = logits[picture[row], box, class_id[row]].sigmoid()
    overlap = iou(objects[row], boxes[picture[row], box])
    fitness = objects.new_zeros(len(objects), len(priors))
    # The floors keep the arithmetic clear of denormal numbers, which are very slow on a CPU.
    fitness[row, box] = score.clamp(min=1e-8).sqrt() * overlap.clamp(min=1e-3).square() ** 3

    fitness, top = fitness.mul_(inside).topk(min(TOP_ALIGNED, len(priors)), dim=1, sorted=False)
    overlap = iou(objects[:, None], boxes[picture[:, None], top])
    place, number = picture[:, None] * len(priors) + top, number[:, None].expand_as(top)
    places = len(boxes) * len(priors)
    taken = _greatest_at_its_place(overlap, fitness > 0, place, places)
    taken = _greatest_at_its_place(-number, taken, place, places)
    fitness *= taken
    scale = (overlap * taken).amax(dim=1) / fitness.amax(dim=1).clamp(min=1e-30)
    matched, quality = number.new_full([places], UNMATCHED), fitness.new_zeros(places)
    matched.scatter_reduce_(0, place.flatten(), number.where(taken, UNMATCHED).flatten(), "amax")
    quality.scatter_reduce_(0, place.flatten(), (fitness * scale[:, None]).flatten(), "amax")
    return matched.view(len(boxes), -1), quality.view(len(boxes), -1)


def _indices(mask: Tensor) -> tuple[Tensor, ...]:
    """Rows and columns that include every true entry of a matrix.

    A CPU gets those alone. A GPU gets all, since computing more costs it less than counting them.
    """
    if mask.is_cpu:
        return mask.nonzero(as_tuple=True)
    rows, columns = (torch.arange(count, device=mask.device) for count in mask.shape)
    return rows[:, None], columns


def _greatest_at_its_place(value: Tensor, among: Tensor, place: Tensor, places: int) -> Tensor:
    """Which entries of `among` have the greatest `value` of those with the same `place`."""
    greatest, place = value.new_zeros(places + 1), place.where(among, places)
    greatest.scatter_reduce_(0, place.flatten(), value.flatten(), "amax", include_self=False)
    return among & (value == greatest[place])
