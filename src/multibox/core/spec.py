"""The frozen description of a model: all that is needed to build it and to read its output."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

MIN_SIDE = 32
MAX_SIDE = 4096

Size = tuple[int, int]
"""Width, then height."""
Side = Annotated[int, Meta(ge=MIN_SIDE, le=MAX_SIDE)]
Width = Annotated[int, Meta(ge=2, le=4096)]
Scores = Literal["softmax", "sigmoid"]
Clip = Literal["none", "corners", "size", "centre-and-size"]


class ExtraBlock(Struct, frozen=True):
    """A 1x1 convolution to half of `width`, then a larger one to `width`."""

    width: Width
    stride: int
    pad: int
    kernel: int = 3


class VGGSpec(Struct, frozen=True, tag="vgg"):
    """The paper's feature maps: conv4_3, fc7, one per extra block, and perhaps a global pool."""

    extras: tuple[ExtraBlock, ...]
    pool: bool = False
    backbone: str = "vgg16.tv_in1k"


class PyramidSpec(Struct, frozen=True, tag="pyramid"):
    """Maps at strides 8 to 64, mixed from a timm backbone's last three."""

    backbone: str
    width: Width
    separable: bool


class PriorSpec(Struct, frozen=True):
    """The default boxes of each map.

    Attributes:
        sizes: the side of each map's square box, and one more for the last map's larger square.
        boxes_per_cell: how many of the shapes (square, larger square, 2, 1/2, 3, 1/3) a map has.
        steps: pixels between cell centres. Without them, cells divide the input evenly.
        reference: the input side that `sizes` and `steps` are meant for. At another input size,
            sizes scale with the shorter side and cells divide the input evenly. Without a
            reference, both are absolute.
        clip: what is clamped to the picture.
        variances: the divisors of the four offsets.
    """

    sizes: tuple[float, ...]
    boxes_per_cell: tuple[Literal[1, 4, 6], ...]
    steps: tuple[float, ...] | None = None
    reference: int | None = None
    clip: Clip = "none"
    variances: tuple[float, float, float, float] = (0.1, 0.1, 0.2, 0.2)

    def step(self, level: int, size: Size, cells: Size) -> tuple[float, float]:
        """The distance between a map's cell centres, across and down, as fractions of the input."""
        if self.steps and (self.reference is None or size == (self.reference, self.reference)):
            return self.steps[level] / size[0], self.steps[level] / size[1]
        return 1 / cells[0], 1 / cells[1]

    def shapes(self, level: int, size: Size) -> list[tuple[float, float]]:
        """Width and height, in input pixels, of each box in one cell of a map."""
        zoom = min(size) / self.reference if self.reference else 1.0
        scale, following = (zoom * side for side in self.sizes[level : level + 2])
        larger = math.sqrt(scale * following)
        oblong = [(scale * math.sqrt(a), scale / math.sqrt(a)) for a in (2, 1 / 2, 3, 1 / 3)]
        return [(scale, scale), (larger, larger), *oblong][: self.boxes_per_cell[level]]


class NMSSpec(Struct, frozen=True):
    """Non-maximum suppression. The defaults are those that the paper evaluates with."""

    iou: float = 0.45
    min_score: float = 0.01
    candidates_per_class: int | None = 400
    max_detections: int = 200


class ModelSpec(Struct, frozen=True):
    """One model.

    Attributes:
        name: the design that it was built from, such as `lite`.
        classes: names, without background.
        size: input width and height. Pictures are stretched to it.
        mean: subtracted from RGB values of 0 to 255.
        std: divides what is left.
        scores: one `softmax` with background first, or a `sigmoid` per class.
        antialias: whether pictures are filtered as they shrink.
        spare_slots: outputs after the last class that join the softmax but name nothing.
    """

    name: str
    classes: tuple[str, ...]
    size: tuple[Side, Side]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    features: VGGSpec | PyramidSpec
    priors: PriorSpec
    scores: Scores
    nms: NMSSpec = NMSSpec()
    antialias: bool = True
    spare_slots: int = 0

    @property
    def first_class(self) -> int:
        """The output slot of `classes[0]`."""
        return 1 if self.scores == "softmax" else 0

    @property
    def class_slots(self) -> slice:
        """The output slots of `classes`."""
        return slice(self.first_class, self.first_class + len(self.classes))

    @property
    def slots(self) -> int:
        """Scores per default box."""
        return self.first_class + len(self.classes) + self.spare_slots
