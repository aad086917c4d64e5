"""Opens ONNX files in ONNX Runtime, which needs no torch."""

from pathlib import Path

import onnxruntime

from multibox.core.errors import MultiboxError, first_line
from multibox.core.manifest import Manifest, from_metadata
from multibox.core.spec import Size
from multibox.core.threads import cores

MAX_THREADS = 8
"""A small network gains nothing from more."""
FREE_AXES = ("batch", "height", "width")
"""The names of the input's axes in a graph that takes any size."""
DENSE_OUTPUTS = ("all_boxes", "all_scores")
"""The names, in every graph, of the corners and scores before NMS."""
DETECTION_OUTPUT = "detection_out"
"""The one output of a graph that was exported with `--detection-output`."""


def default_threads() -> int:
    """How many threads a session takes unless it is told."""
    return min(cores(), MAX_THREADS)


def open_session(
    graph: bytes,
    path: Path,
    threads: int | None = None,
    size: Size | None = None,
    borrowed: Path | None = None,
) -> onnxruntime.InferenceSession:
    """Load a graph for the CPU. `path` is for messages.

    With `size`, the session takes one picture of that size. All that depends only on shapes, such
    as the default boxes, is then computed once, and faster kernels can be chosen. `borrowed` is
    the file in which the graph finds the weights that it does not hold itself.
    """
    options = onnxruntime.SessionOptions()
    if size:
        for axis, length in zip(FREE_AXES, (1, size[1], size[0]), strict=True):
            options.add_free_dimension_override_by_name(axis, length)
    options.intra_op_num_threads = threads or default_threads()
    # Threads must not wait busily for long: the cores are also needed for decoding and drawing.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    return _load(graph, path, options, borrowed)


def with_dense_outputs(graph: bytes) -> bytes:
    """The graph with `DENSE_OUTPUTS` as further outputs, without the `onnx` package.

    Protobuf merges messages that follow one another, so this appends `graph { output { name } }`.
    """

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    return graph + field(7, b"".join(field(12, field(1, each.encode())) for each in DENSE_OUTPUTS))


def inspect_graph(
    graph: bytes, path: Path, borrowed: Path | None = None
) -> onnxruntime.InferenceSession:
    """A session that is quick to open, for reading the manifest and the inputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return _load(graph, path, options, borrowed)


def _load(
    graph: bytes, path: Path, options: onnxruntime.SessionOptions, borrowed: Path | None
) -> onnxruntime.InferenceSession:
    options.log_severity_level = 4
    if borrowed:
        setting = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(setting, str(borrowed.parent))
    try:
        # Its fallback would try the same again, and print to standard output as it does.
        return onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], enable_fallback=0
        )
    except Exception as error:  # Its errors share no narrower base.
        raise MultiboxError(f"{path}: damaged ONNX file ({first_line(error)})") from error


def read_manifest(session: onnxruntime.InferenceSession, path: Path) -> Manifest:
    """What the file says of itself."""
    try:
        metadata = session.get_modelmeta().custom_metadata_map
    except UnicodeDecodeError as error:
        raise MultiboxError(f"{path}: damaged ONNX file (its description is not text)") from error
    return from_metadata(metadata, Manifest, path)
