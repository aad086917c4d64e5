"""An ONNX graph as a list of nodes and a table of constants, which are easy to change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper, parser

from multibox.detections import Array


class GraphEditor:
    """Reads one graph, and collects the nodes of another with the same inputs and outputs.

    Attributes:
        nodes: those of the given graph, in order.
        constants: the value of each tensor that does not depend on an input.
        producer: the node of the given graph that makes each tensor.
        readers: the nodes of the given graph that read each tensor's values, not just its shape.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.nodes = model, list(model.graph.node)
        self.constants = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        self._new: list[NodeProto] = []
        for node in self.nodes:
            if node.op_type == "Constant" and (value := attribute(node, "value")):
                self.constants[node.output[0]] = numpy_helper.to_array(value)
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]
            elif node.op_type != "Shape":
                for name in _inputs(node):
                    self.readers[name].append(node)

    def filters(self, conv: NodeProto) -> tuple[Array, Array]:
        """A convolution's weights and its bias."""
        weights = self.constants[conv.input[1]]
        has_bias = len(conv.input) > 2 and conv.input[2]
        return weights, self.constants[conv.input[2]] if has_bias else np.zeros(len(weights), "f")

    def only_reader(self, name: str, op_type: str) -> NodeProto | None:
        """The node that reads a tensor, if it is of this type and there is no other."""
        readers = self.readers[name]
        return readers[0] if [node.op_type for node in readers] == [op_type] else None

    def add(self, op_type: str, inputs: Sequence[str | Array], output: str, **settings: Any) -> str:
        """Append a node, and return its output. An array among the inputs becomes a constant."""
        names = [self._name(each, f"{output}.{place}") for place, each in enumerate(inputs)]
        self._new.append(helper.make_node(op_type, names, [output], **settings))
        return output

    def add_text(self, text: str, output: str, **tensors: str | Array) -> str:
        """Append nodes in ONNX's textual syntax, which compute `output` under the name `result`.

        The text reads `tensors` by their keywords. The names that it makes stay private.
        """
        known = {key: self._name(each, f"{output}.{key}") for key, each in tensors.items()}
        known["result"] = output
        for node in parser.parse_graph(f"text () => () {{ {text} }}").node:
            for names in (node.input, node.output):
                names[:] = [known.get(name, f"{output}.{name}") for name in names]
            self._new.append(node)
        return output

    def keep(self, node: NodeProto) -> None:
        """Append a node of the given graph as it is."""
        self._new.append(node)

    def finish(self) -> onnx.ModelProto:
        """The new graph, without the nodes and constants that no output needs."""
        old = self.model.graph
        needed, nodes = {each.name for each in old.output}, []
        for node in reversed(self._new):
            if needed.intersection(node.output):
                needed.update(_inputs(node))
                nodes.append(node)
        stored = needed - {name for node in nodes for name in node.output}
        constants = [
            numpy_helper.from_array(v, k) for k, v in self.constants.items() if k in stored
        ]
        graph = helper.make_graph(nodes[::-1], old.name, old.input, old.output, constants)
        return helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version
        )

    def with_outputs(self, names: Iterable[str]) -> onnx.ModelProto:
        """A copy of the given graph that returns these tensors instead."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        model.graph.ClearField("output")
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
        return model

    def _name(self, tensor: str | Array, name: str) -> str:
        if isinstance(tensor, str):
            return tensor
        self.constants[name] = tensor
        return name


def attributes(node: NodeProto) -> dict[str, Any]:
    """A node's settings."""
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """One of a node's settings."""
    return attributes(node).get(name, default)


def _inputs(node: NodeProto) -> Iterator[str]:
    """The branches of an `If` may read any tensor around them."""
    yield from node.input
    for each in node.attribute:
        for inner in each.g.node:
            yield from _inputs(inner)
