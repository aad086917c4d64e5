"""What split names mean, and the validation pictures of data sets that have no such split."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.core.manifest import TrainingRecord
from multibox.data.dataset import Dataset, Sample

ROLES = ("train", "val", "test")
_WORDS = {
    "train": "train", "training": "train", "trainval": "trainval", "default": "default",
    "val": "val", "valid": "val", "validation": "val", "validate": "val", "eval": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


def role_of(word: str) -> str | None:
    """`train`, `val`, `test`, `trainval` or `default`, for a whole word such as `val2017`."""
    return _WORDS.get(word.lower().rstrip("0123456789_-"))


@lru_cache(maxsize=4096)
def split_word(name: str) -> str | None:
    """The last word of a name that names a split: `val2017` in `instances_val2017`."""
    words = [word for word in re.findall(r"[A-Za-z]+\d*", name) if role_of(word)]
    return words[-1] if words and role_of(words[-1]) != "default" else None


def split_lists(files: Iterable[Path]) -> list[tuple[Path, str]]:
    """The text files that are named after a split."""
    return sorted((f, f.stem) for f in files if f.name.lower().endswith(".txt") and role_of(f.stem))


def assign_roles(named: dict[str, list[Sample]]) -> tuple[dict[str, list[Sample]], list[str]]:
    """From the files' own split names to `ROLES`, with a note on each that needed thought."""
    by_role: dict[str | None, dict[Sample, None]] = {}
    for word, samples in named.items():
        by_role.setdefault(role_of(word), {}).update(dict.fromkeys(samples))
    notes = [
        f"'{w}' is the {role_of(w)} split" for w in named if role_of(w) in ROLES and w not in ROLES
    ]
    taken = {sample.image for role in ROLES for sample in by_role.get(role, ())}
    for word in ("trainval", "default"):
        if rest := [sample for sample in by_role.get(word, ()) if sample.image not in taken]:
            role = (
                "val"
                if word == "trainval" and "train" in by_role and "val" not in by_role
                else "train"
            )
            by_role.setdefault(role, {}).update(dict.fromkeys(rest))
            source = "'trainval'" if word == "trainval" else "no named split"
            notes.append(f"{len(rest):,} pictures in {source} go to {role}")
    return {role: list(by_role[role]) for role in ROLES if by_role.get(role)}, notes


def spread(samples: Sequence[Sample], max_count: int) -> list[Sample]:
    """Return up to `max_count` of the samples, evenly spaced."""
    count = min(max_count, len(samples))
    return [samples[i * len(samples) // count] for i in range(count)]


def fingerprint(samples: Sequence[Sample]) -> str:
    """A short digest of the pictures' names."""
    return names_digest(sample.own_name for sample in samples)


def names_digest(names: Iterable[str]) -> str:
    """A short digest of these names. Model files store it, so its value must not change."""
    return hashlib.sha256("\n".join(names).encode(errors="replace")).hexdigest()[:16]


def pick_split(dataset: Dataset, name: str | None) -> str:
    """The split that a user means. By default, the one that training has touched least."""
    if name is None:
        return next(role for role in reversed(ROLES) if role in dataset.splits)
    role = role_of(name)
    if role == "default" or (role == "trainval" and "val" not in dataset.splits):
        role = "train"
    if role is None or role not in dataset.splits:
        raise MultiboxError(
            f"{dataset.source} has no split {name!r}. It has: {', '.join(dataset.splits)}."
        )
    return role


MAX_SHARE = 0.15
PICTURES = 200
PICTURES_PER_CLASS = 15
"""Average precision is a mean over classes, so many classes need more than `PICTURES`."""
MIN_CONFIRMED = 10
"""From this many pictures with a person's boxes on, no model-labelled picture is held back."""


def with_validation(dataset: Dataset, names: Collection[str] | None = None) -> Dataset:
    """The same, with training pictures held back as `val` from each set that has no such split.

    A model's labels would reward its own mistakes, so people's are chosen where there are enough.
    A run that is resumed gives the `names` of those that it began with.
    """
    validated = {sample.part or 0 for sample in dataset.splits.get("val", ())}
    usable = [*dataset.splits.get("train", ()), *dataset.splits.get("val", ())]
    confirmed = sum(len(s.xyxy) > 0 and not s.model_labelled for s in usable)
    people_only = confirmed >= MIN_CONFIRMED and any(s.model_labelled for s in usable)
    held: list[Sample] = []
    notes = []
    for number, part in enumerate(dataset.parts or (dataset,)):
        train = [s for s in dataset.splits.get("train", ()) if (s.part or 0) == number]
        pool = _by_people(train) if people_only and names is None else train
        if number in validated or len(pool) < 2:
            continue
        enough = max(PICTURES, PICTURES_PER_CLASS * len(part.classes))
        least = MIN_CONFIRMED // 2 if people_only else 1
        count = max(least, min(round(MAX_SHARE * len(pool)), enough))
        named = [sample for sample in train if sample.name in (names or ())]
        chosen = choose_holdout(pool, count) if names is None else named
        if not chosen:
            continue
        held += chosen
        lacks = f"{part.name} has" if dataset.parts else "there is"
        notes.append(
            f"{lacks} no validation split, so {len(chosen):,} training pictures are held back"
        )
    result = hold_back(dataset, held)
    return replace(result, notes=[*dataset.notes, *notes, *_provenance_notes(result, confirmed)])


def _by_people(samples: Iterable[Sample]) -> list[Sample]:
    return [sample for sample in samples if not sample.model_labelled]


def _provenance_notes(dataset: Dataset, confirmed: int) -> Iterator[str]:
    train, val = (dataset.splits.get(role, []) for role in ("train", "val"))
    in_train, in_val = (len(samples) - len(_by_people(samples)) for samples in (train, val))
    if in_train:
        rest = "; people have labelled all the validation pictures" if val and not in_val else ""
        yield f"{in_train:,} of the {len(train):,} training pictures are model-labelled{rest}"
    if in_val:
        more = f"{MIN_CONFIRMED} pictures" if confirmed < MIN_CONFIRMED else "them"
        yield (
            f"{in_val:,} of the {len(val):,} validation pictures are model-labelled, so scores "
            f"show agreement with that model, not accuracy. Confirm {more} with multibox review."
        )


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
            choices = (choose_holdout(pool, count) for pool in (own, _by_people(own)))
            held += next((chosen for chosen in choices if fingerprint(chosen) == digest), [])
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
