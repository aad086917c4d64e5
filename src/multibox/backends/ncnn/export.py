"""A model as a folder for ncnn: the network and its decoding, converted by pnnx. It has no NMS."""

import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from multibox.backends.base import labels_text
from multibox.backends.ncnn.runtime import CLASSES, MANIFEST, PARAM, WEIGHTS, NcnnNetwork
from multibox.backends.verify import check_network, probe
from multibox.core.boxes import Pixels
from multibox.core.errors import MultiboxError, first_line, needs_extra
from multibox.core.threads import cores
from multibox.model.decoding import scored_boxes
from multibox.model.files import Model
from multibox.model.network import SSD


class _Decoded(nn.Module):
    """One picture, as float RGB planes, to every default box's corners and scores."""

    def __init__(self, network: SSD) -> None:
        super().__init__()
        self.network, self.priors = network, network.priors()[None]

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        with _RowProducts():
            return scored_boxes(self.network(image), self.priors, self.network.spec)


class _RowProducts(TorchFunctionMode):
    """Turns a product with a matrix of one row, as in a branch of one class, into a broadcast.

    pnnx would take that row for a batch of one, and multiply by it as a vector.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.matmul and args[1].ndim == 2 and len(args[1]) == 1:
            return args[0] * args[1][None]
        return func(*args, **(kwargs or {}))


def to_ncnn(
    model: Model,
    *,
    raw: bool = True,
    half: bool = False,
    calibration: Iterable[Pixels] | None = None,
) -> dict[str, bytes]:
    """An `Exporter`. ncnn has no operator for this NMS, so the result is always raw."""
    assert calibration is None, "`BACKENDS` says that ncnn has no int8"
    manifest = replace(model.manifest, raw=True, thresholded=False)
    spec, pixels = manifest.spec, probe(manifest.spec.size)
    try:
        files = _convert(model.network, half)
        dense = [values[None] for values in NcnnNetwork(files, cores())(pixels[0])]
        shapes = [(1, manifest.default_boxes, width) for width in (4, len(spec.classes))]
        if [values.shape for values in dense] != shapes:
            raise ValueError("its outputs come out in other shapes")
    except (RuntimeError, ValueError) as error:
        raise MultiboxError(
            f"{spec.name} on {spec.backbone} cannot be exported to ncnn ({first_line(error)}). "
            "Use --format onnx."
        ) from error
    check_network(model.network, pixels, dense, half)
    return files | {
        CLASSES: labels_text(spec.classes),
        MANIFEST: msgspec.json.format(msgspec.json.encode(manifest)) + b"\n",
    }


def _convert(network: SSD, half: bool) -> dict[str, bytes]:
    """pnnx's own functions hide its failures and print its log, so its program is run directly."""
    with needs_extra("ncnn", "Export to ncnn", {"pnnx"}):
        import pnnx

    width, height = network.spec.size
    with tempfile.TemporaryDirectory() as folder:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            example = torch.zeros(1, 3, height, width)
            traced = torch.jit.trace(_Decoded(network).eval(), example, check_trace=False)
            traced.save(Path(folder, "traced.pt"))
        options = [f"inputshape=[1,3,{height},{width}]", f"fp16={half:d}"]
        command = [
            pnnx.EXEC_PATH,
            "traced.pt",
            *options,
            f"ncnnparam={PARAM}",
            f"ncnnbin={WEIGHTS}",
        ]
        if status := subprocess.run(command, cwd=folder, capture_output=True).returncode:
            raise ValueError(f"pnnx ended with status {status}")
        files = {name: Path(folder, name).read_bytes() for name in (PARAM, WEIGHTS)}
    # After two lines of header, each line is a layer. One that pnnx could not convert keeps the
    # name of its torch operator, such as `torch.roll` or `aten::roll`.
    layers = {line.split()[0] for line in files[PARAM].decode().splitlines()[2:]}
    if unknown := sorted(layer for layer in layers if not layer.isalnum()):
        raise ValueError(f"ncnn has no layer for {', '.join(unknown)}")
    return files
