"""Checks an export against torch before anyone gets it, whatever its format.

The check has two parts, since NMS turns a tiny change of score into another set of boxes: all
boxes and scores against torch's, then the export's NMS against torch's on the same input.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from msgspec.structs import replace

from multibox.core.boxes import Bools, Floats, Pixels
from multibox.core.errors import MultiboxError
from multibox.core.spec import NMSSpec, Size
from multibox.detections import Array, PaddedDetections
from multibox.media.images import read_picture
from multibox.media.images.resize import resize
from multibox.model.decoding import scored_boxes
from multibox.model.network import SSD
from multibox.model.nms import non_max_suppression
from multibox.model.weights.locate import SAMPLE_PHOTO

TOLERANCE, HALF_TOLERANCE = 2e-3, 3e-2
"""On scores and on corners, which both run from 0 to 1."""
NMS_AGREEMENT = 0.95
"""An overlap that lies exactly on the threshold may fall either way."""
MIN_CANDIDATES = 100


def probe(size: Size) -> Pixels:
    """The sample photo as a batch of one, `[1, height, width, 3]`."""
    return np.stack([resize(np.asarray(read_picture(SAMPLE_PHOTO).image), size)])


@torch.no_grad()
def check_network(network: SSD, pixels: Pixels, dense: Sequence[Floats], half: bool) -> None:
    """`dense` is the corners and the scores of every default box, as the export gives them."""
    size = pixels.shape[2], pixels.shape[1]
    predictions = network(torch.from_numpy(pixels).permute(0, 3, 1, 2).float())
    expected = scored_boxes(predictions, network.priors(size), network.spec)
    gap = np.max([np.abs(a - b.numpy()).max() for a, b in zip(dense, expected, strict=True)])
    if not gap <= (HALF_TOLERANCE if half else TOLERANCE):
        raise MultiboxError(f"The export differs from torch by {gap:.2g}, so it was not kept.")


def check_nms(
    dense: Sequence[Floats], detect: Callable[[float], PaddedDetections[Array]], spec: NMSSpec
) -> None:
    """`detect` gives what the export's NMS leaves of `dense`, for a least score.

    Boxes with equal scores may be kept in either order. So the kept scores are compared with
    torch's, and each kept box must be one that has that score for that class.
    """
    boxes, scores = dense
    # A model of other classes may find nothing in the photo, and then nothing would be compared.
    min_score = min(spec.min_score, float(np.sort(scores, axis=None)[-MIN_CANDIDATES:][0]))
    by_torch = non_max_suppression(
        torch.from_numpy(boxes), torch.from_numpy(scores), replace(spec, min_score=min_score)
    )
    expected = by_torch.scores[0, : by_torch.counts[0]].numpy()
    found = detect(min_score)
    kept = [field[0, : found.counts[0]] for field in (found.boxes, found.scores, found.class_ids)]
    is_candidate = [
        0 <= class_id < scores.shape[2]
        and _close(boxes[0, _close(scores[0, :, class_id], score)], box).all(axis=1).any()
        for box, score, class_id in zip(*kept, strict=True)
    ]
    same = _close(kept[1][:, None], expected)
    agreeing = min(same.any(axis=0).sum(), same.any(axis=1).sum())
    if not all(is_candidate) or agreeing < NMS_AGREEMENT * max(same.shape):
        raise MultiboxError("The export's NMS differs from torch's, so it was not kept.")


def _close(a: Floats, b: Floats) -> Bools:
    return np.abs(a - b) < 1e-5
