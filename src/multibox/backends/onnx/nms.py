"""Non-maximum suppression in ONNX's own operators, to follow the network in one graph.

The rule is that of `non_max_suppression`: among the scores over `min_score`, suppress within each
class, and give each picture its best `max_detections`. Two shortcuts keep that cheap for many
classes, and neither changes a result:

- A box that passes for no class in any picture of the batch is dropped first.
- Where very many boxes pass, a trial on the most confident ones shows how high a score must be to
  get among the best `max_detections`. Lower scores suppress no higher ones, so they are skipped.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import compose, numpy_helper, parser

from multibox.backends.base import DEFAULT_MIN_SCORE
from multibox.backends.onnx.session import DENSE_OUTPUTS
from multibox.core.spec import ModelSpec

TRIAL_BOXES_PER_DETECTION = 3
TRIAL_CLASSES = 10
"""With fewer classes, a trial costs more than it saves."""


def with_nms(
    dense: onnx.ModelProto, spec: ModelSpec, boxes: int, by_class: Sequence[float] = ()
) -> onnx.ModelProto:
    """The graph with NMS after it, and with `min_score` as an optional input.

    It has ONNX's optional type. An input with an initialiser would be refused by onnxruntime-web.

    Where a threshold is given for each class, these are that input's default, and the input takes
    either one value or one for each class. `boxes` is their number at the model's own size.
    """
    [opset] = (each.version for each in dense.opset_import if not each.domain)
    nms, max_rows = spec.nms, spec.nms.max_detections
    tail = parser.parse_model(f"""
        <ir_version: {dense.ir_version}, opset_import: ["" : {opset}]>
        nms (float[batch, default_boxes, 4] in_boxes,
             float[batch, default_boxes, {len(spec.classes)}] in_scores,
             optional(float[{"thresholds" if by_class else 1}]) min_score)
         => (float[batch, {max_rows}, 4] boxes, float[batch, {max_rows}] scores,
             int64[batch, {max_rows}] class_ids, int64[batch] counts)
        <int64[1] max_rows = {{{max_rows}}}, float[1] iou = {{{nms.iou}}}, float nought = {{0}},
         int64 zero = {{0}}, int64 one = {{1}}, int64[1] axis0 = {{0}}, int64[1] axis1 = {{1}},
         int64[1] axis2 = {{2}}, int64[2] image_and_box = {{0, 2}},
         int64[4] more_rows = {{0, 0, {max_rows}, 0}}, int64[2] more = {{0, {max_rows}}}>
        {{
            in_shape = Shape(in_boxes)
            batch_size = Gather(in_shape, zero)
            box_count = Gather(in_shape, axis1)
            numbers = Range(zero, batch_size, one)
            pictures = Unsqueeze(numbers, axis1)
            is_given = OptionalHasElement(min_score)
            min_scores = If(is_given) <
                then_branch = given () => (float[n] theirs) {{
                    theirs = OptionalGetElement(min_score)
                }},
                else_branch = omitted () => (float[n] ours) {{ ours = Identity(default_score) }}
            >
            {_class_thresholds(bool(by_class))}
            best_column = GlobalMaxPool(class_scores)
            box_scores = Flatten(best_column)
            {_threshold(spec, boxes)}

            # The first box always stays, so that no tensor is empty.
            passes = Greater(box_scores, threshold)
            votes = Cast<to = 1>(passes)
            box_votes = ReduceSum<keepdims = 0>(votes, axis0)
            first = Constant<value_floats = [1.0]>()
            other_count = Sub(box_count, one)
            others = Concat<axis = 0>(axis0, other_count)
            first_vote = Pad(first, others)
            all_votes = Add(box_votes, first_vote)
            live_row = NonZero(all_votes)
            live = Squeeze(live_row, axis0)
            live_boxes = Gather<axis = 1>(in_boxes, live)
            live_scores = Gather<axis = 1>(class_scores, live)
            {_candidates(spec)}
            {_best_rows("", "live_boxes", "candidates", "threshold")}

            is_real = Greater(scores, nought)
            flags = Cast<to = 7>(is_real)
            counts = ReduceSum<keepdims = 0>(flags, axis1)
            picked = Gather(rows, order)
            picked_classes = Gather<axis = 2>(picked, one)
            class_ids = Mul(picked_classes, flags)
            picked_places = Gather<axis = 2>(picked, image_and_box)
            picked_boxes = GatherND(live_boxes, picked_places)
            flag_column = Unsqueeze(flags, axis2)
            mask = Cast<to = 1>(flag_column)
            boxes = Mul(picked_boxes, mask)
        }}""")
    default = np.array(by_class or [DEFAULT_MIN_SCORE], np.float32)
    tail.graph.initializer.append(numpy_helper.from_array(default, "default_score"))
    joins = list(zip(DENSE_OUTPUTS, ("in_boxes", "in_scores"), strict=True))
    return compose.merge_models(dense, tail, joins, producer_name="multibox")


def _class_thresholds(by_class: bool) -> str:
    """Operators that give `class_scores`, with 0 for those that fail, and `lowest`, `[1]`."""
    if not by_class:
        return "class_scores = Identity(in_scores) lowest = Identity(min_scores)"
    return """
        is_high = Greater(in_scores, min_scores)
        class_scores = Where(is_high, in_scores, nought)
        lowest = ReduceMin<keepdims = 1>(min_scores)"""


def _threshold(spec: ModelSpec, boxes: int) -> str:
    """Operators that give `threshold`: `lowest`, or a higher score with the same outcome."""
    trial_boxes = TRIAL_BOXES_PER_DETECTION * spec.nms.max_detections
    is_limited = spec.nms.candidates_per_class is not None
    if is_limited or len(spec.classes) < TRIAL_CLASSES or boxes <= trial_boxes:
        return "threshold = Identity(lowest)"
    return f"""
        trial_limit = Constant<value_ints = [{trial_boxes}]>()
        trial_size = Min(trial_limit, box_count)
        top_scores, top_places = TopK<sorted = 0>(box_scores, trial_size)
        trial_threshold = ReduceMin<keepdims = 0>(top_scores)
        many_pass = Greater(trial_threshold, lowest)
        every_box = Identity(in_boxes)
        every_score = Identity(class_scores)
        threshold = If(many_pass) <
            then_branch = trial () => (float[1] raised) {{
                trial_candidates = Transpose<perm = [0, 2, 1]>(every_score)
                {_best_rows("trial_", "every_box", "trial_candidates", "trial_threshold")}
                # This is 0 if the trial leaves any picture short of detections.
                last_score = ReduceMin<keepdims = 0>(trial_scores)
                nearly = Constant<value_float = 0.999>()
                just_under = Mul(last_score, nearly)
                raised = Max(just_under, lowest)
            }},
            else_branch = no_trial () => (float[1] unchanged) {{ unchanged = Identity(lowest) }}
        >"""


def _candidates(spec: ModelSpec) -> str:
    """Operators that give `candidates`, `[batch, classes, boxes]`, with 0 for those left out."""
    if spec.nms.candidates_per_class is None:
        return "candidates = Transpose<perm = [0, 2, 1]>(live_scores)"
    return f"""
        by_class = Transpose<perm = [0, 2, 1]>(live_scores)
        limit = Constant<value_ints = [{spec.nms.candidates_per_class}]>()
        live_count = Shape(live)
        per_class = Min(limit, live_count)
        best, places = TopK<sorted = 0>(by_class, per_class)
        blank = Mul(by_class, nought)
        candidates = ScatterElements<axis = 2>(blank, places, best)"""


def _best_rows(prefix: str, boxes: str, candidates: str, threshold: str) -> str:
    """Operators that suppress, and give each picture's best `scores` and their `order` in `rows`.

    There is a row of picture, class and box for each kept box, and then rows that score 0.
    """
    return f"""
        $kept = NonMaxSuppression({boxes}, {candidates}, max_rows, iou, {threshold})
        $rows = Pad($kept, more_rows)
        $kept_scores = GatherND({candidates}, $kept)
        $row_scores = Pad($kept_scores, more)
        $row_pictures = Gather<axis = 1>($rows, zero)
        $own = Equal(pictures, $row_pictures)
        $table = Where($own, $row_scores, nought)
        $scores, $order = TopK($table, max_rows)""".replace("$", prefix)
