"""Several data sets as one, with their classes joined by name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from multibox.core.class_names import class_ids_in
from multibox.core.errors import MultiboxError
from multibox.data.dataset import Dataset, Sample
from multibox.data.reading.labels import NO_CLASS_LIST
from multibox.data.splits import ROLES


def join_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """One data set with the pictures of all, and their classes in order of first appearance.

    Each picture remembers which classes its own set does not label, so that training and scoring
    take no object of such a class for background.
    """
    parts = tuple(part for dataset in datasets for part in dataset.parts or (dataset,))
    if not parts:
        raise MultiboxError("name at least one data set")
    if len(parts) == 1:
        return parts[0]
    [(source, times)] = Counter(part.source.resolve() for part in parts).most_common(1)
    if times > 1:
        raise MultiboxError(f"{source} is named twice. Name each data set once.")

    for part in (part for part in parts if any(p.kind == NO_CLASS_LIST for p in part.problems)):
        for other in parts:
            if other is not part and (shared := set(part.classes) & set(other.classes)):
                raise MultiboxError(
                    f"{part.source} has no class names, so its class {min(shared)} may not be that "
                    f"of {other.source}. Name the classes of each set, for YOLO in a classes.txt."
                )

    classes: list[str] = []
    for part in parts:
        ids = class_ids_in(part.classes, classes)
        classes += [name for name, index in zip(part.classes, ids, strict=True) if index < 0]

    splits: dict[str, list[Sample]] = {role: [] for role in ROLES}
    notes = []
    for number, (part, prefix) in enumerate(zip(parts, part_names(parts), strict=True)):
        renumbered = in_classes(part, classes)
        for role, samples in renumbered.splits.items():
            splits[role] += [replace(s, name=f"{prefix}/{s.name}", part=number) for s in samples]
        notes += [f"{prefix}: {note}" for note in part.notes]
        if len(part.classes) < len(classes):
            notes.append(
                f"{prefix} labels {len(part.classes)} of the {len(classes)} classes; the others "
                "are neither taught nor scored on its pictures"
            )
    return Dataset(
        source=parts[0].source,
        format="+".join(dict.fromkeys(part.format for part in parts)),
        classes=classes,
        splits={role: samples for role, samples in splits.items() if samples},
        problems=[problem for part in parts for problem in part.problems],
        notes=notes,
        parts=parts,
        assumed_empty=[picture for part in parts for picture in part.assumed_empty],
    )


def in_classes(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """The same with ids that index `classes`, which must hold all of the data set's own."""
    ids = class_ids_in(dataset.classes, classes)
    absent = np.setdiff1d(np.arange(len(classes)), ids).tolist()

    def moved(sample: Sample) -> Sample:
        sample = sample.renumbered(ids)
        return replace(sample, unlabelled=(*sample.unlabelled, *absent))

    splits = {role: list(map(moved, samples)) for role, samples in dataset.splits.items()}
    return replace(dataset, classes=list(classes), splits=splits)


def part_names(parts: Sequence[Dataset]) -> list[str]:
    """Each set's name, with its position added where two sets have the same one."""
    names = [part.name for part in parts]
    if len(set(names)) == len(names):
        return names
    return [f"{name}-{position}" for position, name in enumerate(names, 1)]
