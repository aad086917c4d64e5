"""The order in which training pictures are drawn, and how often each comes up."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np

from multibox.core.boxes import Bools, Floats, Ints
from multibox.data.dataset import Sample

BACKGROUND_SHARE = 0.2
"""The most of all draws that the pictures of `--background` take."""


def repeat_factors(samples: Sequence[Sample], rare_share: float) -> Floats:
    """How much more often than others each picture is drawn.

    A data set that is `n` times smaller than the largest is repeated `sqrt(n)` times, so that it
    is not drowned out, unless it labels only a part of the largest one's classes: repeating it
    would starve the others. Within a set, the same goes for people's pictures where a model has
    labelled `n` times as many, and for those of a class that appears in `n` times fewer than
    `rare_share` of the pictures (Gupta et al., "LVIS", 2019).
    """
    part = np.array([sample.part or 0 for sample in samples])
    sizes = np.bincount(part)
    in_largest = set(samples[(part == sizes.argmax()).argmax()].unlabelled)
    narrower = [set(sample.unlabelled) > in_largest for sample in samples]
    factors: Floats = np.where(narrower, 1.0, np.sqrt(sizes.max() / sizes[part]))
    by_model = np.array([sample.model_labelled for sample in samples])
    model, people = (np.bincount(part, which) for which in (by_model, ~by_model))
    factors[~by_model] *= np.sqrt(model[part[~by_model]] / people[part[~by_model]]).clip(min=1)
    if not rare_share:
        return factors
    for number in np.unique(part):
        members = np.flatnonzero(part == number)
        shown = [np.unique(samples[i].class_id) for i in members.tolist()]
        shares = np.bincount(np.concatenate(shown)).clip(min=1) / len(members)
        by_class = np.sqrt(rare_share / shares)
        factors[members] *= [by_class[ids].max(initial=1) for ids in shown]
    return factors


def limit_background(factors: Floats, background: Bools) -> Floats:
    """The same factors, with those of the background lowered to its share if they exceed it."""
    if background.all() or not background.any():
        return factors
    allowed = factors[~background].sum() * BACKGROUND_SHARE / (1 - BACKGROUND_SHARE)
    return np.where(background, factors * min(allowed / factors[background].sum(), 1), factors)


def shuffled_batches(factors: Floats, batch: int, seed: int, first: int) -> Iterator[list[int]]:
    """Endless full batches of indices, from step `first` on. They run across the ends of epochs."""
    epoch, offset = divmod(first * batch, len(factors))
    orders = (_epoch(factors, np.random.default_rng([seed, e])) for e in count(epoch))
    stream = islice((int(index) for order in orders for index in order), offset, None)
    while True:
        yield list(islice(stream, batch))


def _epoch(factors: Floats, random: np.random.Generator) -> Ints:
    """As many draws as there are pictures, in proportion to `factors` to within one draw.

    Each picture takes a stretch of a line, and evenly spaced points fall on that line. With equal
    factors, every picture is therefore drawn exactly once.
    """
    points = random.permutation(len(factors)) + random.uniform(0.001, 0.999)
    return np.searchsorted(np.cumsum(factors / factors.mean()), points)
