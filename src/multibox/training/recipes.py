"""Every setting of a training run, and each design's choice of them for the data and machine."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from multibox.core.errors import MultiboxError
from multibox.core.spec import ModelSpec, Size
from multibox.model.designs import DESIGNS
from multibox.training.objectives import OBJECTIVES, usual_objective
from multibox.training.options import MAX_SEED, TrainOptions

if TYPE_CHECKING:
    from multibox.training.distributed import ProcessGroup

Precision = Literal["float32", "bfloat16", "float16"]

MATCH_IOU, NEGATIVES = 0.5, 3.0
"""The paper's settings of its loss."""
FULL_SIZE_FROM = 0.8
"""The progress at which a growing input reaches the model's own size."""
LARGE_DATA = 2000
"""From this many pictures on, batches are larger and mosaic pays."""
VERY_LARGE_DATA = 20_000
"""From this many on, there is enough to change the backbone and to repeat rare classes."""
MIN_STEPS = 300
ALL_NEGATIVES = 1e9
"""What is stored in the place of infinity, which JSON lacks."""
MID_SCHEDULE_AVERAGING = 0.25
"""A stage that ends at a high learning rate has noisy weights, so it averages more of them."""
WANTED_VIEWS, MAX_VIEWS_EACH = 3000, 24
"""A frozen backbone's features are cached for several views of each picture, up to these."""


class Augmentation(Struct, frozen=True):
    """The settings of data augmentation. The defaults are the paper's later recipe.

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
        """The names of the kinds of augmentation that are switched on."""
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
        lr: the peak learning rate.
        backbone_lr_scale: the backbone's share of that rate.
        class_lr_scale: the class head's multiple of that rate.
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
    lr: float = field(name="rate")
    backbone_lr_scale: float = field(name="backbone_rate")
    class_lr_scale: float = field(default=1.0, name="class_rate")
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

    def lr_at(self, progress: float) -> float:
        """The learning rate outside the backbone. Each stage warms up its new optimiser."""
        rise = min(1.0, 0.02 + progress / self.warmup)
        progress = self.overall(progress)
        if self.decay == "steps":
            return self.lr * rise * 0.1 ** ((progress >= 4 / 6) + (progress >= 5 / 6))
        return self.lr * rise * max(1 - progress, 0.01)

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


GENTLE = Augmentation(
    patch_ious=(None, None, 0.0, 0.0, 0.1, 0.3), patch_area=0.3, patch_aspect=1.4, zoom_out=1.3
)
"""Objects stay near the sizes at which they will be met."""
STRONG = Augmentation(
    patch_ious=(None, 0.0, 0.0, 0.0, 0.1, 0.3),
    patch_area=0.15,
    patch_aspect=1.5,
    zoom_out=1.5,
    mosaic=0.2,
)


class Situation(NamedTuple):
    """The facts about the data, the machine and the starting model that a recipe depends on.

    Attributes:
        fine_tuning: whether the run starts from a trained detector.
        new_classes: whether that detector lacks some of the run's classes.
    """

    pictures: int
    on_cpu: bool
    processes: int
    fine_tuning: bool = False
    new_classes: bool = False

    @property
    def large(self) -> bool:
        """Whether there are `LARGE_DATA` pictures or more."""
        return self.pictures >= LARGE_DATA

    @property
    def very_large(self) -> bool:
        """Whether there are `VERY_LARGE_DATA` pictures or more."""
        return self.pictures >= VERY_LARGE_DATA

    @property
    def continuing(self) -> bool:
        """Whether a detector goes on with its own classes, on very large data."""
        return self.very_large and self.fine_tuning and not self.new_classes


def general(situation: Situation) -> Recipe:
    """Train everything with AdamW. This serves every design that has no line in `RECIPES`."""
    large, very_large = situation.large, situation.very_large
    # A CPU sees very large data too few times to overfit it, unless it has been through it before.
    seen_seldom = very_large and situation.on_cpu and not situation.continuing
    return Recipe(
        epochs=60 if large else 40,
        batch=(8 if situation.on_cpu else 32) * situation.processes if large else 8,
        optimizer="adamw",
        lr=1e-3,
        backbone_lr_scale=0.2,
        weight_decay=0.05,
        frozen_stride=8 if situation.on_cpu else 0,
        # With very large data, the small inputs that save time would lose the small objects.
        first_scale=0.75 if very_large else (0.6 if large else 0.7) if situation.on_cpu else 1.0,
        multi_scale=very_large,
        rare_share=0.03 if very_large else 0.0,
        augmentation=STRONG if large and not seen_seldom else GENTLE,
    )


def lite(situation: Situation) -> Recipe:
    """The filters of `lite` are small enough for Muon to take them all, at a far higher rate.

    A short run on little data has a few hundred steps to learn new classes, over features that are
    already good, so their head learns faster than the rest. Known classes only lose by that.
    A detector that goes on with its own classes on very large data would unlearn at the full rate.
    """
    return replace(
        general(situation),
        batch=32 * situation.processes if situation.large else 8,
        optimizer="muon",
        lr=3e-3 if situation.continuing else 1e-2 if situation.large else 5e-3,
        backbone_lr_scale=0.08 if situation.very_large else 0.03 if situation.large else 0.05,
        class_lr_scale=6.0 if situation.new_classes and not situation.large else 1.0,
        cpu_bfloat16=True,
    )


def classic(situation: Situation) -> Recipe:
    """`lite`'s optimiser, with the paper's patches where there is data enough to learn from them.

    Its backbone does all the work of the two finest maps, so it learns faster than `lite`'s. Its
    default boxes grow with the input, so what it learned at a smaller one would not carry over.
    """
    return replace(
        lite(situation),
        backbone_lr_scale=0.1,
        first_scale=1.0,
        augmentation=Augmentation(zoom_out=2.0) if situation.large else GENTLE,
    )


def vgg(situation: Situation) -> Recipe:
    """VGG's filters are too large to orthogonalise at every step, so Muon takes only the heads."""
    return Recipe(
        epochs=8 if situation.on_cpu else 100,
        batch=2 if situation.on_cpu else 32 if situation.large else 8,
        optimizer="muon",
        muon_layers=("loc", "conf"),
        lr=5e-4,
        backbone_lr_scale=0.2,
        weight_decay=0.05,
        frozen_stride=4 if situation.on_cpu else 2,
        augmentation=Augmentation() if situation.large else GENTLE,
        cpu_bfloat16=True,
    )


def base(situation: Situation) -> Recipe:
    """Only the layers over the frozen backbone learn. On a CPU they do so from cached features."""
    views = max(min(round(WANTED_VIEWS / situation.pictures), MAX_VIEWS_EACH), 1)
    return replace(
        lite(situation),
        epochs=12 if situation.large else 40,
        batch=16 * situation.processes if situation.large else 8,
        lr=5e-3 if situation.large else 3e-3,
        frozen_stride=0,
        first_scale=1.0,
        views=views if situation.on_cpu else 0,
        augmentation=GENTLE,
    )


def paper(situation: Situation) -> Recipe:
    """The paper's section 3.1, with a short warm-up."""
    steps, batch = 60_000, 32
    return Recipe(
        epochs=steps * batch / situation.pictures,
        batch=batch,
        optimizer="sgd",
        lr=1e-3,
        backbone_lr_scale=1.0,
        weight_decay=5e-4,
        warmup=500 / steps,
        decay="steps",
        clip=None,
        averaging=0.0,
    )


RECIPES: dict[str, Callable[[Situation], Recipe]] = {
    "lite": lite,
    "classic": classic,
    "base": base,
    "ssd300": vgg,
    "ssd512": vgg,
    "ssd300-pool6": vgg,
}


def choose_recipe(
    spec: ModelSpec,
    pictures: int,
    processes: "ProcessGroup",
    options: TrainOptions,
    known: int | None = None,
) -> Recipe:
    """The design's recipe, with whatever the options state.

    `known` is how many of the classes the starting detector has, if the run starts from one.
    """
    new_classes = known is not None and known < len(spec.classes)
    on_cpu = processes.device.type == "cpu"
    situation = Situation(pictures, on_cpu, processes.size, known is not None, new_classes)
    recipe = _recipe_of(spec)(situation)
    if options.paper:
        recipe = replace(paper(situation), cpu_bfloat16=recipe.cpu_bfloat16)
    batch = (
        max(min(int(options.batch or recipe.batch), pictures) // processes.size, 1) * processes.size
    )
    epochs = options.epochs or max(recipe.epochs or 0, math.ceil(MIN_STEPS * batch / pictures))
    augmentation, (stage, stages) = recipe.augmentation, options.stage
    objective = options.objective or usual_objective(spec)
    changed = options.match_iou or options.negatives or not options.hard_negatives
    if changed and not OBJECTIVES[objective].settings:
        raise MultiboxError(
            f"--match-iou and the options on negatives are for the paper's loss, which {spec.name} "
            "does not use. Choose -m classic, or add --objective multibox."
        )
    return replace(
        recipe,
        epochs=None if options.seconds else float(epochs),
        seconds=float(options.seconds) if options.seconds else None,
        stage=(stage, stages),
        averaging=recipe.averaging if stage == stages else MID_SCHEDULE_AVERAGING,
        batch=batch,
        objective=objective,
        match_iou=float(options.match_iou or recipe.match_iou),
        negatives=float(min(options.negatives or recipe.negatives, ALL_NEGATIVES)),
        hard_negatives=bool(options.hard_negatives),
        lr=float(options.rate or recipe.lr),
        frozen_stride=0 if options.init == "random" else recipe.frozen_stride,
        precision=processes.precision(recipe.cpu_bfloat16),
        # Each stage draws other pictures, and so does each process, which adds its rank.
        seed=(int(options.seed) + (stage - 1) * processes.size) % (MAX_SEED + 1),
        augmentation=replace(
            augmentation,
            mirror=bool(options.mirror),
            colour=bool(options.colour),
            zoom_out=augmentation.zoom_out if options.zoom_out else 1.0,
            mosaic=augmentation.mosaic if options.zoom_out else 0.0,
            patch_ious=augmentation.patch_ious if options.patches else (),
        ),
    )


def _recipe_of(spec: ModelSpec) -> Callable[[Situation], Recipe]:
    """The recipe of the design with this name, or else of the first with these layers."""
    alike = [name for name, d in DESIGNS.items() if d.features["type"] == spec.features["type"]]
    same_backbone = (name for name in alike if DESIGNS[name].backbone == spec.backbone)
    return RECIPES.get(spec.name if spec.name in alike else next(same_backbone, ""), general)
