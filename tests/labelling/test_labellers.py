import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from labelling.colours import LEFT, RIGHT, photo

import multibox
from multibox import Detector, MultiboxError, load_dataset
from multibox.detections import Detections
from multibox.labelling.editing import open_draft
from multibox.labelling.labellers import TrainedLabeller
from multibox.model.weights.locate import SAMPLE_PHOTO


@pytest.fixture
def detector(monkeypatch):
    """`lite` sees a dog that may be a cat, and perhaps a person."""

    def run(self, inputs, score=None):
        ids = np.array([self.classes.index(name) for name in ("dog", "cat", "person")])
        xyxy, scores = np.array([LEFT, LEFT, RIGHT], float), np.array([0.9, 0.8, 0.25])
        found = Detections(xyxy, scores, ids, self.classes)
        return [found[scores > (score or 0.5)] for _ in inputs]

    photo("a.png")
    monkeypatch.setattr(Detector, "run", run)


def test_a_multibox_model_gives_one_class_for_an_object(detector, cli):
    code, out, _ = cli("label", "photos", "-m", "lite", "--score", 0.4)
    assert code == 0 and "1 labelled, 0 empty, 0 unsure" in out
    picture = open_draft("draft").read("a")
    boxes = [(box.label, box.xyxy, box.score, box.doubt) for box in picture.boxes]
    assert boxes == [("dog", LEFT, 0.9, False), ("person", RIGHT, 0.25, True)]
    assert (picture.state, picture.labeller) == ("model", "lite")


def test_the_models_own_thresholds_are_the_default(detector):
    model = Detector(score={"dog": 0.95})
    labeller = TrainedLabeller(model, ["Dog", "cat"])
    assert labeller.thresholds.of(labeller.classes) == [0.95, model.score]
    assert [box.label for box in labeller.suggest(Path("photos/a.png"))] == ["cat"]


def test_a_draft_keeps_its_own_classes(detector, caplog):
    open_draft("photos", "Cat,flange")
    draft = multibox.label("photos", model="lite")
    assert (draft.folder, draft.classes) == (Path("draft"), {"Cat": (1, 0), "flange": (0, 0)})
    assert "does not know 'flange'" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "lite", "classes": "flange"}, "lite has no class 'flange'"),
        ({"model": "photos/none"}, "no such model"),
        ({"model": "runs/none"}, "no such model"),
        ({}, "name what to look for"),
    ],
)
def test_mistakes_are_named(detector, options, message):
    with pytest.raises(MultiboxError, match=message):
        multibox.label("photos", **options)
    assert not Path("draft").exists()


def test_saved_labels_give_an_object_one_class_and_are_a_models(detector):
    multibox.detect("photos", detector=Detector(), out="out", save_labels="coco")
    dataset = load_dataset("out/dataset")
    [sample] = dataset.samples
    assert ([dataset.classes[i] for i in sample.class_id], sample.model_labelled) == (["dog"], True)


def test_labelling_with_a_multibox_model_needs_no_torch():
    code = (
        "import sys, multibox; sys.modules['torch'] = None; "
        "assert multibox.label(sys.argv[1], model='lite').labelled"
    )
    subprocess.run([sys.executable, "-c", code, SAMPLE_PHOTO], check=True)
