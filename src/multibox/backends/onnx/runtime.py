"""Inference in ONNX Runtime, which needs no torch and is the fastest way on a CPU."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from multibox.backends.base import Batch, ModelError
from multibox.backends.onnx.session import (
    DENSE_OUTPUTS,
    DETECTION_OUTPUT,
    FREE_AXES,
    default_threads,
    inspect_graph,
    open_session,
    read_manifest,
    with_dense_outputs,
)
from multibox.core.boxes import Floats, Pixels
from multibox.core.errors import MultiboxError, first_line, needs_train_extra
from multibox.core.files import StrPath
from multibox.core.manifest import Manifest
from multibox.core.memory import never_free
from multibox.core.spec import Size
from multibox.detections import Array, PaddedDetections
from multibox.model.weights.downloads import borrowed_backbone
from multibox.model.weights.locate import locate

MAX_SIDE_BY_SIDE_PIXELS = 1_000_000
"""Larger inputs are run one at a time, since each takes much memory."""
_RUNTIMES: "WeakSet[OnnxRuntime]" = WeakSet()


def load(model: StrPath, device: str, threads: int | None) -> "OnnxRuntime":
    """Open the model's ONNX file or, if it has none, export it in memory."""
    if device != "cpu":
        raise MultiboxError(f"ONNX files run on the CPU here. For {device}, name the run instead.")
    path = locate(model, prefer_onnx=True)
    if path.suffix.lower() != ".onnx":
        return OnnxRuntime(_export(model), path, threads, model)
    return OnnxRuntime(path.read_bytes(), path, threads, None if path == Path(model) else model)


def describe(path: Path) -> Manifest:
    """What an ONNX file says of itself."""
    return read_manifest(inspect_graph(path.read_bytes(), path), path)


def _export(model: StrPath, size: Size | None = None) -> bytes:
    from multibox.backends.onnx.export import to_onnx
    from multibox.model.files import load_model

    loaded = load_model(model)
    return to_onnx(loaded.at_size(size) if size else loaded)


class OnnxRuntime:
    """Runs a graph that holds its own normalisation, decoding and NMS.

    Each input size gets a session of its own. `weights` names the model that the graph came from,
    which is exported again if the graph is fixed to one size and another is asked for.

    All the threads work on a single picture. In a batch each takes a picture of its own, which is
    faster, since they need not wait for one another after every layer.
    """

    def __init__(
        self, graph: bytes, path: Path, threads: int | None = None, weights: StrPath | None = None
    ) -> None:
        self._graph, self._path, self._threads, self._weights = graph, path, threads, weights
        # Sessions open later, and some libraries set OMP_NUM_THREADS to 1 as they are imported.
        self.batch = threads or default_threads()
        self._sessions: dict[tuple[Size, bool, int], Any] = {}
        self._after_whole_batch = False
        self._opening, self._pool = threading.Lock(), ThreadPoolExecutor(self.batch)
        self._borrowed = borrowed_backbone(path)
        session = inspect_graph(graph, path, self._borrowed)
        self.manifest = read_manifest(session, path)
        self.name = "ONNX Runtime on cpu in int8" if self.manifest.int8 else "ONNX Runtime on cpu"
        if self.manifest.raw:
            raise MultiboxError(f"{path}: a raw graph has no NMS. Export it again without --raw.")
        if [each.name for each in session.get_outputs()] == [DETECTION_OUTPUT]:
            raise MultiboxError(
                f"{path}: this form is for OpenVINO. Export it again without --detection-output."
            )
        width, height = self.manifest.spec.size
        inputs = [(each.name, each.shape[1:]) for each in session.get_inputs()[:1]]
        self.takes_any_size = inputs == [("images", [*FREE_AXES[1:], 3])]
        if not self.takes_any_size and inputs != [("images", [height, width, 3])]:
            raise self._damaged(f"it does not take the {width}x{height} pictures that it claims to")
        _RUNTIMES.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._graph, self._path, self._threads, self._weights)

    def for_size(self, size: Size) -> "OnnxRuntime":
        """Itself if the graph can take that size, and else a new export of its weights."""
        own, wanted = ("{}x{}".format(*each) for each in (self.manifest.spec.size, size))
        if self.takes_any_size:
            try:
                self.run(np.zeros((1, size[1], size[0], 3), np.uint8), 1)
            except ModelError as error:
                raise MultiboxError(
                    f"{self._path} cannot take an input of {wanted}. "
                    f"Choose a size nearer to its own, {own}."
                ) from error
            return self
        if self._weights is None:
            raise MultiboxError(
                f"{self._path} takes only {own}. "
                f"For {wanted}, name the run or the safetensors file that it was exported from."
            )
        with needs_train_extra(f"{self._path} takes only {own}, so running it at {wanted}"):
            return OnnxRuntime(_export(self._weights, size), self._path, self._threads)

    def run(self, pixels: Batch, min_score: float) -> PaddedDetections[Array]:
        """Detect in each picture."""
        found = PaddedDetections(*self._outputs(pixels, min_score, dense=False))
        self._check(found, len(pixels))
        return found

    def dense(self, pixels: Batch) -> tuple[Floats, Floats]:
        """The corners and scores of every default box, in pictures of one size."""
        boxes, scores = self._outputs(pixels, 1, dense=True)
        if scores.shape != (*boxes.shape[:2], len(self.manifest.spec.classes)):
            raise self._damaged("its scores are not those of the classes that it names")
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            raise self._damaged("its results are not numbers")
        return boxes, scores

    def _outputs(self, pixels: Batch, min_score: float, dense: bool) -> list[Array]:
        height, width, _ = pixels[0].shape
        is_whole = len(pixels) >= self.batch > 1 and width * height <= MAX_SIDE_BY_SIDE_PIXELS
        # The pictures that are left over at the end are not worth opening another session for.
        side_by_side, self._after_whole_batch = is_whole or self._after_whole_batch, is_whole
        threads = 1 if side_by_side else self.batch
        sessions = [
            self._session((each.shape[1], each.shape[0]), dense, threads) for each in pixels
        ]
        names = DENSE_OUTPUTS if dense else PaddedDetections._fields
        threshold = np.array([min_score], np.float32)

        def run(session: Any, picture: Pixels) -> Any:
            return session.run(names, {"images": picture[None], "min_score": threshold})

        try:
            each = (self._pool.map if side_by_side else map)(run, sessions, pixels)
            return [np.concatenate(parts) for parts in zip(*each, strict=True)]
        except Exception as error:  # Its errors share no narrower base.
            raise self._damaged(first_line(error)) from error

    def _session(self, size: Size, dense: bool, threads: int) -> Any:
        with self._opening:
            if (size, dense, threads) not in self._sessions:
                graph = with_dense_outputs(self._graph) if dense else self._graph
                try:
                    self._sessions[size, dense, threads] = open_session(
                        graph, self._path, threads, size, self._borrowed
                    )
                except MultiboxError as error:
                    raise ModelError(str(error)) from error
            return self._sessions[size, dense, threads]

    def _check(self, found: PaddedDetections[Array], batch: int) -> None:
        spec = self.manifest.spec
        rows = batch, spec.nms.max_detections
        layout = [((*rows, 4), "f"), (rows, "f"), (rows, "i"), ((batch,), "i")]
        if [(np.shape(field), np.asarray(field).dtype.kind) for field in found] != layout:
            raise self._damaged("its outputs do not have the shapes and types of detections")
        if ((found.class_ids < 0) | (found.class_ids >= len(spec.classes))).any():
            raise self._damaged(f"it finds more classes than the {len(spec.classes)} that it names")
        if not (np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()):
            raise self._damaged("its results are not numbers")

    def _damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self._path}: damaged ONNX file ({cause}). Export the model again.")


def _abandon_sessions() -> None:
    """A forked child has its parent's sessions without their threads, and crashes on freeing one.

    So each is kept alive for good, and a runtime opens a new session when it is next used.
    """
    for runtime in _RUNTIMES:
        never_free(runtime._sessions)
        runtime._sessions, runtime._opening = {}, threading.Lock()
        runtime._pool = ThreadPoolExecutor(runtime.batch)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)
