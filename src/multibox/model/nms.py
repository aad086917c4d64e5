"""Per-class non-maximum suppression (the paper's section 3.7)."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from multibox.core.spec import NMSSpec
from multibox.detections import PaddedDetections

GROWTH = 8
"""NMS first tries this many candidates for each box that it may keep, then this many times more."""


def candidates(scores: Tensor, spec: NMSSpec) -> Tensor:
    """Mark the `[batch, boxes, classes]` scores that are high enough to enter NMS."""
    passed = scores > spec.min_score
    if spec.candidates_per_class is None or spec.candidates_per_class >= scores.shape[1]:
        return passed
    best = scores.topk(spec.candidates_per_class, dim=1, sorted=False).indices
    return passed & torch.zeros_like(passed).scatter_(1, best, True)


def non_max_suppression(boxes: Tensor, scores: Tensor, spec: NMSSpec) -> PaddedDetections[Tensor]:
    """Run per-class NMS on `[batch, boxes, 4]` corners and `[batch, boxes, classes]` scores.

    Each image gets a call of its own. Given a whole batch, torchvision would leave its one GPU
    kernel for a Python loop over every image and class.
    """
    images = zip(boxes, scores, candidates(scores, spec), strict=True)
    kept = [_suppress(*image, spec) for image in images]
    counts = [len(corners) for corners, _, _ in kept]

    def padded(field: tuple[Tensor, ...]) -> Tensor:
        table = field[0].new_zeros(len(field), spec.max_detections, *field[0].shape[1:])
        for row, values in zip(table, field, strict=True):
            row[: len(values)] = values
        return table

    corners, confidence, class_id = map(padded, zip(*kept, strict=True))
    return PaddedDetections(corners, confidence, class_id, class_id.new_tensor(counts))


def _suppress(
    boxes: Tensor, scores: Tensor, passed: Tensor, spec: NMSSpec
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the corners, scores and classes that NMS keeps in one image, the best first.

    A lower score suppresses no higher one. So once the best candidates leave `max_detections`
    boxes, the others cannot change the result, and are not compared.
    """
    box, class_id = passed.nonzero(as_tuple=True)
    score, tried = scores[box, class_id], spec.max_detections
    while True:
        tried = min(GROWTH * tried, len(score))
        best = score.topk(tried, sorted=False).indices.sort().values
        keep = best[batched_nms(boxes[box[best]], score[best], class_id[best], spec.iou)]
        if len(keep) >= spec.max_detections or tried == len(score):
            keep = keep[: spec.max_detections]
            return boxes[box[keep]], score[keep], class_id[keep]
