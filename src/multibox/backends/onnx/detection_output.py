"""A static ONNX graph with the one output of the paper's DetectionOutput layer.

It is plainer than `nms.py`, with no optional input and no branch, so that OpenVINO can run it.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import compose, numpy_helper, parser

from multibox.backends.onnx.session import DENSE_OUTPUTS, DETECTION_OUTPUT
from multibox.core.spec import ModelSpec
from multibox.detections import Array, PaddedDetections


def with_detection_output(
    dense: onnx.ModelProto, spec: ModelSpec, boxes: int, thresholds: Sequence[float]
) -> onnx.ModelProto:
    """The graph, for one picture, with NMS of the scores that are over their class's threshold.

    A row is `picture, class, score, xmin, ymin, xmax, ymax`, and classes count from 1. The most
    confident rows come first. Those that are left over have -1 as their picture, and then zeros.
    """
    [opset] = (each.version for each in dense.opset_import if not each.domain)
    max_rows = spec.nms.max_detections
    tail = parser.parse_model(f"""
        <ir_version: {dense.ir_version}, opset_import: ["" : {opset}]>
        nms (float[1, {boxes}, 4] in_boxes, float[1, {boxes}, {len(spec.classes)}] in_scores)
         => (float[1, 1, {max_rows}, 7] {DETECTION_OUTPUT})
        <int64[1] max_rows = {{{max_rows}}}, float[1] iou = {{{spec.nms.iou}}},
         float[1] nought = {{0}}, int64[1] last = {{1}}, int64 score_column = {{2}},
         int64[2] picture_and_box = {{0, 2}}, int64[2] picture_and_class = {{0, 1}},
         float[2] past_background = {{0, 1}}, int64[4] shape = {{1, 1, {max_rows}, 7}}>
        {{
            passes = Greater(in_scores, thresholds)
            passing = Where(passes, in_scores, nought)
            candidates = Transpose<perm = [0, 2, 1]>(passing)
            kept = NonMaxSuppression(in_boxes, candidates, max_rows, iou, nought)

            ids = Gather<axis = 1>(kept, picture_and_class)
            float_ids = Cast<to = 1>(ids)
            labels = Add(float_ids, past_background)
            kept_scores = GatherND(candidates, kept)
            scores = Unsqueeze(kept_scores, last)
            places = Gather<axis = 1>(kept, picture_and_box)
            corners = GatherND(in_boxes, places)
            found = Concat<axis = 1>(labels, scores, corners)

            rows = Concat<axis = 0>(found, blank_rows)
            row_scores = Gather<axis = 1>(rows, score_column)
            best_scores, order = TopK(row_scores, max_rows)
            best_rows = Gather(rows, order)
            {DETECTION_OUTPUT} = Reshape(best_rows, shape)
        }}""")
    constants = {"thresholds": thresholds, "blank_rows": [[-1, 0, 0, 0, 0, 0, 0]] * max_rows}
    for name, values in constants.items():
        tail.graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32), name))
    joins = list(zip(DENSE_OUTPUTS, ("in_boxes", "in_scores"), strict=True))
    graph = compose.merge_models(dense, tail, joins, producer_name="multibox")
    graph.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    return graph


def read_detection_output(output: Array) -> PaddedDetections[Array]:
    """From `[1, 1, K, 7]` to the form that our runtimes give."""
    rows = output[0]
    class_ids = np.maximum(rows[..., 1].astype(int) - 1, 0)
    return PaddedDetections(rows[..., 3:], rows[..., 2], class_ids, (rows[..., 0] == 0).sum(axis=1))
