"""Per-class non-maximum suppression, for a whole batch at once (the paper's section 3.7)."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from multibox.core.detections import PaddedDetections
from multibox.core.spec import NMSSpec

GROWTH = 8
"""NMS first tries this many candidates for each box that it may keep, then this many times more."""


def candidates(scores: Tensor, spec: NMSSpec) -> Tensor:
    """Which of `[batch, boxes, classes]` scores are high enough to enter NMS."""
    passed = scores > spec.min_score
    if spec.candidates_per_class is None or spec.candidates_per_class >= scores.shape[1]:
        return passed
    best = scores.topk(spec.candidates_per_class, dim=1, sorted=False).indices
    return passed & torch.zeros_like(passed).scatter_(1, best, True)


def non_max_suppression(boxes: Tensor, scores: Tensor, spec: NMSSpec) -> PaddedDetections[Tensor]:
    """From `[batch, boxes, 4]` corners and `[batch, boxes, classes]` scores.

    A lower score suppresses no higher one. So once a picture's best candidates leave
    `max_detections` boxes, its others cannot change the result, and are not compared.
    """
    passed, tried = (scores > spec.min_score).sum((1, 2)), GROWTH * spec.max_detections
    while tried < passed.max():
        lowest = scores.flatten(1).topk(tried, sorted=False).values.amin(1)
        kept = _suppress(boxes, scores.masked_fill(scores < lowest[:, None, None], 0), spec)
        if ((kept.counts == spec.max_detections) | (passed <= tried)).all():
            return kept
        tried *= GROWTH
    return _suppress(boxes, scores, spec)


def _suppress(boxes: Tensor, scores: Tensor, spec: NMSSpec) -> PaddedDetections[Tensor]:
    batch, _, classes = scores.shape
    image, box, class_id = candidates(scores, spec).nonzero(as_tuple=True)
    corners, score = boxes[image, box], scores[image, box, class_id]
    keep = batched_nms(corners, score, image * classes + class_id, spec.iou)

    keep = keep[image[keep].argsort(stable=True)]
    counts = torch.bincount(image[keep], minlength=batch)
    rank = torch.arange(len(keep), device=keep.device) - (counts.cumsum(0) - counts)[image[keep]]
    keep, rank = keep[rank < spec.max_detections], rank[rank < spec.max_detections]

    def padded(values: Tensor) -> Tensor:
        table = values.new_zeros(batch, spec.max_detections, *values.shape[1:])
        return table.index_put_((image[keep], rank), values[keep])

    counts = counts.clamp(max=spec.max_detections)
    return PaddedDetections(padded(corners), padded(score), padded(class_id), counts)
