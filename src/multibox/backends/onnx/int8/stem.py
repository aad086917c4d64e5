"""The first convolution of an int8 graph, which reads the picture's own bytes.

Fast kernels need the channels in fours, and a picture has three. So four pixels of a row are read
as one of twelve channels, by filters that give the outputs of all four at once.
"""

from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from multibox.backends.onnx.int8.graph_editor import GraphEditor, attribute, attributes
from multibox.detections import Array

PIXELS = 4


class Normalisation(NamedTuple):
    """What the float graph does to RGB before its first convolution."""

    mean: Array
    std: Array

    @property
    def zero(self) -> Array:
        """The byte that the edges are padded with. It cannot differ between the channels."""
        return np.array(self.mean.mean().round().clip(0, 255), np.uint8)


def normalisation_before(graph: GraphEditor, conv: NodeProto) -> Normalisation | None:
    """Or none, if the convolution does not read the picture or cannot be widened."""
    name, values = conv.input[0], []
    for op_type in ("Div", "Sub", "Cast", "Transpose"):
        if (node := graph.producer.get(name)) is None or node.op_type != op_type:
            return None
        name = node.input[0]
        values += [graph.constants.get(each) for each in node.input[1:]]
    std, mean = values
    is_plain = attribute(conv, "group", 1) == 1 and attribute(conv, "dilations") == [1, 1]
    fits = is_plain and attribute(conv, "pads") and PIXELS % attribute(conv, "strides")[1] == 0
    if not fits or name != "images" or mean is None or std is None:
        return None
    return Normalisation(mean.ravel(), std.ravel())


def widened(conv: NodeProto, filters: Array) -> tuple[Array, dict[str, Any]]:
    """The filters and the settings of the same convolution over `grouped_pixels`."""
    settings = attributes(conv)
    (down, across), (top, left, bottom, _) = settings["strides"], settings["pads"]
    outputs, channels, rows, columns = filters.shape
    before = -(-left // PIXELS)
    starts = range(before * PIXELS - left, (before + 1) * PIXELS - left, across)
    groups = max(-(-(starts[-1] + columns) // PIXELS), before + 1)
    wide = np.zeros((len(starts), outputs, channels, rows, groups * PIXELS), filters.dtype)
    for place, start in enumerate(starts):
        wide[place, ..., start : start + columns] = filters
    wide = wide.reshape(-1, channels, rows, groups, PIXELS).transpose(0, 4, 1, 2, 3)
    pads = [top, before, bottom, groups - 1 - before]
    return wide.reshape(len(wide), -1, rows, groups), {"strides": [down, 1], "pads": pads}


def grouped_pixels(graph: GraphEditor, zero: Array, output: str) -> str:
    """The picture as `[batch, 12, height, width / 4]`, filled up with `zero` on the right."""
    text = """
        width = Shape<start = 2, end = 3>(images)
        negative = Neg(width)
        missing = Mod(negative, pixels)
        pads = Mul(missing, right_edge)
        padded = Pad(images, pads, zero)
        grouped = Reshape(padded, shape)
        result = Transpose<perm = [0, 3, 1, 2]>(grouped)"""
    return graph.add_text(
        text, output, images="images", zero=zero, pixels=np.array([PIXELS]),
        right_edge=np.array([0, 0, 0, 0, 0, 0, 1, 0]), shape=np.array([0, 0, -1, 3 * PIXELS]),
    )  # fmt: skip


def ungrouped(graph: GraphEditor, conv: NodeProto, wide: str, output: str) -> str:
    """From the output of the widened convolution to that of `conv`."""
    (_, left, _, right), across = attribute(conv, "pads"), attribute(conv, "strides")[1]
    outputs, _, _, columns = graph.filters(conv)[0].shape
    text = """
        width = Shape<start = 2, end = 3>(images)
        covered = Add(width, margin)
        count = Div(covered, across)
        grouped = Transpose<perm = [0, 2, 3, 1]>(wide)
        single = Reshape(grouped, shape)
        cut = Slice(single, first, count, axis)
        result = Transpose<perm = [0, 3, 1, 2]>(cut)"""
    return graph.add_text(
        text, output, images="images", wide=wide, across=np.array([across]),
        margin=np.array([left + right - columns + across]), shape=np.array([0, 0, -1, outputs]),
        first=np.array([0]), axis=np.array([2]),
    )  # fmt: skip
