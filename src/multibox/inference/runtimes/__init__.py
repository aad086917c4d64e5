"""The table of runtimes, and the choice of the fastest. Only the chosen one is imported."""

import shutil
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from multibox.core.errors import MultiboxError, needs_train_extra
from multibox.core.files import StrPath
from multibox.model.locate import BUNDLED_INT8

if TYPE_CHECKING:
    from multibox.inference.runtimes.base import Runtime

RUNTIMES = {
    "onnx": "multibox.inference.runtimes.onnx",
    "torch": "multibox.inference.runtimes.torch",
    "ncnn": "multibox.inference.runtimes.ncnn",
}
"""Each module has a function `load(model, device, threads)` that returns a `Runtime`. A file whose
suffix is a runtime's name goes to that runtime by default."""


def open_runtime(
    model: StrPath, device: str | None, runtime: str | None, threads: int | None
) -> "Runtime":
    """Load a model. Unless the runtime is named, it is torch on a GPU and ONNX Runtime on a CPU."""
    if runtime is not None and runtime not in RUNTIMES:
        raise MultiboxError(f"there is no runtime {runtime!r}. Choose from: {', '.join(RUNTIMES)}.")
    suffix = "onnx" if model in BUNDLED_INT8 else Path(model).suffix.lower().removeprefix(".")
    runtime = runtime or (suffix if suffix in RUNTIMES else None)
    device = device or (_default_device() if runtime in (None, "torch") else "cpu")
    module = RUNTIMES[runtime or ("onnx" if device == "cpu" else "torch")]
    with needs_train_extra(f"Running {model}"):
        loaded: Runtime = import_module(module).load(model, device, threads)
    return loaded


def _default_device() -> str:
    # Importing torch takes seconds, so it is asked only where a driver is installed.
    if not (shutil.which("nvidia-smi") and find_spec("torch")):
        return "cpu"
    from multibox.model.devices import pick_device

    return str(pick_device())
