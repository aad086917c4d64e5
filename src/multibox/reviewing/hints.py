"""What a model has to say about one picture's labels: missing boxes and suspected mistakes."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache

import msgspec
import numpy as np

from multibox.core.boxes import pairwise_iou
from multibox.core.progress import log
from multibox.data.dataset import Dataset, Sample
from multibox.inference.detector import Detector
from multibox.labelling.editing import DraftBox, DraftEditor, DraftPicture
from multibox.labelling.labellers import TrainedLabeller
from multibox.metrics.suspects import LOOSE_BOX, Suspect
from multibox.metrics.voc import MATCH_IOU

CACHED_PICTURES = 64


class Hint(msgspec.Struct):
    """A box that the model proposes, with its `advice` in words and any box that it `replaces`."""

    label: str
    xyxy: Sequence[float]
    score: float | None
    advice: str
    replaces: DraftBox | None = None


class Adviser:
    """Runs a model on the pictures of a draft that are looked at, one at a time.

    `find_suspects` is that of `check -m`. A model that knows none of the classes is refused.
    """

    def __init__(
        self,
        detector: Detector,
        editor: DraftEditor,
        find_suspects: Callable[[Dataset, Detector], list[Suspect]],
    ) -> None:
        self._detector, self._editor, self._find_suspects = detector, editor, find_suspects
        self._lock = threading.Lock()
        self._cached = lru_cache(CACHED_PICTURES)(self._suggest)
        if unknown := TrainedLabeller(detector, editor.classes).unknown:
            log.info("%s suggests no %s, which it does not know", detector.name, ", ".join(unknown))

    def suggest(self, name: str) -> list[DraftBox]:
        """The model's own labels and doubts for a picture."""
        with self._lock:
            return self._cached(name, tuple(self._editor.classes))

    def hints(self, picture: DraftPicture) -> list[Hint]:
        """The labels that the model suspects, and the objects that it finds with no box."""
        labels = [box for box in picture.boxes if not box.doubt]
        hints = []
        for suspect in self._suspects(picture, labels):
            if suspect.index is not None:
                found, label = suspect.found, labels[suspect.index]
                xyxy = found.xyxy.tolist() if suspect.kind == LOOSE_BOX else label.xyxy
                hints.append(Hint(found.class_name, xyxy, found.confidence, suspect.advice, label))
        taken = np.array([box.xyxy for box in picture.boxes] + [hint.xyxy for hint in hints])
        for box in self.suggest(picture.name):
            if pairwise_iou(np.array([box.xyxy]), taken.reshape(-1, 4)).max(initial=0) <= MATCH_IOU:
                advice = f"{box.label} {box.score:.2f} has no label"
                hints.append(Hint(box.label, box.xyxy, box.score, advice))
        return hints

    def _suggest(self, name: str, classes: Sequence[str]) -> list[DraftBox]:
        return TrainedLabeller(self._detector, classes).suggest(self._editor.image(name))

    def _suspects(self, picture: DraftPicture, labels: list[DraftBox]) -> list[Suspect]:
        if not labels:
            return []
        classes = list(dict.fromkeys([*self._editor.classes, *(box.label for box in labels)]))
        xyxy = np.array([box.xyxy for box in labels])
        ids = np.array([classes.index(box.label) for box in labels])
        file = self._editor.image(picture.name)
        sample = Sample.from_boxes(file, picture.name, picture.size, xyxy, ids)
        dataset = Dataset(self._editor.folder, "labelme", classes, {"train": [sample]})
        with self._lock:
            return self._find_suspects(dataset, self._detector)
