"""`export`: a model in a format that runs without torch."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from multibox.backends import BACKENDS, export_formats, format_of, open_runtime
from multibox.backends.base import Content, labels_text
from multibox.core.boxes import Pixels
from multibox.core.errors import TRAIN_MODULES, MultiboxError, needs_extra
from multibox.core.files import StrPath, free_path, safe_name, write_atomically
from multibox.core.manifest import Manifest
from multibox.core.progress import log
from multibox.core.spec import ModelSpec, Size, checked_size
from multibox.core.thresholds import Score, Thresholds
from multibox.data.dataset import Dataset, Sample
from multibox.data.load import as_dataset
from multibox.data.splits import spread
from multibox.inference.detector import Detector
from multibox.inference.timing import TIMED_PICTURES, median_milliseconds
from multibox.media.images import read_picture
from multibox.media.images.resize import resize
from multibox.metrics.comparison import differences
from multibox.metrics.voc import curves, mean_average_precision
from multibox.training.run.folder import load_run_data, validation_names
from multibox.workflows.scoring import detect_all, require_known_classes

CALIBRATION_PICTURES = 256
TRIAL_PICTURES = 500
WORST_INT8_LOSS = 0.1


@dataclass(frozen=True)
class Int8Trial:
    """The float and the int8 graph on the same validation pictures, and timed in turns."""

    pictures: int
    float_voc07_map: float
    int8_voc07_map: float
    float_ms: float
    int8_ms: float


@dataclass(frozen=True)
class Exported:
    """The file or folder that was written, the bytes that it takes, and any labels file."""

    path: Path
    int8: Int8Trial | None = None
    total_bytes: int = 0
    labels: Path | None = None


def export(
    model: StrPath,
    out: StrPath | None = None,
    *,
    format: str | None = None,
    size: int | Size | None = None,
    raw: bool = False,
    detection_output: bool = False,
    half: bool = False,
    int8: bool = False,
    data: Dataset | StrPath | None = None,
    score: Score | None = None,
) -> Exported:
    """Write a model in a format that runs without torch, once it has been checked against torch.

    Args:
        model: a name, a run folder or a model file.
        out: a name with the format's suffix. The default is a new one in the current folder.
        format: `onnx`, `litert` or `ncnn`. The default is that of `out`, or else `onnx`.
        size: the input's side, or its width and height. The default is the model's own.
        raw: a static float graph without NMS, for OpenCV and TensorRT. ncnn's is always so.
        detection_output: a static ONNX graph with one `[1, 1, K, 7]` output, for OpenVINO.
        half: store the filters as float16. The file halves, and still computes in float32.
        int8: quantise, and measure what that costs and gains. Not every format has it.
        data: pictures to calibrate and to score int8 on. A run folder knows its own.
        score: thresholds, as `Detector` takes them, that the file then applies by default.
    """
    format, size = _chosen_format(format, out), None if size is None else checked_size(size)
    backend = BACKENDS[format]
    if int8 and not backend.has_int8:
        raise MultiboxError(f"--int8 does not go with {format}. For a smaller file, use --half.")
    if int8 and (raw or half):
        raise MultiboxError("--int8 goes with neither --raw nor --half")
    if detection_output and (format != "onnx" or raw or int8):
        raise MultiboxError("--detection-output is a form of ONNX, without --raw or --int8")
    source = Path(model).resolve()
    stem = source.parent.name if source.stem in {"best", "last"} else source.stem
    form = "-raw" if raw else "-detection-output" if detection_output else "-int8" if int8 else ""
    name = safe_name(stem) + form
    path = Path(out) if out else free_path(Path(name + backend.suffix))
    with needs_extra(backend.extra, "Export", TRAIN_MODULES | {"ai_edge_litert"}):
        from multibox.model.files import load_model

        exporter = backend.import_exporter()
        dataset = (as_dataset(data) if data else load_run_data(Path(model))) if int8 else None
        if int8 and dataset is None:
            raise MultiboxError("--int8 needs pictures to calibrate and score on. Add --data DATA.")
        loaded, trial = load_model(model), None
        if size or format != "onnx" or raw or detection_output:
            loaded = loaded.at_size(size or loaded.manifest.spec.size)
        if score is not None:
            loaded = loaded._replace(manifest=_with_thresholds(loaded.manifest, score, raw))
        content: Content
        if detection_output:
            from multibox.backends.onnx.export import to_detection_output

            content = to_detection_output(loaded, half=half)
        else:
            content = exporter(loaded, raw=raw, half=half, calibration=None)
        if dataset is not None:
            training, validation = _int8_samples(dataset, Path(model))
            pictures = (_pixels(sample, loaded.manifest.spec) for sample in _readable(training))
            exact, content = content, exporter(loaded, raw=False, half=False, calibration=pictures)
            detectors = [_detector(each, path.suffix) for each in (exact, content)]
            trial = _compare(detectors, list(_readable(validation)), dataset.classes)
    total_bytes, names = _write(path, content), loaded.manifest.spec.classes
    if detection_output:
        return Exported(path, trial, total_bytes, _write_labels(path, ("background", *names)))
    return Exported(
        path, trial, total_bytes, _write_labels(path, names) if backend.has_labels else None
    )


def _chosen_format(format: str | None, out: StrPath | None) -> str:
    formats = export_formats()
    if format is not None and format not in formats:
        raise MultiboxError(
            f"there is no export format {format!r}. Choose from: {', '.join(formats)}."
        )
    if not out:
        return format or "onnx"
    allowed, by_suffix = [format] if format else list(formats), format_of(out)
    if by_suffix is None or by_suffix not in allowed:
        suffixes = " or ".join(formats[name].suffix for name in allowed)
        raise MultiboxError(f"{out}: the name must end in {suffixes}")
    return by_suffix


def _write(path: Path, content: Content) -> int:
    """Gives the number of bytes. Any other files in a folder are left as they are."""
    files = (
        {path: content} if isinstance(content, bytes) else {path / n: content[n] for n in content}
    )
    for file, data in files.items():
        write_atomically(file, data)
    return sum(map(len, files.values()))


def _write_labels(export: Path, names: Sequence[str]) -> Path:
    """Frigate takes a first line such as `7 up` for an index and a name, so then all get one."""
    number, space, _ = names[0].partition(" ")
    if space and number.isdigit():
        names = [f"{index} {name}" for index, name in enumerate(names)]
    path = export.with_name(f"{export.name}.txt")
    write_atomically(path, labels_text(names))
    return path


def _with_thresholds(manifest: Manifest, score: Score, raw: bool) -> Manifest:
    """A raw graph keeps every box, so it only records them."""
    classes = manifest.spec.classes
    chosen = Thresholds.stored_in(manifest).changed(score, classes)
    by_class = dict(zip(classes, chosen.of(classes), strict=True))
    return replace(
        manifest, score_threshold=chosen.default, class_thresholds=by_class, thresholded=not raw
    )


def _int8_samples(dataset: Dataset, run: Path) -> tuple[list[Sample], list[Sample]]:
    """The samples to calibrate on, and those to score on."""
    first: list[Sample] = next(iter(dataset.splits.values()), [])
    held_back = validation_names(run) or set()
    validation = dataset.splits.get("val") or [each for each in first if each.name in held_back]
    return spread(first, CALIBRATION_PICTURES), spread(validation or first, TRIAL_PICTURES)


def _readable(samples: list[Sample]) -> Iterator[Sample]:
    """Those whose pictures decode, of which there must be one. None is read until it is needed."""
    failures = 0
    for sample in samples:
        try:
            read_picture(sample.image)
        except MultiboxError as error:
            log.warning("Left out %s", error)
            failures += 1
        else:
            yield sample
    if failures == len(samples):
        raise MultiboxError("--int8: no picture can be read. Name their folder with --images.")


def _detector(content: Content, suffix: str) -> Detector:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model").with_suffix(suffix)
        _write(path, content)
        return Detector(open_runtime(path, None, None, None))


def _compare(detectors: list[Detector], samples: list[Sample], classes: list[str]) -> Int8Trial:
    """Score and time the float and the int8 detector, which come in that order."""
    require_known_classes(detectors[0], classes)
    found = [list(detect_all(each, samples, classes)[0].values()) for each in detectors]
    before, after = (mean_average_precision(curves(samples, each))[0] for each in found)
    if before - after > WORST_INT8_LOSS:
        loss = f"int8 takes voc07_map from {before:.3f} to {after:.3f} on {len(samples)} pictures"
        interval = differences(samples, found, classes)[0].voc07_map.interval
        if interval and interval[1] < 0:
            raise MultiboxError(f"{loss}, so the file was not kept. For a smaller one, use --half.")
        log.warning("%s, which may be chance. Score the file on more with `multibox eval`.", loss)
    times = median_milliseconds(detectors, [sample.image for sample in samples[:TIMED_PICTURES]])
    return Int8Trial(len(samples), before, after, *times)


def _pixels(sample: Sample, spec: ModelSpec) -> Pixels:
    return resize(np.asarray(read_picture(sample.image).image), spec.size, spec.antialias)
