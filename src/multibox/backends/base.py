"""What every runtime and every exporter takes and gives."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar, runtime_checkable

import numpy as np

from multibox.core.boxes import Floats, Pixels
from multibox.core.errors import MultiboxError
from multibox.core.manifest import Manifest
from multibox.core.nms import kept_by_nms
from multibox.core.spec import NMSSpec, Size
from multibox.detections import Array, PaddedDetections

if TYPE_CHECKING:
    from multibox.model.files import Model

T = TypeVar("T")
Batch = Pixels | Sequence[Pixels]
"""RGB pictures, each of `[height, width, 3]`."""
Content = bytes | dict[str, bytes]
"""An export: one file, or the files of a folder by name."""
DEFAULT_MIN_SCORE = 0.01
"""Where NMS begins in every file, however far calibration has moved the least score of `eval`."""


class Runtime(Protocol):
    """Runs one model, with decoding and NMS. `batch` is the number of pictures that suits it."""

    name: str
    manifest: Manifest
    batch: int

    def run(self, pixels: Batch, min_score: float) -> PaddedDetections[Array]:
        """Detect in pictures of the model's input size."""

    def dense(self, pixels: Batch) -> tuple[Floats, Floats]:
        """Before NMS: `[batch, boxes, 4]` corner fractions, `[batch, boxes, classes]` scores."""


@runtime_checkable
class Resizable(Protocol):
    """A runtime that can work at other input sizes than the model's own.

    Attributes:
        takes_any_size: whether its `run` takes them as it is, and even several in one batch.
    """

    takes_any_size: bool

    def for_size(self, size: Size) -> Runtime:
        """Itself or another runtime, whose `run` takes this size. Else `MultiboxError`."""


class ModelError(MultiboxError):
    """The model is at fault and not the picture, so there is no point in trying the next one."""


def runtime_for(runtime: Runtime, size: Size) -> Runtime:
    """A runtime of the same model that takes this input size."""
    width, height = runtime.manifest.spec.size
    if size == (width, height):
        return runtime
    if not isinstance(runtime, Resizable):
        raise MultiboxError(
            f"{runtime.name} runs this model only at {width}x{height}. "
            "Export it again at the size that you want."
        )
    return runtime.for_size(size)


def by_size(work: Callable[[Pixels], Iterable[T]], pixels: Batch) -> list[T]:
    """Each picture's result in order, from `work` on one stack for each size of picture."""
    shapes = [picture.shape for picture in pixels]
    results = {
        shape: iter(work(np.stack([picture for picture in pixels if picture.shape == shape])))
        for shape in set(shapes)
    }
    return [next(results[shape]) for shape in shapes]


def with_numpy_nms(
    boxes: Floats, scores: Floats, nms: NMSSpec, min_score: float
) -> PaddedDetections[Array]:
    """What `Runtime.run` gives, from what `Runtime.dense` gives."""
    rows = len(boxes), nms.max_detections
    found = PaddedDetections[Array](
        np.zeros((*rows, 4), np.float32),
        np.zeros(rows, np.float32),
        np.zeros(rows, np.int64),
        np.zeros(len(boxes), np.int64),
    )
    for picture, (corners, table) in enumerate(zip(boxes, scores, strict=True)):
        box, class_id = kept_by_nms(
            corners, table, nms.iou, min_score, nms.max_detections, nms.candidates_per_class
        )
        found.counts[picture] = count = len(box)
        found.boxes[picture, :count] = corners[box]
        found.scores[picture, :count] = table[box, class_id]
        found.class_ids[picture, :count] = class_id
    return found


def labels_text(names: Sequence[str]) -> bytes:
    """A labels file, with one name a line."""
    return "".join(" ".join(name.splitlines()) + "\n" for name in names).encode()


class Exporter(Protocol):
    """Turns a model on the CPU into a file or a folder that describes itself."""

    def __call__(
        self, model: "Model", *, raw: bool, half: bool, calibration: Iterable[Pixels] | None
    ) -> Content:
        """Export the model, or raise `MultiboxError` if the result does not agree with torch.

        Args:
            model: what to export.
            raw: leave NMS out, and take one picture as floats.
            half: store the filters as float16.
            calibration: pictures at the input size. With them, the model is quantised to int8.
                Each is read only when it is asked for.
        """
