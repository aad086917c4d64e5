"""Finds the file of the model that a user names."""

from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.model.designs import BUNDLED, DESIGNS

ASSETS = Path(__file__).resolve().parents[2] / "assets"
SAMPLE_PHOTO = ASSETS / "sample.jpg"
TORCHVISION = "torchvision:ssd300_vgg16"
BEST = "best.safetensors"
BUNDLED_INT8 = ("lite-int8",)
"""Bundled ONNX files, each quantised from the model that its name begins with."""
NAMES = (*DESIGNS, *BUNDLED_INT8)


def is_untrained_name(model: StrPath) -> bool:
    """Return whether `model` names a design for which the package holds no weights."""
    _refuse_ambiguous(model)
    return isinstance(model, str) and model in DESIGNS and model not in BUNDLED


def locate(model: StrPath, *, prefer_onnx: bool = False) -> Path:
    """Find the file of a name, a run folder or a file. torchvision's give `TORCHVISION`."""
    _refuse_ambiguous(model)
    if model in ("ssd300", TORCHVISION):
        return Path(TORCHVISION)
    if model in BUNDLED_INT8:
        return ASSETS / f"{model}.onnx"
    if is_untrained_name(model):
        raise MultiboxError(
            f"{model} comes with no trained weights. "
            f"Run `multibox train DATA -m {model}` and name the run's folder."
        )
    path = Path(model)
    if path.is_file() and model not in BUNDLED:
        return path.resolve() if path.resolve().parent == ASSETS else path
    weights = ASSETS / f"{model}.safetensors" if model in BUNDLED else path / BEST
    if prefer_onnx and weights.with_suffix(".onnx").is_file():
        return weights.with_suffix(".onnx")
    if weights.is_file():
        return weights
    if path.is_dir():
        raise MultiboxError(
            f"{path}: holds no {BEST}. If it is a run, that has not been validated yet. "
            "If it is an export, that can only detect, and only in its own runtime."
        )
    raise MultiboxError(
        f"{path}: no such model. Give a run folder, a model file, or one of: {', '.join(NAMES)}."
    )


def _refuse_ambiguous(model: StrPath) -> None:
    """Refuse text that is both a name and a run folder. A `Path` always means the folder."""
    if model in NAMES and Path(model, BEST).is_file():
        raise MultiboxError(
            f"{model} is ambiguous: it is both a model of multibox and a run folder here. "
            f"Write ./{model} for the run, or rename the folder to use the model of that name."
        )
