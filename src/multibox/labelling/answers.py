"""The zero-shot detector's answers, which are cached so that no picture is asked about twice."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from multibox.core.errors import MultiboxError, needs_extra
from multibox.core.files import cache_folder, walk, write_atomically
from multibox.core.progress import log
from multibox.core.spec import Size
from multibox.detections import Detections
from multibox.labelling import DEFAULT_LABELLER
from multibox.media.images import Picture

if TYPE_CHECKING:
    from multibox.labelling.zero_shot import ZeroShotDetector

REVISIONS = {DEFAULT_LABELLER: "cbc355fb364588351c5d51c7f74465e8e7ec6f72"}
MIN_SCORE = 0.01
"""Boxes that score less than this are not kept."""
DECODED_FOR = (768, 768)


class Answer(msgspec.Struct):
    """A picture's upright size, and rows of four corners, a score and a class id."""

    size: Size
    rows: list[tuple[float, float, float, float, float, int]]

    def detections(self, classes: Sequence[str]) -> Detections:
        """The rows as arrays."""
        table = np.array(self.rows, np.float64).reshape(-1, 6)
        return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), tuple(classes))


class Answers:
    """One model's answers about one list of classes, as a file for each picture's content."""

    def __init__(self, model: str, classes: Sequence[str], device: str | None = None) -> None:
        self._model, self._classes, self._device = model, classes, device
        self._revision = REVISIONS.get(model, "main")
        self._detector: ZeroShotDetector | None = None
        question = ascii((model, self._revision, _file_stamps(model), list(classes)))
        self._folder = cache_folder("labels") / hashlib.sha256(question.encode()).hexdigest()[:16]

    def cached(self, digest: str) -> Answer | None:
        """The answer about the picture whose content has this digest, if there is one."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((self._folder / f"{digest}.json").read_bytes(), type=Answer)
        return None

    def load_model(self) -> "ZeroShotDetector":
        """The model. It takes seconds to load, so that waits until it is needed."""
        if self._detector is None:
            if not os.path.isdir(self._model) and os.path.exists(self._model):
                raise MultiboxError(f"{self._model} is a file. Name a zero-shot model's folder.")
            log.info("Loading %s", self._model)
            with needs_extra("label", "labelling from words", {"torch", "transformers"}):
                from multibox.labelling.zero_shot import ZeroShotDetector
            self._detector = ZeroShotDetector(
                self._model, self._revision, self._classes, self._device
            )
        return self._detector

    def ask(self, digest: str, picture: Picture) -> Answer:
        """Run the model on a picture, and cache what it says."""
        found = self.load_model()(picture, MIN_SCORE)
        corners = found.xyxy.astype(np.float64).round(1).tolist()
        rows = [
            (x0, y0, x1, y1, round(one.confidence, 4), one.class_id)
            for (x0, y0, x1, y1), one in zip(corners, found, strict=True)
        ]
        answer = Answer(picture.size, rows)
        write_atomically(self._folder / f"{digest}.json", msgspec.json.encode(answer))
        return answer


def digest_of(file: Path) -> str:
    """A name for the file's content."""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:32]


def _file_stamps(model: str) -> list[tuple[str, int, int]]:
    """What changes when other weights are saved in a model's folder."""
    files = walk(Path(model)) if os.path.isdir(model) else ()
    return [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
