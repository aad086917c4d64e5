"""`multibox info`, `multibox explain` and `multibox export`."""

import json
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option

import multibox
from multibox.backends import export_formats
from multibox.cli.options import (
    Images,
    InputSize,
    Json,
    LabelFormatOption,
    Model,
    ModelArgument,
    parse_size,
)
from multibox.cli.tables import print_table
from multibox.model.designs import DEFAULT_MODEL, EXPLAINED_MODEL
from multibox.model.priors import box_shapes

FORMAT_NAMES = " or ".join(export_formats())
SUFFIXES = " or ".join(backend.suffix for backend in export_formats().values())


def info(model: ModelArgument = DEFAULT_MODEL, as_json: Json = False) -> None:
    """Show a model's classes, input size, maps and training record.

    \b
    Examples:
      multibox info
      multibox info runs/cells
      multibox info cells.onnx --json
    """
    manifest = multibox.info(model)
    spec, record = manifest.spec, manifest.training
    if as_json:
        headline = {
            "classes": spec.classes,
            "size": spec.size,
            "default_boxes": manifest.default_boxes,
        }
        print(json.dumps(headline | msgspec.to_builtins(manifest)))
        return
    newest, *kept = spec.branches_at()
    form = ", int8" if manifest.int8 else ", raw" if manifest.raw else ""
    print(f"Model       {spec.name} on {spec.backbone}, {newest.scores} scores{form}")
    own, *others = ("{}x{}".format(*size) for size in (spec.size, *manifest.other_sizes))
    by_shape = f", or by the picture's shape {', '.join(others)}" if others else ""
    print(f"Input       {own}{by_shape}")
    print(f"Parameters  {manifest.parameters:,}")
    print(f"Classes     {len(spec.classes)}: {', '.join(spec.classes)}")
    if manifest.class_thresholds:
        from multibox.core.thresholds import Thresholds

        print(f"Threshold   {Thresholds.stored_in(manifest)}")
    elif manifest.score_threshold is not None:
        print(f"Threshold   {manifest.score_threshold}, the best F1 on validation")
    for branch in kept:
        width, height = branch.size
        print(f"Kept        {', '.join(branch.classes)}, in a branch at {width}x{height}")
    if record:
        scores = ", ".join(f"{name} {value:.3f}" for name, value in record.scores.items())
        print(
            f"Trained     on {record.data}: {record.train_pictures:,} pictures, "
            f"{record.epochs:g} epochs, {record.seconds / 60:.1f} min"
        )
        print(f"Started     from {record.start}")
        print(f"Validation  {record.val_pictures:,} pictures: {scores}")
    print()
    rows = [
        (
            f"{w}x{h}",
            f"{box_shapes(branch.priors, level, branch.size)[0][0]:.0f} px",
            n,
            f"{w * h * n:,}",
        )
        for (w, h), (branch, level) in zip(manifest.maps, spec.levels(), strict=True)
        for n in [branch.priors.boxes_per_cell[level]]
    ]
    total = ("all", "", "", f"{manifest.default_boxes:,}")
    print_table(("map", "scale", "per cell", "default boxes"), [*rows, total])


def explain(
    image: Annotated[Path | None, Argument(help="The default is a sample photo.")] = None,
    model: Model = EXPLAINED_MODEL,
    out: Annotated[
        Path | None, Option(help="An .html file, or a folder. Default: runs/explain.")
    ] = None,
    labels: Annotated[Path | None, Option(help="The data set or label file that has it.")] = None,
    images: Images = None,
    format: LabelFormatOption = None,
) -> None:
    """Walk one picture through the method, on a page.

    \b
    Examples:
      multibox explain
      multibox explain street.jpg -m runs/cells
      multibox explain cells/images/one.jpg -m runs/cells --labels cells
    """
    pictures = images or (image.parent if image and labels and labels.is_file() else None)
    dataset = multibox.load_dataset(labels, pictures, format=format) if labels else None
    print(f"Open {multibox.explain(image, model, out=out, labels=dataset)}")


def export(
    model: ModelArgument,
    out: Annotated[
        Path | None, Option(help=f"A name that ends in {SUFFIXES}. Default: a new one here.")
    ] = None,
    format: Annotated[
        str | None, Option(help=f"{FORMAT_NAMES}. Default: as --out ends, or else onnx.")
    ] = None,
    size: InputSize = None,
    raw: Annotated[bool, Option("--raw", help="Static and without NMS: OpenCV, TensorRT.")] = False,
    detection_output: Annotated[
        bool, Option("--detection-output", help="Static, with one output of rows: OpenVINO.")
    ] = False,
    int8: Annotated[bool, Option("--int8", help="Quantise, and print the cost and gain.")] = False,
    half: Annotated[bool, Option("--half", help="Store filters in half the space.")] = False,
    data: Annotated[Path | None, Option(help="For --int8. A run knows its own.")] = None,
    score: Annotated[
        str | None, Option(help="Build in a threshold: 0.4, or by class as cat=0.2,dog=0.5.")
    ] = None,
    images: Images = None,
    label_format: LabelFormatOption = None,
) -> None:
    """Write a model that runs without torch, once it has been checked.

    \b
    Examples:
      multibox export runs/cells --out cells.onnx
      multibox export lite --size 640 --score 0.5,person=0.3
      multibox export runs/cells --format litert --int8
      multibox export runs/cells --format ncnn --half
      multibox export lite --int8 --data cells
    """
    from multibox.data.formats import FORMATS as LABEL_FORMATS

    # Messages about a data set advise `--format voc` in every command, and no name is in both sets.
    if data and format in LABEL_FORMATS:
        format, label_format = None, label_format or format
    dataset = multibox.load_dataset(data, images, format=label_format) if data else None
    exported = multibox.export(
        model, out, format=format, size=parse_size(size),
        raw=raw, detection_output=detection_output, half=half, int8=int8, data=dataset, score=score,
    )  # fmt: skip
    print(f"Wrote {exported.path} ({exported.total_bytes / 1e6:.1f} MB)")
    if exported.labels:
        print(f"Wrote {exported.labels}")
    if trial := exported.int8:
        before, after = trial.float_voc07_map, trial.int8_voc07_map
        print(
            f"voc07_map  {before:.3f} to {after:.3f} ({after - before:+.3f}), "
            f"on {trial.pictures} pictures"
        )
        print(
            f"Time       {trial.float_ms:.1f} ms to {trial.int8_ms:.1f} ms "
            f"({trial.float_ms / trial.int8_ms:.2f}x the speed)"
        )
