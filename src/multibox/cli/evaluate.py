"""`multibox eval`."""

import json
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import multibox
from multibox.cli.options import (
    MODEL_HELP,
    Data,
    Device,
    Images,
    Json,
    LabelFormatOption,
    RunSize,
    Runtime,
    parse_size,
)
from multibox.cli.tables import print_table
from multibox.core.errors import shell_words
from multibox.model.designs import DEFAULT_MODEL

if TYPE_CHECKING:
    from multibox.metrics.comparison import Comparison, Difference
    from multibox.metrics.operating_points import OperatingPoint
    from multibox.metrics.scores import Scores


def evaluate(
    data: Data,
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="MODEL", help=f"{MODEL_HELP} Repeat it to compare models."),
    ] = None,
    detections: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Instead of a model: saved detections, as JSON, CSV or YOLO."),
    ] = None,
    split: Annotated[str | None, Option(help="Default: test, or else val.")] = None,
    classes: Annotated[str | None, Option(help="Score only these, as cat,dog.")] = None,
    recall: Annotated[
        float | None, Option(help="Find each class's threshold for this recall, such as 0.95.")
    ] = None,
    precision: Annotated[float | None, Option(help="Find thresholds for this precision.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="A folder for the report.")] = None,
    as_json: Json = False,
    images: Images = None,
    format: LabelFormatOption = None,
    size: RunSize = None,
    device: Device = None,
    runtime: Runtime = None,
) -> None:
    """Score a model or saved detections by the VOC and COCO rules, or compare several.

    \b
    Examples:
      multibox eval cells -m runs/cells --out report
      multibox eval cells -m runs/cells --split val --recall 0.95
      multibox eval cells -m runs/cells -m runs/cells-2
    """
    files = detections or []
    dataset = multibox.load_dataset(data, images, format=format, keep_missing=bool(files))
    names = models or ([] if files else [DEFAULT_MODEL])
    detectors = [
        multibox.Detector(name, size=parse_size(size), device=device, runtime=runtime)
        for name in names
    ]
    options: dict[str, Any] = {
        "split": split, "classes": classes, "recall": recall, "precision": precision, "out": out
    }  # fmt: skip
    if len(detectors) > 1 or len(files) > 1:
        comparison = multibox.compare(dataset, detectors, detections=files, **options)
        if as_json:
            print(json.dumps(comparison.to_json()))
        else:
            _print_comparison(comparison)
    else:
        file = files[0] if files else None
        scores = multibox.evaluate(dataset, *detectors, detections=file, **options)
        if as_json:
            print(json.dumps(scores.to_json()))
        else:
            _print_scores(scores)


def _print_scores(scores: "Scores") -> None:
    from multibox.metrics.scores import RULES

    columns = ("voc07_ap", "voc_ap", "coco_ap", "precision", "recall", "f1")
    rows = [
        (name, row.objects, *(_figure(getattr(row, column), i) for i, column in enumerate(columns)))
        for name, row in scores.per_class.items()
    ]
    print_table(("class", "objects", *columns), rows)
    print(f"\n{scores.pictures:,} pictures in the {scores.split} split")
    for name, rule in RULES.items():
        print(f"{name:10} {scores.figure(name)}  {rule}")
    where = f"at a score over {scores.best_threshold}" if scores.best_f1 else "at every threshold"
    print(f"{'best F1':10} {scores.figure('best_f1')}  IoU > 0.5, {where}")
    print(f"At a score over {scores.best_threshold}, {scores.called_empty}")
    print(f"Calibration error {scores.calibration_error:.3f}, over the boxes that score above 0.2")
    _print_thresholds(scores, "Thresholds")


def _figure(value: float | None, column: int) -> str:
    return f"{value:.3f}" if value is not None else "" if column else "not scored"


def _print_thresholds(scores: "Scores", title: str) -> None:
    if not (points := scores.thresholds):
        return
    measure = points.target.measure
    print(f"\n{title} for a {measure} of {points.target.value:g}\n")
    header = "class", "threshold", "precision", "recall", "false boxes", "missed"
    rows = [(name, *_point_cells(point)) for name, point in points.per_class.items()]
    print_table((*header, f"{measure}, 95% interval", ""), rows)
    if any(point and not point.reached for point in points.per_class.values()):
        print("\nWhere the target is out of reach, the threshold that comes nearest is given.")
    if points.option:
        print(f"\nAt these thresholds, {points.called_empty}.")
        print(f"For detect and export: --score {shell_words(points.option)}")


def _point_cells(point: "OperatingPoint | None") -> tuple[str, ...]:
    if point is None:
        return *[""] * 6, "never found"
    return (
        *(f"{value:.3f}" for value in (point.threshold, point.precision, point.recall)),
        f"{point.false_boxes:,}",
        f"{point.missed:,}",
        "{:.2f} to {:.2f}".format(*point.interval),
        point.remark,
    )


def _print_comparison(comparison: "Comparison") -> None:
    from multibox.metrics.scores import RULES

    models = dict(zip(ascii_uppercase, comparison.models, strict=False))
    first = models["A"]
    print(*(f"{letter}  {each.name}" for letter, each in models.items()), sep="\n")
    print(f"{first.scores.pictures:,} pictures in the {first.scores.split} split")
    for letter, model in models.items():
        if not (gaps := model.difference):
            continue
        both = first.scores, model.scores
        header = "A", letter, f"{letter} - A", "95% interval", f"{letter} is"
        by_class = []
        for name, gap in gaps.per_class.items():
            a, b = (scores.per_class[name] for scores in both)
            figures = f"{a.voc07_ap:.3f}", f"{b.voc07_ap:.3f}"
            by_class.append((name, a.objects, *figures, *_gap_cells(gap)))
        overall = [
            (name, *(s.figure(name) for s in both), *_gap_cells(getattr(gaps, name, None)))
            for name in (*RULES, "best_f1")
        ]
        overall.append(("best_threshold", *(f"{s.best_threshold:.2f}" for s in both)))
        if first.milliseconds is not None:
            overall.append(("ms a picture", *(f"{m.milliseconds:.1f}" for m in (first, model))))
        print()
        print_table(("voc07_ap", "objects", *header), by_class)
        print()
        print_table(("", *header), overall)
    for letter, model in models.items():
        _print_thresholds(model.scores, f"{letter}: thresholds")


def _gap_cells(gap: "Difference | None") -> tuple[str, ...]:
    return (f"{gap.value:+.3f}", gap.interval_text, gap.verdict) if gap else ()
