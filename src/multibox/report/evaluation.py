"""The evaluation report."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multibox.core.boxes import Ints
from multibox.core.class_names import class_ids_in
from multibox.core.detections import Detections
from multibox.core.files import StrPath
from multibox.core.manifest import Manifest
from multibox.data.dataset import Dataset, Sample, by_kind
from multibox.metrics.errors import KINDS, MISNAMED, RIGHT, Review, confusion_matrix, review
from multibox.metrics.scores import RULES, Scores
from multibox.metrics.voc import Curve, counted
from multibox.report.mistakes import worst_pictures
from multibox.report.pages import write_page
from multibox.report.plots import threshold_chart

MATRIX_CLASSES = 30


def write_evaluation(
    path: Path,
    scores: Scores,
    dataset: Dataset,
    samples: Sequence[Sample],
    found: Sequence[Detections],
    manifest: Manifest | None,
    name: str = "Detections",
) -> None:
    """The page of `eval --out`, for the model or the file that the user calls `name`."""
    content = evaluation_content(scores, dataset, samples, found, manifest)
    write_page(path, "evaluation.html", title=f"{short_name(name)} on {dataset.name}", **content)


def short_name(model: StrPath) -> str:
    """The end of a model's path, which tells one run from another: `runs/cells`."""
    return Path(*Path(model).parts[-2:]).as_posix()


def evaluation_content(
    scores: Scores,
    dataset: Dataset,
    samples: Sequence[Sample],
    found: Sequence[Detections],
    manifest: Manifest | None,
) -> dict[str, Any]:
    """What `evaluation.html` shows. Mistakes are counted at the threshold with the best F1."""
    reviews = [
        review(sample, each[each.confidence > scores.best_threshold])
        for sample, each in zip(samples, found, strict=True)
    ]
    classes = dataset.classes
    mistakes = Counter(kind for each in reviews for kind in each.mistakes)
    confusion = confusion_matrix(reviews, len(classes))
    known = class_ids_in(classes, manifest.spec.classes if manifest else classes) >= 0
    best = scores.best_threshold if scores.best_f1 else None
    return {
        "scores": scores,
        "uncounted": Counter(classes[i] for s in samples for i in s.class_id[~counted(s)]),
        "rules": RULES,
        "unknown": [name for name, is_known in zip(classes, known, strict=True) if not is_known],
        "problems": by_kind(dataset.problems),
        "chart": threshold_chart(list(scores.curves.values()), best),
        "curves": {name: outline(curve) for name, curve in scores.curves.items()},
        "detections": sum(map(len, found)),
        "right": sum(each.kinds.count(RIGHT) for each in reviews),
        "kinds": KINDS,
        "mistakes": mistakes,
        "class_errors": _class_errors(reviews, confusion, classes),
        "matrix": _matrix(confusion, classes),
        "worst": worst_pictures(reviews),
    }


def outline(curve: Curve) -> str:
    """The precision envelope as the points of a line in a square of 100."""
    heights = 100 - 100 * curve.precision_at(np.arange(101) / 100)
    return " ".join(f"{x},{y:.0f}" for x, y in enumerate(heights))


def _class_errors(
    reviews: Sequence[Review], confusion: Ints, classes: Sequence[str]
) -> list[dict[str, Any]]:
    """A row for each class with an object or a box."""
    counts = Counter[tuple[int, str]]()
    for each in reviews:
        counts.update(each.mistakes_by_class)
    others = confusion[:-1, :-1] * ~np.eye(len(classes), dtype=bool)
    return [
        {
            "id": i,
            "name": name,
            "right": int(confusion[i, i]),
            "counts": {kind: counts[i, kind] for kind in (*KINDS, MISNAMED)},
            "taken_for": classes[others[i].argmax()] if others[i].any() else None,
        }
        for i, name in enumerate(classes)
        if confusion[i].any() or confusion[:, i].any()
    ]


def _matrix(counts: Ints, classes: Sequence[str]) -> dict[str, Any]:
    activity = (counts.sum(axis=0) + counts.sum(axis=1))[:-1]
    busiest = np.argsort(-activity, kind="stable")[
        : min(MATRIX_CLASSES, np.count_nonzero(activity))
    ]
    shown = [*sorted(busiest.tolist()), len(classes)]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    return {
        "names": [classes[i] for i in shown[:-1]],
        "rows": [[(int(counts[i, j]), float(shares[i, j])) for j in shown] for i in shown],
        "left_out": np.count_nonzero(activity) - len(busiest),
        "misnamed": int(counts[:-1, :-1].sum() - counts.trace()),
        "not_found": int(counts[:, -1].sum()),
    }
