"""Batches of pictures: decoded once where they fit in the cache, and on threads where not."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from multibox.core.boxes import Pixels
from multibox.core.errors import MultiboxError
from multibox.core.progress import log
from multibox.core.spec import Size
from multibox.core.threads import map_ahead
from multibox.data.dataset import Sample
from multibox.media.images import read_picture
from multibox.media.images.resize import resize
from multibox.training.batches.targets import Targets, pad_targets

DETAIL = 1.25
"""Pictures are kept this much larger than the input where all fit, so that patches stay sharp."""


def stored_size(size: Size, pictures: int, cache_bytes: int) -> Size:
    """The size at which training pictures are kept."""
    fits = pictures * size[0] * size[1] * 3 * DETAIL**2 <= cache_bytes
    return (round(size[0] * DETAIL), round(size[1] * DETAIL)) if fits else size


class Loader:
    """Gives pictures at one size. It keeps the first that it decodes, up to `cache_bytes`.

    Each thread makes a whole batch. Given a CUDA `gpu`, it also copies the batch there, on a stream
    that does not hold up the GPU's other work.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        size: Size,
        cache_bytes: int,
        antialias: bool = True,
        threads: int = 1,
        gpu: torch.device | None = None,
    ) -> None:
        self.samples = samples
        self.unreadable: set[int] = set()
        self._size, self._antialias, self._threads = size, antialias, threads
        self._stream = torch.cuda.Stream(gpu) if gpu else None
        room = min(len(samples), cache_bytes // (size[0] * size[1] * 3))
        self._cache = np.empty((room, size[1], size[0], 3), np.uint8)
        self._slots: dict[int, int] = {}
        self._free_slots = iter(range(room))

    def batches(self, indices: Iterable[Sequence[int]]) -> Iterator[tuple[Tensor, list[int]]]:
        """For each list of indices, uint8 `[batch, 3, height, width]` and that list.

        A picture that can no longer be read comes as a blank one, and joins `unreadable`.
        """
        return map_ahead(self._batch, indices, self._threads, ahead=self._threads)

    def targets(self, indices: Sequence[int], classes: int) -> Targets:
        """The objects of a batch. An unreadable picture has none, and teaches no background."""
        empty = Sample.from_boxes(Path(), "", self._size, np.zeros((0, 4)), np.zeros(0, np.int64))
        blank = replace(empty, unlabelled=tuple(range(classes)))
        usable = [blank if i in self.unreadable else self.samples[i] for i in indices]
        return pad_targets(usable, classes)

    def _batch(self, indices: Sequence[int]) -> tuple[Tensor, list[int]]:
        shape = len(indices), self._size[1], self._size[0], 3
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=self._stream is not None)
        np.stack([self._pixels(index) for index in indices], out=pixels.numpy())
        if self._stream is not None:
            with torch.cuda.stream(self._stream):
                pixels = pixels.to(self._stream.device)
            pixels.record_stream(torch.cuda.default_stream(pixels.device))
        return pixels.permute(0, 3, 1, 2), list(indices)

    def _pixels(self, index: int) -> Pixels:
        if index in self._slots:
            return np.asarray(self._cache[self._slots[index]])
        if index not in self.unreadable:
            try:
                return self._decoded(index)
            except MultiboxError as error:
                self.unreadable.add(index)
                log.warning("%s. It is left out from here on.", str(error).rstrip("."))
        return np.full((self._size[1], self._size[0], 3), 128, np.uint8)

    def _decoded(self, index: int) -> Pixels:
        picture = read_picture(self.samples[index].image, self._size if self._antialias else None)
        pixels = resize(np.asarray(picture.image), self._size, self._antialias)
        if (slot := next(self._free_slots, None)) is not None:
            self._cache[slot] = pixels
            self._slots[index] = slot
        return pixels
