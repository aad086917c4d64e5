"""What split names mean, and how pictures are picked from a split."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from multibox.core.errors import MultiboxError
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


def spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    """Up to `most` of them, evenly spaced."""
    count = min(most, len(samples))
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
