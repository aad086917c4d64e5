"""Validation pictures for data sets that have no validation split."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from multibox.core.manifest import TrainingRecord
from multibox.data.dataset import Dataset, Sample
from multibox.data.splits import ROLES, fingerprint, names_digest

LARGEST_SHARE = 0.15
PICTURES = 200
PICTURES_PER_CLASS = 15
"""Average precision is a mean over classes, so many classes need more than `PICTURES`."""


def with_validation(dataset: Dataset, names: Collection[str] | None = None) -> Dataset:
    """The same, with training pictures held back as `val` from each set that has no such split.

    A run that is resumed gives the `names` of those that it began with.
    """
    validated = {sample.part or 0 for sample in dataset.splits.get("val", ())}
    held: list[Sample] = []
    notes = []
    for number, part in enumerate(dataset.parts or (dataset,)):
        train = [s for s in dataset.splits.get("train", ()) if (s.part or 0) == number]
        if number in validated or len(train) < 2:
            continue
        enough = max(PICTURES, PICTURES_PER_CLASS * len(part.classes))
        count = max(1, min(round(LARGEST_SHARE * len(train)), enough))
        named = [sample for sample in train if sample.name in (names or ())]
        chosen = choose_holdout(train, count) if names is None else named
        if not chosen:
            continue
        held += chosen
        lacks = f"{part.name} has" if dataset.parts else "there is"
        notes.append(
            f"{lacks} no validation split, so {len(chosen):,} training pictures are held back"
        )
    return replace(hold_back(dataset, held), notes=[*dataset.notes, *notes])


def choose_holdout(train: Sequence[Sample], count: int) -> list[Sample]:
    """Up to `count` pictures of one data set, in their own order.

    The choice depends on the pictures' names alone. So it is the same on every run and machine,
    and whether or not the set is joined with others.
    """
    shuffled = sorted(train, key=lambda sample: (not len(sample.xyxy), fingerprint([sample])))
    # Pictures with objects come first, since only they can be scored. Training keeps most of them.
    labelled = sum(len(sample.xyxy) > 0 for sample in train)
    held = set(shuffled[: min(count, labelled // 2)] or shuffled[-1:])
    return [sample for sample in train if sample in held]


def holdouts_of(before: Dataset, after: Dataset) -> dict[str, int]:
    """For each set that gave training pictures to validation: their fingerprint and number."""
    train, by_part = set(before.splits.get("train", ())), dict[int | None, list[Sample]]()
    for sample in after.splits.get("val", ()):
        if sample in train:
            by_part.setdefault(sample.part, []).append(sample)
    return {fingerprint(samples): len(samples) for samples in by_part.values()}


def with_same_holdout(dataset: Dataset, holdouts: Mapping[str, int]) -> Dataset:
    """The same, with those pictures as `val` that `holdouts_of` described, where it has them."""
    train = dataset.splits.get("train", [])
    held = []
    for part in {sample.part for sample in train}:
        own = [sample for sample in train if sample.part == part]
        for digest, count in holdouts.items():
            if fingerprint(chosen := choose_holdout(own, count)) == digest:
                held += chosen
    return hold_back(dataset, held)


def holdout_names(record: TrainingRecord, validation: Sequence[str]) -> dict[str, set[str]]:
    """By data set, the names among a run's `validation` pictures that a model held back.

    The model's own digests vouch for them, so the list of another run gives none.
    """
    lists = [(record.data, validation[:count]) for count in record.held_back.values()]
    # A run on several sets puts each set's name before those of its pictures.
    for prefix, names in groupby(validation, lambda name: name.partition("/")[0]):
        lists.append((prefix, [name.partition("/")[2] for name in names]))
    return {name: set(names) for name, names in lists if names_digest(names) in record.held_back}


def find_holdout(dataset: Dataset, holdouts: Mapping[str, Collection[str]]) -> list[Sample]:
    """The pictures that `holdout_names` gave, in whichever split they now lie.

    A set that has been renamed is known by holding most of them and no validation split.
    """
    held = []
    for number, part in enumerate(dataset.parts or (dataset,)):
        # Of namesakes in several splits, the one in `train` is meant.
        own = {s.own_name: s for s in reversed(dataset.samples) if (s.part or 0) == number}
        if part.name in holdouts:
            fitting = [holdouts[part.name]]
        elif len(part.splits) == 1:
            fitting = [n for n in holdouts.values() if 2 * len(own.keys() & set(n)) > len(n)]
        else:
            continue
        held += [
            s for name, s in reversed(own.items()) if fitting and all(name in n for n in fitting)
        ]
    return held


def hold_back(dataset: Dataset, samples: Sequence[Sample]) -> Dataset:
    """The same, with these training pictures moved to `val`."""
    held = set(samples)
    splits = dataset.splits | {
        "train": [sample for sample in dataset.splits.get("train", ()) if sample not in held],
        "val": sorted([*dataset.splits.get("val", ()), *samples], key=lambda s: s.part or 0),
    }
    return replace(dataset, splits={role: splits[role] for role in ROLES if splits.get(role)})
