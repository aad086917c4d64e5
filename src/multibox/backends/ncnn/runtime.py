"""Inference in ncnn, which needs no torch. The export decodes its boxes, and NMS is done here."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from multibox.backends.base import Batch, ModelError, with_numpy_nms
from multibox.core.boxes import Floats, Pixels
from multibox.core.errors import MultiboxError, needs_extra
from multibox.core.files import StrPath
from multibox.core.manifest import METADATA_KEY, Manifest, from_metadata
from multibox.core.memory import never_free
from multibox.core.threads import cores
from multibox.detections import Array, PaddedDetections

MAX_THREADS = 8
PARAM, WEIGHTS, MANIFEST, CLASSES = "model.param", "model.bin", "multibox.json", "classes.txt"
INPUT, OUTPUTS = "in0", ("out0", "out1")


def _read_file(folder: Path, name: str) -> bytes:
    """One of the files of an export."""
    if not (folder / name).is_file():
        raise MultiboxError(
            f"{folder}: not an ncnn export, which is a folder that holds {name}. "
            "Make one with `multibox export MODEL --format ncnn`."
        )
    return (folder / name).read_bytes()


def describe(folder: Path) -> Manifest:
    """What the export says of itself."""
    text = _read_file(folder, MANIFEST).decode(errors="replace")
    return from_metadata({METADATA_KEY: text}, Manifest, folder / MANIFEST)


class NcnnNetwork:
    """An exported network on the CPU, in float32. It can be pickled, and used after a fork.

    Args:
        files: the content of `PARAM` and `WEIGHTS`.
        threads: how many CPU threads run it.

    Raises:
        ValueError: ncnn cannot load the network or, in a call, cannot run it.
    """

    def __init__(self, files: Mapping[str, bytes], threads: int) -> None:
        self._files, self._threads = files, threads
        self._net, self._process = self._open(threads), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._files, self._threads)

    def __call__(self, pixels: Pixels) -> list[Floats]:
        """From RGB `[height, width, 3]` to corners `[boxes, 4]` and scores `[boxes, classes]`."""
        import ncnn

        if self._process != os.getpid():
            # A forked child would wait for ever for its parent's OpenMP threads.
            never_free(self._net)
            self._net, self._process = self._open(threads=1), os.getpid()
        planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
        with self._net.create_extractor() as extractor:
            extractor.input(INPUT, ncnn.Mat(planes).clone())
            outputs = [extractor.extract(name) for name in OUTPUTS]
            if any(status or values.empty() for status, values in outputs):
                raise ValueError("ncnn cannot run it")
            return [np.array(values) for _, values in outputs]

    def _open(self, threads: int) -> Any:
        with needs_extra("ncnn", "Running an ncnn export", {"ncnn"}, install="ncnn"):
            import ncnn

        net = ncnn.Net()
        net.opt.num_threads = threads
        net.opt.openmp_blocktime = 0  # The cores are also needed for decoding and drawing.
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        # ncnn can read weights from memory, but does not then notice that they are cut short.
        with tempfile.TemporaryDirectory() as folder:
            for name, load in ((PARAM, net.load_param), (WEIGHTS, net.load_model)):
                Path(folder, name).write_bytes(self._files[name])
                if load(str(Path(folder, name))):
                    raise ValueError(f"ncnn cannot load {name}")
        return net


def load(model: StrPath, device: str, threads: int | None) -> "NcnnRuntime":
    """Open the folder that `export --format ncnn` wrote."""
    if device != "cpu":
        raise MultiboxError(
            f"ncnn exports run on the CPU here. For {device}, name the run instead."
        )
    folder = Path(model)
    files = {name: _read_file(folder, name) for name in (PARAM, WEIGHTS)}
    return NcnnRuntime(files, describe(folder), folder, threads)


class NcnnRuntime:
    """Runs one picture at a time, at the one input size that the model was exported for."""

    name = "ncnn on cpu"
    batch = 1

    def __init__(
        self, files: Mapping[str, bytes], manifest: Manifest, path: Path, threads: int | None = None
    ) -> None:
        self.manifest, self._path = manifest, path
        try:
            self._network = NcnnNetwork(files, threads or min(cores(), MAX_THREADS))
        except ValueError as error:
            raise self._damaged(str(error)) from error

    def run(self, pixels: Batch, min_score: float) -> PaddedDetections[Array]:
        """Detect in pictures of the model's input size."""
        return with_numpy_nms(*self.dense(pixels), self.manifest.spec.nms, min_score)

    def dense(self, pixels: Batch) -> tuple[Floats, Floats]:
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
