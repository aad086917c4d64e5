"""What every objective returns, and the steps that they share."""

from typing import NamedTuple

from torch import Tensor

from multibox.model.boxes import covers
from multibox.model.priors import CENTRE
from multibox.training.batches.targets import Targets

UNMATCHED = -1


class Loss(NamedTuple):
    """The terms that training lowers the sum of, and what they were made from.

    Attributes:
        terms: scalars by name, already weighted. Each gets a column in the log and a curve.
        matched: `[batch, boxes]` object indices, or `UNMATCHED`.
        negative: `[batch, boxes]`, the boxes that were taught as background.
        box_conf: `[batch, boxes]`, each box's confidence loss before any was left out.
    """

    terms: dict[str, Tensor]
    matched: Tensor
    negative: Tensor
    box_conf: Tensor


def matched_objects(matched: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """The corners and the class of each default box's object. Unmatched boxes get any."""
    index = matched.clamp(min=0)
    return targets.boxes.take_along_dim(index[..., None], dim=1), targets.class_id.gather(1, index)


def in_crowd(targets: Targets, priors: Tensor) -> Tensor:
    """`[batch, boxes]`: the default boxes centred in a crowd, which must not count as negatives."""
    centred_in = covers(targets.boxes[:, :, None], priors[:, CENTRE])
    return (centred_in & targets.crowd[..., None]).any(dim=1)
