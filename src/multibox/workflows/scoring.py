"""The steps that `evaluate` and `compare` share: which pictures, which classes, and whose boxes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from multibox.core.class_names import class_ids_in, missing_classes, require_class_ids
from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.progress import log, track
from multibox.core.threads import batched, map_ahead
from multibox.data.check import check_dataset, summarise
from multibox.data.copies import copies_among
from multibox.data.dataset import Dataset, Problem, Sample, unreadable
from multibox.data.load import load_dataset
from multibox.data.reading.text import read_json
from multibox.data.splits import (
    find_holdout,
    hold_back,
    holdout_names,
    pick_split,
    role_of,
    with_same_holdout,
)
from multibox.detections import Detections
from multibox.inference.detector import Detector, Prepared
from multibox.metrics.operating_points import MIN_OBJECTS, Target
from multibox.metrics.results_file import Results, read_results
from multibox.metrics.scores import Scores, in_classes, score
from multibox.metrics.voc import curves, mean_average_precision
from multibox.training.run.folder import FILE_NAME, RunData


class Scored(NamedTuple):
    """The data that was scored, and each model's scores and detections.

    Attributes:
        dataset: only the classes and the split that were scored.
        scores: for each model or file.
        results: for each model or file, its detections in those samples, in their order.
    """

    dataset: Dataset
    scores: list[Scores]
    results: list[Results]


def score_all(
    data: Dataset | StrPath,
    models: Sequence[Detector],
    files: Sequence[StrPath],
    *,
    split: str | None,
    classes: Sequence[str] | str | None,
    target: Target | None,
    images: StrPath | None,
) -> Scored:
    """Score either models or files of detections, all on the same pictures."""
    if models and files:
        raise MultiboxError("give a model or a detections file, not both")
    whole = (
        data if isinstance(data, Dataset) else load_dataset(data, images, keep_missing=bool(files))
    )
    wanted = require_class_ids(classes or (), whole.classes, str(whole.source))
    ids = sorted(set(wanted or range(len(whole.classes))))
    names = [whole.classes[i] for i in ids]
    for model in models:
        require_known_classes(model, names)
    warnings: list[str] = []
    whole, split = _unseen_split(whole, split, models, warnings)
    samples = _without_leak(whole, split, models, warnings)
    results = [read_results(Path(file), whole, samples, warnings) for file in files]
    for model in models:
        found, unread = detect_all(model, samples, names)
        samples, whole = list(found), replace(whole, problems=[*whole.problems, *unread])
        results.append(Results(model.name, found, classes=model.classes))
    for line in summarise(whole.problems) if models else ():
        log.warning("%s", line)
    seen = _seen_by_all(samples, results, warnings)
    new_ids = class_ids_in(whole.classes, names)
    samples = [sample.renumbered(new_ids) for sample in seen] if classes else seen
    if target and split == "test" and "val" in whole.splits:
        warnings.append(
            "The thresholds are fitted to the test split. To keep it for testing, add --split val."
        )
    scores = []
    for number, each in enumerate(results):
        boxes = [in_classes(each.found[sample], names) for sample in seen]
        results[number] = each._replace(found=dict(zip(samples, boxes, strict=True)))
        own = score(samples, boxes, names, split, target=target, min_score=each.threshold)
        doubts = _doubts(own, results[number], is_file=bool(files))
        scores.append(replace(own, warnings=(*warnings, *doubts)))
    for warning in dict.fromkeys(warning for each in scores for warning in each.warnings):
        log.warning("%s", warning)
    return Scored(replace(whole, classes=names, splits={split: samples}), scores, results)


def require_known_classes(detector: Detector, classes: Sequence[str]) -> None:
    """Refuse a model that knows none of these classes, and warn of one that lacks some."""
    unknown = missing_classes(classes, detector.classes)
    if len(unknown) == len(classes):
        raise MultiboxError(
            f"{detector.name} knows none of the data's classes ({', '.join(classes[:5])}). "
            f"Its own start with {', '.join(detector.classes[:5])}. Name the right one with -m."
        )
    if unknown:
        log.warning("%s does not know, and so scores 0 on: %s", detector.name, ", ".join(unknown))


def detect_all(
    detector: Detector, samples: Sequence[Sample], classes: Sequence[str]
) -> tuple[dict[Sample, Detections], list[Problem]]:
    """Detect down to the model's minimum score, whatever the threshold.

    Pictures that cannot be read are left out and returned as problems. One must be left.
    """
    scoring = detector.for_scoring(max(len(sample.xyxy) for sample in samples))
    unread: dict[Sample, Problem] = {}

    def prepare(sample: Sample) -> Prepared | None:
        try:
            return scoring.prepare(sample.image)
        except MultiboxError as error:
            unread[sample] = unreadable(sample.image, error)
            return None

    inputs = map_ahead(prepare, samples, scoring.threads, scoring.ahead)
    batches = batched(filter(None, track(inputs, "Scoring", len(samples))), scoring.batch)
    found = [in_classes(each, classes) for batch in batches for each in scoring.run(batch)]
    if not found:
        raise MultiboxError(
            f"{unread[samples[0]]}. No picture to be scored can be read. If they lie elsewhere, "
            "name their folder with --images."
        )
    read = (sample for sample in samples if sample not in unread)
    return dict(zip(read, found, strict=True)), [unread[s] for s in samples if s in unread]


def _unseen_split(
    dataset: Dataset, split: str | None, models: Sequence[Detector], warnings: list[str]
) -> tuple[Dataset, str]:
    """Choose the split to score, and keep in it only the pictures that all models held back."""
    role = split and role_of(split)
    choices = []
    for model in models:
        restored = _with_holdout(dataset, role, model, warnings)
        trained_here = restored is not dataset or _trained_on(dataset, model)
        if trained_here and role in ("train", "trainval", "default"):
            warnings.append(
                f"{model.name} was trained on {dataset.name}, so its scores on the train split "
                "do not tell how it does on new pictures."
            )
        elif trained_here and list(restored.splits) == ["train"]:
            raise MultiboxError(
                f"{model.name} was trained on {dataset.name}, and the pictures that it held back "
                "cannot be found there. Name its run folder with -m, or data with a validation "
                "split. If these are other pictures, add --split train to score them all."
            )
        if restored is not dataset:
            choices.append(restored)
    first = choices[0] if choices else dataset
    name = pick_split(first, split)
    if name == "train" and not split:
        if not models:
            warnings.append(
                f"{dataset.name} has no validation or test split. If the detector learned from "
                "these pictures, score its run folder with -m, which uses those that it held back."
            )
        for model in models:
            if record := model.manifest.training:
                log.info(
                    "%s learned from %s, so these pictures count as new", model.name, record.data
                )
    others = [set(each.splits.get(name, ())) for each in choices[1:]]
    shared = [sample for sample in first.splits[name] if all(sample in own for own in others)]
    if not shared:
        raise MultiboxError(
            f"{dataset.source}: the models held back different pictures. Compare them on data "
            "with a validation or test split of its own."
        )
    return replace(first, splits=first.splits | {name: shared}), name


def _trained_on(dataset: Dataset, model: Detector) -> bool:
    """Return whether the model's record names this data set, or a part of it."""
    record = model.manifest.training
    parts = dataset.parts or (dataset,)
    return record is not None and any(f"+{part.name}+" in f"+{record.data}+" for part in parts)


def _with_holdout(
    dataset: Dataset, role: str | None, model: Detector, warnings: list[str]
) -> Dataset:
    """Move the pictures that the model's training held back from `train` to `val`."""
    record, path = model.manifest.training, Path(model.name)
    if not (record and record.held_back):
        return dataset
    names = {}
    # A model may lie alone, or beside another program's data.json.
    with suppress(MultiboxError, msgspec.ValidationError):
        run_data = read_json((path if path.is_dir() else path.parent) / FILE_NAME)
        names = holdout_names(record, msgspec.convert(run_data, RunData).validation)
    held = find_holdout(dataset, names)
    train = set(dataset.splits.get("train", ()))
    if not train.issuperset(held):
        warnings.append(
            f"{dataset.name} was split after {model.name} had learned from it, so only the "
            "pictures that it held back are a fair test. Those now serve as val."
        )
        splits = {name: own for name, own in dataset.splits.items() if name in ("train", role)}
        return hold_back(replace(dataset, splits=splits | {"val": []}), held)
    if "test" in dataset.splits and role in ("test", None):
        return dataset
    validated = {sample.part for sample in dataset.splits.get("val", ())}
    if names:
        held = [sample for sample in held if sample.part not in validated]
        return hold_back(dataset, held) if held else dataset
    if validated.issuperset(sample.part for sample in train):
        return dataset
    # A model file alone has only digests. Training chose among the pictures that passed its checks.
    checked = check_dataset(dataset, model.manifest.spec.size, held_back=()).dataset
    restored = with_same_holdout(checked, record.held_back)
    grown = len(restored.splits.get("val", ())) > len(checked.splits.get("val", ()))
    return restored if grown else dataset


def _without_leak(
    dataset: Dataset, split: str, models: Sequence[Detector], warnings: list[str]
) -> list[Sample]:
    """The split's samples. Copies of training pictures are reported, and left out of `val`."""
    samples = dataset.splits[split]
    copies = copies_among(samples, [] if split == "train" else dataset.splits.get("train", []))
    if not copies:
        return samples
    (copy, original), rest = next(iter(copies.items())), [s for s in samples if s not in copies]
    leave_out = split == "val" and rest and any(_trained_on(dataset, m) for m in models)
    effect = "A model that learned from those scores too high here."
    warnings.append(
        f"{len(copies):,} of the {len(samples):,} {split} pictures are copies of training "
        f"pictures: a leak. For example, {copy.image} is {original}. "
        + ("They are left out, as in training." if leave_out else effect)
    )
    return rest if leave_out else samples


def _seen_by_all(
    samples: Sequence[Sample], results: Sequence[Results], warnings: list[str]
) -> list[Sample]:
    """Keep the pictures that every file covers. The others would count as missed."""
    for each in results:
        if absent := [sample.name for sample in samples if sample not in each.found]:
            warnings.append(
                f"{each.name} covers only {len(each.found):,} of the {len(samples):,} pictures. "
                f"The others, such as {absent[0]}, are left out of the scores."
            )
    seen = [sample for sample in samples if all(sample in each.found for each in results)]
    if not seen:
        raise MultiboxError("the detections files have no picture in common")
    return seen


def _doubts(scores: Scores, results: Results, *, is_file: bool) -> list[str]:
    """List the warnings about the figures of one model or file."""
    doubts = []
    if scores.cut_at is not None:
        doubts.append(
            f"{results.name} was cut at a score of {scores.cut_at:.3g}, so each AP and the best F1 "
            "are only lower bounds. Save the detections with a threshold such as 0.001."
        )
    classes = list(scores.per_class)
    if is_file and (lacking := missing_classes(classes, results.classes or classes)):
        doubts.append(
            f"{results.name} was saved without these classes, which score 0: {', '.join(lacking)}. "
            "Name the others with --classes."
        )
    listed = {s: each for s, each in results.found.items() if s.image not in results.unlisted}
    if listed and any(len(s.xyxy) for s in results.found if s not in listed):
        alone = mean_average_precision(curves(list(listed), list(listed.values())))[1]
        doubts.append(
            f"{results.name} covers only {len(listed):,} of the {len(results.found):,} pictures. "
            "Its format omits those with no detection, so the objects of the others count "
            f"as missed. If the detector never saw those, its voc_map is {alone:.3f} without them."
        )
    points = scores.thresholds.per_class if scores.thresholds else {}
    if rare := [f"{n} ({p.objects})" for n, p in points.items() if p and p.objects < MIN_OBJECTS]:
        doubts.append(
            f"These thresholds rest on fewer than {MIN_OBJECTS} objects, and so are little more "
            f"than guesses: {', '.join(rare)}."
        )
    return doubts
