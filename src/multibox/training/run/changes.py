"""Tells what has changed in a run's data since it was stopped."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from multibox.core.class_names import class_key
from multibox.core.errors import MultiboxError
from multibox.data.dataset import Dataset, Sample


def inventory(dataset: Dataset) -> Tensor:
    """`[pictures, 2]`: for each picture that a run uses, digests of its place and of its labels."""
    names = np.array(
        [_digest(class_key(name).encode(errors="replace")) for name in dataset.classes]
    )
    rows = [
        (_place(split, s), _labels(s, names[s.class_id].tobytes())) for split, s in _used(dataset)
    ]
    return torch.tensor(rows, dtype=torch.int64)


def describe_changes(before: Tensor, now: Tensor, dataset: Dataset) -> list[str]:
    """A sentence on each kind of change between two inventories. `now` is that of `dataset`.

    Raises:
        MultiboxError: these are other pictures, on which the schedule would make no sense.
    """
    old = dict(before.tolist())
    rows = list(zip(now.tolist(), (sample for _, sample in _used(dataset)), strict=True))
    added = [sample for (place, _), sample in rows if place not in old]
    edited = [sample for (place, labels), sample in rows if old.get(place, labels) != labels]
    gone = len(old) - (len(rows) - len(added))
    if added or gone > len(old) / 2:
        cause = f"{added[0].name} is new" if added else f"{gone:,} of {len(old):,} are gone"
        raise MultiboxError(f"The run was started on other pictures: {cause}. Start a new run.")
    changes = [f"{gone:,} of the run's pictures can no longer be used"] if gone else []
    if edited:
        changes.append(
            f"the boxes or class names of {len(edited):,} of the run's pictures have changed, "
            f"such as {edited[0].name}"
        )
    return changes


def _used(dataset: Dataset) -> list[tuple[str, Sample]]:
    return [(split, sample) for split in ("train", "val") for sample in dataset.splits[split]]


def _place(split: str, sample: Sample) -> int:
    return _digest(f"{split}/{sample.name}".encode(errors="replace"))


def _labels(sample: Sample, classes: bytes) -> int:
    columns = (sample.xyxy.round(2).astype("<f4"), sample.difficult, sample.crowd)
    return _digest(classes + b"".join(column.tobytes() for column in columns))


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:7])
