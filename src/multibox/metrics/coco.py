"""Average precision as COCO defines it, computed by faster-coco-eval."""

from collections.abc import Sequence

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from multibox.core.boxes import Floats, xyxy_to_xywh
from multibox.core.detections import Detections
from multibox.data.dataset import Sample
from multibox.data.formats.coco import document, image_ids

MAX_DETECTIONS = 100
"""For each picture and class. It rises where a picture has more objects of one class than that."""


def coco_precision(
    samples: Sequence[Sample], found: Sequence[Detections], classes: Sequence[str]
) -> dict[int, Floats]:
    """For each class id with objects, its AP at the ten IoU thresholds from 0.5 to 0.95."""
    # Equal scores are ranked by image id, so the order of the source's ids is kept.
    ids = np.argsort(np.argsort(np.array(image_ids(samples)))).tolist()
    content = document(samples, classes, range(len(classes)), ids)
    results = [
        {"image_id": image, "category_id": class_id, "bbox": box, "score": score}
        for image, each in zip(ids, found, strict=True)
        for box, class_id, score in zip(
            xyxy_to_xywh(each.xyxy.astype(np.float64)).tolist(),
            each.class_id.tolist(),
            each.confidence.tolist(),
            strict=True,
        )
    ]
    scored = np.unique(np.concatenate([s.class_id[~s.crowd] for s in samples])).tolist()
    if not results or not scored:
        return {class_id: np.zeros(10) for class_id in scored}

    truth = COCO(content)
    evaluation = COCOeval_faster(truth, truth.loadRes(results), "bbox")
    fullest = max(int(np.bincount(sample.class_id, minlength=1).max()) for sample in samples)
    evaluation.params.maxDets = [MAX_DETECTIONS if fullest <= MAX_DETECTIONS else 2 * fullest]
    evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, 1e10]], ["all"]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0].mean(axis=1)
    return {class_id: precision[:, class_id] for class_id in scored}
