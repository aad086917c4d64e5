"""The page of `check --out`."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multibox.core.boxes import window_around
from multibox.core.spec import ModelSpec
from multibox.data.check import RARE, TINY, Check, object_sizes, pictures_per_class
from multibox.data.dataset import Dataset, Sample, by_kind
from multibox.metrics.suspects import Suspect
from multibox.model.priors import box_shapes
from multibox.report.pages import marks, thumbnail, write_page
from multibox.report.plots import size_chart

SAMPLES, MAX_SAMPLES = 24, 80
"""Pictures after the first `SAMPLES` are shown only when their class is chosen."""
FIRST_SHOWN, SHOWN_OF_EACH_KIND = 60, 12
MIN_VIEW = 0.3
"""A suspect's view spans at least this share of the picture's longer side, to give it context."""


def write_dataset_page(
    path: Path,
    check: Check,
    spec: ModelSpec,
    suspects: Sequence[Suspect] | None = None,
    warnings: Sequence[str] = (),
) -> None:
    """Write the page of class counts, object sizes, problems, suspects and samples."""
    dataset, levels = check.dataset, range(len(spec.priors.boxes_per_cell))
    shapes = np.array(
        [shape for level in levels for shape in box_shapes(spec.priors, level, spec.size)]
    )
    splits = check.to_json()["splits"]
    counts = [[split["boxes"][name] for split in splits.values()] for name in dataset.classes]
    shown = _worst_suspects(suspects or ())
    files = pictures_per_class(dataset)
    root = _common_folder(dataset)
    write_page(
        path,
        "dataset.html",
        title=dataset.name,
        check=check,
        model=spec.name,
        warnings=warnings,
        rare_classes={name: own for name, own in files.items() if 0 < len(own) <= RARE},
        splits=splits,
        classes=list(zip(dataset.classes, counts, map(sum, counts), strict=True)),
        chart=size_chart(object_sizes(dataset.samples, spec.size), shapes, TINY),
        tiny=TINY,
        samples=[
            _picture(sample, dataset, root) | {"further": i >= SAMPLES}
            for i, sample in enumerate(_varied(dataset))
        ],
        problems=by_kind(dataset.problems),
        tiny_objects=check.tiny_objects,
        suspects=suspects,
        suspect_kinds=Counter(each.kind for each in shown.values()),
        suspect_pictures=[_suspect_picture(rank, each, root) for rank, each in shown.items()],
    )


def _varied(dataset: Dataset) -> list[Sample]:
    """Choose a sample of each class as far as there is room, and then any, up to `SAMPLES`."""
    everything = dataset.samples
    shuffled = [everything[i] for i in np.random.default_rng(0).permutation(len(everything))]
    by_class = {int(i): sample for sample in shuffled for i in sample.class_id}
    count = max(SAMPLES, min(len(set(by_class.values())), MAX_SAMPLES))
    return list(dict.fromkeys([*by_class.values(), *shuffled[:SAMPLES]]))[:count]


def _common_folder(dataset: Dataset) -> str:
    """Find the deepest folder above all pictures' own folders. Several drives have none."""
    try:
        return os.path.commonpath({os.path.abspath(s.image.parent / "..") for s in dataset.samples})
    except ValueError:
        return ""


def _name(sample: Sample, root: str) -> str:
    return os.path.abspath(sample.image).removeprefix(root).lstrip(os.sep)


def _picture(sample: Sample, dataset: Dataset, root: str) -> dict[str, Any]:
    ids = sample.class_id.tolist()
    names, kinds = (dataset.classes[i] for i in ids), (f"class-{i}" for i in ids)
    return {
        "name": _name(sample, root),
        "size": sample.size,
        "jpeg": thumbnail(sample.image),
        "marks": marks(sample.xyxy, sample.size, names, kinds, ids),
        "caption": f"{sample.size[0]}x{sample.size[1]}, {len(ids)} labelled",
    }


def _worst_suspects(suspects: Sequence[Suspect]) -> dict[int, Suspect]:
    """Choose the top suspects and the worst of each kind, keyed by their rank from 1."""
    shown, counts = {}, Counter[str]()
    for rank, suspect in enumerate(suspects, 1):
        counts[suspect.kind] += 1
        if rank <= FIRST_SHOWN or counts[suspect.kind] <= SHOWN_OF_EACH_KIND:
            shown[rank] = suspect
    return shown


def _suspect_picture(rank: int, suspect: Suspect, root: str) -> dict[str, Any]:
    """Make a gallery's entry that shows the label in question and the model's box."""
    sample, found, kind = suspect.sample, suspect.found, suspect.kind.replace(" ", "-")
    boxes = np.vstack([found.xyxy, sample.xyxy[[] if suspect.index is None else [suspect.index]]])
    both = np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
    left, top, right, bottom = window_around(both, sample.size, MIN_VIEW * max(sample.size))
    size = max(right - left, 1), max(bottom - top, 1)
    labels = f"{found.class_name} {found.confidence:.2f}", suspect.label or ""
    kinds = f"found wrong {kind}", f"truth {kind}"
    return {
        "name": f"{rank}. {sample.name if '/' in sample.name else _name(sample, root)}",
        "size": size,
        "jpeg": thumbnail(sample.image, (left, top, left + size[0], top + size[1])),
        "marks": marks(boxes - np.array([left, top, left, top]), size, labels, kinds),
        "caption": f"{suspect.kind.capitalize()}, in {suspect.split}: {suspect.advice}",
    }
