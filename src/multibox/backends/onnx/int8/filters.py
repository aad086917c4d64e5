"""A convolution's filters as whole numbers, for an input whose channels have gains."""

import numpy as np
import torch
from onnx import NodeProto

from multibox.backends.onnx.int8.calibration import Scale
from multibox.backends.onnx.int8.gptq import round_to_grid
from multibox.backends.onnx.int8.graph_editor import GraphEditor, attribute
from multibox.detections import Array

MAX_BIAS = 2**30
"""A bias is a 32-bit integer, to which the products are still added."""


def rounded_filters(
    graph: GraphEditor, conv: NodeProto, source: Scale, gram: Array | None, max_units: int
) -> tuple[Array, Array, Array]:
    """Return the filters as whole numbers of up to `max_units`, their steps, and the bias."""
    weights, bias = graph.filters(conv)
    gains, groups = input_gains(conv, weights, source.gain), attribute(conv, "group", 1)
    filters = (weights / gains).reshape(groups, -1, weights[0].size)
    if gram is not None:
        # The Gram matrix was measured on inputs without their gains.
        each = gains.reshape(filters.shape)[:, :1]
        scaled = torch.from_numpy(gram * each * each.transpose(0, 2, 1))
        filters = round_to_grid(torch.from_numpy(filters), scaled, max_units).numpy()
    rows = filters.reshape(len(weights), -1)
    # A filter's largest weight takes the last step, unless its bias would then overflow.
    steps = np.maximum(abs(rows).max(axis=1) / max_units, abs(bias) / source.step / MAX_BIAS)
    steps = np.maximum(steps, 1e-20).astype(np.float32)
    return (rows / steps[:, None]).round().astype(np.int8).reshape(weights.shape), steps, bias


def input_gains(conv: NodeProto, weights: Array, gain: Array) -> Array:
    """The gain of the channel that each weight reads."""
    groups = attribute(conv, "group", 1)
    by_filter = np.repeat(gain.reshape(groups, -1), len(weights) // groups, axis=0)
    return np.broadcast_to(by_filter[:, :, None, None], weights.shape).astype(np.float32)
