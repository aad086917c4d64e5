"""Builds a run, anew or from its checkpoint, and says what was chosen."""

import os
from pathlib import Path

import msgspec
from msgspec.structs import replace
from torch import Tensor, nn

from multibox.core.class_names import class_ids_in
from multibox.core.errors import MultiboxError, first_line
from multibox.core.manifest import TrainingRecord
from multibox.core.progress import log
from multibox.core.spec import ModelSpec, Size
from multibox.data.check import Check, check_dataset, summarise
from multibox.data.dataset import Dataset
from multibox.data.join import in_classes
from multibox.data.splits import fingerprint, holdouts_of
from multibox.model.designs import DEFAULT_MODEL
from multibox.model.files import Model, read_tensors
from multibox.model.network import SSD
from multibox.model.weights.surgery import KEPT
from multibox.training.distributed import ProcessGroup
from multibox.training.learner import Learner, part
from multibox.training.loop import INVENTORY, Loop
from multibox.training.options import TrainOptions
from multibox.training.recipes import choose_recipe
from multibox.training.run.changes import describe_changes, inventory
from multibox.training.run.folder import RunFolder, validation_names
from multibox.training.run.state import RunState
from multibox.training.setup.background import own_pictures, with_background
from multibox.training.setup.keeping import classes_of, kept_branches, without_classes
from multibox.training.setup.memory import cache_bytes, require_memory
from multibox.training.setup.network import (
    choose_size,
    design_and_source,
    initial_network,
    known_classes,
    starting_branches,
)

SMALL_DATA = 500
"""With fewer training pictures, a user of `lite` is told of `base`."""


def start_run(
    dataset: Dataset, options: TrainOptions, run: RunFolder, processes: ProcessGroup
) -> Loop:
    """Check the data, choose the size and the recipe, and build the loop of a new run."""
    branches = starting_branches(options)
    kept = kept_branches(branches, options.kept_names, dataset)
    frozen = tuple(branch.manifest for branch in kept)
    learned = without_classes(dataset, classes_of(frozen))
    design, source = design_and_source(options, branches, learned.classes)
    pictures = learned.splits.get("train", learned.samples)
    own_size = design.size if isinstance(options.model, ModelSpec) else None
    size = options.input_size or own_size or choose_size(design, pictures, processes.device, source)
    background = None if options.background is None else os.path.abspath(options.background)
    # All labels go into the checks, so that `eval` can tell which pictures they held back.
    checked, held_back = _checked(dataset, size, None, background, processes)
    checked = without_classes(checked, classes_of(frozen))
    train, val = own_pictures(checked, "train"), checked.splits["val"]
    spec = replace(design, classes=tuple(learned.classes), size=size, spare_slots=0)
    network, start = initial_network(spec, source, options)
    known = known_classes(source, spec.classes) if source else None
    recipe = choose_recipe(spec, len(train), processes, options, known)
    learner = Learner(network, recipe, processes)
    require_memory(network, recipe.batch // processes.size)
    has_norms = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    if learner.average.map_sizes()[-1] == (1, 1) and has_norms and recipe.batch == processes.size:
        raise MultiboxError("A batch of 1 needs a larger input than that. Use --size 96 or more.")
    record = TrainingRecord(
        data=dataset.name,
        train_pictures=len(train),
        val_pictures=len(val),
        background_pictures=len(checked.splits["train"]) - len(train),
        start=start,
        held_back=held_back,
        recipe=msgspec.to_builtins(recipe),
    )
    state = RunState(
        spec=spec,
        recipe=recipe,
        record=record,
        pictures=fingerprint(train),
        kept=frozen,
        background=background,
    )
    _announce(state, run, processes)
    if spec.name == DEFAULT_MODEL and len(train) < SMALL_DATA:
        log.info("Tip       with so few pictures, -m base often learns better, but detects slower")
    cache = cache_bytes(options.cache_gb, processes)
    return Loop(learner, checked, inventory(checked), run, state, cache, kept)


def resume_run(
    dataset: Dataset, options: TrainOptions, run: RunFolder, processes: ProcessGroup
) -> Loop:
    """Rebuild the run that the checkpoint holds, with its own settings and validation pictures."""
    tensors, state = read_tensors(run.checkpoint, RunState)
    if state.background and options.background is not None:  # The folder may have moved.
        state.background = os.path.abspath(options.background)
    dataset = without_classes(dataset, classes_of(state.kept))
    ids = class_ids_in(dataset.classes, state.spec.classes)
    if sorted(ids) != list(range(len(state.spec.classes))):
        raise MultiboxError(
            f"{run.path} was started on other classes than {dataset.name} has now. Start a new run."
        )
    dataset = in_classes(dataset, state.spec.classes)
    names = validation_names(run.path) if processes.is_main else None
    checked, held_back = _checked(dataset, state.spec.size, names, state.background, processes)
    now = inventory(checked)
    changed = _report_changes(tensors.get(INVENTORY), now, dataset, checked, state)

    state.recipe = replace(state.recipe, precision=processes.precision(state.recipe.cpu_bfloat16))
    state.record = replace(
        state.record,
        val_pictures=len(checked.splits["val"]),
        held_back=held_back,
        recipe=msgspec.to_builtins(state.recipe),
    )
    try:
        learner = Learner(
            SSD.with_weights(state.spec, part(tensors, "network.")), state.recipe, processes
        )
        learner.restore(tensors)
        kept = [
            Model(SSD.with_weights(manifest.spec, part(tensors, f"{KEPT}{number}.")), manifest)
            for number, manifest in enumerate(state.kept)
        ]
    except (RuntimeError, ValueError, KeyError) as error:
        raise MultiboxError(f"{run.checkpoint}: damaged ({first_line(error)})") from error
    log.info("Resuming at %.0f%%, with the run's own settings", 100 * state.progress)
    _announce(state, run, processes)
    loop = Loop(learner, checked, now, run, state, cache_bytes(options.cache_gb, processes), kept)
    if changed and state.validated_at[0]:
        log.info("Scoring the best model again, on the data as it is now")
        loop.score_best_again()
    return loop


def _checked(
    dataset: Dataset,
    size: Size,
    held_back: set[str] | None,
    background: str | None,
    processes: ProcessGroup,
) -> tuple[Dataset, dict[str, int]]:
    """The data that passed the checks, which one process makes for all, and what was held back."""

    def run_checks() -> tuple[Check, dict[str, int]]:
        whole = with_background(dataset, Path(background), held_back) if background else dataset
        check = check_dataset(whole, size, held_back=held_back, threads=processes.machine_threads)
        return check, holdouts_of(dataset, check.dataset)

    check, holdouts = processes.on_main(run_checks)
    data = check.dataset
    splits = ", ".join(f"{len(samples):,} {name}" for name, samples in data.splits.items())
    log.info("Data      %s, %d classes; %s", data.format, len(data.classes), splits)
    for note in data.notes:
        log.info("          %s", note)
    for line in filter(None, [*summarise(data.problems), check.size_advice]):
        log.warning("%s", line)
    if check.blockers:
        raise MultiboxError(
            f"{data.name if data.parts else data.source}: {' '.join(check.blockers)}"
        )
    if not own_pictures(data, "val"):
        raise MultiboxError("Training needs two labelled pictures or more, so that one validates.")
    if len(data.splits["train"]) < processes.size:
        raise MultiboxError("There are more processes than training pictures.")
    return data, holdouts


def _report_changes(
    before: Tensor | None, now: Tensor, loaded: Dataset, checked: Dataset, state: RunState
) -> bool:
    """Whether the data may differ from that on which the best model was scored."""
    if before is not None:
        changes = describe_changes(before, now, checked)
        for change in changes:
            log.warning("%s", change)
        return bool(changes)
    # A checkpoint of format 1 knows its pictures' names alone. Some may since have been damaged.
    validated = {sample.image for sample in checked.splits["val"]}
    listed = [sample for sample in loaded.splits["train"] if sample.image not in validated]
    if state.pictures not in (fingerprint(checked.splits["train"]), fingerprint(listed)):
        raise MultiboxError("The run was started on other pictures. Start a new run.")
    return True


def _announce(state: RunState, run: RunFolder, processes: ProcessGroup) -> None:
    spec, recipe = state.spec, state.recipe
    length = f"{recipe.epochs:.4g} epochs" if recipe.epochs else f"{recipe.seconds:.0f} s"
    several = f" in {processes.size} processes" if processes.size > 1 else ""
    log.info("Model     %s at %dx%d, from %s", spec.name, *spec.size, state.record.start)
    if state.kept:
        log.info("Kept      %s", ", ".join(classes_of(state.kept)))
    if state.background:
        count = state.record.background_pictures
        log.info("Empty     %s of the training pictures, from %s", f"{count:,}", state.background)
    log.info("Machine   %s%s, %s", processes.device, several, recipe.precision)
    log.info("Schedule  %s, batch %d, %s at %g", length, recipe.batch, recipe.optimizer, recipe.lr)
    log.info("Run       %s", run.path)
