"""`evaluate` and `compare`: score models, or saved detections, against labels."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from multibox.core.class_names import missing_classes
from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.progress import log
from multibox.data.dataset import Dataset
from multibox.data.splits import spread
from multibox.inference.detector import Detector
from multibox.inference.timing import TIMED_PICTURES, median_milliseconds
from multibox.metrics.comparison import Compared, Comparison, differences
from multibox.metrics.operating_points import Target
from multibox.metrics.scores import MAX_THRESHOLD, Scores
from multibox.model.designs import DEFAULT_MODEL
from multibox.workflows.scoring import score_all

REPORT, SCORES = "report.html", "scores.json"
MAX_COMPARED = 8
"""The page has no more colours that can be told apart."""


def evaluate(
    data: Dataset | StrPath,
    model: Detector | StrPath | None = None,
    *,
    detections: StrPath | None = None,
    split: str | None = None,
    classes: Sequence[str] | str | None = None,
    recall: float | None = None,
    precision: float | None = None,
    out: StrPath | None = None,
    images: StrPath | None = None,
) -> Scores:
    """Score a model or saved detections by the VOC and COCO rules. Classes join by name.

    Args:
        data: a data set, or its folder or label file.
        model: a `Detector`, or whatever one takes. The default is `lite`.
        detections: instead, saved detections: those of `detect`, COCO results, or a file or folder
            in a label format that holds scores.
        split: the default is `test`, or else `val`, or else the pictures that the model's training
            held back. Data that it was not trained on needs no split.
        classes: score only these, as a list of names or as `"cat,dog"`.
        recall: also find the `thresholds` at which each class has at least this recall.
        precision: instead, at least this precision.
        out: a folder for `report.html` and `scores.json`: a new one, or that of an earlier report.
        images: a folder of pictures that lie elsewhere.
    """
    target = Target.asked(recall, precision)
    _require_report_folder(out)
    files = [] if detections is None else [detections]
    chosen = model or (None if files else DEFAULT_MODEL)
    models = [chosen if isinstance(chosen, Detector) else Detector(chosen)] if chosen else []
    dataset, [scores], [results] = score_all(
        data, models, files, split=split, classes=classes, target=target, images=images
    )
    if out:
        from multibox.report.evaluation import write_evaluation

        found, manifest = list(results.found.values()), models[0].manifest if models else None
        page = Path(out, REPORT)
        write_evaluation(page, scores, dataset, dataset.samples, found, manifest, results.name)
        _save_scores(out, scores.to_json())
    return scores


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
    """Score and time several models, and test whether each differs from the first.

    `models`, or else `detections`, is a list of two or more. The arguments are otherwise those of
    `evaluate`.
    """
    target = Target.asked(recall, precision)
    _require_report_folder(out)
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
        unknown = missing_classes(dataset.classes, each.classes or dataset.classes)
        compared.append(Compared(each.name, own, time, unknown, gap))
    comparison = Comparison(compared)
    if out:
        from multibox.report.evaluation import write_comparison

        write_comparison(Path(out, REPORT), comparison, dataset)
        _save_scores(out, comparison.to_json())
    return comparison


def _require_report_folder(out: StrPath | None) -> None:
    """Refuse a folder with a report that is not an evaluation's, such as a training run's."""
    if out and Path(out, REPORT).exists() and not Path(out, SCORES).exists():
        raise MultiboxError(f"{Path(out, REPORT)} exists. Name another folder with --out.")


def _save_scores(out: StrPath, content: dict[str, Any]) -> None:
    """Write the figures beside their report, and say where that is."""
    Path(out, SCORES).write_text(json.dumps(content, indent=1))
    log.info("Report: %s", Path(out, REPORT))
