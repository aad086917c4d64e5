"""Which tensors become bytes, and on what scale, from the values that they take on pictures.

A tensor has one step for all its channels, so a weak channel beside a strong one would be left with
a few levels. Each channel is therefore given a gain, which the convolution before it applies and
those after it take out again (cross-layer equalisation: Nagel et al., 2019).
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from multibox.backends.onnx.int8.gptq import MAX_INPUTS, input_gram
from multibox.backends.onnx.int8.graph_editor import GraphEditor, attribute
from multibox.backends.onnx.session import open_session
from multibox.core.boxes import Pixels
from multibox.detections import Array

FEATURES = "/network/features/"
"""How the names of the nodes begin that compute the feature maps of the newest branch."""
SELECTING = "MaxPool", "Resize"
"""These only pick values, so their output is on the scale of their input."""
MAX_GAIN = 32
"""A channel that stayed near zero on these pictures may not do so on others."""
MIXED_POWER = 0.6
"""A filter that mixes channels can lose the precision that they gain, so they get only a part."""
MAX_COMPROMISE = 2
"""How many times coarser a typical channel may become for sharing its gain with a sum."""
UNCLIPPED = 0.99
"""The share of pictures whose extremes a tensor's bytes can hold."""


class Scale(NamedTuple):
    """Channel `c` of a tensor is `(byte - zero) * step / gain[c]`."""

    step: Array
    zero: Array
    gain: Array


class Plan(NamedTuple):
    """What the quantiser needs to know.

    Attributes:
        results: for each node that runs on bytes, by its output, the tensor that it then makes.
            That is the output of its ReLU if it has one, since bytes saturate at zero anyway.
        scales: of the tensors that those nodes read and make.
        grams: for `round_to_grid`, by the output of each convolution that is small enough and
            computes in integers: one of those nodes, or a head of 1x1.
    """

    results: dict[str, str]
    scales: dict[str, Scale]
    grams: dict[str, Array]


def calibrate(
    graph: GraphEditor, pictures: Iterable[Pixels], scopes: tuple[str, ...] = (FEATURES,)
) -> Plan:
    """Run the float graph on the pictures. `scopes` is how the names of the nodes begin."""
    results = byte_results(graph, scopes)
    nodes = [graph.producer[name] for name in results]
    tensors = list(dict.fromkeys([*(node.input[0] for node in nodes), *results.values()]))
    convs = [
        node
        for node in graph.nodes
        if _is_conv(graph, node) and node.input[0] in tensors
        if node.output[0] in results or graph.filters(node)[0].shape[2:] == (1, 1)
        if graph.filters(node)[0][0].size <= MAX_INPUTS
    ]
    session = open_session(graph.with_outputs(tensors).SerializeToString(), Path("int8"))
    extremes, grams = defaultdict(list), dict[str, Array]()
    for pixels in pictures:
        values = dict(zip(tensors, session.run(None, {"images": pixels[None]}), strict=True))
        for name, x in values.items():
            extremes[name].append([x.min(axis=(0, 2, 3)), x.max(axis=(0, 2, 3))])
        for conv in convs:
            shape, spacing = graph.filters(conv)[0].shape, attribute(conv, "dilations", (1, 1))
            gram = input_gram(values[conv.input[0]], shape, spacing)
            grams[conv.output[0]] = gram + grams.get(conv.output[0], 0)
    seen = {name: np.array(rows) for name, rows in extremes.items()}
    gains = _gains(graph, results, seen)
    scales = {name: _scale(seen[name], gains[name]) for name in tensors}
    for node in nodes:
        if node.op_type in SELECTING:
            scales[node.output[0]] = scales[node.input[0]]
        elif node.op_type == "Add":
            total = results[node.output[0]]
            for name in node.input:
                if not np.array_equal(gains[name], gains[total]):
                    scales[regained(name, total)] = _scale(seen[name], gains[total])
    return Plan(results, scales, grams)


def regained(name: str, total: str) -> str:
    """The name of a tensor's copy with the gains of a sum. It has a scale only if it is needed."""
    return f"{name}.for.{total}"


def byte_results(graph: GraphEditor, scopes: tuple[str, ...]) -> dict[str, str]:
    """The `results` of a `Plan`, which need no pictures."""
    results: dict[str, str] = {}
    for node in graph.nodes:
        on_bytes = all(name in results.values() for name in _maps(node))
        is_in_scope = any(scope in node.name for scope in scopes)
        if is_in_scope and (_is_conv(graph, node) or (on_bytes and _passes_gain(node))):
            relu = node.op_type not in SELECTING and graph.only_reader(node.output[0], "Relu")
            results[node.output[0]] = (relu or node).output[0]
    return results


def _is_conv(graph: GraphEditor, node: NodeProto) -> bool:
    is_fixed = all(name in graph.constants for name in node.input[1:] if name)
    return node.op_type == "Conv" and is_fixed and graph.filters(node)[0].ndim == 4


def _passes_gain(node: NodeProto) -> bool:
    """Whether scaling a channel of its inputs only scales that channel of its output."""
    if node.op_type == "Resize":
        return bool(attribute(node, "mode", b"nearest") == b"nearest")
    return node.op_type in ("Add", "GlobalAveragePool", "MaxPool")


def _maps(node: NodeProto) -> list[str]:
    return list(node.input[: 2 if node.op_type == "Add" else 1])


def _gains(graph: GraphEditor, results: dict[str, str], seen: dict[str, Array]) -> dict[str, Array]:
    peaks = {name: abs(extremes).max(axis=(0, 1)) + 1e-12 for name, extremes in seen.items()}
    shares = {name: np.maximum(peak / peak.max(), 1 / MAX_GAIN) for name, peak in peaks.items()}
    gains = {}
    for name, group in _sharing_gains(graph, results, shares).items():
        readers = [node for each in group for node in graph.readers[each]]
        convs = [node for node in readers if _is_conv(graph, node)]
        is_closed = all(_is_conv(graph, node) or node.output[0] in results for node in readers)
        if is_closed and group <= set(results.values()):
            share = np.max([shares[each] for each in group if not _is_term(graph, each)], axis=0)
            is_mixed = any(graph.filters(conv)[0].shape[1] > 1 for conv in convs)
            gains[name] = share ** -(MIXED_POWER if is_mixed else 1)
        else:
            gains[name] = np.ones_like(shares[name])
    return gains


def _sharing_gains(
    graph: GraphEditor, results: dict[str, str], shares: dict[str, Array]
) -> dict[str, set[str]]:
    """For each tensor, those with the same gains: all that no convolution lies between.

    A skip connection is the exception where other channels are strong after it than before it.
    """
    groups = {name: {name} for name in shares}
    for output, result in results.items():
        node = graph.producer[output]
        for name in _maps(node) if node.op_type != "Conv" else ():
            joined = groups[result] | groups[name]
            if node.op_type == "Add" and not _is_term(graph, name):
                own = np.array([shares[each] for each in joined if not _is_term(graph, each)])
                if np.median(own.max(axis=0) / own, axis=1).max() > MAX_COMPROMISE:
                    continue
            groups.update(dict.fromkeys(joined, joined))
    return groups


def _is_term(graph: GraphEditor, name: str) -> bool:
    """Whether a convolution makes it for one sum alone, so that only the sum's precision counts."""
    is_added = bool(graph.only_reader(name, "Add"))
    return is_added and graph.producer[name].op_type in ("Conv", "Relu")


def _scale(extremes: Array, gain: Array) -> Scale:
    """`extremes` is `[pictures, 2, channels]`. The rarest ones are clipped, for a finer step."""
    low = min(np.quantile((extremes[:, 0] * gain).min(axis=1), 1 - UNCLIPPED), 0)
    high = max(np.quantile((extremes[:, 1] * gain).max(axis=1), UNCLIPPED), 1e-6)
    step = (high - low) / 255
    return Scale(np.array(step, np.float32), np.array(round(-low / step), np.uint8), gain)
