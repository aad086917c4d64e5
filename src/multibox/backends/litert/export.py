"""A model as a .tflite file in the form that SSD's clients expect.

It takes uint8 pixels, and ends in `TFLite_Detection_PostProcess`, which decodes and does NMS. A zip
of the class names and the manifest follows the flatbuffer, where MediaPipe looks for it.
"""

import io
import zipfile
from collections.abc import Iterable, Sequence
from copy import deepcopy
from pathlib import Path

import msgspec
import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType
from msgspec.structs import replace

from multibox.backends.base import labels_text
from multibox.backends.litert.graph import Graph, Tensor
from multibox.backends.litert.metadata import metadata
from multibox.backends.litert.network import Y_FIRST, UnsupportedLayerError, add_network
from multibox.backends.litert.runtime import (
    BLANK_CLASSES,
    DENSE_TENSORS,
    LABELS,
    MANIFEST,
    OUTPUTS,
    LiteRTRuntime,
    min_score_of,
)
from multibox.backends.onnx.int8.calibration import Scale
from multibox.backends.verify import check_network, check_nms, probe
from multibox.core.boxes import Pixels
from multibox.core.errors import MultiboxError
from multibox.core.manifest import Manifest
from multibox.core.progress import log
from multibox.core.spec import ModelSpec, Size
from multibox.core.thresholds import Thresholds
from multibox.detections import Array, PaddedDetections
from multibox.media.images.resize import resize
from multibox.model.branches import shrink_blocks
from multibox.model.files import Model
from multibox.model.weights.surgery import branches_of

OVER_ZERO = 1e-30
"""The operator lets a score pass that equals its threshold, and the blank classes must not."""


def to_litert(
    model: Model,
    *,
    raw: bool = False,
    half: bool = False,
    calibration: Iterable[Pixels] | None = None,
) -> bytes:
    """An `Exporter`. An int8 file cannot match torch closely, so the caller scores it instead."""
    if raw:
        raise MultiboxError("--raw does not go with litert, whose clients expect NMS in the file")
    manifest = replace(model.manifest, int8=calibration is not None)
    spec = manifest.spec
    try:
        writer = _Writer(model, half, calibration)
    except UnsupportedLayerError as error:
        raise MultiboxError(
            f"{spec.name} on {spec.backbone} cannot be exported to LiteRT: {error}. "
            "Use --format onnx, or train from lite or classic."
        ) from error
    content = writer.file(manifest, min_score_of(manifest))
    if calibration is not None:
        return content

    pixels, label = probe(spec.size), Path(spec.name)
    runtime = LiteRTRuntime(content, label)
    check_network(model.network, pixels, runtime.dense(pixels), half)

    def detect(min_score: float) -> PaddedDetections[Array]:
        # The operator's threshold is fixed in the file, and lets an equal score pass.
        just_over = float(np.nextafter(np.float32(min_score), np.float32(1)))
        return LiteRTRuntime(writer.file(manifest, just_over), label).outputs(pixels[0])

    check_nms(runtime.unclipped(pixels), detect, replace(spec.nms, candidates_per_class=None))
    if manifest.thresholded and len(set(Thresholds.stored_in(manifest).of(spec.classes))) > 1:
        log.warning(
            "A .tflite file has one threshold, so other programs get the boxes of every class "
            "from %g up. multibox applies each class's own.",
            min_score_of(manifest),
        )
    return content


class _Writer:
    """Lays out the graph up to every default box's offsets and scores, and then writes files.

    As in ONNX, only the newest branch is quantised, since the pictures may not show kept classes.
    """

    def __init__(self, model: Model, half: bool, calibration: Iterable[Pixels] | None) -> None:
        spec, branches = model.manifest.spec, branches_of(model)
        self.graph = graph = Graph()
        # A pixel is `normalised * std + mean`: a byte with a step of 1 and a gain of `std`. Its
        # zero point is what an int8 graph pads the edges with, and cannot differ between channels.
        self.zero = round(sum(spec.mean) / 3)
        scale = Scale(np.array(1.0), np.array(self.zero), np.array(spec.std, np.float32))
        self.image = graph.tensor((1, *spec.size[::-1], 3), scale, "image", unsigned=True)
        offsets, scores, first_class = [], [], 0
        for number, (network, _) in enumerate(branches):
            own, pictures = network.spec, None
            if calibration is not None and number == 0:
                pictures = (
                    resize(picture, branches[0].network.spec.size) for picture in calibration
                )
                pixels = self._shrunk(graph.add("QUANTIZE", [self.image], scale=scale), own.size)
            else:
                pixels = self._normalised(self._shrunk(graph.in_float(self.image), own.size), own)
            loc, conf = add_network(graph, network, pixels, half, pictures)
            offsets += [self._rows(x, 4) for x in loc]
            logits = self._joined([self._rows(x, own.slots) for x in conf])
            reported = self._scores(logits, own, spec)
            later = len(spec.classes) - first_class - len(own.classes)
            margins = [(0, 0), (0, 0), (BLANK_CLASSES + first_class, later)]
            scores.append(graph.pad(reported, margins))
            first_class += len(own.classes)
        priors = model.network.priors().numpy()[:, Y_FIRST]
        self.dense = [self._joined(offsets), self._joined(scores), graph.constant(priors)]
        for tensor, name in zip(self.dense, DENSE_TENSORS, strict=True):
            graph.rename(tensor, name)

    def file(self, manifest: Manifest, min_score: float) -> bytes:
        """The whole file, whose NMS looks at the scores from `min_score` up."""
        graph, spec = deepcopy(self.graph), manifest.spec
        rows, (x, y, w, h) = spec.nms.max_detections, spec.priors.variances
        shapes = (1, rows, 4), (1, rows), (1, rows), (1,)
        outputs = [graph.tensor(shape) for shape in shapes]
        graph.add_custom(
            "TFLite_Detection_PostProcess", self.dense, outputs,
            num_classes=BLANK_CLASSES + len(spec.classes), use_regular_nms=True,
            max_classes_per_detection=1, max_detections=rows, detections_per_class=rows,
            nms_score_threshold=max(float(min_score), OVER_ZERO),
            nms_iou_threshold=float(spec.nms.iou),
            y_scale=1 / y, x_scale=1 / x, h_scale=1 / h, w_scale=1 / w,
        )  # fmt: skip
        shift, relu = np.array([-BLANK_CLASSES], np.float32), ActivationFunctionType.RELU
        outputs[1] = graph.add("ADD", [outputs[1], shift], fusedActivationFunction=relu)
        for tensor, name in zip(outputs, OUTPUTS, strict=True):
            graph.rename(tensor, name)
        threshold = min(Thresholds.stored_in(manifest).of(spec.classes))
        described = metadata(manifest, self.zero, threshold)
        file = io.BytesIO(graph.serialise(self.image, outputs, described))
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr(zipfile.ZipInfo(LABELS), labels_text(spec.classes))
            archive.writestr(zipfile.ZipInfo(MANIFEST), msgspec.json.encode(manifest))
        return file.getvalue()

    def _shrunk(self, x: Tensor, size: Size) -> Tensor:
        """The picture at a branch's size, as `shrink` makes it."""
        (width, height), whole = size, (x.shape[2], x.shape[1])
        if size == whole:
            return x
        across, down = shrink_blocks(whole, size)
        sides = np.array([height * down, width * across], np.int32)
        shape = (1, *sides.tolist(), 3)
        x = self.graph.add("RESIZE_BILINEAR", [x, sides], shape, x.scale, halfPixelCenters=True)
        if across == down == 1:
            return x
        return self.graph.add(
            "AVERAGE_POOL_2D", [x], (1, height, width, 3), x.scale,
            strideH=down, strideW=across, filterHeight=down, filterWidth=across,
        )  # fmt: skip

    def _normalised(self, x: Tensor, spec: ModelSpec) -> Tensor:
        # The constants are as wide as the picture, since broadcasting three values is slow.
        mean, std = np.tile(np.array([[spec.mean], [spec.std]], np.float32), (1, x.shape[2], 1))
        return self.graph.add("MUL", [self.graph.add("ADD", [x, self.zero - mean]), 1 / std])

    def _rows(self, head: Tensor, values: int) -> Tensor:
        """A head's output on one map as float `[1, boxes, values]`."""
        boxes = int(np.prod(head.shape)) // values
        return self.graph.reshape(self.graph.in_float(head), 1, boxes, values)

    def _joined(self, parts: Sequence[Tensor]) -> Tensor:
        shape = 1, sum(part.shape[1] for part in parts), parts[0].shape[2]
        return self.graph.add("CONCATENATION", parts, shape, axis=1) if parts[1:] else parts[0]

    def _scores(self, x: Tensor, branch: ModelSpec, spec: ModelSpec) -> Tensor:
        """From a branch's logits to the scores that are reported, as `class_scores` gives them."""
        add, tiny, one = self.graph.add, *np.array([[1e-7], [1]], np.float32)
        if branch.scores == "softmax":
            start, shape = (0, 0, branch.first_class), (*x.shape[:2], len(branch.classes))
            every_slot = add("SOFTMAX", [x], beta=1.0)
            p = add("SLICE", [every_slot, *np.array([start, shape], np.int32)], shape)
            against = add("MAXIMUM", [add("SUB", [one, p], shape), tiny])
            x = add("LOG", [add("DIV", [p, against])])
        for calibration in (branch.calibration, spec.calibration if spec.branches else None):
            if calibration:
                slope, shift = np.array([[calibration.slope], [calibration.shift]], np.float32)
                x = add("ADD", [add("MUL", [x, slope]), shift])
        return add("LOGISTIC", [x])
