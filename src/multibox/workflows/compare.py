"""`compare`: several models, or files of detections, on the same pictures."""

import os
from collections.abc import Sequence
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.data.dataset import Dataset
from multibox.data.splits import spread
from multibox.inference.detector import Detector
from multibox.inference.timing import TIMED_PICTURES, median_milliseconds
from multibox.metrics.comparison import Compared, Comparison, differences
from multibox.metrics.operating_points import Target
from multibox.metrics.scores import MAX_THRESHOLD
from multibox.workflows.scoring import (
    REPORT,
    require_report_folder,
    save_scores,
    score_all,
    unknown_classes,
)

MAX_COMPARED = 8
"""The page has no more colours that can be told apart."""


def compare(
    data: Dataset | StrPath,
    models: Sequence[Detector | StrPath] = (),
    *,
    detections: Sequence[StrPath] = (),
    split: str | None = None,
    classes: Sequence[str] | str | None = None,
    recall: float | None = None,
    precision: float | None = None,
    out: StrPath | None = None,
    images: StrPath | None = None,
) -> Comparison:
    """Each model's scores and speed, and how far it differs from the first beyond chance.

    `models`, or else `detections`, is a list of two or more. The arguments are otherwise those of
    `evaluate`.
    """
    target = Target.asked(recall, precision)
    require_report_folder(out)
    given = models or detections
    if isinstance(given, Detector | str | os.PathLike) or not 2 <= len(given) <= MAX_COMPARED:
        raise MultiboxError(f"a comparison takes 2 to {MAX_COMPARED} models or detections files")
    detectors = [each if isinstance(each, Detector) else Detector(each) for each in models]
    dataset, scores, results = score_all(
        data, detectors, detections, split=split, classes=classes, target=target, images=images
    )
    found = [list(each.found.values()) for each in results]
    gaps = [None, *differences(dataset.samples, found, dataset.classes)]
    pictures = (sample.image for sample in spread(dataset.samples, TIMED_PICTURES))
    times = median_milliseconds(detectors, pictures) if detectors else [None] * len(results)
    compared = []
    for each, own, time, gap in zip(results, scores, times, gaps, strict=True):
        is_cut = own.cut_at or scores[0].cut_at
        if gap and is_cut and abs(each.threshold - results[0].threshold) > MAX_THRESHOLD:
            gap = gap.without_verdicts()
        unknown = unknown_classes(each.classes, dataset.classes)
        compared.append(Compared(each.name, own, time, unknown, gap))
    comparison = Comparison(compared)
    if out:
        from multibox.report.comparison import write_comparison

        write_comparison(Path(out, REPORT), comparison, dataset)
        save_scores(out, comparison.to_json())
    return comparison
