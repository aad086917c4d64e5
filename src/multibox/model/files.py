"""Model files: safetensors, with a manifest in the header."""

from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from msgspec.structs import replace
from safetensors.torch import load_file, save
from torch import Tensor

from multibox.core.errors import MultiboxError, first_line
from multibox.core.files import StrPath, write_atomically
from multibox.core.manifest import (
    Manifest,
    Stored,
    TrainingRecord,
    from_metadata,
    open_safetensors,
    to_metadata,
)
from multibox.core.progress import log
from multibox.core.spec import Size
from multibox.model.branches import BranchedSSD
from multibox.model.frozen import BACKBONE, without_frozen_backbone
from multibox.model.network import SSD
from multibox.model.weights.downloads import borrowed_backbone
from multibox.model.weights.importers import fetch_torchvision, import_checkpoint
from multibox.model.weights.locate import BUNDLED_INT8, TORCHVISION, locate

T = TypeVar("T", bound=Stored)


class Model(NamedTuple):
    """A network and what its file says of it."""

    network: SSD
    manifest: Manifest

    def at_size(self, size: Size) -> "Model":
        """Return the model with this input size alone. The network is changed in place."""
        maps, spec = tuple(self.network.map_sizes(size)), replace(self.network.spec, size=size)
        self.network.spec = spec
        return Model(self.network, replace(self.manifest, spec=spec, maps=maps, other_sizes=()))


def describe(
    network: SSD, training: TrainingRecord | None = None, score_threshold: float | None = None
) -> Model:
    """Make a manifest for a network, and return the two as a model."""
    manifest = Manifest(
        spec=network.spec,
        maps=tuple(network.map_sizes()),
        parameters=sum(weight.numel() for weight in network.parameters()),
        training=training,
        score_threshold=score_threshold,
    )
    return Model(network, manifest)


def save_model(model: Model, path: StrPath, *, half: bool = False) -> None:
    """Write a model file. `half` stores the filters as float16, and they load as float32."""
    tensors = model.network.state_dict()
    if borrowed_backbone(Path(path)):
        tensors = without_frozen_backbone(model.network)
    if half:
        tensors = {k: v.half() if v.ndim == 4 else v for k, v in tensors.items()}
    write_tensors(Path(path), tensors, model.manifest)


def load_model(model: StrPath) -> Model:
    """Load a model by name, run folder or file, on the CPU and in evaluation mode."""
    path = locate(model)
    if path == Path(TORCHVISION):
        log.info("Using the SSD300 weights that torchvision publishes, trained on COCO")
        return describe(fetch_torchvision())
    if model in BUNDLED_INT8:
        raise MultiboxError(
            f"{model} is the ONNX file {path}, which can only detect. "
            f"Name {str(model).removesuffix('-int8')} instead."
        )
    if path.suffix.lower() in (".onnx", ".tflite"):
        raise MultiboxError(f"{path}: an export can only detect. Name the run or its safetensors.")
    if path.suffix.lower() != ".safetensors":
        return describe(import_checkpoint(path))
    tensors, manifest = read_tensors(path, Manifest)
    if borrowed := borrowed_backbone(path):
        tensors |= {BACKBONE + name: tensor for name, tensor in load_file(borrowed).items()}
    try:
        kind = BranchedSSD if manifest.spec.branches else SSD
        network = kind.with_weights(manifest.spec, tensors)
        if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
            raise ValueError("some of its weights are not finite")
        if tuple(network.map_sizes()) != manifest.maps:
            raise ValueError("its feature maps are not those that it describes")
    except (RuntimeError, ValueError, MultiboxError) as error:
        raise MultiboxError(f"{path}: damaged model ({first_line(error)})") from error
    return Model(network, manifest)


def write_tensors(path: Path, tensors: dict[str, Tensor], header: Stored) -> None:
    """Write a safetensors file with this header, so that it appears whole or not at all."""
    plain = {
        k: v.detach().cpu().clone(memory_format=torch.contiguous_format) for k, v in tensors.items()
    }
    write_atomically(path, save(plain, to_metadata(header)))


def read_tensors(path: Path, header: type[T]) -> tuple[dict[str, Tensor], T]:
    """Read the tensors and the header of a file that `write_tensors` wrote."""
    with open_safetensors(path, "pt") as file:
        content = from_metadata(file.metadata(), header, path)
        return {key: file.get_tensor(key) for key in file.keys()}, content  # noqa: SIM118
