"""Inference in ONNX Runtime, which needs no torch and is the fastest way on a CPU."""

from pathlib import Path

import numpy as np
import onnxruntime

from multibox.core.boxes import Pixels
from multibox.core.errors import MultiboxError, first_line
from multibox.core.manifest import Manifest, from_metadata
from multibox.core.threads import cores
from multibox.inference.runtime import Padded

MOST_THREADS = 8
"""A small network gains nothing from more."""


def open_session(graph: bytes, path: Path) -> onnxruntime.InferenceSession:
    """`path` is for messages."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = min(cores(), MOST_THREADS)
    # Threads must not wait busily for long: the cores are also needed for decoding and drawing.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base.
        raise MultiboxError(f"{path}: damaged ONNX file ({first_line(error)})") from error


def read_manifest(session: onnxruntime.InferenceSession, path: Path) -> Manifest:
    """What the file says of itself."""
    return from_metadata(session.get_modelmeta().custom_metadata_map, Manifest, path)


class OnnxRuntime:
    """Runs a graph that holds its own normalisation, decoding and NMS."""

    name = "ONNX Runtime on cpu"
    batch = 1

    def __init__(self, graph: bytes, path: Path) -> None:
        self._session = open_session(graph, path)
        self.manifest = read_manifest(self._session, path)
        if self.manifest.raw:
            raise MultiboxError(f"{path}: a raw graph has no NMS. Export it again without --raw.")

    def run(self, pixels: Pixels, min_score: float) -> Padded:
        """From RGB `[batch, height, width, 3]` at the model's input size."""
        inputs = {"images": pixels, "min_score": np.array([min_score], np.float32)}
        return Padded(*self._session.run(Padded._fields, inputs))
