"""Average precision as COCO defines it.

The figures are those of pycocotools. Its table of every detection against every object would take
gigabytes for a crowded picture, so only the pairs that overlap are kept here.
"""

from collections.abc import Sequence

import numpy as np

from multibox.core.boxes import Bools, Floats
from multibox.data.dataset import Sample
from multibox.data.formats.coco import image_ids
from multibox.detections import Detections
from multibox.metrics.voc import Curve, overlaps, share_in_crowd

IOUS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
MAX_DETECTIONS = 100
"""The limit for each picture and class. It rises if a picture has more objects of one class."""


def coco_precision(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[int, Floats]:
    """Return the AP at each of the ten `IOUS`, for each class id that has objects."""
    max_objects = max(int(np.bincount(sample.class_id, minlength=1).max()) for sample in samples)
    limit = MAX_DETECTIONS if max_objects <= MAX_DETECTIONS else 2 * max_objects
    # Equal scores are ranked by image id.
    pictures = [
        (samples[i], _most_confident(found[i], limit)) for i in np.argsort(image_ids(samples))
    ]
    right = np.hstack([_matched(*pair) for pair in pictures])
    counts = right | (np.concatenate([share_in_crowd(*pair) for pair in pictures]) < IOUS[:, None])
    confidence = np.concatenate([each.confidence for _, each in pictures])
    class_id = np.concatenate([each.class_id for _, each in pictures])
    order = np.argsort(-confidence, kind="stable")
    labelled = np.concatenate(
        [s.class_id[~(s.crowd | np.isin(s.class_id, s.unlabelled))] for s in samples]
    )
    result = {}
    for number, objects in zip(*np.unique(labelled, return_counts=True), strict=True):
        own = order[class_id[order] == number]
        ranked = (own[counts[level, own]] for level in range(len(IOUS)))
        curves = (
            Curve.of(objects, confidence[rows], right[level, rows])
            for level, rows in enumerate(ranked)
        )
        result[int(number)] = np.array([curve.precision_at(RECALLS).mean() for curve in curves])
    return result


def _most_confident(found: Detections, limit: int) -> Detections:
    """Keep up to `limit` boxes of each class, sorted by class and then by falling score."""
    found = found[np.lexsort((-found.confidence, found.class_id))]
    return found[np.arange(len(found)) - np.searchsorted(found.class_id, found.class_id) < limit]


def _matched(sample: Sample, found: Detections) -> Bools:
    """Return `[IOUS, detections]` hits. Each box in turn takes the free object of best IoU."""
    pairs = overlaps(sample, found, IOUS[0])
    order = np.lexsort((-pairs.object, -pairs.iou, pairs.detection))
    order = order[(found.class_id[pairs.detection] == sample.class_id[pairs.object])[order]]
    candidates = list(zip(*(column[order].tolist() for column in pairs), strict=True))
    right = np.zeros((len(IOUS), len(found)), bool)
    for matched, min_iou in zip(right, IOUS.tolist(), strict=True):
        taken = set()
        for row, index, iou in candidates:
            if iou >= min_iou and index not in taken and not matched[row]:
                matched[row] = True
                taken.add(index)
    return right
