"""Inference in ncnn, which needs no torch. The export decodes its boxes, and NMS is done here."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from multibox.core.boxes import Floats, Pixels
from multibox.core.detections import Array, PaddedDetections
from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.manifest import Manifest
from multibox.core.ncnn_files import PARAM, WEIGHTS, NcnnNetwork, read_file, read_manifest
from multibox.core.nms import kept_by_nms
from multibox.core.threads import cores
from multibox.inference.runtimes.base import ModelError

MOST_THREADS = 8


def load(model: StrPath, device: str, threads: int | None) -> "NcnnRuntime":
    """Open the folder that `export --format ncnn` wrote."""
    if device != "cpu":
        raise MultiboxError(
            f"ncnn exports run on the CPU here. For {device}, name the run instead."
        )
    folder = Path(model)
    files = {name: read_file(folder, name) for name in (PARAM, WEIGHTS)}
    return NcnnRuntime(files, read_manifest(folder), folder, threads)


class NcnnRuntime:
    """Runs one picture at a time, at the one input size that the model was exported for."""

    name = "ncnn on cpu"
    batch = 1

    def __init__(
        self, files: Mapping[str, bytes], manifest: Manifest, path: Path, threads: int | None = None
    ) -> None:
        self.manifest, self._path = manifest, path
        try:
            self._network = NcnnNetwork(files, threads or min(cores(), MOST_THREADS))
        except ValueError as error:
            raise self._damaged(str(error)) from error

    def run(self, pixels: Pixels, min_score: float) -> PaddedDetections[Array]:
        """Detect in RGB `[batch, height, width, 3]` at the model's input size."""
        nms = self.manifest.spec.nms
        rows = len(pixels), nms.max_detections
        found = PaddedDetections[Array](
            np.zeros((*rows, 4), np.float32),
            np.zeros(rows, np.float32),
            np.zeros(rows, np.int64),
            np.zeros(len(pixels), np.int64),
        )
        for picture, (boxes, scores) in enumerate(map(self._dense, pixels)):
            box, class_id = kept_by_nms(
                boxes, scores, nms.iou, min_score, nms.max_detections, nms.candidates_per_class
            )
            found.counts[picture] = count = len(box)
            found.boxes[picture, :count] = boxes[box]
            found.scores[picture, :count] = scores[box, class_id]
            found.class_ids[picture, :count] = class_id
        return found

    def dense(self, pixels: Pixels) -> tuple[Floats, Floats]:
        """The corners and scores of every default box."""
        boxes, scores = zip(*map(self._dense, pixels), strict=True)
        return np.stack(boxes), np.stack(scores)

    def _dense(self, pixels: Pixels) -> tuple[Floats, Floats]:
        try:
            boxes, scores = self._network(pixels)
        except ValueError as error:
            raise self._damaged(str(error)) from error
        count, classes = self.manifest.default_boxes, len(self.manifest.spec.classes)
        if (boxes.shape, scores.shape) != ((count, 4), (count, classes)):
            raise self._damaged("its outputs do not have the shapes that it describes")
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            raise self._damaged("its results are not numbers")
        return boxes, scores

    def _damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self._path}: damaged ncnn export ({cause}). Export the model again.")
