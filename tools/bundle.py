"""Makes a run's best model the bundled one of its design: python tools/bundle.py RUN

A graph with a frozen backbone stays small by reading that from the published weights file. ONNX can
keep a tensor as a range of bytes in another file, and safetensors stores tensors as plain bytes.
Whatever the graph did to them, such as rounding to int8, becomes a few operators, which ONNX
Runtime works out once on loading.
"""

import copy
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
from msgspec.structs import replace
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import nn

from multibox.backends.onnx.export import store_as_half, to_onnx
from multibox.backends.onnx.int8.products import with_int8_products
from multibox.backends.verify import probe
from multibox.core.files import StrPath, write_atomically
from multibox.core.manifest import to_metadata
from multibox.detections import Array
from multibox.model.files import Model, load_model, save_model
from multibox.model.network import SSD
from multibox.model.weights import locate
from multibox.model.weights.downloads import borrowed_backbone

MIN_VALUES = 256
"""Smaller tensors stay in the graph."""
STORED_ORDERS = {2: (1, 0), 4: (0, 2, 3, 1)}
"""By number of axes, how the file may order those of a tensor that the exporter has transposed."""
QUANTISED = "_quantized"
OTHER_SIZES = {"lite": ((320, 544), (352, 480), (480, 352))}
"""Inputs of the same area as the model's own, for tall and wide pictures, chosen on validation."""


def half_graph(model: Model) -> bytes:
    """The model in ONNX, with float16 for the filters that fit it exactly."""
    graph = onnx.load_from_string(to_onnx(model))
    store_as_half(graph, lossless=True)
    return bytes(graph.SerializeToString())


def borrowing_graph(model: Model, file: Path) -> bytes:
    """The model in ONNX, with int8 matrix products, and without the weights that `file` holds."""
    exact = onnx.load_from_string(to_onnx(model))
    graph = with_int8_products(copy.deepcopy(exact))
    _borrow_weights(graph, exact, file)
    store_as_half(graph)
    helper.set_model_props(graph, to_metadata(replace(model.manifest, int8=True)))
    return bytes(graph.SerializeToString())


def _borrow_weights(graph: onnx.ModelProto, exact: onnx.ModelProto, file: Path) -> None:
    """Point each tensor of `graph` that `file` holds at that file.

    `exact` is the same graph before its matrix products were quantised.
    """
    content, body = file.read_bytes(), graph.graph
    floats = {tensor.name: tensor for tensor in exact.graph.initializer}
    for tensor in body.initializer:
        source = floats.get(tensor.name.removesuffix(QUANTISED))
        if source is None or np.prod(source.dims) < MIN_VALUES:
            continue
        values = numpy_helper.to_array(source)
        if found := _find(values, content):
            offset, order = found
            for position, node in enumerate(_restoring(tensor.name, order)):
                body.node.insert(position, node)
            stored = TensorProto(name=f"{tensor.name}.stored", data_type=source.data_type)
            stored.dims.extend(values.transpose(order).shape)
            stored.data_location = TensorProto.EXTERNAL
            place = {"location": file.name, "offset": offset, "length": values.nbytes}
            for key, value in place.items():
                stored.external_data.add(key=key, value=str(value))
            tensor.CopyFrom(stored)


def _find(values: Array, content: bytes) -> tuple[int, tuple[int, ...]] | None:
    """Where the values lie in the file, and in which order of axes."""
    same = tuple(range(values.ndim))
    for order in dict.fromkeys([STORED_ORDERS.get(values.ndim, same), same]):
        if (offset := content.find(values.transpose(order).tobytes())) >= 0:
            return offset, order
    return None


def _restoring(name: str, order: tuple[int, ...]) -> list[NodeProto]:
    """The operators that make the tensor `name` from what is stored."""
    node, axes = helper.make_node, np.argsort(order).tolist()
    if not name.endswith(QUANTISED):
        return [node("Transpose", [f"{name}.stored"], [name], perm=axes)]
    # Each output has a scale of its own. Rounding is far faster along the stored rows.
    scale, zero = (name.removesuffix(QUANTISED) + end for end in ("_scale", "_zero_point"))
    inputs, rounded = [f"{name}.stored", scale, zero], f"{name}.rounded"
    return [
        node("QuantizeLinear", inputs, [rounded], axis=order.index(1)),
        node("Transpose", [rounded], [name], perm=axes),
    ]


@torch.no_grad()
def make_folding_exact(network: SSD) -> None:
    """Rescale filters so that each batch norm multiplies by a power of two. No result changes.

    The exporter folds those factors into the filters. They then still fit float16, so the graph is
    small and yet has the very scores of the weights file.
    """
    pixels = torch.from_numpy(probe(network.spec.size)).permute(0, 3, 1, 2).float()
    before = network(pixels).logits
    for conv, norm in pairwise(network.modules()):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and conv.bias is None:
            factor = norm.weight / (norm.running_var + norm.eps).sqrt()
            power = factor.sign() * factor.abs().log2().round().exp2()
            rest = (factor / power).nan_to_num(1)
            conv.weight *= rest[:, None, None, None]
            norm.running_mean *= rest
            norm.running_var *= rest**2
            norm.weight.copy_(power * (norm.running_var + norm.eps).sqrt())
    torch.testing.assert_close(network(pixels).logits, before, atol=1e-3, rtol=0)


def bundle(source: StrPath) -> None:
    """Make a run's best model the bundled one of its design."""
    network, manifest = load_model(source)
    make_folding_exact(network)
    weights = locate.ASSETS / f"{manifest.spec.name}.safetensors"
    # Rare classes pull the threshold with the best mean F1 down to where most boxes are wrong.
    # Without one of its own, the model takes the general default.
    other_sizes = OTHER_SIZES.get(manifest.spec.name, ())
    manifest = replace(manifest, score_threshold=None, other_sizes=other_sizes)
    save_model(Model(network, manifest), weights, half=True)
    model, backbone = load_model(weights), borrowed_backbone(weights)
    graph = borrowing_graph(model, backbone) if backbone else half_graph(model)
    write_atomically(weights.with_suffix(".onnx"), graph)


if __name__ == "__main__":
    bundle(Path(sys.argv[1]))  # As text, `lite` could also mean the bundled model.
