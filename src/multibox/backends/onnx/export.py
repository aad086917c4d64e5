"""A model as an ONNX file: the network, perhaps in fewer bits, then NMS and the manifest."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import helper, numpy_helper

from multibox.backends.base import DEFAULT_MIN_SCORE
from multibox.backends.onnx.detection_output import read_detection_output, with_detection_output
from multibox.backends.onnx.graph import dense_graph
from multibox.backends.onnx.int8 import int8_graph
from multibox.backends.onnx.int8.products import with_int8_products
from multibox.backends.onnx.nms import with_nms
from multibox.backends.onnx.session import FREE_AXES, open_session
from multibox.backends.verify import check_network, check_nms, probe
from multibox.core.boxes import Pixels
from multibox.core.errors import first_line
from multibox.core.manifest import Manifest, to_metadata
from multibox.core.progress import log
from multibox.core.thresholds import Thresholds
from multibox.detections import Array, PaddedDetections
from multibox.model.features import FrozenBackbone
from multibox.model.files import Model
from multibox.model.network import SSD

OTHER_SIZE = 37, 18
"""Added to the model's size for a second check. Few strides divide the result."""


def to_onnx(
    model: Model,
    *,
    raw: bool = False,
    half: bool = False,
    calibration: Iterable[Pixels] | None = None,
) -> bytes:
    """An `Exporter`. An int8 graph cannot match torch closely, so only its NMS is checked here."""
    manifest = replace(model.manifest, raw=raw, int8=calibration is not None)
    spec, label = manifest.spec, Path(manifest.spec.name)
    any_size = None if raw else _graph_for_any_size(model.network, half)
    graph = any_size or dense_graph(model.network, raw)
    if half and not any_size:
        store_as_half(graph)
    if calibration is not None:
        is_transformer = isinstance(model.network.features, FrozenBackbone)
        graph = with_int8_products(graph) if is_transformer else int8_graph(graph, calibration)

    pixels = probe(spec.size)
    inputs = {"images": pixels.transpose(0, 3, 1, 2).astype(np.float32) if raw else pixels}
    dense = open_session(graph.SerializeToString(), label).run(None, inputs)
    if calibration is None:
        check_network(model.network, pixels, dense, half)
    if raw:
        return _serialise(graph, manifest)

    by_class = Thresholds.stored_in(manifest).of(spec.classes) if manifest.thresholded else ()
    content = _serialise(with_nms(graph, spec, manifest.default_boxes, by_class), manifest)
    session = open_session(content, label)

    def detect(min_score: float) -> PaddedDetections[Array]:
        threshold = np.array([min_score], np.float32)
        return PaddedDetections(*session.run(None, inputs | {"min_score": threshold}))

    check_nms(dense, detect, spec.nms)
    return content


def to_detection_output(model: Model, *, half: bool = False) -> bytes:
    """The model as `with_detection_output` gives it, once that has been checked."""
    manifest, spec = model.manifest, model.manifest.spec
    graph, pixels = dense_graph(model.network, raw=False), probe(spec.size)
    if half:
        store_as_half(graph)

    def run(each: onnx.ModelProto) -> list[Array]:
        session = open_session(each.SerializeToString(), Path(spec.name))
        return list(session.run(None, {"images": pixels}))

    def finished(thresholds: Sequence[float]) -> onnx.ModelProto:
        return with_detection_output(graph, spec, manifest.default_boxes, thresholds)

    def detect(min_score: float) -> PaddedDetections[Array]:
        return read_detection_output(*run(finished([min_score])))

    dense = run(graph)
    check_network(model.network, pixels, dense, half)
    check_nms(dense, detect, replace(spec.nms, candidates_per_class=None))
    by_class = Thresholds.stored_in(manifest).of(spec.classes)
    return _serialise(finished(by_class if manifest.thresholded else [DEFAULT_MIN_SCORE]), manifest)


def _graph_for_any_size(network: SSD, half: bool) -> onnx.ModelProto | None:
    """Or none, where it is wrong at a second size: some backbones work at only one, and some
    compute with their shapes in ways that an exporter cannot follow.
    """
    width, height = network.spec.size
    pixels = probe((width + OTHER_SIZE[0], height + OTHER_SIZE[1]))
    try:
        graph = dense_graph(network, raw=False, any_size=True)
        if half:
            store_as_half(graph)
        session = open_session(graph.SerializeToString(), Path(network.spec.name))
        if session.get_inputs()[0].shape[:3] != list(FREE_AXES):
            return None
        check_network(network, pixels, session.run(None, {"images": pixels}), half)
    except Exception as error:  # Neither torch's errors nor ONNX Runtime's share a narrower base.
        log.debug("The export takes one input size only (%s)", first_line(error))
        return None
    return graph


def store_as_half(graph: onnx.ModelProto, *, lossless: bool = False) -> None:
    """Keep the filters as float16, for half the size. Runtimes widen them once, on loading.

    With `lossless`, filters that this would round stay as they are.
    """
    casts, full = [], onnx.TensorProto.FLOAT
    for tensor in graph.graph.initializer:
        if len(tensor.dims) != 4 or tensor.data_type != full or tensor.external_data:
            continue
        name, values = tensor.name, numpy_helper.to_array(tensor)
        if not lossless or np.allclose(values, values.astype(np.float16), atol=1e-7):
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            casts.append(helper.make_node("Cast", [tensor.name], [name], to=full))
    for cast in casts:
        graph.graph.node.insert(0, cast)


def _serialise(graph: onnx.ModelProto, manifest: Manifest) -> bytes:
    helper.set_model_props(graph, to_metadata(manifest))
    return bytes(graph.SerializeToString())
