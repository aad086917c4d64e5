"""Other projects' SSD300 checkpoints. Each project has one function that renames its weights."""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from multibox.core.errors import MultiboxError, first_line
from multibox.model.importers.ports import from_amdegroot, from_lufficc
from multibox.model.importers.ssd300 import Weights
from multibox.model.importers.torchvision import from_torchvision
from multibox.model.network import SSD

IMPORTERS: dict[str, Callable[[Weights], SSD]] = {
    "backbone.scale_weight": from_torchvision,
    "L2Norm.weight": from_amdegroot,
    "backbone.l2_norm.weight": from_lufficc,
}
"""By the name that each project gives to conv4_3's learned scale."""

_WEIGHTS_KEYS = ("model", "state_dict", "model_state_dict")


def import_checkpoint(path: Path) -> SSD:
    """Only tensors and plain values are read. Whatever else a pickle holds is refused, not run."""
    try:
        # torchvision's training script stores its arguments, which are plain attributes.
        plain = torch.serialization.safe_globals([argparse.Namespace])
        with warnings.catch_warnings(action="ignore"), plain:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        raise MultiboxError(
            f"{path}: not a model file, or a checkpoint that is damaged or holds more than "
            "tensors. Nothing in it was run. If it is an export, name the run instead."
        ) from error
    content = content if isinstance(content, dict) else {}
    content = next((content[k] for k in _WEIGHTS_KEYS if isinstance(content.get(k), dict)), content)
    weights = {
        str(key).removeprefix("module."): value
        for key, value in content.items()
        if isinstance(value, torch.Tensor)
    }
    for key, importer in IMPORTERS.items():
        if key in weights:
            try:
                return importer(weights)
            except (KeyError, RuntimeError, TypeError, ValueError) as error:
                raise MultiboxError(f"{path}: not a whole SSD300 ({first_line(error)})") from error
    raise MultiboxError(f"{path}: not an SSD300 from torchvision, amdegroot or lufficc")
