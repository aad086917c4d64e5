"""Takes models apart by branch and by class, and joins them. No score or box changes."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from torch import Tensor

from multibox.core.spec import ModelSpec, largest_size
from multibox.model.branches import BranchedSSD
from multibox.model.files import Model, describe, write_tensors
from multibox.model.network import SSD

KEPT = "kept."
"""How the names of the tensors of every branch but the first begin."""


def branches_of(model: Model) -> list[Model]:
    """Split a model into its branches, the newest first. Most models are their only branch."""
    network, manifest = model
    if not isinstance(network, BranchedSSD):
        return [model]
    first, *others = manifest.spec.branches_at()
    newest = SSD.with_weights(first, first_branch(network.state_dict()))
    return [describe(newest, manifest.training, manifest.score_threshold)] + [
        describe(
            SSD.with_weights(spec, kept.state_dict()),
            score_threshold=manifest.class_thresholds.get(spec.classes[0]),
        )
        for spec, kept in zip(others, network.kept, strict=True)
    ]


def first_branch(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Select the tensors of a model's newest branch."""
    return {name: weight for name, weight in weights.items() if not name.startswith(KEPT)}


def kept_weights(kept: Sequence[Model]) -> dict[str, Tensor]:
    """Return the tensors of kept branches, under the names that they have in the whole model."""
    return {
        name: weight
        for number, model in enumerate(kept)
        for name, weight in model.network.state_dict(prefix=f"{KEPT}{number}.").items()
    }


def narrowed(model: Model, classes: Sequence[str]) -> Model:
    """Cut a model of one branch down to some of its classes.

    A softmax needs the others to give the same scores, so there they stay as spare slots.
    """
    old = model.manifest.spec
    named = [old.first_class + old.classes.index(name) for name in classes]
    others = [slot for slot in range(old.first_class, old.slots) if slot not in named]
    spare = others if old.scores == "softmax" else []
    slots = [*range(old.first_class), *named, *spare]
    weights = model.network.state_dict()
    for name, weight in model.network.conf.state_dict(prefix="conf.").items():
        weights[name] = weight.unflatten(0, (-1, old.slots))[:, slots].flatten(0, 1)
    spec = replace(old, classes=tuple(classes), spare_slots=len(spare))
    return describe(SSD.with_weights(spec, weights), score_threshold=model.manifest.score_threshold)


def save_joined(newest: Model, kept: Sequence[Model], path: Path) -> None:
    """Write models of one branch each as one model. With none `kept`, that is `newest` itself."""
    manifest = newest.manifest
    if kept:
        parts = [model.manifest for model in (newest, *kept)]
        manifest = replace(
            manifest,
            spec=_joined_spec([part.spec for part in parts]),
            maps=tuple(cells for part in parts for cells in part.maps),
            parameters=sum(part.parameters for part in parts),
            class_thresholds={
                name: part.default_score for part in parts[1:] for name in part.spec.classes
            },
        )
    write_tensors(path, newest.network.state_dict() | kept_weights(kept), manifest)


def _joined_spec(branches: Sequence[ModelSpec]) -> ModelSpec:
    """Describe the joined model. Its input is the largest, so no branch sees enlarged images."""
    return replace(
        branches[0],
        classes=tuple(name for branch in branches for name in branch.classes),
        size=largest_size(branches),
        scores="sigmoid",
        nms=replace(branches[0].nms, min_score=min(branch.nms.min_score for branch in branches)),
        spare_slots=0,
        calibration=None,
        branches=tuple(branches),
    )
