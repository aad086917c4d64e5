"""The page of `check --out`."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multibox.core.spec import ModelSpec
from multibox.data.check import RARE, TINY, Check, object_sizes, pictures_per_class
from multibox.data.dataset import Dataset, Sample, by_kind
from multibox.metrics.suspects import Suspect
from multibox.model.priors import box_shapes
from multibox.report.pages import marks, thumbnail, write_page
from multibox.report.plots import size_chart
from multibox.report.suspects import suspect_picture, worst_suspects

SAMPLES, MOST_SAMPLES = 24, 80
"""Those after the first `SAMPLES` are shown only when their class is chosen."""


def write_dataset_page(
    path: Path,
    check: Check,
    spec: ModelSpec,
    suspects: Sequence[Suspect] | None = None,
    warnings: Sequence[str] = (),
) -> None:
    """Class counts, object sizes against the default boxes, problems, suspects and samples."""
    dataset, levels = check.dataset, range(len(spec.priors.boxes_per_cell))
    shapes = np.array(
        [shape for level in levels for shape in box_shapes(spec.priors, level, spec.size)]
    )
    splits = check.to_json()["splits"]
    counts = [[split["boxes"][name] for split in splits.values()] for name in dataset.classes]
    shown = worst_suspects(suspects or ())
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
        suspect_pictures=[suspect_picture(rank, each) for rank, each in shown.items()],
    )


def _varied(dataset: Dataset) -> list[Sample]:
    """One with each class as far as there is room, and then any, to make up `SAMPLES`."""
    everything = dataset.samples
    shuffled = [everything[i] for i in np.random.default_rng(0).permutation(len(everything))]
    by_class = {int(i): sample for sample in shuffled for i in sample.class_id}
    count = max(SAMPLES, min(len(set(by_class.values())), MOST_SAMPLES))
    return list(dict.fromkeys([*by_class.values(), *shuffled[:SAMPLES]]))[:count]


def _common_folder(dataset: Dataset) -> str:
    """The deepest folder that holds all pictures, or none if they lie on several drives."""
    try:
        return os.path.commonpath({os.path.abspath(s.image.parent) for s in dataset.samples})
    except ValueError:
        return ""


def _picture(sample: Sample, dataset: Dataset, root: str) -> dict[str, Any]:
    ids = sample.class_id.tolist()
    names, kinds = (dataset.classes[i] for i in ids), (f"class-{i}" for i in ids)
    return {
        "name": os.path.abspath(sample.image).removeprefix(root).lstrip(os.sep),
        "size": sample.size,
        "jpeg": thumbnail(sample.image),
        "marks": marks(sample.xyxy, sample.size, names, kinds, ids),
        "caption": f"{sample.size[0]}x{sample.size[1]}, {len(ids)} labelled",
    }
