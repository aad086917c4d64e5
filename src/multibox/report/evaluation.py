"""The pages of `eval`: one model's scores and mistakes, or several models side by side."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np

from multibox.core.boxes import Ints
from multibox.core.class_names import missing_classes
from multibox.core.files import StrPath
from multibox.core.manifest import Manifest
from multibox.data.dataset import Dataset, Sample, by_kind
from multibox.detections import Detections
from multibox.metrics.comparison import DRAWS, MIN_PICTURES, Comparison
from multibox.metrics.errors import (
    KINDS,
    MISNAMED,
    MISSED,
    RIGHT,
    ErrorAnalysis,
    analyse_errors,
    confusion_matrix,
)
from multibox.metrics.scores import RULES, Scores
from multibox.metrics.voc import Curve, counted
from multibox.report.pages import THUMBNAIL, marks, thumbnail, write_page
from multibox.report.plots import threshold_chart

MATRIX_CLASSES = 30
WORST_PICTURES = 24
FURTHER_PICTURES, FURTHER_SIZE = 72, (352, 352)
"""The number and the size of the pictures that only a filter shows."""
PICTURES_PER_FILTER = 6
COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#0891b2", "#854d0e", "#475569")


def write_evaluation(
    path: Path,
    scores: Scores,
    dataset: Dataset,
    samples: Sequence[Sample],
    found: Sequence[Detections],
    manifest: Manifest | None,
    name: str = "Detections",
) -> None:
    """Write the page of `eval --out`, for the model or the file that the user calls `name`."""
    content = evaluation_content(scores, dataset, samples, found, manifest)
    write_page(path, "evaluation.html", title=f"{short_name(name)} on {dataset.name}", **content)


def short_name(model: StrPath) -> str:
    """Return the end of a model's path, which tells one run from another, as `runs/cells`."""
    return Path(*Path(model).parts[-2:]).as_posix()


def evaluation_content(
    scores: Scores,
    dataset: Dataset,
    samples: Sequence[Sample],
    found: Sequence[Detections],
    manifest: Manifest | None,
) -> dict[str, Any]:
    """Gather what `evaluation.html` shows. Mistakes count at the threshold of the best F1."""
    analyses = [
        analyse_errors(sample, each[each.confidence > scores.best_threshold])
        for sample, each in zip(samples, found, strict=True)
    ]
    classes = dataset.classes
    mistakes = Counter(kind for each in analyses for kind in each.mistakes)
    confusion = confusion_matrix(analyses, len(classes))
    best = scores.best_threshold if scores.best_f1 else None
    return {
        "scores": scores,
        "uncounted": Counter(classes[i] for s in samples for i in s.class_id[~counted(s)]),
        "rules": RULES,
        "unknown": missing_classes(classes, manifest.spec.classes) if manifest else [],
        "problems": by_kind(dataset.problems),
        "chart": threshold_chart(list(scores.curves.values()), best),
        "curves": {name: _outline(curve) for name, curve in scores.curves.items()},
        "detections": sum(map(len, found)),
        "right": sum(each.kinds.count(RIGHT) for each in analyses),
        "kinds": KINDS,
        "mistakes": mistakes,
        "class_errors": _class_errors(analyses, confusion, classes),
        "matrix": _matrix(confusion, classes),
        "worst": _worst_pictures(analyses),
    }


def _outline(curve: Curve) -> str:
    """Write the precision envelope as the points of an SVG line in a square of 100."""
    heights = 100 - 100 * curve.precision_at(np.arange(101) / 100)
    return " ".join(f"{x},{y:.0f}" for x, y in enumerate(heights))


def _class_errors(
    analyses: Sequence[ErrorAnalysis], confusion: Ints, classes: Sequence[str]
) -> list[dict[str, Any]]:
    """Make a row of error counts for each class that has an object or a box."""
    counts = Counter[tuple[int, str]]()
    for each in analyses:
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
    active = np.count_nonzero(activity)
    busiest = np.argsort(-activity, kind="stable")[: min(MATRIX_CLASSES, active)]
    shown = [*sorted(busiest.tolist()), len(classes)]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    return {
        "names": [classes[i] for i in shown[:-1]],
        "rows": [[(int(counts[i, j]), float(shares[i, j])) for j in shown] for i in shown],
        "left_out": active - len(busiest),
        "misnamed": int(counts[:-1, :-1].sum() - counts.trace()),
        "not_found": int(counts[:, -1].sum()),
    }


def _worst_pictures(analyses: Sequence[ErrorAnalysis]) -> list[dict[str, Any]]:
    """Choose the worst pictures of all, and then those of each class and kind of mistake."""
    ranked = sorted((a for a in analyses if a.mistakes), key=lambda a: -len(a.mistakes))
    tallies = defaultdict[int | str, Counter[int]](Counter)
    for rank, each in enumerate(ranked):
        for (class_id, kind), count in each.mistakes_by_class.items():
            tallies[class_id][rank] += count
            if kind != MISNAMED:
                tallies[kind][rank] += count
    turns = zip_longest(*(tally.most_common(PICTURES_PER_FILTER) for tally in tallies.values()))
    wanted = dict.fromkeys(rank for rank, _ in filter(None, chain.from_iterable(turns)))
    further = sorted([rank for rank in wanted if rank >= WORST_PICTURES][:FURTHER_PICTURES])
    return [_picture(each, further=False) for each in ranked[:WORST_PICTURES]] + [
        _picture(ranked[rank], further=True) for rank in further
    ]


def _picture(each: ErrorAnalysis, further: bool) -> dict[str, Any]:
    """Make a gallery's entry for a picture, with its mistakes before its other boxes."""
    sample, found, misnamed = each.sample, each.found, each.misnamed
    labels, kinds = [], []
    roles = np.select(
        [each.missed, sample.crowd, sample.difficult], [MISSED, "crowd", "difficult"], "label"
    )
    for class_id, missed, role in zip(sample.class_id, each.missed, roles, strict=True):
        labels.append(f"{found.classes[class_id]}: {role}")
        kinds.append(f"truth class-{class_id} {MISSED if missed else 'context'}")
    boxes = marks(sample.xyxy, sample.size, labels, kinds)
    labels, kinds = [], []
    for row, (one, kind) in enumerate(zip(found, each.kinds, strict=True)):
        label = f"{one.class_name} {one.confidence:.2f}"
        labels.append(label if kind == RIGHT else f"{label}: {kind}")
        look = f"wrong {kind.replace(' ', '-')}" if kind in KINDS else "right context"
        truly = f" class-{misnamed[row]}" if row in misnamed else ""
        kinds.append(f"found class-{one.class_id}{truly} {look}")
    boxes += marks(found.xyxy, sample.size, labels, kinds)
    return {
        "name": sample.name,
        "size": sample.size,
        "jpeg": thumbnail(sample.image, size=FURTHER_SIZE if further else THUMBNAIL),
        "marks": sorted(boxes, key=lambda mark: mark.kind.endswith("context")),
        "caption": ", ".join(f"{n} {kind}" for kind, n in Counter(each.mistakes).most_common()),
        "further": further,
    }


def write_comparison(path: Path, comparison: Comparison, dataset: Dataset) -> None:
    """Write the page of a comparison. Models are called A, B and so on, as names can be long."""
    models = comparison.models
    gaps = [
        gap
        for each in models
        if each.difference
        for gap in (each.difference.voc07_map, *each.difference.per_class.values())
    ]
    write_page(
        path,
        "comparison.html",
        title=f"{len(models)} models on {dataset.name}",
        models=list(zip(ascii_uppercase, COLOURS, models, strict=False)),
        first=models[0].scores,
        problems=by_kind(dataset.problems),
        warnings=dict.fromkeys(line for each in models for line in each.scores.warnings),
        rules=RULES,
        draws=DRAWS,
        min_pictures=MIN_PICTURES,
        reach=max(
            [0.01, *(abs(end) for gap in gaps for end in (gap.value, *(gap.interval or ())))]
        ),
        curves={
            name: [_outline(each.scores.curves[name]) for each in models]
            for name in models[0].scores.curves
        },
    )
