"""Eight-bit weights and activations, calibrated on the user's pictures.

A `QLinearConv` computes `(byte - zero) * step` of its input times `units * steps` of its filters,
adds `bias * step * steps`, and stores the sum on its output's scale. This package exists beside
ONNX Runtime's `quantize_static` for three things that it lacks: the gains of `calibration`, the
rounding of `gptq`, and the fast first layer of `stem`. docs/deployment.md has what each one wins.
"""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import NodeProto

from multibox.backends.onnx.int8 import stem
from multibox.backends.onnx.int8.calibration import SELECTING, Scale, calibrate, regained
from multibox.backends.onnx.int8.filters import input_gains, rounded_filters
from multibox.backends.onnx.int8.graph_editor import GraphEditor, attribute, attributes
from multibox.core.boxes import Pixels
from multibox.detections import Array

WEIGHT_STEPS = 64
"""Seven-bit weights cannot overflow the 16-bit sums of pairs on processors that lack VNNI."""
DEPTHWISE_STEPS = 127
"""Depthwise kernels form no such sums."""
NEAREST = {
    "mode": b"nearest", "nearest_mode": b"floor", "coordinate_transformation_mode": b"asymmetric"
}  # fmt: skip
"""The settings of torch's default `interpolate`."""


def int8_graph(dense: onnx.ModelProto, pictures: Iterable[Pixels]) -> onnx.ModelProto:
    """`dense_graph` with the feature maps in int8. Offsets, logits and decoding stay in float.

    So do the branches of kept classes, which the pictures may not show. Calibrated on blood cells,
    a detector of everyday objects loses about a quarter of its mAP.
    """
    return _Quantiser(dense, pictures).quantised()


class _Quantiser:
    """Each tensor with a scale is made both in float and as bytes. Unread ones are dropped."""

    def __init__(self, dense: onnx.ModelProto, pictures: Iterable[Pixels]) -> None:
        self.graph = GraphEditor(dense)
        self.results, self.scales, self.grams = calibrate(self.graph, pictures)

    def quantised(self) -> onnx.ModelProto:
        graph, done = self.graph, set[str]()
        for node in graph.nodes:
            output = node.output[0]
            if output in self.results:
                result = self.results[output]
                self._on_bytes(node, result)
                graph.add("DequantizeLinear", self._stored(result), result)
                done.add(result)
            elif output not in done:
                self._in_float(node)
                for name in filter(self.scales.__contains__, node.output):
                    graph.add("QuantizeLinear", [name, *self.scales[name][:2]], _bytes(name))
        return graph.finish()

    def _on_bytes(self, node: NodeProto, result: str) -> None:
        graph, source = self.graph, node.input[0]
        if node.op_type == "Conv":
            self._conv(node, result)
        elif _copies_nearest(node):
            _enlarge(graph, _bytes(source), node.input[3], _bytes(result))
        elif node.op_type in SELECTING:
            sizes = node.input[1:]
            graph.add(node.op_type, [_bytes(source), *sizes], _bytes(result), **attributes(node))
        else:  # ONNX has no such operators for bytes, but runtimes fuse these three steps.
            inputs = [self._with_gains_of(result, name) for name in node.input]
            exact = graph.add(node.op_type, inputs, f"{result}.exact")
            graph.add("QuantizeLinear", [exact, *self.scales[result][:2]], _bytes(result))

    def _with_gains_of(self, total: str, name: str) -> str:
        """A term of a sum in float. If its gains differ, a 1x1 depthwise filter converts them."""
        if (copy := regained(name, total)) not in self.scales:
            return name
        source, target = self.scales[name], self.scales[copy]
        ones = np.ones(len(source.gain), np.int8)
        steps = (target.gain / source.gain).astype(np.float32)
        inputs = [*self._stored(name), ones.reshape(-1, 1, 1, 1), steps, 0 * ones, *target[:2]]
        self.graph.add("QLinearConv", inputs, _bytes(copy), group=len(ones))
        return self.graph.add("DequantizeLinear", self._stored(copy), copy)

    def _in_float(self, node: NodeProto) -> None:
        source = node.input[0] if node.input else ""
        if source in self.scales and node.op_type == "Shape":
            self.graph.add("Shape", [_bytes(source)], node.output[0], **attributes(node))
        elif source in self.scales and node.op_type == "Conv":
            self._head(node)
        else:
            self.graph.keep(node)

    def _conv(self, conv: NodeProto, result: str) -> None:
        graph, output = self.graph, _bytes(result)
        source, target = self.scales[conv.input[0]], self.scales[result]
        if picture := stem.normalisation_before(graph, conv):
            # A pixel is `normalised * std + mean`: a byte with a step of 1 and a gain of `std`.
            source = Scale(np.array(1, np.float32), picture.zero, picture.std)
        outputs, groups = len(graph.filters(conv)[0]), attribute(conv, "group", 1)
        max_units = DEPTHWISE_STEPS if 1 < groups == outputs == len(source.gain) else WEIGHT_STEPS
        gram = self.grams.get(conv.output[0])
        units, steps, bias = rounded_filters(graph, conv, source, gram, max_units)
        x, settings = _bytes(conv.input[0]), attributes(conv)
        if picture:
            # The graph subtracts one zero point from all channels, and the bias makes up the rest.
            bias = bias + steps * (units.sum(axis=(2, 3)) @ (picture.zero - picture.mean))
            x, output = stem.grouped_pixels(graph, picture.zero, f"{x}.grouped"), f"{x}.wide"
            units, settings = stem.widened(conv, units)
        copies = len(units) // len(bias)  # The widened stem has each filter several times.
        bias = np.tile((bias / (source.step * steps)).round().astype(np.int32), copies)
        # Larger filter steps give each output channel its gain.
        steps = np.tile((steps * target.gain).astype(np.float32), copies)
        filters = units, steps, np.zeros(len(units), np.int8)
        graph.add("QLinearConv", [x, *source[:2], *filters, *target[:2], bias], output, **settings)
        if picture:
            stem.ungrouped(graph, conv, output, _bytes(result))

    def _head(self, conv: NodeProto) -> None:
        """A convolution from bytes to floats. Only one of 1x1 can be computed in integers."""
        graph, source = self.graph, self.scales[conv.input[0]]
        weights, bias = graph.filters(conv)
        if weights.shape[1:] != (len(source.gain), 1, 1) or attribute(conv, "strides") != [1, 1]:
            weights = weights / input_gains(conv, weights, source.gain)
            graph.add("Conv", [conv.input[0], weights, bias], conv.output[0], **attributes(conv))
            return
        gram = self.grams.get(conv.output[0])
        units, steps, bias = rounded_filters(graph, conv, source, gram, WEIGHT_STEPS)
        # With `Add`, ONNX Runtime would fuse the bias and the product into one operator in float.
        text = """
            rows = Transpose<perm = [0, 2, 3, 1]>(x)
            inputs = DequantizeLinear(rows, step, zero)
            weights = DequantizeLinear<axis = 1>(units, steps, zeros)
            products = MatMul(inputs, weights)
            outputs = Sub(products, negative_bias)
            result = Transpose<perm = [0, 3, 1, 2]>(outputs)"""
        graph.add_text(
            text, conv.output[0], x=_bytes(conv.input[0]), step=source.step, zero=source.zero,
            units=units[:, :, 0, 0].T, steps=steps, zeros=np.zeros(len(units), np.int8),
            negative_bias=-bias,
        )  # fmt: skip

    def _stored(self, name: str) -> list[str | Array]:
        return [_bytes(name), *self.scales[name][:2]]


def _bytes(name: str) -> str:
    return f"{name}.bytes"


def _copies_nearest(node: NodeProto) -> bool:
    is_to_size = node.op_type == "Resize" and len(node.input) == 4
    return is_to_size and attributes(node).items() >= NEAREST.items()


def _enlarge(graph: GraphEditor, x: str, sizes: str, output: str) -> None:
    """`Resize` to the nearest pixel. It would copy single bytes, and `Gather` copies whole rows."""
    places = """
        $_from = Gather(shape, $_axis)
        $_to = Gather(sizes, $_axis)
        $_numbers = Range(zero, $_to, one)
        $_scaled = Mul($_numbers, $_from)
        $ = Div($_scaled, $_to)"""
    text = f"""
        shape = Shape(x)
        {places.replace("$", "rows")}
        {places.replace("$", "columns")}
        pixels = Transpose<perm = [0, 2, 3, 1]>(x)
        wider = Gather<axis = 2>(pixels, columns)
        larger = Gather<axis = 1>(wider, rows)
        result = Transpose<perm = [0, 3, 1, 2]>(larger)"""
    zero, one, two, three = map(np.array, range(4))
    graph.add_text(
        text, output, x=x, sizes=sizes, zero=zero, one=one, rows_axis=two, columns_axis=three
    )
