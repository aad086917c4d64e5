"""The network, its default boxes and its decoding as an ONNX graph."""

import ast
import io
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from multibox.backends.onnx.session import DENSE_OUTPUTS, FREE_AXES
from multibox.core.errors import MultiboxError, first_line
from multibox.core.spec import Clip, ModelSpec, PriorSpec, Size
from multibox.model.boxes import corners
from multibox.model.branches import branch_size
from multibox.model.decoding import scored_boxes
from multibox.model.network import SSD, size_of
from multibox.model.priors import box_shapes

OPSET, IR_VERSION = 17, 8
TORCH_EXPORT_OPSET = 18
"""The oldest that the exporter built on `torch.export` writes."""

Axes = dict[int, str]
"""The names of a tensor's axes that may vary, by their number."""


def graph_of(
    module: nn.Module, example: Tensor, axes: Axes, outputs: dict[str, Axes], name: str
) -> onnx.ModelProto:
    """The module in evaluation mode, with the one input `images`. `name` is for messages.

    torch has two exporters. The tracing one is deprecated, but is far quicker, so it goes
    first. The other takes over if it fails or if torch no longer has it.
    """
    with warnings.catch_warnings(action="ignore"):
        try:
            graph = _by_tracing(module.eval(), example[:1], axes, outputs)
        except Exception:  # There is no telling how a later torch will refuse.
            graph = _by_torch_export(module, example, axes, list(outputs), name)
    graph.ir_version = IR_VERSION
    # These may hold the paths of source files.
    body = graph.graph
    for parts in ([body], body.node, body.input, body.output, body.value_info, body.initializer):
        for part in parts:
            part.ClearField("doc_string")
            part.ClearField("metadata_props")
    return graph


def _by_tracing(
    module: nn.Module, example: Tensor, axes: Axes, outputs: dict[str, Axes]
) -> onnx.ModelProto:
    file = io.BytesIO()
    torch.onnx.export(
        module,
        (example,),
        file,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=OPSET,
        input_names=["images"],
        output_names=list(outputs),
        dynamic_axes={"images": axes} | outputs,
    )
    return onnx.load_from_string(file.getvalue())


def _by_torch_export(
    module: nn.Module, example: Tensor, axes: Axes, outputs: list[str], name: str
) -> onnx.ModelProto:
    """An axis can vary only if the example has more than one entry along it."""
    try:
        program = torch.onnx.export(
            module,
            (example,),
            opset_version=TORCH_EXPORT_OPSET,
            input_names=["images"],
            output_names=outputs,
            dynamic_shapes=(axes,) if axes else None,
            verbose=False,
        )
    except RuntimeError as error:
        raise MultiboxError(
            f"{name} cannot be exported to ONNX "
            f"({first_line(error.__cause__ or error)}). It still detects with --runtime torch."
        ) from error
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    # Name each node after the module that it came from, as the tracing exporter does.
    for node in graph.graph.node:
        facts = {fact.key: fact.value for fact in node.metadata_props}
        scopes = ast.literal_eval(facts.get("pkg.torch.onnx.name_scopes", "[]"))
        node.name = "/".join(["", *"".join(scopes[-2:-1]).split("."), node.name])
    return graph


class Decoded(nn.Module):
    """Pictures to every default box's corners and scores.

    The input is uint8 `[batch, height, width, 3]` or, if `raw`, float `[batch, 3, height, width]`.
    """

    def __init__(self, network: SSD, raw: bool) -> None:
        super().__init__()
        self.network, self.raw, self.priors = network, raw, network.priors()[None]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """`[batch, boxes, 4]` and `[batch, boxes, classes]`."""
        planes = images if self.raw else images.permute(0, 3, 1, 2).float()
        return scored_boxes(self.network(planes), self.priors, self.network.spec)


class DecodedAtAnySize(Decoded):
    """It lays out the default boxes from the maps that the heads are given."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """`[batch, boxes, 4]` and `[batch, boxes, classes]`."""
        cells: list[Size] = []
        hooks = [
            branch.loc.register_forward_pre_hook(lambda _, maps: cells.extend(map(size_of, *maps)))
            for branch in self.network.modules()
            if isinstance(branch, SSD)
        ]
        planes, spec = images.permute(0, 3, 1, 2).float(), self.network.spec
        try:
            predictions = self.network(planes)
        finally:
            for hook in hooks:
                hook.remove()
        return scored_boxes(predictions, graph_priors(spec, size_of(planes), cells)[None], spec)


def dense_graph(network: SSD, raw: bool, any_size: bool = False) -> onnx.ModelProto:
    """`Decoded` as a graph. A raw one takes a batch of 1, and the other any batch.

    With `any_size`, the height and width of the other are free too. That holds only if the network
    never turns a tensor's shape into plain numbers, so the caller must check it.
    """
    width, height = network.spec.size
    example = torch.zeros(1, 3, height, width) if raw else torch.zeros(2, height, width, 3).byte()
    axes = {} if raw else dict(enumerate(FREE_AXES if any_size else FREE_AXES[:1]))
    module = (DecodedAtAnySize if len(axes) > 1 else Decoded)(network, raw)
    rows = {0: "batch", 1: "default_boxes"} if len(axes) > 1 else axes
    return graph_of(module, example, axes, dict.fromkeys(DENSE_OUTPUTS, rows), network.spec.name)


def graph_priors(spec: ModelSpec, size: Size, maps: Sequence[Size]) -> Tensor:
    """`SSD.priors` in tensor operations, so that a graph can lay them out for any input size."""
    levels = [
        _level(branch.priors, level, _pair(branch_size(spec, branch, size)), cells)
        for (branch, level), cells in zip(_levels(spec), maps, strict=True)
    ]
    return torch.cat(levels)


def _levels(spec: ModelSpec) -> list[tuple[ModelSpec, int]]:
    branches = spec.branches or (spec,)
    return [(b, level) for b in branches for level in range(len(b.priors.boxes_per_cell))]


def _level(spec: PriorSpec, level: int, size: Tensor, cells: Size) -> Tensor:
    step = 1 / _pair(cells)
    if spec.steps:
        stride = spec.steps[level] / size
        is_meant = spec.reference is None or (size - spec.reference).abs().sum() == 0
        step = stride if is_meant is True else torch.where(is_meant, stride, step)
    side = spec.reference or 1
    shapes = torch.tensor(box_shapes(spec, level, (side, side)), dtype=torch.float32) / size
    if spec.reference:
        shapes = shapes * size.min() / spec.reference

    across, down = (torch.arange(count).float() + 0.5 for count in cells)
    grid = across[:, None] * torch.tensor([1.0, 0]) + down[:, None, None] * torch.tensor([0, 1.0])
    centres = (grid * step).reshape(-1, 1, 2)
    centres, sides = _clipped(centres + 0 * shapes, shapes + 0 * centres, spec.clip)
    boxes = torch.cat([centres, sides], dim=2).reshape(-1, 4)
    return torch.cat([boxes, 0 * boxes + torch.tensor(spec.variances)], dim=1)


def _clipped(centres: Tensor, sides: Tensor, clip: Clip) -> tuple[Tensor, Tensor]:
    if clip == "corners":
        box = corners(centres, sides).clamp(0, 1)
        return (box[..., :2] + box[..., 2:]) / 2, box[..., 2:] - box[..., :2]
    return (
        centres.clamp(0, 1) if clip == "centre-and-size" else centres,
        sides if clip == "none" else sides.clamp(0, 1),
    )


def _pair(size: Size) -> Tensor:
    """`torch.tensor` would freeze the numbers."""
    return torch.tensor([1.0, 0]) * size[0] + torch.tensor([0, 1.0]) * size[1]
