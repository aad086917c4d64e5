"""What every runtime takes and gives."""

from typing import Protocol, runtime_checkable

from multibox.core.boxes import Floats, Pixels
from multibox.core.detections import Array, PaddedDetections
from multibox.core.errors import MultiboxError
from multibox.core.manifest import Manifest
from multibox.core.spec import Size


class Runtime(Protocol):
    """Runs one model, with decoding and NMS. `batch` is the number of pictures that suits it."""

    name: str
    manifest: Manifest
    batch: int

    def run(self, pixels: Pixels, min_score: float) -> PaddedDetections[Array]:
        """Detect in RGB `[batch, height, width, 3]` at the model's input size."""

    def dense(self, pixels: Pixels) -> tuple[Floats, Floats]:
        """Before NMS: `[batch, boxes, 4]` corner fractions, `[batch, boxes, classes]` scores."""


@runtime_checkable
class Resizable(Protocol):
    """A runtime that can work at other input sizes than the model's own.

    Attributes:
        takes_any_size: whether its `run` takes them as it is.
    """

    takes_any_size: bool

    def for_size(self, size: Size) -> Runtime:
        """Itself or another runtime, whose `run` takes this size. Else `MultiboxError`."""


class ModelError(MultiboxError):
    """The model is at fault and not the picture, so there is no point in trying the next one."""
