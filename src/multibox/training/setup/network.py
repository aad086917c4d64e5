"""The network that a run starts with: its design, its input size and its weights."""

import math
from collections.abc import Sequence
from typing import cast

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from multibox.core.class_names import class_ids_in
from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.progress import log
from multibox.core.spec import ModelSpec, Size
from multibox.data.check import zoom_for_small_objects
from multibox.data.dataset import Sample
from multibox.model.backbones import input_scaling, is_transformer
from multibox.model.designs import BUNDLED, DEFAULT_MODEL, DESIGNS
from multibox.model.files import Model, load_model
from multibox.model.heads import Head
from multibox.model.network import SSD
from multibox.model.weights.locate import ASSETS
from multibox.model.weights.surgery import branches_of
from multibox.training.objectives import OBJECTIVES
from multibox.training.options import TrainOptions
from multibox.training.recipes import VERY_LARGE_DATA

MAX_SIDE_ON_CPU, MAX_SIDE_ON_GPU = 512, 768
MAX_ZOOM_ON_CPU = 1.4


def stated_design(options: TrainOptions) -> ModelSpec | None:
    """The spec that the options name or hold. A run or a model file has its own, so gives none."""
    if isinstance(options.model, ModelSpec):
        return options.model
    return DESIGNS.get(options.model) if isinstance(options.model, str) else None


def starting_branches(options: TrainOptions) -> list[Model]:
    """The branches of the model that the options name. A design without weights has none."""
    design = stated_design(options)
    if design is None:
        return branches_of(load_model(cast(StrPath, options.model)))
    if design.name in BUNDLED and not (options.backbone or options.init):
        bundled = load_model(design.name)
        if bundled.manifest.spec.backbone == design.backbone:
            return [bundled]
    if options.keep is not None:
        raise MultiboxError(
            f"{design.name} comes with no trained weights, so it has no classes to --keep. "
            "Name a trained model with -m."
        )
    return []


def known_classes(model: Model, classes: Sequence[str]) -> int:
    """Count how many of the classes the model has."""
    return int((class_ids_in(classes, model.manifest.spec.classes) >= 0).sum())


def design_and_source(
    options: TrainOptions, branches: Sequence[Model], classes: Sequence[str]
) -> tuple[ModelSpec, Model | None]:
    """The design that the options ask for, and the trained detector to start from, if any.

    That is the branch which knows most of `classes`. Among equals it is the oldest, since later
    ones have been fitted to narrower data.
    """
    source = max(reversed(branches), key=lambda each: known_classes(each, classes), default=None)
    spec = stated_design(options) or cast(Model, source).manifest.spec
    if spec.features["type"] == "transformer":
        spec = _frozen_or_wide(spec, options)
    if options.backbone:
        mean, std = input_scaling(options.backbone)
        features = spec.features | {"backbone": options.backbone}
        spec = replace(spec, features=features, mean=mean, std=std)
    if options.objective:
        spec = OBJECTIVES[options.objective].suited(spec)
    return _with_ratios(spec, options.ratios), None if options.init or options.backbone else source


def _frozen_or_wide(spec: ModelSpec, options: TrainOptions) -> ModelSpec:
    """A transformer stays frozen, so it needs pretrained weights. Other backbones go to `wide`."""
    if options.backbone and not is_transformer(options.backbone):
        log.info("%s is no transformer, so the design is wide, not %s", options.backbone, spec.name)
        return DESIGNS["wide"]
    if options.init == "random":
        raise MultiboxError(
            f"{options.backbone or spec.backbone} would stay frozen, so it cannot start from "
            "random weights. Leave out --init random, or choose -m wide."
        )
    return spec


def _with_ratios(spec: ModelSpec, ratios: Sequence[float] | None) -> ModelSpec:
    """The uncalibrated spec with those ratios, checked as it would be when read from a file."""
    if ratios is not None and max(spec.priors.boxes_per_cell) == 1:
        raise MultiboxError(
            f"--ratios is for the paper's designs, and {spec.name} has one square box in a cell. "
            "Choose -m classic, or add --objective multibox."
        )
    try:
        priors = spec.priors if ratios is None else spec.priors.with_ratios(ratios)
        spec = msgspec.convert(msgspec.to_builtins(replace(spec, priors=priors)), ModelSpec)
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        raise MultiboxError(f"{spec.name} cannot be built so: {error}") from error
    if spec.branches:
        raise MultiboxError("A spec with branches cannot be trained. Name the run, and use --keep.")
    return spec.with_calibration(None)


def initial_network(
    spec: ModelSpec, source: Model | None, options: TrainOptions
) -> tuple[SSD, str]:
    """The network, and a few words on where its weights came from."""
    torch.default_generator.manual_seed(int(options.seed))
    if source:
        network = SSD(spec)
        shared = carry_over(source.network, network)
        return network, f"{_described(source)}, with {shared} classes carried over"
    if options.init == "random":
        return SSD(spec), "random weights"
    if not (options.init or options.backbone) and spec.backbone == DESIGNS[DEFAULT_MODEL].backbone:
        # It has already learned to detect, and needs no download.
        network, donor = SSD(spec), load_model(ASSETS / f"{DEFAULT_MODEL}.safetensors")
        network.features.backbone.load_state_dict(donor.network.features.backbone.state_dict())
        return network, f"the backbone of {_described(donor)}"
    return SSD(spec, pretrained=True), f"the pretrained {spec.backbone}"


def _described(model: Model) -> str:
    record = model.manifest.training
    return model.manifest.spec.name + (f" trained on {record.data}" if record else "")


@torch.no_grad()
def carry_over(source: SSD, target: SSD) -> int:
    """Copy every weight that fits, and the score rows by class name. Returns how many matched.

    A new class starts as the mean of the old ones, which already tells objects from background.
    """
    old, new = source.spec, target.spec
    ours = target.state_dict()
    for name, weight in source.state_dict().items():
        if name.startswith("features.") and name in ours and ours[name].shape == weight.shape:
            ours[name].copy_(weight)
    filters = [[x.shape[1:] for x in network.loc.parameters()] for network in (source, target)]
    fit = filters[0] == filters[1]
    if fit:
        _copy_head(source.loc, target.loc, [0, 1, 2, 3])
    if not fit or old.scores != new.scores:
        return 0
    ids = class_ids_in(new.classes, old.classes).tolist()
    slots = [*range(new.first_class), *(old.first_class + i if i >= 0 else -1 for i in ids)]
    _copy_head(source.conf, target.conf, slots, old.class_slots)
    return sum(i >= 0 for i in ids)


def _copy_head(source: Head, target: Head, slots: list[int], classes: slice = slice(None)) -> None:
    """Copy each box's rows in the order of `slots`, in which -1 is the mean of `classes`.

    A cell that has gained boxes repeats its last wide and tall ones.
    """
    for theirs, weight in zip(source.parameters(), target.parameters(), strict=True):
        rows = theirs.unflatten(0, (-1, source.values))
        rows = torch.cat([rows, rows[:, classes].mean(dim=1, keepdim=True)], dim=1)[:, slots]
        had, has = len(rows), len(weight) // target.values
        boxes = [box if box < had else max(had - 2 + box % 2, 0) for box in range(has)]
        weight.copy_(rows[boxes].flatten(0, 1))


def choose_size(
    spec: ModelSpec, samples: Sequence[Sample], device: torch.device, source: Model | None = None
) -> Size:
    """The design's own area, in the pictures' shape if they are long, and more for small objects.

    A design whose default boxes are laid out for one input size keeps that size. On very large
    data the area is at least that of `source`, the starting model, so that none of it is unlearned.
    """
    if spec.priors.reference:
        return spec.size
    native = np.median([sample.size for sample in samples], axis=0)
    aspect = native[0] / native[1]
    if max(aspect, 1 / aspect) < 1.5:
        aspect = 1.0
    shape = np.array([aspect, 1 / aspect]).clip(1 / 3, 3) ** 0.5
    own = math.sqrt(math.prod(spec.size))
    if source and len(samples) >= VERY_LARGE_DATA:
        own = max(own, math.sqrt(math.prod(source.manifest.spec.size)))
    usual = _rounded(*own * shape)
    zoom = math.ceil(zoom_for_small_objects(samples, usual) * usual[0] / 32) * 32 / usual[0]
    on_cpu = min(MAX_ZOOM_ON_CPU * own, MAX_SIDE_ON_CPU)
    limit = min(on_cpu if device.type == "cpu" else MAX_SIDE_ON_GPU, math.sqrt(native.prod()))
    return _rounded(*max(own, min(own * zoom, limit)) * shape)


def _rounded(width: float, height: float) -> Size:
    return 32 * max(round(width / 32), 1), 32 * max(round(height / 32), 1)
