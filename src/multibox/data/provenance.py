"""Which pictures a model has labelled, and no person has confirmed.

A LabelMe file says so itself. No other format has a place for it, so a hidden file beside the data
set keeps the model's boxes. A picture is model-labelled for as long as it has just those.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from multibox.core.class_names import class_key
from multibox.core.files import write_atomically
from multibox.data.dataset import Dataset, Sample
from multibox.data.reading.labels import Record

MODEL_LABELS = ".multibox-model-labels.json"
MAX_SHIFT = 1.5
"""In pixels. Formats round a box by less than this."""
MIN_FOUND = 1 / 3
"""A model overlooks a class whose share of its labels is under this part of that in people's."""
Row = tuple[str, float, float, float, float]


class ModelRecord(Record):
    """A record whose file says that a model has made it."""


def save_provenance(samples: Iterable[Sample], classes: Sequence[str], folder: Path) -> None:
    """Keep the boxes of the model-labelled samples, whose pictures' stems must all differ."""
    rows = {s.image.stem: _rows(s, classes) for s in samples if s.model_labelled}
    if rows:
        write_atomically(folder / MODEL_LABELS, msgspec.json.encode(rows))
    else:
        (folder / MODEL_LABELS).unlink(missing_ok=True)


def with_provenance(
    samples: Mapping[Record, Sample], classes: Sequence[str], source: Path
) -> dict[Record, Sample]:
    """Mark the model-labelled samples of the data set that was read from this folder or file."""
    saved: dict[str, list[Row]] = {}
    for folder in [source] if source.is_dir() else source.parents[:2]:
        with suppress(OSError, msgspec.DecodeError):
            content = (folder / MODEL_LABELS).read_bytes()
            saved |= msgspec.json.decode(content, type=dict[str, list[Row]])

    def by_model(record: Record, sample: Sample) -> bool:
        if saved and (rows := saved.get(sample.image.stem)) is not None:
            return _are_same(rows, _rows(sample, classes))
        return isinstance(record, ModelRecord)

    return {r: replace(s, model_labelled=True) if by_model(r, s) else s for r, s in samples.items()}


def without_overlooked(dataset: Dataset) -> Dataset:
    """Let no model-labelled training picture teach the absence of a class that the model overlooks.

    Its many pictures would else undo what the few of a person teach about a rare class.
    """
    train = dataset.splits.get("train", [])
    if not any(sample.model_labelled for sample in train):
        return dataset
    people, model = counts = np.zeros((2, len(dataset.classes)))
    for sample in train:
        np.add.at(counts[int(sample.model_labelled)], sample.class_id[~sample.crowd], 1)
    # Classes that the model's pictures are not labelled for anyway must not dilute the others.
    people[list(set.intersection(*(set(s.unlabelled) for s in train if s.model_labelled)))] = 0
    ids = np.flatnonzero(model * people.sum() < MIN_FOUND * people * model.sum()).tolist()
    if not ids:
        return dataset
    train = [
        replace(s, unlabelled=tuple(sorted({*s.unlabelled, *ids}))) if s.model_labelled else s
        for s in train
    ]
    names = ", ".join(dataset.classes[i] for i in ids)
    note = f"the model's labels seldom have {names}, so they do not teach that those are absent"
    return replace(dataset, splits=dataset.splits | {"train": train}, notes=[*dataset.notes, note])


def _rows(sample: Sample, classes: Sequence[str]) -> list[Row]:
    """Crowds are left out, since some formats drop them and VOC makes them difficult objects."""
    plain = ~(sample.crowd | sample.difficult)
    rows = zip(sample.class_id[plain], sample.xyxy[plain].round(1).tolist(), strict=True)
    return [(class_key(classes[i]), x0, y0, x1, y1) for i, (x0, y0, x1, y1) in rows]


def _are_same(saved: Sequence[Row], now: Sequence[Row]) -> bool:
    if len(saved) != len(now) or not now:
        return len(saved) == len(now)
    names, others = (np.array([row[0] for row in rows]) for rows in (saved, now))
    xyxy, other_xyxy = (np.array([row[1:] for row in rows]) for rows in (saved, now))
    near = (abs(xyxy[:, None] - other_xyxy) < MAX_SHIFT).all(axis=-1)
    return bool((near & (names[:, None] == others)).any(axis=1).all())
