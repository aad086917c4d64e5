"""Eight-bit matrix products, which are nearly all of a transformer's work.

Activations are scaled anew for each picture, so no pictures are needed to calibrate on.
"""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from multibox.backends.onnx.graph import graph_of
from multibox.model.frozen import FrozenLayers
from multibox.model.network import SSD


def with_int8_products(graph: onnx.ModelProto) -> onnx.ModelProto:
    """The graph with the weights of its linear layers in int8. Attention stays in float."""
    with tempfile.TemporaryDirectory() as folder, _root_logger_kept():
        exact, quantised = Path(folder, "exact.onnx"), Path(folder, "quantised.onnx")
        add_pre_process_metadata(graph)  # Otherwise it warns of a step that is not needed here.
        onnx.save(graph, exact)
        quantization.quantize_dynamic(
            exact,
            quantised,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,  # Seven bits cannot overflow on processors that lack VNNI.
            extra_options={"MatMulConstBOnly": True},
        )
        result = onnx.load(quantised)
    # ONNX Runtime lists all of its own operator sets, though the graph uses none of them.
    result.ClearField("opset_import")
    result.opset_import.extend(graph.opset_import)
    return result


@contextmanager
def _root_logger_kept() -> Iterator[None]:
    """The quantiser calls `logging.info`, which sets up the root logger if that has no handler."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


def frozen_graph(network: SSD) -> bytes:
    """A frozen backbone alone, for computing the features of one picture quickly on a CPU."""
    width, height = network.spec.size
    example = network.mean.new_zeros(1, 3, height, width)
    graph = graph_of(FrozenLayers(network), example, {}, {}, network.spec.name)
    return bytes(with_int8_products(graph).SerializeToString())
