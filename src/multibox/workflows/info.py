"""`info`: what a model says of itself."""

from pathlib import Path

from msgspec.structs import replace

from multibox.backends import BACKENDS, format_of
from multibox.core.errors import needs_train_extra
from multibox.core.files import StrPath
from multibox.core.manifest import Manifest, from_metadata, open_safetensors
from multibox.model.designs import DESIGNS
from multibox.model.weights.locate import ASSETS, TORCHVISION, is_untrained_name, locate


def info(model: StrPath) -> Manifest:
    """Of a name, a run folder, a model file or an export. An untrained name has VOC's classes."""
    format = format_of(model)
    if format and Path(model).exists() and Path(model).resolve().parent != ASSETS:
        manifest: Manifest = BACKENDS[format].import_runtime().describe(Path(model))
        return manifest
    path = None if is_untrained_name(model) and model != "ssd300" else locate(model)
    if path and path.parent == ASSETS:
        # A bundled graph may need a download to open. Its weights file has the same description.
        design = path.stem.removesuffix("-int8")
        return replace(_stored(ASSETS / f"{design}.safetensors"), int8=design != path.stem)
    if path and path.suffix.lower() == ".safetensors":
        return _stored(path)
    with needs_train_extra(f"Describing {model}"):
        from multibox.model.files import describe, load_model
        from multibox.model.network import SSD
        from multibox.model.weights.importers import PUBLISHED_SPEC
    if path and path != Path(TORCHVISION):
        return load_model(model).manifest
    return describe(SSD(PUBLISHED_SPEC if path else DESIGNS[str(model)])).manifest


def _stored(path: Path) -> Manifest:
    with open_safetensors(path, "np") as file:
        return from_metadata(file.metadata(), Manifest, path)
