"""`--keep`: which classes the starting model goes on answering for, and what is left to learn.

The starting model does not train at all. It becomes a frozen branch of the saved model, beside the
branch that learns the data's classes, and so it cannot forget.
"""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from multibox.core.class_names import class_ids_in
from multibox.core.errors import MultiboxError
from multibox.core.manifest import Manifest
from multibox.core.progress import log
from multibox.data.dataset import Dataset
from multibox.model.files import Model
from multibox.model.weights.surgery import narrowed

ALL = "all"


def kept_branches(start: Sequence[Model], names: Sequence[str], dataset: Dataset) -> list[Model]:
    """Those of the starting model's branches that have any of the named classes, with no others."""
    known = classes_of([branch.manifest for branch in start])
    wanted = _resolved(names, known, dataset.classes)
    if not names and len(start) > 1:
        lost = _absent_from(dataset.classes, known)
        if lost:
            log.warning("The new model will not know: %s. --keep all keeps them.", ", ".join(lost))
    return [
        narrowed(branch, classes)
        for branch in start
        if (classes := [name for name in branch.manifest.spec.classes if name in wanted])
    ]


def classes_of(branches: Sequence[Manifest]) -> list[str]:
    """List the classes of the branches, in order."""
    return [name for branch in branches for name in branch.spec.classes]


def without_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The data set as the new branch learns it: with no label of a class that is kept."""
    stays = class_ids_in(dataset.classes, names) < 0
    if stays.all():
        return dataset
    ids = np.where(stays, np.cumsum(stays) - 1, -1)
    splits = {role: [s.renumbered(ids) for s in each] for role, each in dataset.splits.items()}
    if not any((~sample.crowd).any() for sample in splits.get("train", ())):
        raise MultiboxError(
            f"--keep names every class that {dataset.name} has training boxes of, so nothing is "
            "left to learn. Name only the classes that are to stay as they are."
        )
    classes = [name for name, left in zip(dataset.classes, stays, strict=True) if left]
    return replace(dataset, classes=classes, splits=splits)


def _resolved(names: Sequence[str], known: list[str], labelled: list[str]) -> set[str]:
    """Return the classes to keep, as the starting model spells them."""
    wanted: set[str] = set()
    for name in names:
        [index] = class_ids_in([name], known)
        if index >= 0:
            wanted.add(known[index])
        elif name.casefold() == ALL:
            wanted.update(_absent_from(labelled, known))
        else:
            close = get_close_matches(name.casefold(), known, 1)
            cure = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(known)}."
            raise MultiboxError(f"--keep: the starting model has no class {name!r}. {cure}")
    if both := sorted(wanted.difference(_absent_from(labelled, known))):
        log.warning(
            "The data's labels of %s are not used, since --keep leaves that to the starting "
            "model. To learn a class from the data, leave it out of --keep.",
            ", ".join(both),
        )
    return wanted


def _absent_from(classes: Sequence[str], names: Sequence[str]) -> list[str]:
    return [name for name, i in zip(names, class_ids_in(names, classes), strict=True) if i < 0]
