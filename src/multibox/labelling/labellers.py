"""The models that label photos. Their answers are cached, so no picture is asked about twice."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from multibox.core.boxes import corner_scale
from multibox.core.class_names import class_ids_in
from multibox.core.errors import MultiboxError, needs_extra
from multibox.core.files import StrPath, cache_folder, walk, write_atomically
from multibox.core.progress import log
from multibox.core.spec import Size
from multibox.core.thresholds import Thresholds
from multibox.detections import Detections
from multibox.inference.detector import Detector
from multibox.labelling import DEFAULT_LABELLER, ZERO_SHOT_SCORE
from multibox.labelling.label_file import DraftBox
from multibox.labelling.proposals import propose
from multibox.media.images import Picture, read_picture

if TYPE_CHECKING:
    from multibox.labelling.zero_shot import ZeroShotDetector

REVISIONS = {DEFAULT_LABELLER: "cbc355fb364588351c5d51c7f74465e8e7ec6f72"}
DECODED_FOR = (768, 768)
MIN_TRAINED_SCORE = 0.04


class Answer(msgspec.Struct):
    """A picture's upright size, and rows of four corners, a score and a class id."""

    size: Size
    rows: list[tuple[float, float, float, float, float, int]]

    def detections(self, classes: Sequence[str]) -> Detections:
        """Return the rows as arrays."""
        table = np.array(self.rows, np.float64).reshape(-1, 6)
        return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), tuple(classes))


class Labeller(ABC):
    """One model that is asked about one list of classes.

    Attributes:
        name: the model as it was named.
        calibrated: whether a score is the chance that the box is right.
        thresholds: the scores that make a label, unless the user names others.
        min_score: boxes that score less are not kept.
    """

    calibrated: bool
    thresholds: Thresholds
    min_score: float

    def __init__(self, model: StrPath, revision: str, classes: Sequence[str]) -> None:
        self.name, self.classes = os.fspath(model), list(classes)
        question = ascii((self.name, revision, _file_stamps(self.name), self.classes))
        self._folder = cache_folder("labels") / hashlib.sha256(question.encode()).hexdigest()[:16]

    @abstractmethod
    def detect(self, picture: Picture) -> Detections:
        """Find every box that scores over `min_score`, with ids that index `classes`."""

    def cached(self, key: str) -> Answer | None:
        """Return the answer about the picture with this key, if there is one."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((self._folder / f"{key}.json").read_bytes(), type=Answer)
        return None

    def ask(self, key: str, picture: Picture) -> Answer:
        """Run the model on a picture, and cache what it says."""
        found = self.detect(picture)
        corners = found.xyxy.astype(np.float64).round(1).tolist()
        rows = [
            (x0, y0, x1, y1, round(one.confidence, 4), one.class_id)
            for (x0, y0, x1, y1), one in zip(corners, found, strict=True)
        ]
        answer = Answer(picture.size, rows)
        write_atomically(self._folder / f"{key}.json", msgspec.json.encode(answer))
        return answer

    def suggest(self, file: Path) -> list[DraftBox]:
        """Return one picture's labels and doubts at the default threshold."""
        picture = read_picture(file, DECODED_FOR)
        found, limits = self.detect(picture), self.thresholds.of(self.classes)
        return propose(file, file.name, picture.size, found, limits, self.calibrated).boxes()


class TrainedLabeller(Labeller):
    """A multibox model. It finds those of `classes` that it knows, and by default all its own.

    Attributes:
        detector: the model.
        unknown: the classes that it does not know.
    """

    calibrated = True

    def __init__(
        self,
        model: StrPath | Detector,
        classes: Sequence[str] | None = None,
        device: str | None = None,
    ) -> None:
        self.detector = model if isinstance(model, Detector) else Detector(model, device=device)
        name, own = self.detector.name, self.detector.classes
        super().__init__(name, repr(self.detector.manifest), classes or own)
        self._ids = class_ids_in(own, self.classes)
        self.unknown = [each for i, each in enumerate(self.classes) if i not in self._ids]
        # A briefly trained model scores all its boxes low, and its own threshold allows for that.
        stored = self.detector.thresholds
        pairs = zip(self._ids.tolist(), stored.of(own), strict=True)
        by_class = {
            self.classes[i]: limit for i, limit in pairs if i >= 0 and limit != stored.default
        }
        self.thresholds = Thresholds(stored.default, by_class)
        self.min_score = min(MIN_TRAINED_SCORE, *(0.4 * limit for limit in stored.of(own)))
        if self.unknown == self.classes:
            raise MultiboxError(
                f"{name} knows none of the classes {', '.join(self.classes)}. "
                f"It has: {', '.join(own)}."
            )

    def detect(self, picture: Picture) -> Detections:
        """Find every box that scores over `min_score`, with ids that index `classes`."""
        found = self.detector(picture.image, score=self.min_score)
        scale = np.divide(corner_scale(picture.size), corner_scale(picture.image.size))
        ids = self._ids[found.class_id]
        found = replace(found, xyxy=found.xyxy * scale, class_id=ids, classes=tuple(self.classes))
        return found[ids >= 0]


class ZeroShotLabeller(Labeller):
    """A detector that finds what words describe, from the Hugging Face hub or from a folder."""

    calibrated, thresholds, min_score = False, Thresholds(ZERO_SHOT_SCORE), 0.01

    def __init__(self, model: StrPath, classes: Sequence[str], device: str | None = None) -> None:
        self._revision, self._device = REVISIONS.get(os.fspath(model), "main"), device
        self._detector: ZeroShotDetector | None = None
        super().__init__(model, self._revision, classes)

    def detect(self, picture: Picture) -> Detections:
        """Find every box that scores over `min_score`, with ids that index `classes`."""
        return self.load_model()(picture, self.min_score)

    def load_model(self) -> "ZeroShotDetector":
        """Return the model. It takes seconds to load, so that waits until it is needed."""
        if self._detector is None:
            log.info("Loading %s", self.name)
            with needs_extra("label", "labelling from words", {"torch", "transformers"}):
                from multibox.labelling.zero_shot import ZeroShotDetector
            self._detector = ZeroShotDetector(self.name, self._revision, self.classes, self._device)
        return self._detector


def is_zero_shot(model: StrPath) -> bool:
    """Tell whether it names a transformers model's folder, or has the form of a name on the hub."""
    path = Path(model)
    if os.path.exists(path):
        return os.path.isfile(path / "config.json")
    return len(path.parts) == 2 and path.parts[0] != "runs" and not os.path.isdir(path.parent)


def _file_stamps(model: str) -> list[tuple[str, int, int]]:
    """What changes when other weights are saved in a model's file or folder."""
    files = [Path(model)] if os.path.isfile(model) else walk(Path(model))
    return [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
