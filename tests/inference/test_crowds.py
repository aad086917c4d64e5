"""A runtime's own NMS has limits and one IoU. A Detector's results do not depend on them."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torchvision.ops import batched_nms

from multibox import Detector, MultiboxError
from multibox.core.spec import NMSSpec
from multibox.detections import PaddedDetections
from multibox.inference import detector as module
from multibox.model.nms import non_max_suppression
from multibox.model.weights.locate import SAMPLE_PHOTO

PICTURE = np.zeros((100, 100, 3), np.uint8)
USUAL = NMSSpec(iou=0.5, candidates_per_class=None, max_detections=300)


class Crowd:
    """A runtime that sees 900 small boxes of two classes, and scores the first `objects` highly."""

    name, batch = "made up", 2

    def __init__(self, nms, objects):
        manifest, rng = Detector(device="cpu").manifest, np.random.default_rng(0)
        spec = replace(manifest.spec, nms=nms, classes=("a", "b"))
        self.manifest = replace(manifest, spec=spec)
        corner = rng.uniform(0, 0.95, (900, 2))
        self.boxes = torch.tensor(np.c_[corner, corner + 0.05]).float()
        self.scores = torch.tensor(rng.uniform(0.02, 0.3, (900, 2))).float()
        self.scores[:objects, 0] += 0.6

    def dense(self, pixels):
        return [np.stack([each.numpy()] * len(pixels)) for each in (self.boxes, self.scores)]

    def run(self, pixels, min_score):
        nms = replace(self.manifest.spec.nms, min_score=min_score)
        kept = non_max_suppression(*map(torch.tensor, self.dense(pixels)), nms)
        return PaddedDetections(*(field.numpy() for field in kept))

    def expected(self, score, iou=0.5):
        row, column = (self.scores > score).nonzero(as_tuple=True)
        scores = self.scores[row, column]
        return scores[batched_nms(self.boxes[row], scores, column, iou)].tolist()


@pytest.mark.parametrize("nms", [USUAL, replace(USUAL, candidates_per_class=50)])
@pytest.mark.parametrize("objects", [100, 700])
@pytest.mark.parametrize("iou", [None, 0.1, 0.9])
def test_every_box_over_the_threshold_is_reported(nms, objects, iou):
    crowd = Crowd(nms, objects)
    for found in Detector(crowd, score=0.5, iou=iou)([PICTURE] * 2):
        assert found.confidence.tolist() == crowd.expected(0.5, iou or 0.5)


def test_a_crowd_of_one_class_does_not_push_out_another():
    crowd = Crowd(USUAL, 900)
    found = Detector(crowd, score=0.25, classes="b")(PICTURE)
    assert found.confidence.tolist() == [each for each in crowd.expected(0.25) if each < 0.5] != []


def test_scoring_keeps_the_usual_limit_unless_there_are_many_objects():
    few, many = Crowd(USUAL, 100), Crowd(USUAL, 700)
    for crowd, labelled, limit in (few, 100, 300), (few, 400, 800), (many, 0, None):
        found = Detector(crowd).for_scoring(labelled)(PICTURE)
        limit = limit or 2 * len(crowd.expected(0.4))
        assert found.confidence.tolist() == crowd.expected(0.01)[:limit]


def test_too_many_candidates_are_refused(monkeypatch):
    monkeypatch.setattr(module, "MAX_CANDIDATES", 500)
    with pytest.raises(MultiboxError, match="limit of 500"):
        Detector(Crowd(USUAL, 700))(PICTURE)


def test_a_stored_graph_gives_more_boxes_than_its_outputs_have_rows():
    detector = Detector(device="cpu")
    capped = detector.for_scoring()(SAMPLE_PHOTO)
    more = detector(SAMPLE_PHOTO, score=float(capped.confidence[-1]) / 2)
    assert len(more) > len(capped) == detector.manifest.spec.nms.max_detections
    np.testing.assert_allclose(more.confidence[: len(capped)], capped.confidence, rtol=1e-3)
    np.testing.assert_allclose(more.xyxy[0], capped.xyxy[0], atol=0.01)


def test_what_a_notebook_prints_is_short():
    detector = Detector(Crowd(USUAL, 3))
    assert repr(detector(PICTURE)) == "<Detections: 3 a>"
    assert "2 classes" in repr(detector) and len(repr(detector)) < 100
