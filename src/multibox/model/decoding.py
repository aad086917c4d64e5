"""Turns a network's offsets and logits into scored boxes."""

import torch
from torch import Tensor

from multibox.core.spec import ModelSpec
from multibox.model.heads import class_log_odds
from multibox.model.network import Predictions
from multibox.model.offsets import decode


def probabilities(logits: Tensor, spec: ModelSpec) -> Tensor:
    """Return the uncalibrated score of every slot, background included where there is one."""
    return logits.float().softmax(dim=-1) if spec.scores == "softmax" else logits.float().sigmoid()


def scored_boxes(
    predictions: Predictions, priors: Tensor, spec: ModelSpec
) -> tuple[Tensor, Tensor]:
    """Decode to corners `[batch, boxes, 4]` from 0 to 1 and scores `[batch, boxes, classes]`."""
    boxes = decode(predictions.offsets.float(), priors).clamp(0, 1)
    return boxes, class_scores(predictions.logits, spec)


def class_scores(logits: Tensor, spec: ModelSpec) -> Tensor:
    """Return the reported `[..., classes]` scores, calibrated if the model has been."""
    if spec.calibration is None:
        return probabilities(logits, spec)[..., spec.class_slots]
    return class_log_odds(logits, spec).sigmoid()


def concatenated_output(predictions: Predictions, priors: Tensor, spec: ModelSpec) -> Tensor:
    """Join scores, offsets and prior boxes as `[batch, boxes, slots + 4 + 8]`, for study."""
    repeated = priors.expand(len(predictions.offsets), -1, -1)
    return torch.cat(
        [probabilities(predictions.logits, spec), predictions.offsets, repeated], dim=-1
    )
