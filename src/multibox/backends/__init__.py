"""The table of backends, which run models and write their formats.

Only the backend that is chosen is imported.
"""

import shutil
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from multibox.core.errors import MultiboxError, needs_train_extra
from multibox.core.files import StrPath
from multibox.model.weights.locate import BUNDLED_INT8

if TYPE_CHECKING:
    from multibox.backends.base import Exporter, Runtime


class Backend(NamedTuple):
    """What is known of a backend before it is imported. Its modules are named within this package.

    Attributes:
        runtime: the module whose `load(model, device, threads)` returns a `Runtime`. That of a
            format also has `describe(path)`, which returns a file's `Manifest`.
        exporter: the format's `Exporter`, as `module:function`.
        suffix: how the name of the format's file or folder ends.
        extra: the extra that installs all that the exporter needs.
        has_int8: whether the exporter takes calibration pictures.
        has_labels: whether its clients expect a labels file beside the export.
    """

    runtime: str
    exporter: str = ""
    suffix: str = ""
    extra: str = "train"
    has_int8: bool = False
    has_labels: bool = False

    def import_runtime(self) -> ModuleType:
        """Import the module that loads and describes models."""
        return import_module(f"{__name__}.{self.runtime}")

    def import_exporter(self) -> "Exporter":
        """Import the function that writes the format, which needs torch."""
        module, _, function = self.exporter.partition(":")
        exporter: Exporter = getattr(import_module(f"{__name__}.{module}"), function)
        return exporter


BACKENDS = {
    "onnx": Backend("onnx.runtime", "onnx.export:to_onnx", ".onnx", has_int8=True),
    "torch": Backend("torch"),
    "ncnn": Backend("ncnn.runtime", "ncnn.export:to_ncnn", ".ncnn", "ncnn"),
    "litert": Backend(
        "litert.runtime",
        "litert.export:to_litert",
        ".tflite",
        "litert",
        has_int8=True,
        has_labels=True,
    ),
}
"""By the name that `--runtime` takes, and that `--format` takes if it has an exporter."""


def export_formats() -> dict[str, Backend]:
    """The backends that have a format of their own."""
    return {name: backend for name, backend in BACKENDS.items() if backend.exporter}


def format_of(path: StrPath) -> str | None:
    """The name of the format that has this file's or folder's suffix, if there is one."""
    by_suffix = {backend.suffix: name for name, backend in export_formats().items()}
    return by_suffix.get(Path(path).suffix.lower())


def open_runtime(
    model: StrPath, device: str | None, runtime: str | None, threads: int | None
) -> "Runtime":
    """Load a model in the named runtime, or else in that of its format.

    A model that is not an export runs in torch on a GPU, and in ONNX Runtime on a CPU.
    """
    if runtime is not None and runtime not in BACKENDS:
        raise MultiboxError(f"there is no runtime {runtime!r}. Choose from: {', '.join(BACKENDS)}.")
    runtime = runtime or ("onnx" if model in BUNDLED_INT8 else format_of(model))
    device = device or (_default_device() if runtime in (None, "torch") else "cpu")
    backend = BACKENDS[runtime or ("onnx" if device == "cpu" else "torch")]
    with needs_train_extra(f"Running {model}"):
        loaded: Runtime = backend.import_runtime().load(model, device, threads)
    return loaded


def _default_device() -> str:
    # Importing torch takes seconds, so it is asked only where a driver is installed.
    if not (shutil.which("nvidia-smi") and find_spec("torch")):
        return "cpu"
    from multibox.model.devices import pick_device

    return str(pick_device())
