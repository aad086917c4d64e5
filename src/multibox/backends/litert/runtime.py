"""Inference in LiteRT's interpreter, which needs no torch."""

import io
import os
import threading
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from multibox.backends.base import DEFAULT_MIN_SCORE, Batch, ModelError, with_numpy_nms
from multibox.core.boxes import Floats, Pixels
from multibox.core.errors import MultiboxError, first_line, needs_extra
from multibox.core.files import StrPath
from multibox.core.manifest import METADATA_KEY, Manifest, from_metadata
from multibox.core.memory import never_free
from multibox.core.threads import cores
from multibox.core.thresholds import Thresholds
from multibox.detections import Array, PaddedDetections

DEFAULT_THREADS = 4
LABELS, MANIFEST = "labels.txt", "multibox.json"
"""The files in the zip that follows the flatbuffer."""
OUTPUTS = ("location", "category", "score", "number of detections")
"""In the post-process operator's order, and under the names by which MediaPipe finds them."""
DENSE_TENSORS = ("offsets", "all_scores", "default_boxes")
"""That operator's inputs."""
BLANK_CLASSES = 17
"""On N threads the operator skips the class with the index N, by a fault in LiteRT. So it is given
this many classes that score 0 before the real ones, which is enough for 16 threads."""


def min_score_of(manifest: Manifest) -> float:
    """The score from which the file's own NMS looks at boxes."""
    lowest = min(Thresholds.stored_in(manifest).of(manifest.spec.classes))
    return lowest if manifest.thresholded else min(lowest, DEFAULT_MIN_SCORE)


def load(model: StrPath, device: str, threads: int | None) -> "LiteRTRuntime":
    """Open the file that `export --format litert` wrote."""
    if device != "cpu":
        raise MultiboxError(
            f"LiteRT files run on the CPU here. For {device}, name the run instead."
        )
    if not Path(model).is_file():
        raise MultiboxError(
            f"{model}: no such .tflite file. Make one with `multibox export MODEL --format litert`."
        )
    return LiteRTRuntime(Path(model).read_bytes(), Path(model), threads)


def describe(path: Path) -> Manifest:
    """What the file says of itself."""
    return _read_manifest(path.read_bytes(), path)


def _read_manifest(content: bytes, path: Path) -> Manifest:
    try:
        text = zipfile.ZipFile(io.BytesIO(content)).read(MANIFEST).decode()
    except Exception as error:  # A damaged zip raises errors with no narrower base.
        raise MultiboxError(
            f"{path}: not a whole .tflite file from `multibox export`; "
            "it has no description of itself"
        ) from error
    return from_metadata({METADATA_KEY: text}, Manifest, path)


class LiteRTRuntime:
    """Runs one picture at a time, at the one input size that the model was exported for.

    It can be pickled, shared between threads, and used after a fork.
    """

    batch = 1

    def __init__(self, content: bytes, path: Path, threads: int | None = None) -> None:
        self._content, self._path = content, path
        self._threads = min(threads or min(cores(), DEFAULT_THREADS), BLANK_CLASSES - 1)
        self.manifest = _read_manifest(content, path)
        self.name = "LiteRT on cpu in int8" if self.manifest.int8 else "LiteRT on cpu"
        self._min_score = np.float32(min_score_of(self.manifest))
        self._open()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._content, self._path, self._threads)

    def run(self, pixels: Batch, min_score: float) -> PaddedDetections[Array]:
        """Detect in pictures of the model's input size.

        Under the file's own threshold, its NMS is repeated here. As there, boxes are clipped to the
        picture only afterwards.
        """
        if np.float32(min_score) < self._min_score:
            found = with_numpy_nms(*self.unclipped(pixels), self.manifest.spec.nms, min_score)
        else:
            each = (self.outputs(picture) for picture in pixels)
            found = PaddedDetections(*map(np.concatenate, zip(*each, strict=True)))
        passed = found.scores > min_score
        return PaddedDetections(
            found.boxes.clip(0, 1) * passed[..., None],
            found.scores * passed,
            found.class_ids * passed,
            passed.sum(axis=1),
        )

    def dense(self, pixels: Batch) -> tuple[Floats, Floats]:
        """The corners and scores of every default box."""
        boxes, scores = self.unclipped(pixels)
        return boxes.clip(0, 1), scores

    def outputs(self, picture: Pixels) -> PaddedDetections[Array]:
        """What any client gets for one picture, as `xyxy`. Boxes may reach past its edges."""
        boxes, ids, scores, count = self._invoke(picture, OUTPUTS)
        return PaddedDetections(
            boxes[..., [1, 0, 3, 2]], scores, ids.astype(int), count.astype(int)
        )

    def unclipped(self, pixels: Batch) -> tuple[Floats, Floats]:
        """As `dense`, with the boxes that the file's own NMS compares."""
        each = (self._invoke(picture, DENSE_TENSORS) for picture in pixels)
        offsets, scores, priors = (np.stack(each) for each in zip(*each, strict=True))
        variances = np.array(self.manifest.spec.priors.variances, np.float32)
        scaled = offsets[:, 0][..., [1, 0, 3, 2]] * variances
        centre, size = priors[..., [1, 0]], priors[..., [3, 2]]
        centre, half = centre + scaled[..., :2] * size, np.exp(scaled[..., 2:]) * size / 2
        corners = np.concatenate([centre - half, centre + half], axis=2)
        return corners, scores[:, 0, :, BLANK_CLASSES:]

    def _invoke(self, picture: Pixels, names: tuple[str, ...]) -> list[Array]:
        if self._process != os.getpid():
            never_free(self._interpreters)  # A forked child has them without their threads.
            self._open()
        with self._running:
            if names not in self._interpreters:
                self._interpreters[names] = self._interpreter(self._with_outputs(names))
            interpreter = self._interpreters[names]
            try:
                interpreter.set_tensor(self._tensors["image"], picture[None])
                interpreter.invoke()
            except (RuntimeError, ValueError) as error:
                raise self._damaged(first_line(error)) from error
            values = [interpreter.get_tensor(self._tensors[name]) for name in names]
        if not all(np.isfinite(each).all() for each in values):
            raise self._damaged("its results are not numbers")
        return values

    def _open(self) -> None:
        interpreter = self._interpreter(self._content)
        details = {each["name"]: each for each in interpreter.get_tensor_details()}
        shapes = {name: each["shape"].tolist() for name, each in details.items()}
        expected = [1, self.manifest.default_boxes, BLANK_CLASSES + len(self.manifest.spec.classes)]
        if {"image", *OUTPUTS, *DENSE_TENSORS} - set(shapes) or shapes["all_scores"] != expected:
            raise self._damaged("its tensors are not those that it describes")
        self._tensors = {name: each["index"] for name, each in details.items()}
        self._interpreters: dict[tuple[str, ...], Any] = {OUTPUTS: interpreter}
        self._running, self._process = threading.Lock(), os.getpid()

    def _interpreter(self, content: bytes) -> Any:
        with needs_extra("litert", "Running a .tflite file", {"ai_edge_litert"}, "ai-edge-litert"):
            from ai_edge_litert.interpreter import Interpreter

        try:
            interpreter = Interpreter(model_content=content, num_threads=self._threads)
            interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise self._damaged(first_line(error)) from error
        return interpreter

    def _with_outputs(self, names: tuple[str, ...]) -> bytes:
        """The file with these among its outputs. Any other tensor's memory may be used again."""
        from ai_edge_litert.schema_py_generated import Model

        content = bytearray(self._content)
        outputs = Model.GetRootAs(content).Subgraphs(0).OutputsAsNumpy()
        outputs[: len(names)] = [self._tensors[name] for name in names]
        return bytes(content)

    def _damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self._path}: damaged .tflite file ({cause}). Export the model again.")
