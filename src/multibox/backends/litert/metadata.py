"""The metadata by which MediaPipe knows a detector's input, outputs and classes.

Its schema, `metadata_schema.fbs`, is not in ai-edge-litert. So a table is written here as a dict
from the numbers of its fields to their values.
"""

from typing import Any

import flatbuffers
import numpy as np

from multibox.backends.litert.runtime import LABELS, OUTPUTS
from multibox.core.manifest import Manifest

Table = dict[int, Any]

# The fields of TensorMetadata.
NAME, CONTENT, PROCESS_UNITS, ASSOCIATED_FILES = 0, 3, 4, 6
# Members of the schema's unions and enums.
FEATURE, IMAGE, BOUNDING_BOX = 1, 2, 3
NORMALIZATION, SCORE_THRESHOLDING = 1, 3
RGB, BOUNDARIES, TENSOR_VALUE_LABELS = 1, 1, 3


def metadata(manifest: Manifest, zero: int, threshold: float) -> bytes:
    """For an input whose zero point is `zero`. `threshold` is a client's default."""
    mean, std = np.array([[zero], [1]], np.float32)
    image = {
        NAME: "image",
        CONTENT: _union(IMAGE, {0: RGB}),
        PROCESS_UNITS: [_union(NORMALIZATION, {0: mean, 1: std})],
    }
    location, category, score, count = (
        {NAME: name, CONTENT: _union(FEATURE, {})} for name in OUTPUTS
    )
    left_top_right_bottom = np.array([1, 0, 3, 2], np.uint32)
    location[CONTENT] = _union(BOUNDING_BOX, {0: left_top_right_bottom, 1: BOUNDARIES})
    category[ASSOCIATED_FILES] = [{0: LABELS, 2: TENSOR_VALUE_LABELS}]
    score[PROCESS_UNITS] = [_union(SCORE_THRESHOLDING, {0: float(threshold)})]
    subgraph = {2: [image], 3: [location, category, score, count]}  # Its inputs and outputs.
    model = {0: manifest.spec.name, 3: [subgraph], 7: "1.0.0"}  # The last is min_parser_version.
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, model), b"M001")
    return bytes(builder.Output())


def _union(kind: int, member: Table) -> Table:
    """A table that begins with a union, which takes two fields."""
    return {0: kind, 1: member}


def _write(builder: Any, value: Any) -> Any:
    """Gives the offset of a string, an array, a list of tables or a table. An `int` is a byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        tables = [_write(builder, table) for table in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    offsets = {n: _write(builder, v) for n, v in value.items() if not isinstance(v, int | float)}
    builder.StartObject(max(value, default=-1) + 1)
    for number, field in value.items():
        if number in offsets:
            builder.PrependUOffsetTRelativeSlot(number, offsets[number], 0)
        elif isinstance(field, float):
            builder.PrependFloat32Slot(number, field, 0)
        else:
            builder.PrependInt8Slot(number, field, 0)
    return builder.EndObject()
