"""Where a run's batches come from: the pictures, or their cached features."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from multibox.core.boxes import Floats
from multibox.core.errors import MultiboxError
from multibox.core.progress import log, progress_bar
from multibox.data.dataset import Dataset, Sample
from multibox.training.batches.feature_cache import FREE_SPACE_SHARE, FeatureCache, View, plan_views
from multibox.training.batches.loader import Loader, stored_size
from multibox.training.batches.sampling import limit_background, repeat_factors, shuffled_batches
from multibox.training.batches.targets import Targets
from multibox.training.distributed import ProcessGroup
from multibox.training.run.state import RunState
from multibox.training.setup.background import is_background

Batch = tuple[Tensor | list[Tensor], Targets]
"""Pictures that are still to be augmented, or else frozen features, with their objects."""

CACHING_SHARE = 0.55
"""A timed run stops computing features once this much of its time has passed."""


class PictureFeed:
    """This process's training pictures."""

    def __init__(
        self, dataset: Dataset, state: RunState, processes: ProcessGroup, cache_bytes: int
    ) -> None:
        self._dataset, self._state, self._processes = dataset, state, processes
        spec, mine = state.spec, processes.shard(dataset.splits["train"])
        size = stored_size(spec.size, len(mine), cache_bytes)
        gpu = processes.device if processes.device.type == "cuda" else None
        self._loader = Loader(mine, size, cache_bytes, spec.antialias, processes.threads, gpu)

    def batches(self) -> Iterator[Batch]:
        """Yield batches without end, from the run's current step on."""
        state, samples = self._state, self._loader.samples
        factors = repeat_factors(samples, state.recipe.rare_share)
        order = _order(samples, factors, self._dataset, state, self._processes)
        for pixels, indices in self._loader.batches(order):
            yield pixels, self._loader.targets(indices, len(state.spec.classes))


class FeatureFeed:
    """The cached features of this process's training pictures.

    Raises:
        MultiboxError: the disk has no room for one view of each picture. A timed run, which may not
            get through them all in any case, takes those that fit.
    """

    def __init__(
        self, dataset: Dataset, state: RunState, processes: ProcessGroup, cache: FeatureCache
    ) -> None:
        self._dataset, self._state, self._processes, self._cache = dataset, state, processes, cache
        recipe, train = state.recipe, dataset.splits["train"]
        self._validation = [View(sample) for sample in processes.shard(dataset.splits["val"])]
        budget, validated = processes.broadcast(cache.budget()), len(dataset.splits["val"])
        room = budget // cache.view_bytes - validated
        if room < (recipe.batch if recipe.seconds else len(train)):
            raise MultiboxError(
                f"The pictures' features need {self._gigabytes(len(train) + validated)} on disk. "
                f"They may take {budget / 1e9:.1f} GB, {FREE_SPACE_SHARE:.0%} of the free space.\n"
                "Free some, give an --out on another disk, or use a smaller --size."
            )
        self._total = min(state.cached_views or recipe.views * len(train), room)
        plan = plan_views(train, recipe.views, recipe.rare_share, recipe.seed)[: self._total]
        self._views = processes.shard(plan)

    def prepare(self, seconds_spent: Callable[[], float]) -> None:
        """Fill the cache, as far as the run's time allows."""
        state, cache = self._state, self._cache
        recipe, pictures = state.recipe, len(self._dataset.splits["train"])
        wanted = self._total + len(self._dataset.splits["val"])
        log.info("Features  up to %s views, in %s", f"{wanted:,}", self._gigabytes(wanted))
        deadline = CACHING_SHARE * recipe.seconds if recipe.seconds and not state.step else math.inf
        views, fewest = [*self._validation, *self._views], len(self._validation) + recipe.batch
        with progress_bar("Computing features", 1) as show:
            for done, _ in enumerate(cache.fill(views), 1):
                spent = seconds_spent() / deadline
                show(max(done / len(views), spent), f"{done * self._processes.size:,} views")
                if spent > 1 and done >= fewest:
                    break
        self._views = [view for view in self._views if view in cache]
        counts = self._processes.gather(len(self._views))
        if not all(counts):
            raise MultiboxError("No training picture can be read. Restore them, then --resume.")
        self._total = sum(counts)
        if recipe.seconds:
            state.cached_views = self._total
        log.info("          %s training views after %.0f s", f"{self._total:,}", seconds_spent())
        if recipe.seconds and self._total < pictures:
            state.record = replace(state.record, train_pictures=self._total)
            log.warning(
                "The time or the disk allowed for only %s of the %s training pictures. Those with "
                "rare classes went first. A longer --time would use more.",
                *(f"{self._total:,}", f"{pictures:,}"),
            )

    def batches(self) -> Iterator[Batch]:
        """Yield batches without end, from the run's current step on."""
        state, views = self._state, self._views
        samples = [view.sample for view in views]
        # Where only some pictures were cached, the choice of them has already favoured rare ones.
        partial = state.cached_views and self._total < len(self._dataset.splits["train"])
        rare = state.recipe.rare_share
        factors = np.ones(len(views)) if partial else repeat_factors(samples, rare)
        order = _order(samples, factors, self._dataset, state, self._processes)
        dtype = getattr(torch, state.recipe.precision)
        return self._cache.batches(([views[i] for i in batch] for batch in order), dtype)

    def _gigabytes(self, views: int) -> str:
        return f"{views * self._cache.view_bytes / 1e9:.1f} GB"


def _order(
    samples: Sequence[Sample],
    factors: Floats,
    dataset: Dataset,
    state: RunState,
    processes: ProcessGroup,
) -> Iterator[list[int]]:
    background = np.array([is_background(sample, dataset) for sample in samples])
    batch, seed = max(state.recipe.batch // processes.size, 1), state.recipe.seed + processes.rank
    return shuffled_batches(limit_background(factors, background), batch, seed, state.step)
