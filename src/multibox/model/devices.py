"""Which device torch should use."""

import torch

from multibox.core.errors import MultiboxError


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else a CUDA GPU if there is one, or else the CPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise MultiboxError(
            f"torch cannot use the device {name!r} here. Try --device cpu."
        ) from error
    return device
