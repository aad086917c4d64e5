"""The page of `explain`."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from multibox.core.boxes import Floats, Ints, Pixels, corner_scale
from multibox.data.dataset import Sample
from multibox.media.drawing import class_colour
from multibox.model.files import Model
from multibox.model.priors import box_shapes, cell_step
from multibox.report.evaluation import short_name
from multibox.report.pages import encoded, marks, write_page
from multibox.report.walkthrough import Forward, TrainingStep

CHANNELS_SHOWN = 3


def write_explanation(
    path: Path,
    model: Model,
    pixels: Pixels,
    forward: Forward,
    sample: Sample,
    step: TrainingStep,
    *,
    name: str,
    labelled: bool,
    unknown: Mapping[str, int],
) -> None:
    """Write the page of `explain`.

    `sample` holds the picture's labels or, if it is not `labelled`, confident detections.
    `unknown` counts, by class name, the labels that were left out since the model lacks the class.
    """
    manifest, spec = model.manifest, model.manifest.spec
    maps = [
        {
            "name": model.network.features.names[level],
            "channels": len(forward.maps[level]),
            "columns": cells[0],
            "rows": cells[1],
            "boxes": spec.priors.boxes_per_cell[level],
            "side": box_shapes(spec.priors, level, spec.size)[0][0],
            "step": cell_step(spec.priors, level, spec.size, cells),
        }
        for level, cells in enumerate(manifest.maps)
    ]
    objects = np.column_stack([sample.xyxy / corner_scale(sample.size), sample.class_id])
    oblongs = [f"{a:g}:1" if a > 1 else f"1:{1 / a:g}" for a in spec.priors.aspect_ratios]
    write_page(
        path,
        "explain.html",
        title=f"How {short_name(name)} sees {sample.name}",
        manifest=manifest,
        spec=spec,
        map_summary=model.network.features.summary,
        labelled=labelled,
        unknown=unknown,
        jpeg=encoded(Image.fromarray(pixels), "jpeg"),
        forward=forward,
        step=step,
        maps=[level | {"pictures": _views(x)} for level, x in zip(maps, forward.maps, strict=True)],
        examples=[_example(spec.classes, *example) for example in step.examples],
        data={
            "size": spec.size,
            "classes": spec.classes,
            "colours": [class_colour(i) for i in range(len(spec.classes))],
            "maps": maps,
            "shapes": ["1:1", "1:1 large", *oblongs],
            "matchIou": step.match_iou,
            "pictureSize": sample.size,
            "calibrated": spec.calibration is not None,
            "maxDetections": spec.nms.max_detections,
            "columns": {name: _packed(column) for name, column in forward.columns.items()},
            "candidates": _packed(forward.candidates),
            "candidateCount": forward.candidate_count,
            "objects": _rounded(objects),
            "matches": _rounded(step.matches),
            "negatives": _rounded(step.negatives),
        },
    )


def _packed(values: Floats) -> str:
    """Encode exact float32 values, so that NMS on the page keeps what `detect` keeps."""
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def _rounded(rows: Floats) -> Any:
    return rows.astype(float).round(4).tolist()


def _views(features: Floats) -> list[bytes]:
    """Draw the length of each cell's feature vector, and then the channels that vary most."""
    liveliest = np.argsort(-features.std(axis=(1, 2)) - 1e-6 * features.mean(axis=(1, 2)))
    planes = [np.linalg.norm(features, axis=0), *features[liveliest[:CHANNELS_SHOWN]]]
    scaled = [
        (plane - plane.min()) / np.ptp(plane) if np.ptp(plane) else np.full_like(plane, 0.5)
        for plane in planes
    ]
    return [encoded(Image.fromarray(colormaps["magma"](x, bytes=True)), "png") for x in scaled]


def _example(
    classes: tuple[str, ...], pixels: Pixels, xyxy: Floats, class_id: Ints
) -> dict[str, Any]:
    size, ids = (pixels.shape[1], pixels.shape[0]), class_id.tolist()
    return {
        "name": "",
        "size": size,
        "jpeg": encoded(Image.fromarray(pixels), "jpeg"),
        "marks": marks(xyxy, size, (classes[i] for i in ids), (f"class-{i}" for i in ids), ids),
        "caption": f"{len(ids)} object{'' if len(ids) == 1 else 's'}",
    }
