"""A batch's objects, padded to one length so that no code loops over pictures."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multibox.core.boxes import corner_scale
from multibox.data.dataset import Sample


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor from the CPU. From pinned memory, that does not wait for a GPU's other work."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Targets(NamedTuple):
    """A row that is neither `valid` nor `crowd` is padding. There is always at least one row.

    Attributes:
        boxes: `[batch, objects, 4]` corners, as fractions of the picture.
        class_id: `[batch, objects]`, from 0, without background.
        valid: `[batch, objects]`, the objects to learn from.
        crowd: `[batch, objects]`, regions that are neither object nor background.
        unlabelled: `[batch, classes]`, the classes that nobody looked for in each picture, or
            `None` where every picture is labelled for every class.
        valid_index: `valid.nonzero()`, which `to` works out before it leaves the CPU.
    """

    boxes: Tensor
    class_id: Tensor
    valid: Tensor
    crowd: Tensor
    unlabelled: Tensor | None = None
    valid_index: Tensor | None = None

    @property
    def objects(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The fields that have a row for each object."""
        return self.boxes, self.class_id, self.valid, self.crowd

    def with_objects(self, fields: Iterable[Tensor]) -> "Targets":
        """The same with other values for `objects`."""
        boxes, class_id, valid, crowd = fields
        return Targets(boxes, class_id, valid, crowd, self.unlabelled)

    def to(self, device: torch.device) -> "Targets":
        """Copy the targets from the CPU to another device."""
        fields = self._replace(valid_index=self.valid.nonzero())
        return Targets._make(None if x is None else to_device(x, device) for x in fields)

    def trimmed(self) -> "Targets":
        """The same with as little padding as the fullest picture allows."""
        used = self.valid | self.crowd
        rows = max(int(used.sum(dim=1).max()), 1)
        order = used.argsort(dim=1, descending=True, stable=True)[:, :rows]
        image = torch.arange(len(order))[:, None]
        return self.with_objects(field[image, order] for field in self.objects)


def pad_targets(samples: Sequence[Sample], classes: int) -> Targets:
    """Difficult objects are learned like any other, as in the paper."""
    counts = np.array([len(sample.xyxy) for sample in samples])
    used = np.arange(max(counts.max(), 1)) < counts[:, None]
    boxes = np.zeros((*used.shape, 4), np.float32)
    class_id, crowd = np.zeros(used.shape, np.int64), np.zeros_like(used)
    scales = np.repeat([corner_scale(sample.size) for sample in samples], counts, axis=0)
    boxes[used] = np.concatenate([sample.xyxy for sample in samples]) / scales
    class_id[used] = np.concatenate([sample.class_id for sample in samples])
    crowd[used] = np.concatenate([sample.crowd for sample in samples])
    targets = Targets(*map(torch.from_numpy, (boxes, class_id, used & ~crowd, crowd)))
    if not any(sample.unlabelled for sample in samples):
        return targets
    rows = {ids: np.isin(np.arange(classes), ids) for ids in {s.unlabelled for s in samples}}
    unlabelled = np.array([rows[sample.unlabelled] for sample in samples])
    return targets._replace(unlabelled=torch.from_numpy(unlabelled))
