"""`evaluate`: score a model, or saved detections, against labels."""

from collections.abc import Sequence
from pathlib import Path

from multibox.core.files import StrPath
from multibox.data.dataset import Dataset
from multibox.inference.detector import Detector
from multibox.metrics.operating_points import Target
from multibox.metrics.scores import Scores
from multibox.model.designs import DEFAULT_MODEL
from multibox.workflows.scoring import REPORT, require_report_folder, save_scores, score_all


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
    """VOC and COCO scores. Classes are joined by name.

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
    require_report_folder(out)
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
        save_scores(out, scores.to_json())
    return scores
