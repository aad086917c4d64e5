"""`train`: from labelled pictures to a finished run folder."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from multibox.core.durations import parse_duration
from multibox.core.errors import MultiboxError, needs_train_extra
from multibox.core.files import StrPath
from multibox.core.progress import log
from multibox.core.spec import ModelSpec, Size
from multibox.data.dataset import Dataset
from multibox.data.load import Data, as_dataset
from multibox.data.splits import spread
from multibox.metrics.scores import score
from multibox.model.designs import DEFAULT_MODEL
from multibox.report.advice import BARELY_TRAINED, Trend, assess_run, next_steps
from multibox.report.evaluation import evaluation_content
from multibox.report.run import save_curves, save_samples, write_run_report
from multibox.training.options import Callback, Init, TrainOptions
from multibox.training.run.folder import record_run_data
from multibox.training.setup.background import own_pictures
from multibox.workflows.export import export

if TYPE_CHECKING:
    from multibox.training.loop import Loop
    from multibox.training.validation import Validation

SHEET_SAMPLES = 16


def train(
    data: Data,
    model: StrPath | ModelSpec = DEFAULT_MODEL,
    *,
    out: StrPath | None = None,
    images: StrPath | None = None,
    keep: Sequence[str] | str | None = None,
    background: StrPath | None = None,
    resume: bool = False,
    epochs: float | None = None,
    time: str | None = None,
    seconds: float | None = None,
    stage: tuple[int, int] = (1, 1),
    size: int | Size | None = None,
    batch: int | None = None,
    rate: float | None = None,
    backbone: str | None = None,
    objective: str | None = None,
    ratios: Sequence[float] | None = None,
    match_iou: float | None = None,
    negatives: float | None = None,
    hard_negatives: bool = True,
    init: Init | None = None,
    paper: bool = False,
    mirror: bool = True,
    colour: bool = True,
    zoom_out: bool = True,
    patches: bool = True,
    seed: int = 0,
    device: str | None = None,
    cache_gb: float | None = None,
    callback: Callback | None = None,
) -> Path:
    """Train a detector and return its run folder. What is left as `None` is chosen for you.

    Args:
        data: a data set, its folder or label file, or a list of these to join by class name.
        model: a design's name, a run or model file to fine-tune, or a spec of your own. A spec is
            built as it stands, except that it gets the data's classes.
        out: a new folder. The default is `runs/<name of the data>`.
        images: a folder of pictures that lie elsewhere.
        keep: classes of the starting model that the new one finds just as well, though the data
            does not label them. It is a list of names, or `"person,dog"`, or `"all"`.
        background: a folder of pictures that hold none of the data's classes.
        resume: go on with the run in `out`, or with the latest run on this data.
        epochs: the length of the schedule.
        time: instead, the time that the whole run may take, such as `"5m"`.
        seconds: that time as a number.
        stage: `(2, 5)` makes this run the second of five equal parts of one schedule.
        size: the input's side, or its width and height.
        batch: pictures in a step, over all processes.
        rate: the peak learning rate.
        backbone: a timm model in the place of the design's own.
        objective: the paper's `multibox` loss, or the task-`aligned` one.
        ratios: the default boxes' aspect ratios. Each also stands for its reciprocal.
        match_iou: in the paper's loss, the IoU from which a default box is matched to an object.
        negatives: how many negatives that loss takes for each positive. `math.inf` takes all.
        hard_negatives: whether they are those with the highest loss, or else random ones.
        init: begin with `imagenet` or `random` weights, and not with a trained detector.
        paper: use the paper's recipe of 60,000 SGD steps.
        mirror: switch it off where left and right differ, as for letters and arrows.
        colour: switch it off where the colour is the class.
        zoom_out: whether pictures are also shown smaller, on a canvas or in a mosaic.
        patches: whether patches of pictures are sampled.
        seed: repeats a CPU run that has an epoch schedule.
        device: a torch device, such as `cpu`, `mps` or `cuda:1`.
        cache_gb: memory for decoded pictures, in each process.
        callback: gets each new row of `metrics.csv`, as a dict without the empty columns.
    """
    began = monotonic()
    options = TrainOptions(
        model,
        out=out,
        keep=keep,
        background=background,
        resume=resume,
        epochs=epochs,
        seconds=seconds if time is None else parse_duration(time, "--time"),
        stage=stage,
        size=size,
        batch=batch,
        rate=rate,
        backbone=backbone,
        objective=objective,
        ratios=ratios,
        match_iou=match_iou,
        negatives=negatives,
        hard_negatives=hard_negatives,
        init=init,
        paper=paper,
        mirror=mirror,
        colour=colour,
        zoom_out=zoom_out,
        patches=patches,
        seed=seed,
        device=device,
        cache_gb=cache_gb,
    )
    return _run(as_dataset(data, images), options, callback, began)


def _run(dataset: Dataset, options: TrainOptions, callback: Callback | None, began: float) -> Path:
    with needs_train_extra("Training"):
        from multibox.model.devices import pick_device
        from multibox.training.distributed import join_process_group
        from multibox.training.run.folder import claim_run_folder
        from multibox.training.setup.build import resume_run, start_run
        from multibox.training.setup.memory import explaining_out_of_memory

    claim = claim_run_folder(options.out, dataset.name, options.resume)
    with ExitStack() as claimed:
        with (
            join_process_group(pick_device(options.device)) as processes,
            explaining_out_of_memory(),
        ):
            run = processes.on_main(lambda: claimed.enter_context(claim))
            resumable, finished = processes.broadcast((run.checkpoint.exists(), run.best.exists()))
            if finished and not resumable:
                log.info("%s is finished; there is nothing to resume", run.path)
                return run.path
            if options.resume and not resumable:
                log.warning(
                    "%s holds no checkpoint, so training starts from the beginning", run.path
                )
            loop = (resume_run if resumable else start_run)(dataset, options, run, processes)
            loop.save()
            if processes.is_main:
                _show_data(loop)
            best = loop.fit(began, callback)
        if processes.is_main:
            _export_and_report(loop, best, dataset, options)
            run.checkpoint.unlink()
    return run.path


def _show_data(loop: "Loop") -> None:
    from multibox.training.batches.augment import augmented_examples

    dataset, state = loop.dataset, loop.state
    record_run_data(dataset, loop.run.path)
    shown = spread(own_pictures(dataset, "train"), SHEET_SAMPLES)
    examples = augmented_examples(shown, state.spec.size, state.recipe.applied_augmentation)
    save_samples(examples, dataset.classes, loop.run.path / "samples.jpg")


def _export_and_report(
    loop: "Loop", best: "Validation", given: Dataset, options: TrainOptions
) -> None:
    run, dataset, state = loop.run, loop.dataset, loop.state
    save_curves(state.log, run.path / "curves.png")
    try:
        export(run.best, run.best.with_suffix(".onnx"))
    except MultiboxError as error:
        log.warning("%s", error)
    scores = score(best.samples, best.found, dataset.classes, "val")
    verdict = assess_run(state.log, state.step, state.first_loss)
    steps = next_steps(verdict, given, run.path, state, options)
    content = evaluation_content(scores, dataset, best.samples, best.found, best.model.manifest)
    write_run_report(run.path, state, best.model.manifest, verdict, steps, content)
    scope = ", on the new classes alone; eval also scores the kept ones" if state.kept else ""
    log.info(
        "Best model: val voc07_map %.3f, coco_ap %.3f%s", scores.voc07_map, scores.coco_ap, scope
    )
    log.info("%s. %s\n%s\n  %s", verdict.trend.value, verdict.evidence, *steps[0])
    if state.recipe.seconds and state.step < BARELY_TRAINED and verdict.trend is Trend.SHORT:
        log.warning(
            "The time allowed only %d steps (%.1f epochs), so the model has barely trained. "
            "Give it more --time, or close other programs that use the processor.",
            *(state.step, loop.epoch),
        )
