"""`explain`: one picture's way through the method, as a page."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from multibox.core.boxes import corner_scale
from multibox.core.class_names import class_ids_in
from multibox.core.errors import MultiboxError, needs_train_extra
from multibox.core.files import StrPath, free_path, safe_name
from multibox.core.progress import log
from multibox.core.spec import Size, size_for
from multibox.data.dataset import Dataset, Sample
from multibox.data.load import as_dataset
from multibox.data.reading.pairing import PictureIndex
from multibox.media.images import read_picture
from multibox.media.images.resize import resize
from multibox.model.designs import EXPLAINED_MODEL
from multibox.model.weights.locate import SAMPLE_PHOTO


def explain(
    image: StrPath | None = None,
    model: StrPath | None = None,
    *,
    out: StrPath | None = None,
    labels: Dataset | StrPath | None = None,
) -> Path:
    """Write a page that follows one picture through the method, and return its path.

    Args:
        image: the default is the sample photo.
        model: a name, a run folder or a model file, but no ONNX file. The default is `classic`.
        out: an `.html` file or a folder, by default `runs/explain`. No file is replaced.
        labels: a data set that has the picture. Without it, confident detections stand in.
    """
    file = Path(image or SAMPLE_PHOTO)
    picture = read_picture(file)
    with needs_train_extra("explain"):
        from multibox.model.files import load_model
        from multibox.report.explanation import write_explanation
        from multibox.report.walkthrough import busiest_branch, run_forward, run_training_step

    whole = load_model(model or EXPLAINED_MODEL)
    if others := whole.manifest.other_sizes:
        whole = whole.at_size(size_for(picture.size, whole.manifest.spec.size, others))
    loaded = busiest_branch(whole, np.asarray(picture.image))
    spec, threshold = loaded.manifest.spec, loaded.manifest.default_score
    pixels = resize(np.asarray(picture.image), spec.size, spec.antialias)
    forward = run_forward(loaded.network, pixels)
    unknown: Counter[str] = Counter()
    if labels:
        sample, unknown = _labelled(file, picture.size, as_dataset(labels), spec.classes)
    else:
        confident = forward.kept[forward.kept[:, 5] > threshold]
        xyxy, class_id = confident[:, :4] * corner_scale(picture.size), confident[:, 4].astype(int)
        sample = Sample.from_boxes(file, file.name, picture.size, xyxy, class_id)
    step = run_training_step(loaded, forward.predictions, sample)
    path = _page_path(Path(out or "runs/explain"), file)
    name = spec.name if whole.manifest.spec.branches else str(model or EXPLAINED_MODEL)
    write_explanation(
        path, loaded, pixels, forward, sample, step,
        name=name, labelled=bool(labels), unknown=unknown,
    )  # fmt: skip
    return path


def _page_path(out: Path, picture: Path) -> Path:
    names_page = out.suffix.lower() in (".html", ".htm") and not out.is_dir()
    return free_path(out if names_page else out / f"{safe_name(picture.stem)}.html")


def _labelled(
    file: Path, size: Size, dataset: Dataset, classes: tuple[str, ...]
) -> tuple[Sample, Counter[str]]:
    """Return the picture's sample with the model's class ids, and counts of the other classes."""
    by_path = {sample.image.resolve(): sample for sample in dataset.samples}
    matches = PictureIndex(by_path).best([str(file.resolve())], Path())
    # A namesake of another size is another picture.
    if len(matches) != 1 or by_path[matches[0].picture].size != size:
        raise MultiboxError(f"{dataset.source} has no labels for {file}")
    sample = by_path[matches[0].picture]
    ids = class_ids_in(dataset.classes, classes)
    unknown = Counter(dataset.classes[i] for i in sample.class_id if ids[i] < 0)
    if unknown:
        log.warning(
            "The model lacks the classes %s, so %d of the picture's %d labels are left out. "
            "Name a model that was trained on this data with -m.",
            *(", ".join(unknown), unknown.total(), len(sample.xyxy)),
        )
    return replace(sample.renumbered(ids), image=file), unknown
