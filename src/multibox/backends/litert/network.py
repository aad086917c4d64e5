"""One branch's layers as LiteRT operators, in float or in int8.

They are read from its ONNX graph, in which batch normalisation is already folded into the filters.
The scales and the rounding are those of `backends/onnx/int8`, and here the heads are quantised too.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding
from onnx import NodeProto

from multibox.backends.litert.graph import Graph, Tensor
from multibox.backends.onnx.graph import dense_graph
from multibox.backends.onnx.int8.calibration import (
    FEATURES,
    Plan,
    Scale,
    byte_results,
    calibrate,
    regained,
)
from multibox.backends.onnx.int8.filters import rounded_filters
from multibox.backends.onnx.int8.graph_editor import GraphEditor, attribute
from multibox.backends.onnx.session import open_session
from multibox.core.boxes import Pixels
from multibox.detections import Array
from multibox.model.features import FrozenBackbone
from multibox.model.network import SSD

LOC, CONF = "/network/loc/", "/network/conf/"
"""How the names of the heads' nodes begin."""
WEIGHT_STEPS = 127
Y_FIRST = [1, 0, 3, 2]
"""From our `x, y, w, h` to LiteRT's `y, x, h, w`, and back."""


class UnsupportedLayerError(Exception):
    """The network has a layer that is not converted. The message says which."""


def add_network(
    graph: Graph, network: SSD, pixels: Tensor, half: bool, calibration: Iterable[Pixels] | None
) -> tuple[list[Tensor], list[Tensor]]:
    """Append the network, and give each map's offsets, as `y, x, h, w`, and its logits.

    `pixels` is the picture at the network's size. With `calibration` it holds bytes, and otherwise
    normalised floats.
    """
    if isinstance(network.features, FrozenBackbone):
        raise UnsupportedLayerError("its backbone is a vision transformer")
    return _Converter(graph, network, half).convert(pixels, calibration)


class _Converter:
    def __init__(self, graph: Graph, network: SSD, half: bool) -> None:
        self.graph, self.spec, self.half = graph, network.spec, half
        self.source = GraphEditor(dense_graph(network, raw=False))
        self.plan = Plan(byte_results(self.source, (FEATURES, LOC, CONF)), {}, {})
        self.nodes = [self.source.producer[name] for name in self.plan.results]
        self.picture = self.nodes[0].input[0]
        self.tensors: dict[str, Tensor] = {}

    def convert(
        self, pixels: Tensor, calibration: Iterable[Pixels] | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        self._refuse_other_layers()
        if calibration is not None:
            self.plan = calibrate(self.source, calibration, (FEATURES, LOC, CONF))
        self.tensors[self.picture] = pixels
        for node, (result, shape) in zip(self.nodes, self._shapes().items(), strict=True):
            self.tensors[result] = self._layer(node, result, shape)
        offsets, logits = (
            [self.tensors[node.output[0]] for node in self.nodes if head in node.name]
            for head in (LOC, CONF)
        )
        return offsets, logits

    def _refuse_other_layers(self) -> None:
        results = self.plan.results
        maps = [results[node.output[0]] for node in self.nodes if FEATURES in node.name]
        readers = [node for name in (self.picture, *maps) for node in self.source.readers[name]]
        others = {node.op_type for node in readers if node.output[0] not in results}
        for conv in (node for node in self.nodes if node.op_type == "Conv"):
            outputs, inputs = self.source.filters(conv)[0].shape[:2]
            groups = attribute(conv, "group", 1)
            if groups > 1 and (outputs, inputs) != (groups, 1):
                others.add("grouped Conv")
        if others:
            # A sum is usually left out only for what it adds.
            kinds = ", ".join(sorted(others - {"Add"} or others))
            raise UnsupportedLayerError(f"it has layers that are not converted ({kinds})")

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each node's result, with its channels last."""
        names, (width, height) = list(self.plan.results.values()), self.spec.size
        session = open_session(self.source.with_outputs(names).SerializeToString(), Path("litert"))
        values = session.run(None, {"images": np.zeros((1, height, width, 3), np.uint8)})
        return {name: np.moveaxis(x, 1, 3).shape for name, x in zip(names, values, strict=True)}

    def _layer(self, node: NodeProto, result: str, shape: tuple[int, ...]) -> Tensor:
        graph, x, scale = self.graph, self.tensors[node.input[0]], self.plan.scales.get(result)
        has_relu = result != node.output[0]
        relu = {"fusedActivationFunction": ActivationFunctionType.RELU} if has_relu else {}
        if node.op_type == "Conv":
            return self._conv(node, shape, scale, relu)
        if node.op_type == "Add":
            terms = [self._with_gains_of(result, name) for name in node.input]
            return graph.add("ADD", terms, shape, scale, **relu)
        if node.op_type == "GlobalAveragePool":
            return graph.add("MEAN", [x, np.array([1, 2], np.int32)], shape, scale, keepDims=True)
        if node.op_type == "Resize":
            size = np.array(shape[1:3], np.int32)
            return graph.add("RESIZE_NEAREST_NEIGHBOR", [x, size], shape, scale)
        # What is left is a MaxPool. It follows a ReLU, so padding with zeros changes no maximum.
        rows, columns = attribute(node, "kernel_shape")
        x, window = self._padded(node, x)
        return graph.add(
            "MAX_POOL_2D", [x], shape, scale, filterHeight=rows, filterWidth=columns, **window
        )

    def _padded(self, node: NodeProto, x: Tensor) -> tuple[Tensor, dict[str, Any]]:
        """The input and the options with which a window slides as it does in torch.

        LiteRT's own padding is the same only at a stride of 1.
        """
        top, left, bottom, right = attribute(node, "pads")
        down, across = attribute(node, "strides")
        options = {"strideH": down, "strideW": across, "padding": Padding.VALID}
        if down == across == 1 and [2 * top + 1, 2 * left + 1] == attribute(node, "kernel_shape"):
            return x, options | {"padding": Padding.SAME}
        return self.graph.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)]), options

    def _conv(
        self, conv: NodeProto, shape: tuple[int, ...], scale: Scale | None, relu: dict[str, Any]
    ) -> Tensor:
        x, options = self._padded(conv, self.tensors[conv.input[0]])
        options["dilationHFactor"], options["dilationWFactor"] = attribute(conv, "dilations")
        weights, bias = self.source.filters(conv)
        steps = None
        if x.scale and scale:
            gram = self.plan.grams.get(conv.output[0])
            weights, steps, bias = rounded_filters(self.source, conv, x.scale, gram, WEIGHT_STEPS)
            if conv.input[0] == self.picture:
                # One zero point is subtracted from all channels, and the bias makes up the rest.
                bias = bias + steps * (weights.sum(axis=(2, 3)) @ (x.scale.zero - self.spec.mean))
            bias = (bias / (x.scale.step * steps)).round().astype(np.int32)
            steps = steps * scale.gain
        if LOC in conv.name:
            order = np.arange(len(weights)).reshape(-1, 4)[:, Y_FIRST].ravel()
            weights, bias, steps = (
                weights[order],
                bias[order],
                steps if steps is None else steps[order],
            )
        is_depthwise = attribute(conv, "group", 1) > 1
        return self._filtered(x, weights, bias, steps, is_depthwise, shape, scale, options | relu)

    def _with_gains_of(self, total: str, name: str) -> Tensor:
        """A term of a sum. If its gains differ, a 1x1 depthwise filter converts them."""
        x, scale = self.tensors[name], self.plan.scales.get(regained(name, total))
        if x.scale is None or scale is None:
            return x
        ones, steps = np.ones((x.shape[3], 1, 1, 1), np.int8), scale.gain / x.scale.gain
        bias, options = np.zeros(len(ones), np.int32), {"strideH": 1, "strideW": 1}
        return self._filtered(x, ones, bias, steps, True, x.shape, scale, options)

    def _filtered(
        self,
        x: Tensor,
        weights: Array,
        bias: Array,
        steps: Array | None,
        is_depthwise: bool,
        shape: tuple[int, ...],
        scale: Scale | None,
        options: dict[str, Any],
    ) -> Tensor:
        """`weights` is torch's `[outputs, inputs, rows, columns]`. In int8 each has its step."""
        graph, axis = self.graph, 3 if is_depthwise else 0
        weights = weights.transpose((1, 2, 3, 0) if is_depthwise else (0, 2, 3, 1))
        if self.half:
            filters = graph.add("DEQUANTIZE", [weights.astype(np.float16)])
        else:
            filters = graph.constant(weights, steps, axis)
        inputs = [x, filters, graph.constant(bias, x.scale and x.scale.step * steps)]
        if is_depthwise:
            return graph.add(
                "DEPTHWISE_CONV_2D", inputs, shape, scale, depthMultiplier=1, **options
            )
        return graph.add("CONV_2D", inputs, shape, scale, **options)
