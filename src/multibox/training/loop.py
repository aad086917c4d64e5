"""The training loop: steps, validation, checkpoints, and the clock."""

import math
import time
from collections.abc import Sequence

import torch
from msgspec.structs import replace
from torch import Tensor

from multibox.core.errors import MultiboxError
from multibox.core.manifest import Manifest
from multibox.core.progress import log, progress_bar
from multibox.data.dataset import Dataset
from multibox.model.files import Model, read_tensors, write_tensors
from multibox.model.network import SSD
from multibox.model.weights.surgery import first_branch, kept_weights, save_joined
from multibox.training.batches.feature_cache import FeatureCache
from multibox.training.batches.feeds import FeatureFeed, PictureFeed
from multibox.training.learner import Learner
from multibox.training.options import Callback
from multibox.training.run.folder import RunFolder
from multibox.training.run.state import LogRow, RunState, mean_losses, write_log
from multibox.training.validation import Validation, Validator

INVENTORY = "inventory"
CHECKPOINT_SECONDS = 30
WATCH_STEPS = 10
"""Reading a loss makes a GPU wait, so it is looked at only this often."""
BLOW_UP = 10
"""Healthy weights stay well within this multiple of their first length."""
TRAINED_PER_VALIDATED = 6
"""The least ratio between validations, in pictures and, in a timed run, also in seconds."""
MAX_VALIDATIONS = 20
SCORE_NOISE = 0.2
"""Over the root of the number of validation pictures, this is a fall in `voc_map` that may be
chance. The later model is then usually the better one, and so it is kept."""
VALIDATION_CACHE_SHARE = 0.1
FINISH_SECONDS = 20
"""The seconds that a timed run keeps back for its export and its report."""
MIN_TRAINING_SHARE = 0.3
"""The steps get this share of a timed run, even where checks and features have used it up."""
VALIDATION_COST = 0.7
"""Validating a picture takes up to this share of the time of training on one."""


class Loop:
    """Runs a recipe from wherever `state` stands to its end.

    Args:
        learner: the network and its optimisers.
        dataset: the checked pictures, with a `train` and a `val` split.
        inventory: stored in the checkpoint, to tell later whether the data has changed.
        run: where files go.
        state: changed in place.
        cache_bytes: memory for decoded pictures in this process.
        kept: the frozen branches, which only go into the files.
    """

    def __init__(
        self,
        learner: Learner,
        dataset: Dataset,
        inventory: Tensor,
        run: RunFolder,
        state: RunState,
        cache_bytes: int,
        kept: Sequence[Model] = (),
    ) -> None:
        self.learner, self.dataset, self.run, self.state = learner, dataset, run, state
        self.processes = processes = learner.processes
        for_validation = int(VALIDATION_CACHE_SHARE * cache_bytes)
        self._feed: PictureFeed | FeatureFeed
        self._features = None
        if state.recipe.views:
            self._features = FeatureCache(
                run.features, learner.average, state.recipe, processes.threads
            )
            self._feed = FeatureFeed(dataset, state, processes, self._features)
        else:
            self._feed = PictureFeed(dataset, state, processes, cache_bytes - for_validation)
        self._validator = Validator(
            dataset.splits["val"], state.spec, processes, for_validation, self._features
        )
        self._inventory, self._kept = inventory, kept
        self._best: Validation | None = None
        self._losses: list[dict[str, Tensor]] = []
        self._saved_at = self._step_seconds = self._save_seconds = self._validate_from = 0.0
        state.first_norm = state.first_norm or learner.weight_norm()

    @property
    def epoch(self) -> float:
        """The number of epochs that are done."""
        return self.state.step * self.state.recipe.batch / self.state.record.train_pictures

    def fit(self, began: float, callback: Callback | None = None) -> Validation:
        """Train to the end of the schedule, and return the best model's validation.

        `began` is the `time.monotonic()` at which the command started. `callback` gets each new
        row of the log, in the main process.
        """
        clock_zero = began - self.state.seconds
        try:
            if isinstance(self._feed, FeatureFeed) and self.state.progress < 1:
                self._feed.prepare(lambda: self._tick(time.monotonic() - clock_zero))
            self._train(clock_zero, callback if self.processes.is_main else None)
            best = self._best or self.score_best_again()
        except MultiboxError:
            self._remove_features()
            raise
        self._remove_features()
        return best

    def _train(self, clock_zero: float, callback: Callback | None) -> None:
        state, recipe = self.state, self.state.recipe
        state.seconds = time.monotonic() - clock_zero
        assured = MIN_TRAINING_SHARE * (recipe.seconds or 0) * (1 - state.progress)
        earliest_end = state.seconds + assured
        batches = self._feed.batches()
        with progress_bar("Training", 1) as show:
            while state.progress < 1:
                step_began, epoch = time.monotonic(), int(self.epoch)
                self._losses.append(self.learner.step(*next(batches), state.step, state.progress))
                if not state.step:
                    state.first_loss = sum(map(float, self._losses[0].values()))
                state.step += 1
                now = time.monotonic()
                self._advance(now - step_began, now - clock_zero, earliest_end)
                due = self._validation_is_due()
                if due or state.step % WATCH_STEPS == 0:
                    self._stop_if_diverged()
                    speed = recipe.batch / self._step_seconds
                    show(state.progress, f"epoch {self.epoch:.1f}, {speed:.1f} pictures/s")
                row = self._log(validate=due) if due or int(self.epoch) > epoch else None
                if due or self._checkpoint_is_due():
                    self.save()
                if due:
                    spent = time.monotonic() - now
                    self._validate_from = state.seconds + (1 + TRAINED_PER_VALIDATED) * spent
                if row and callback:
                    callback({name: x for name, x in row.columns().items() if x is not None})

    def score_best_again(self) -> Validation:
        """Validate the best model on disk again, and store its new scores with it."""
        weights, manifest = self.processes.on_main(lambda: read_tensors(self.run.best, Manifest))
        network = SSD.with_weights(self.state.spec, first_branch(weights))
        record = manifest.training or self.state.record
        record = replace(self.state.record, epochs=record.epochs, seconds=record.seconds)
        validation = self._validator.validate(network.to(self.processes.device), record)
        self.state.best_score = validation.voc_map
        return self._keep_as_best(validation)

    def save(self) -> None:
        """Write the checkpoint, unless the weights have blown up."""
        if self.processes.is_main:
            self._stop_if_diverged()
            began = time.monotonic()
            tensors = self.learner.state() | kept_weights(self._kept) | {INVENTORY: self._inventory}
            write_tensors(self.run.checkpoint, tensors, self.state)
            self._save_seconds = time.monotonic() - began
        self._saved_at = self.state.seconds

    def _checkpoint_is_due(self) -> bool:
        wait = max(CHECKPOINT_SECONDS, 50 * self._save_seconds)
        return self.state.seconds - self._saved_at > wait

    def _tick(self, now: float) -> float:
        """Record the time that passes outside the steps, so that a resumed run counts it too."""
        self.state.seconds = now
        if self._checkpoint_is_due():
            self.save()
        return now

    def _remove_features(self) -> None:
        if self._features:
            self._features.remove()

    def _advance(self, step_seconds: float, now: float, earliest_end: float) -> None:
        """Move `progress` on, by epochs or by the share of the time left that has just passed."""
        state, recipe = self.state, self.state.recipe
        passed, state.seconds = now - state.seconds, now
        weight = 0.1 if self._step_seconds else 1
        self._step_seconds += weight * (step_seconds - self._step_seconds)
        if recipe.epochs is not None:
            state.progress = min(self.epoch / recipe.epochs, 1.0)
        elif recipe.seconds is not None:
            steps = VALIDATION_COST * len(self._validator.samples) / recipe.batch
            kept_back = min(FINISH_SECONDS + steps * self._step_seconds, recipe.seconds / 2)
            left = max(recipe.seconds - kept_back, earliest_end) - now
            progress = 1 - (1 - state.progress) * left / (left + passed) if left > 0 else 1.0
            state.progress = self.processes.broadcast(progress)

    def _validation_is_due(self) -> bool:
        state = self.state
        step, progress = state.validated_at
        trained = (state.step - step) * state.recipe.batch
        half_an_epoch = state.record.train_pictures / 2
        return state.progress >= 1 or (
            trained >= max(TRAINED_PER_VALIDATED * len(self._validator.samples), half_an_epoch)
            and progress + 1 / MAX_VALIDATIONS <= state.progress <= 1 - 0.5 / MAX_VALIDATIONS
            and (
                state.recipe.seconds is None
                or self.processes.broadcast(state.seconds >= self._validate_from)
            )
        )

    def _stop_if_diverged(self) -> None:
        growth = self.learner.weight_norm() / self.state.first_norm
        if growth < BLOW_UP:
            return
        what = f"grew {growth:.3g} times" if math.isfinite(growth) else "are no longer finite"
        kept = self.run.best if self.run.best.exists() else self.run.checkpoint
        raise MultiboxError(
            f"Training diverged by step {self.state.step}: the weights {what}. The learning rate, "
            f"{self.state.recipe.lr:g}, is too high.\nThe last good weights are in {kept}. "
            "Start a new run with a lower --rate."
        )

    def _log(self, validate: bool) -> LogRow:
        state = self.state
        recent = {
            name: float(torch.stack([step[name] for step in self._losses]).mean())
            for name in self._losses[0]
        }
        self._losses.clear()
        losses = mean_losses(recent, self.epoch, state.log)
        row = LogRow(self.epoch, state.seconds, state.recipe.lr_at(state.progress), losses)
        if validate:
            self._validate(row)
        state.log.append(row)
        if self.processes.is_main:
            write_log(state.log, self.run.metrics)
        return row

    def _validate(self, row: LogRow) -> None:
        state = self.state
        record = replace(state.record, epochs=round(row.epoch, 2), seconds=round(row.seconds, 1))
        validation = self._validator.validate(self.learner.average, record)
        row.voc07_map, row.voc_map = validation.voc07_map, validation.voc_map
        state.validated_at = state.step, state.progress
        if self.processes.is_main:
            save_joined(validation.model, self._kept, self.run.last)
        state.best_score = max(state.best_score, validation.voc_map)
        chance = SCORE_NOISE / math.sqrt(len(validation.samples))
        if is_best := validation.voc_map >= state.best_score - chance:
            self._keep_as_best(validation)
        log.info(
            "%3.0f%%  epoch %5.1f  %5.0f s  loss %.3f  val voc07_map %.3f  voc_map %.3f%s",
            *(100 * state.progress, row.epoch, row.seconds, sum(row.losses.values())),
            *(row.voc07_map, row.voc_map, "  kept" if is_best else ""),
        )

    def _keep_as_best(self, validation: Validation) -> Validation:
        self._best = validation
        if self.processes.is_main:
            save_joined(validation.model, self._kept, self.run.best)
        return validation
