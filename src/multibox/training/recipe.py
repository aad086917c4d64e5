"""Every setting of a training run, and its schedule as a function of progress from 0 to 1."""

import math
from typing import Literal

from msgspec import Struct

from multibox.core.spec import Size

Precision = Literal["float32", "bfloat16", "float16"]

MATCH_IOU, NEGATIVES = 0.5, 3.0
"""The paper's settings of its loss."""
FULL_SIZE_FROM = 0.8
"""The progress at which a growing input reaches the model's own size."""


class Augmentation(Struct, frozen=True):
    """The defaults are the paper's later recipe.

    Attributes:
        patch_ious: each picture draws one as the overlap that its patch needs. `None` keeps the
            whole picture and 0 takes any patch. With no entries, there are no patches.
        patch_area: a patch's smallest share of the picture.
        patch_aspect: its largest aspect ratio, either way.
        zoom_out: the largest canvas, in picture widths. 1 is none.
        mirror: whether half of the pictures are mirrored.
        colour: whether colours are jittered.
        mosaic: the share of a batch that becomes grids of four pictures.
    """

    patch_ious: tuple[float | None, ...] = (None, 0.1, 0.3, 0.5, 0.7, 0.9, 0.0)
    patch_area: float = 0.1
    patch_aspect: float = 2.0
    zoom_out: float = 4.0
    mirror: bool = True
    colour: bool = True
    mosaic: float = 0.0

    @property
    def kinds(self) -> list[str]:
        """The names of those that are switched on."""
        switches = {
            "mirroring": self.mirror,
            "colour jitter": self.colour,
            "patches": self.patch_ious,
            "zoom-out": self.zoom_out > 1,
            "mosaics": self.mosaic,
        }
        return [kind for kind, used in switches.items() if used]


class Recipe(Struct, frozen=True, kw_only=True):
    """How a model is trained. A run lasts `epochs` or else `seconds`.

    Attributes:
        stage: this run is the first number's part of a schedule with the second number of parts.
        batch: pictures in a step, over all processes.
        objective: a name in `OBJECTIVES`.
        match_iou: in the paper's loss, the IoU from which a default box is matched to an object.
        negatives: how many negatives that loss takes for each positive.
        hard_negatives: whether they are those with the highest loss, or else random ones.
        optimizer: with `muon`, AdamW takes all that Muon does not.
        muon_layers: the parts of the network whose channel-mixing filters Muon takes.
        rate: the peak learning rate.
        backbone_rate: the backbone's share of that rate.
        class_rate: the class head's multiple of that rate.
        weight_decay: on filters; never on biases and norms.
        warmup: the share of the run in which the rate rises.
        decay: a `linear` fall to zero, or the paper's two tenfold `steps`.
        clip: the largest gradient norm.
        averaging: the weights that are kept average about this last share of the steps so far.
        frozen_stride: backbone layers that read a map of this stride or finer do not learn.
        first_scale: the input starts at this share of the model's size, and grows.
        multi_scale: the input does not grow, but takes all those sizes in turn, a step each.
        rare_share: classes in less than this share of the pictures are drawn more often.
        views: a frozen backbone's features are cached for this many views of each picture. With 0,
            the whole network runs at every step.
        cpu_bfloat16: whether bfloat16 is the faster on a CPU that has it.
    """

    epochs: float | None = None
    seconds: float | None = None
    stage: tuple[int, int] = (1, 1)
    batch: int
    objective: str = "aligned"
    match_iou: float = MATCH_IOU
    negatives: float = NEGATIVES
    hard_negatives: bool = True
    optimizer: Literal["muon", "adamw", "sgd"]
    muon_layers: tuple[str, ...] = ("features",)
    rate: float
    backbone_rate: float
    class_rate: float = 1.0
    weight_decay: float
    warmup: float = 0.03
    decay: Literal["linear", "steps"] = "linear"
    clip: float | None = 10.0
    averaging: float = 0.05
    frozen_stride: int = 0
    first_scale: float = 1.0
    multi_scale: bool = False
    rare_share: float = 0.0
    augmentation: Augmentation = Augmentation()
    views: int = 0
    cpu_bfloat16: bool = False
    precision: Precision = "float32"
    seed: int = 0

    @property
    def applied_augmentation(self) -> Augmentation:
        """What the pictures really go through. A cache of one view holds them as they are."""
        if self.views == 1:
            return Augmentation(patch_ious=(), zoom_out=1.0, mirror=False, colour=False)
        return self.augmentation

    def overall(self, progress: float) -> float:
        """The progress of the whole schedule, from that of this stage."""
        number, stages = self.stage
        return (number - 1 + progress) / stages

    def rate_at(self, progress: float) -> float:
        """The learning rate outside the backbone. Each stage warms up its new optimiser."""
        rise = min(1.0, 0.02 + progress / self.warmup)
        progress = self.overall(progress)
        if self.decay == "steps":
            return self.rate * rise * 0.1 ** ((progress >= 4 / 6) + (progress >= 5 / 6))
        return self.rate * rise * max(1 - progress, 0.01)

    def size_at(self, progress: float, full: Size, step: int = 0) -> Size:
        """The input size, which changes 32 pixels at a time."""
        if self.multi_scale:
            sizes = int((1 - self.first_scale) * max(full) / 32) + 1
            shortfall = step % sizes * 32 / max(full)
        else:
            shortfall = (1 - self.first_scale) * max(0, 1 - self.overall(progress) / FULL_SIZE_FROM)
        width, height = (
            max(min(side, 128), side - 32 * math.ceil(round(shortfall * side / 32, 6)))
            for side in full
        )
        return width, height
