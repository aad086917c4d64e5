import pytest
import torch
from helpers import random_boxes
from torchvision.ops import box_iou

from multibox.core.spec import NMSSpec
from multibox.model.nms import non_max_suppression


def slow_nms(boxes, scores, spec):
    kept, overlap = [], box_iou(boxes, boxes)
    for class_id, column in enumerate(scores.T.tolist()):
        order = sorted(range(len(boxes)), key=lambda i: -column[i])[: spec.candidates_per_class]
        chosen = []
        for i in order:
            if column[i] > spec.min_score and all(overlap[i, j] <= spec.iou for j in chosen):
                chosen.append(i)
        kept += [(column[i], class_id, boxes[i].tolist()) for i in chosen]
    return sorted(kept, reverse=True)[: spec.max_detections]


@pytest.mark.parametrize("seed", range(12))
def test_nms_agrees_with_the_obvious_version(seed):
    torch.manual_seed(seed)
    spec = NMSSpec(0.3, (0.1, 0.9, 1.0)[seed % 3], (15, None)[seed % 2], (200, 12)[seed // 6])
    boxes, scores = random_boxes(120).view(3, 40, 4), torch.rand(3, 40, 4)
    scores[1] *= seed % 4 > 0
    assert_agrees(boxes, scores, spec)


@pytest.mark.parametrize("seed", range(6))
def test_weak_boxes_are_kept_when_the_strong_ones_are_all_one_object(seed):
    torch.manual_seed(seed)
    boxes, scores = random_boxes(360).view(3, 120, 4), torch.rand(3, 120, 2) / 2
    copies = (10, 40, 110)[seed % 3]
    boxes[0, :copies] = boxes[0, 0].clone()
    scores[0, :copies] += 0.5
    scores[2, 1:] = 0
    assert_agrees(boxes, scores, NMSSpec(0.3, 0.01, None, 3))


def assert_agrees(boxes, scores, spec):
    result = non_max_suppression(boxes, scores, spec)
    for image, count in enumerate(result.counts):
        fields = (result.scores, result.class_ids, result.boxes)
        rows = list(zip(*(field[image, :count].tolist() for field in fields), strict=True))
        assert rows == slow_nms(boxes[image], scores[image], spec)
        assert not result.scores[image, count:].any()
