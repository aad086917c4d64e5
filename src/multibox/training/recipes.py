"""The table of recipes by design, and how a user's options and the machine change them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from msgspec.structs import replace

from multibox.core.errors import MultiboxError
from multibox.core.spec import ModelSpec
from multibox.model.designs import DESIGNS
from multibox.training.distributed import World
from multibox.training.objectives import OBJECTIVES, usual_objective
from multibox.training.options import LARGEST_SEED, TrainOptions
from multibox.training.recipe import Augmentation, Precision, Recipe

LARGE_DATA = 2000
"""From this many pictures on, batches are larger and mosaic pays."""
VERY_LARGE_DATA = 20_000
"""From this many on, there is enough to change the backbone and to repeat rare classes."""
FEWEST_STEPS = 300
ALL_NEGATIVES = 1e9
"""What is stored in the place of infinity, which JSON lacks."""
MID_SCHEDULE_AVERAGING = 0.25
"""A stage that ends at a high learning rate has noisy weights, so it averages more of them."""
WANTED_VIEWS, MOST_VIEWS_EACH = 3000, 24
"""A frozen backbone's features are cached for several views of each picture, up to these."""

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


class Job(NamedTuple):
    """What a recipe may depend on.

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


def general(job: Job) -> Recipe:
    """AdamW on everything. It serves every design that has no line in `RECIPES`."""
    large, very_large = job.large, job.very_large
    return Recipe(
        epochs=60 if large else 40,
        batch=(8 if job.on_cpu else 32) * job.processes if large else 8,
        optimizer="adamw",
        rate=1e-3,
        backbone_rate=0.2,
        weight_decay=0.05,
        frozen_stride=8 if job.on_cpu else 0,
        # With very large data, the small inputs that save time would lose the small objects.
        first_scale=0.75 if very_large else (0.6 if large else 0.7) if job.on_cpu else 1.0,
        multi_scale=very_large,
        rare_share=0.03 if very_large else 0.0,
        # A CPU sees very large data too few times to overfit it.
        augmentation=STRONG if large and not (very_large and job.on_cpu) else GENTLE,
    )


def lite(job: Job) -> Recipe:
    """Its filters are small enough for Muon to take them all, at a far higher rate.

    A short run on little data has a few hundred steps to learn new classes, over features that are
    already good, so their head learns faster than the rest. Known classes only lose by that.
    A detector that goes on with its own classes on very large data would unlearn at the full rate.
    """
    continuing = job.very_large and job.fine_tuning and not job.new_classes
    return replace(
        general(job),
        batch=32 * job.processes if job.large else 8,
        optimizer="muon",
        rate=3e-3 if continuing else 1e-2 if job.large else 5e-3,
        backbone_rate=0.08 if job.very_large else 0.03 if job.large else 0.05,
        class_rate=6.0 if job.new_classes and not job.large else 1.0,
        cpu_bfloat16=True,
    )


def classic(job: Job) -> Recipe:
    """`lite`'s optimiser, with the paper's patches where there is data enough to learn from them.

    Its backbone does all the work of the two finest maps, so it learns faster than `lite`'s. Its
    default boxes grow with the input, so what it learned at a smaller one would not carry over.
    """
    return replace(
        lite(job),
        backbone_rate=0.1,
        first_scale=1.0,
        augmentation=Augmentation(zoom_out=2.0) if job.large else GENTLE,
    )


def vgg(job: Job) -> Recipe:
    """VGG's filters are too large to orthogonalise at every step, so Muon takes only the heads."""
    return Recipe(
        epochs=8 if job.on_cpu else 100,
        batch=2 if job.on_cpu else 32 if job.large else 8,
        optimizer="muon",
        muon_layers=("loc", "conf"),
        rate=5e-4,
        backbone_rate=0.2,
        weight_decay=0.05,
        frozen_stride=4 if job.on_cpu else 2,
        augmentation=Augmentation() if job.large else GENTLE,
        cpu_bfloat16=True,
    )


def base(job: Job) -> Recipe:
    """Only the layers over the frozen backbone learn. On a CPU they do so from cached features."""
    views = max(min(round(WANTED_VIEWS / job.pictures), MOST_VIEWS_EACH), 1)
    return replace(
        lite(job),
        epochs=12 if job.large else 40,
        batch=16 * job.processes if job.large else 8,
        rate=5e-3 if job.large else 3e-3,
        frozen_stride=0,
        first_scale=1.0,
        views=views if job.on_cpu else 0,
        augmentation=GENTLE,
    )


def paper(job: Job) -> Recipe:
    """The paper's section 3.1, with a short warm-up."""
    steps, batch = 60_000, 32
    return Recipe(
        epochs=steps * batch / job.pictures,
        batch=batch,
        optimizer="sgd",
        rate=1e-3,
        backbone_rate=1.0,
        weight_decay=5e-4,
        warmup=500 / steps,
        decay="steps",
        clip=None,
        averaging=0.0,
    )


RECIPES: dict[str, Callable[[Job], Recipe]] = {
    "lite": lite,
    "classic": classic,
    "base": base,
    "ssd300": vgg,
    "ssd512": vgg,
    "ssd300-pool6": vgg,
}


def choose_recipe(
    spec: ModelSpec, pictures: int, world: World, options: TrainOptions, known: int | None = None
) -> Recipe:
    """The design's recipe, with whatever the options state.

    `known` is how many of the classes the starting detector has, if the run starts from one.
    """
    new_classes = known is not None and known < len(spec.classes)
    on_cpu = world.device.type == "cpu"
    job = Job(pictures, on_cpu, world.size, known is not None, new_classes)
    recipe = _recipe_of(spec)(job)
    if options.paper:
        recipe = replace(paper(job), cpu_bfloat16=recipe.cpu_bfloat16)
    batch = max(min(int(options.batch or recipe.batch), pictures) // world.size, 1) * world.size
    epochs = options.epochs or max(recipe.epochs or 0, math.ceil(FEWEST_STEPS * batch / pictures))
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
        rate=float(options.rate or recipe.rate),
        frozen_stride=0 if options.init == "random" else recipe.frozen_stride,
        precision=choose_precision(recipe, world.device),
        # Each stage draws other pictures, and so does each process, which adds its rank.
        seed=(int(options.seed) + (stage - 1) * world.size) % (LARGEST_SEED + 1),
        augmentation=replace(
            augmentation,
            mirror=bool(options.mirror),
            colour=bool(options.colour),
            zoom_out=augmentation.zoom_out if options.zoom_out else 1.0,
            mosaic=augmentation.mosaic if options.zoom_out else 0.0,
            patch_ious=augmentation.patch_ious if options.patches else (),
        ),
    )


def _recipe_of(spec: ModelSpec) -> Callable[[Job], Recipe]:
    """The recipe of the design with this name, or else of the first with these layers."""
    alike = [name for name, d in DESIGNS.items() if d.features["type"] == spec.features["type"]]
    same_backbone = (name for name in alike if DESIGNS[name].backbone == spec.backbone)
    return RECIPES.get(spec.name if spec.name in alike else next(same_backbone, ""), general)


def choose_precision(recipe: Recipe, device: torch.device) -> Precision:
    """The fastest that this device has."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if recipe.cpu_bfloat16 and native else "float32"
