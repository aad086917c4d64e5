"""Refuses a batch that cannot fit in memory, before the system would kill the process for it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from torch import Tensor

from multibox.core.errors import MultiboxError
from multibox.model.network import SSD
from multibox.training.distributed import ProcessGroup

PROBE_SIDE = 320
SURELY_FITS = 32 * 512 * 512
"""Up to this many pixels in a batch, which covers every default, nothing is measured."""
CURE = "Use a smaller --size or --batch."


def cache_bytes(cache_gb: float | None, processes: ProcessGroup) -> int:
    """The memory for decoded pictures in this process.

    A CPU decodes far faster than it learns, so 1 GB does. A GPU would wait, so by default the
    processes of its machine share a third of the free memory.
    """
    if cache_gb is None and processes.device.type == "cuda":
        return int(psutil.virtual_memory().available / 3 / processes.local_size)
    return int((1 if cache_gb is None else cache_gb) * 2**30)


def require_memory(network: SSD, batch: int) -> None:
    """Measure what one small picture leaves for the backward pass, and scale that up.

    The true need is larger, so nothing that would fit is refused. A GPU reports a lack of memory by
    itself, and is left to `explaining_out_of_memory`.
    """
    width, height = network.spec.size
    if not network.mean.is_cpu or batch * width * height <= SURELY_FITS:
        return
    saved: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, torch.nn.Parameter):
            saved[tensor.data_ptr()] = tensor
        return tensor

    with network.evaluating(), torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        network(torch.zeros(1, 3, PROBE_SIDE, PROBE_SIDE))
    per_pixel = sum(tensor.nbytes for tensor in saved.values()) / PROBE_SIDE**2
    needed, there = per_pixel * batch * width * height, psutil.virtual_memory().available
    if needed > there:
        raise MultiboxError(
            f"A batch of {batch} at {width}x{height} needs over {math.floor(needed / 1e9)} GB of "
            f"memory, and {there / 1e9:.0f} GB is free. {CURE}"
        )


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    """torch's CPU and Apple allocators raise a plain `RuntimeError`, so its text has to tell."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        texts = ("out of memory", "can't allocate memory", "not enough memory")
        if isinstance(error, MemoryError) or any(text in str(error) for text in texts):
            raise MultiboxError(f"Training ran out of memory. {CURE}") from error
        raise
