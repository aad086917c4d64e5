"""Which device torch should use."""

import os
import shutil

import torch

from multibox.core.errors import MultiboxError, first_line
from multibox.core.progress import log

_UNUSABLE = (RuntimeError, AssertionError, ImportError)


def pick_device(name: str | None = None) -> torch.device:
    """Return the named device, or by default a CUDA or Apple GPU that works, or the CPU.

    Under `torchrun`, each process gets the CUDA GPU of its local rank, and touches no other.
    """
    if name:
        try:
            return _tried(name)
        except _UNUSABLE as error:
            raise MultiboxError(
                f"torch cannot use {name!r} here ({first_line(error)}). Try --device cpu."
            ) from error
    # The processes of one run cannot exchange tensors that are on an Apple GPU.
    apple = torch.backends.mps.is_available() and not _local_rank()
    if gpu := "cuda" if torch.cuda.is_available() else "mps" if apple else None:
        try:
            return _tried(gpu)
        except _UNUSABLE as error:
            log.warning("torch cannot use this GPU, so the CPU is used (%s)", first_line(error))
    elif shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
        cure = (
            f"Check that nvidia-smi lists it, with a driver for CUDA {torch.version.cuda}."
            if torch.version.cuda
            else "Install torch's build for CUDA: https://pytorch.org/get-started/locally/"
        )
        log.warning("torch cannot use this machine's NVIDIA card, so the CPU is used. %s", cure)
    return torch.device("cpu")


def _tried(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (rank := _local_rank()):
        device = torch.device("cuda", int(rank))
    # A GPU that is older than this build of torch fails only once it runs a kernel.
    torch.ones(1, device=device).add(1).item()
    return device


def _local_rank() -> str | None:
    return os.environ.get("LOCAL_RANK") if int(os.environ.get("WORLD_SIZE", "1")) > 1 else None
