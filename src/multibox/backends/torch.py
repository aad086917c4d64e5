"""Inference in torch: for GPUs, and for models that have not been exported."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from msgspec.structs import replace

from multibox.backends.base import Batch, by_size
from multibox.core.boxes import Floats, Pixels
from multibox.core.files import StrPath
from multibox.core.spec import Size
from multibox.core.threads import cores
from multibox.detections import Array, PaddedDetections
from multibox.model.decoding import scored_boxes
from multibox.model.devices import pick_device
from multibox.model.files import Model, load_model
from multibox.model.nms import non_max_suppression

GPU_BATCH = 32


def load(model: StrPath, device: str, threads: int | None) -> "TorchRuntime":
    """Build the model's network on the device."""
    threads = threads or min(cores(), torch.get_num_threads())  # torch knows of no CPU quota.
    return TorchRuntime(load_model(model), pick_device(device), threads)


class TorchRuntime:
    """On a CUDA GPU the network runs in half precision, and only the kept boxes leave it."""

    takes_any_size = True

    def __init__(self, model: Model, device: torch.device, threads: int | None = None) -> None:
        self.name = f"torch on {device}"
        self.manifest = model.manifest
        self.batch = 1 if device.type == "cpu" else GPU_BATCH
        self._device, self._threads = device, threads
        self._network = model.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._priors: dict[Size, torch.Tensor] = {}

    def for_size(self, size: Size) -> "TorchRuntime":
        """Itself, if the network can take that size."""
        self._priors_at(size)
        return self

    def run(self, pixels: Batch, min_score: float) -> PaddedDetections[Array]:
        """Detect in pictures of any sizes."""
        nms = replace(self.manifest.spec.nms, min_score=min_score)

        def detect(alike: Pixels) -> Iterator[tuple[Array, ...]]:
            kept = non_max_suppression(*self._scored_boxes(alike), nms)
            return zip(*(field.cpu().numpy() for field in kept), strict=True)

        with self._own_threads():
            return PaddedDetections(*map(np.stack, zip(*by_size(detect, pixels), strict=True)))

    def dense(self, pixels: Batch) -> tuple[Floats, Floats]:
        """The corners and scores of every default box, in pictures of one size."""
        with self._own_threads():
            boxes, scores = self._scored_boxes(np.asarray(pixels))
        return boxes.float().cpu().numpy(), scores.float().cpu().numpy()

    @contextmanager
    def _own_threads(self) -> Iterator[None]:
        """torch has one setting for the whole program, so it is put back."""
        if self._threads is None:
            yield
            return
        before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    @torch.no_grad()
    def _scored_boxes(self, pixels: Pixels) -> tuple[torch.Tensor, torch.Tensor]:
        priors = self._priors_at((pixels.shape[2], pixels.shape[1]))
        images = torch.tensor(pixels, device=self._device).permute(0, 3, 1, 2).float()
        with torch.autocast(self._device.type, enabled=self._device.type == "cuda"):
            predictions = self._network(images)
        return scored_boxes(predictions, priors, self.manifest.spec)

    def _priors_at(self, size: Size) -> torch.Tensor:
        if size not in self._priors:
            self._priors[size] = self._network.priors(size)
        return self._priors[size]
