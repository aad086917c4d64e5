"""The network that a run starts with."""

from collections.abc import Sequence

import torch
from msgspec.structs import replace

from multibox.core.class_names import class_ids_in
from multibox.core.errors import MultiboxError
from multibox.core.spec import ModelSpec
from multibox.model.backbones import input_scaling, is_transformer
from multibox.model.designs import BUNDLED, CONVOLUTIONAL_BASE, DEFAULT_MODEL, DESIGNS
from multibox.model.files import Model, load_model
from multibox.model.network import SSD
from multibox.model.surgery import branches_of
from multibox.training.objectives import OBJECTIVES
from multibox.training.options import TrainOptions


def starting_branches(options: TrainOptions) -> list[Model]:
    """The branches of the model that the options name. A design without weights has none."""
    named = isinstance(options.model, str) and options.model in DESIGNS
    trained = not named or (options.model in BUNDLED and not options.backbone)
    if trained and (not named or not options.init):
        return branches_of(load_model(options.model))
    if options.keep is not None:
        raise MultiboxError(
            f"{options.model} comes with no trained weights, so it has no classes to --keep. "
            "Name a trained model with -m."
        )
    return []


def known_classes(model: Model, classes: Sequence[str]) -> int:
    """How many of them the model has."""
    return int((class_ids_in(classes, model.manifest.spec.classes) >= 0).sum())


def design_and_source(
    options: TrainOptions, branches: Sequence[Model], classes: Sequence[str]
) -> tuple[ModelSpec, Model | None]:
    """The design that the options ask for, and the trained detector to start from, if any.

    That is the branch which knows most of `classes`. Among equals it is the oldest, since later
    ones have been fitted to narrower data.
    """
    source = max(reversed(branches), key=lambda each: known_classes(each, classes), default=None)
    spec = source.manifest.spec if source else DESIGNS[str(options.model)]
    if spec.features["type"] == "transformer":
        spec = _base_for(spec, options)
    if options.backbone:
        mean, std = input_scaling(options.backbone)
        features = spec.features | {"backbone": options.backbone}
        spec = replace(spec, features=features, mean=mean, std=std)
    if options.objective:
        spec = OBJECTIVES[options.objective].suited(spec)
    return spec.with_calibration(None), None if options.init or options.backbone else source


def _base_for(spec: ModelSpec, options: TrainOptions) -> ModelSpec:
    """A transformer stays frozen, so it needs pretrained weights. Other backbones learn."""
    if not options.backbone or not is_transformer(options.backbone):
        return CONVOLUTIONAL_BASE if options.backbone or options.init == "random" else spec
    if options.init == "random":
        raise MultiboxError(
            f"{options.backbone} would stay frozen, so it cannot start from random weights. "
            "Leave out --init random, or choose a convolutional --backbone."
        )
    return spec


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
        network, donor = SSD(spec), load_model(DEFAULT_MODEL)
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
        if not name.startswith("conf.") and name in ours and ours[name].shape == weight.shape:
            ours[name].copy_(weight)
    if (old.scores, old.priors.boxes_per_cell) != (new.scores, new.priors.boxes_per_cell):
        return 0
    ids = class_ids_in(new.classes, old.classes).tolist()
    slots = [*range(new.first_class), *(old.first_class + i if i >= 0 else -1 for i in ids)]
    for theirs, weight in zip(source.conf.parameters(), target.conf.parameters(), strict=True):
        rows = theirs.unflatten(0, (-1, old.slots))
        mean = rows[:, old.class_slots].mean(dim=1, keepdim=True)
        weight.copy_(torch.cat([rows, mean], dim=1)[:, slots].flatten(0, 1))
    return sum(i >= 0 for i in ids)
