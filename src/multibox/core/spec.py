"""The frozen description of a model: all that is needed to build it and to read its output.

These types are stored in model files, so their limits are checked whenever a file is read.
"""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from multibox.core.errors import MultiboxError

if TYPE_CHECKING:
    from multibox.core.boxes import Floats

MIN_SIDE = 32
MAX_SIDE = 4096
USUAL_SQUEEZE = 1.55

Size = tuple[int, int]
"""A size is a width and then a height."""
Side = Annotated[int, Meta(ge=MIN_SIDE, le=MAX_SIDE)]
Positive = Annotated[float, Meta(ge=1e-6, le=1e6)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Scores = Literal["softmax", "sigmoid"]
Clip = Literal["none", "corners", "size", "centre-and-size"]
Score = TypeVar("Score", float, "Floats")

PAPER_RATIOS = (2.0, 3.0)
MAX_RATIOS = 8


def size_for(picture: Size, own: Size, others: Sequence[Size]) -> Size:
    """Choose the input size whose shape is nearest to the picture's.

    A model learns mostly from landscape photos that are squeezed into its `own` size, so those
    keep that size.
    """

    def squeeze(size: Size) -> float:
        return math.log(picture[0] / picture[1] * size[1] / size[0])

    if not others or 0 <= squeeze(own) <= math.log(USUAL_SQUEEZE):
        return own
    return min([own, *others], key=lambda size: abs(squeeze(size)))


def checked_size(size: int | Size) -> Size:
    """Check a user's input size, a side or a pair, and return it as a width and a height."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) for side in sides):
        raise MultiboxError(f"give the size as 640, or as (640, 384) width first, not {size!r}")
    width, height = map(int, sides)
    if not all(MIN_SIDE <= side <= MAX_SIDE for side in (width, height)):
        raise MultiboxError(
            f"each side of the input must be from {MIN_SIDE} to {MAX_SIDE}, not {width}x{height}"
        )
    return width, height


class _Spec(Struct, frozen=True):
    def replace(self, **changes: Any) -> Self:
        """Return a copy in which these fields have other values."""
        return replace(self, **changes)


class PriorSpec(_Spec, frozen=True):
    """The default boxes of each map. `model/priors.py` lays them out.

    Attributes:
        sizes: the side of each map's square box, and one more for the last map's larger square.
        boxes_per_cell: how many shapes each map has, of these in order: the square, the larger
            square, and then a wide and a tall box for each of `ratios`.
        steps: pixels between cell centres. Without them, cells divide the input evenly.
        reference: the input side that `sizes` and `steps` are meant for. At another input size,
            sizes scale with the shorter side and cells divide the input evenly. Without a
            reference, both are absolute.
        clip: what is clamped to the picture.
        variances: the divisors of the four offsets.
        ratios: the aspect ratios above 1. Change them with `with_ratios`.
    """

    sizes: tuple[Positive, ...]
    boxes_per_cell: Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(min_length=1)]
    steps: tuple[Positive, ...] | None = None
    reference: Side | None = None
    clip: Clip = "none"
    variances: tuple[Positive, Positive, Positive, Positive] = (0.1, 0.1, 0.2, 0.2)
    ratios: tuple[float, ...] = PAPER_RATIOS

    def __post_init__(self) -> None:
        maps = len(self.boxes_per_cell)
        if len(self.sizes) != maps + 1 or (self.steps is not None and len(self.steps) != maps):
            raise ValueError(f"{maps} maps need {maps + 1} box sizes and {maps} steps")
        if len(self.ratios) > MAX_RATIOS or not all(1 < ratio <= 100 for ratio in self.ratios):
            raise ValueError(
                f"give up to {MAX_RATIOS} aspect ratios from 1 to 100, since each also stands for "
                "its reciprocal"
            )
        used, shapes = max(self.boxes_per_cell), 2 + 2 * len(self.ratios)
        if used > shapes or (used < shapes and self.ratios != PAPER_RATIOS):
            raise ValueError(f"these ratios make {shapes} boxes in a cell, not {used}")

    def with_ratios(self, ratios: Iterable[float]) -> Self:
        """Return a copy with other aspect ratios. A map with fewer boxes keeps its number.

        The ratio 1 is always there, as two squares.
        """
        oblongs = tuple(dict.fromkeys(float(ratio) for ratio in ratios if ratio != 1))
        used, shapes = max(self.boxes_per_cell), 2 + 2 * len(oblongs)
        boxes = tuple(shapes if n == used else min(n, shapes) for n in self.boxes_per_cell)
        return replace(self, ratios=oblongs, boxes_per_cell=boxes)

    @property
    def aspect_ratios(self) -> list[float]:
        """The paper's `a_r` besides 1, in the order of a cell's boxes."""
        return [each for ratio in self.ratios for each in (ratio, 1 / ratio)]


class NMSSpec(_Spec, frozen=True):
    """The settings of non-maximum suppression. The defaults are those of the paper."""

    iou: Fraction = 0.45
    min_score: Fraction = 0.01
    candidates_per_class: Annotated[int, Meta(ge=1)] | None = 400
    max_detections: Annotated[int, Meta(ge=1, le=10_000)] = 200


class Calibration(Struct, frozen=True):
    """Platt scaling, `sigmoid(slope * logit(score) + shift)`. It keeps the order of the scores."""

    slope: Annotated[float, Meta(ge=0.01, le=100)]
    shift: Annotated[float, Meta(ge=-100, le=100)]

    def __call__(self, score: Score) -> Score:
        """Calibrate a score, or an array of scores."""
        odds_for = score**self.slope * math.exp(self.shift)
        calibrated: Score = odds_for / (odds_for + (1 - score) ** self.slope)
        return calibrated

    def inverse(self) -> Self:
        """Return the mapping from calibrated scores back to the network's own."""
        return type(self)(1 / self.slope, -self.shift / self.slope)


class ModelSpec(_Spec, frozen=True):
    """Everything that is needed to build a model and to read its output.

    Attributes:
        name: the design that it was built from, such as `lite`.
        classes: names, without background.
        size: input width and height. Pictures are stretched to it.
        mean: subtracted from RGB values of 0 to 255.
        std: divides what is left.
        features: under `type`, the name of a module in `model/features`. The other entries are
            that module's `Settings`, and always include `backbone`.
        scores: one `softmax` with background first, or a `sigmoid` per class.
        antialias: whether pictures are filtered as they shrink.
        spare_slots: outputs after the last class that join the softmax but name nothing.
        calibration: turns the network's scores into those that are reported.
        branches: in a model that was trained with `keep`, the whole detectors that run side by
            side, the newest first. `classes` is then theirs in order, the network's output is the
            log-odds of their calibrated scores, and `features` and `priors` are the first one's.
    """

    name: str
    classes: Annotated[tuple[str, ...], Meta(min_length=1)]
    size: tuple[Side, Side]
    mean: tuple[float, float, float]
    std: tuple[Positive, Positive, Positive]
    features: dict[str, Any]
    priors: PriorSpec
    scores: Scores
    nms: NMSSpec = NMSSpec()
    antialias: bool = True
    spare_slots: Annotated[int, Meta(ge=0, le=10_000)] = 0
    calibration: Calibration | None = None
    branches: "tuple[ModelSpec, ...]" = ()

    def __post_init__(self) -> None:
        if not all(isinstance(self.features.get(key), str) for key in ("type", "backbone")):
            raise ValueError("the features need a type and a backbone")
        if self.branches and (
            len(self.branches) < 2
            or any(branch.branches for branch in self.branches)
            or self.classes != tuple(name for branch in self.branches for name in branch.classes)
            or (self.scores, self.spare_slots) != ("sigmoid", 0)
        ):
            raise ValueError("the branches do not add up to the model")

    @property
    def backbone(self) -> str:
        """The timm name of the network that the features are built on."""
        return str(self.features["backbone"])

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
        """The number of scores that the network gives each default box."""
        return self.first_class + len(self.classes) + self.spare_slots

    def branches_at(self, size: Size | None = None) -> "list[ModelSpec]":
        """Return the branches, or else the model, each with the size it sees of an input.

        The model's own `size` is meant to be the widest by the highest of the branches' sizes.
        At any other, they all grow or shrink in proportion.
        """
        width, height = size or self.size
        branches = self.branches or (self,)
        widest, highest = largest_size(branches)

        def seen(own: Size) -> Size:
            return math.ceil(own[0] * width / widest), math.ceil(own[1] * height / highest)

        return [replace(branch, size=seen(branch.size)) for branch in branches]

    def levels(self, size: Size | None = None) -> "list[tuple[ModelSpec, int]]":
        """Return each feature map's branch, as `branches_at` gives it, and its index there."""
        branches = self.branches_at(size)
        return [(b, level) for b in branches for level in range(len(b.priors.boxes_per_cell))]

    def with_calibration(self, calibration: Calibration | None) -> Self:
        """Return a calibrated copy. `nms.min_score` moves too, so that the same boxes pass."""
        floor = self.nms.min_score
        if self.calibration:
            floor = round(self.calibration.inverse()(floor), 6)
        nms = replace(self.nms, min_score=calibration(floor) if calibration else floor)
        return replace(self, calibration=calibration, nms=nms)


def largest_size(specs: Iterable[ModelSpec]) -> Size:
    """Return the greatest input width and the greatest input height of several models."""
    widths, heights = zip(*(spec.size for spec in specs), strict=True)
    return max(widths), max(heights)
