"""`label`: a model-labelled data set from photos and the names of classes."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from multibox.core.class_names import class_key
from multibox.core.errors import MultiboxError, failure_of
from multibox.core.files import StrPath, free_path
from multibox.core.progress import console, log, progress_bar
from multibox.core.thresholds import Score, Thresholds
from multibox.data.reading.repair import NOT_CLASSES
from multibox.inference.sources import Source, find_sources
from multibox.labelling import DEFAULT_LABELLER, DEFAULT_SCORE
from multibox.labelling.answers import DECODED_FOR, MIN_SCORE, Answer, Answers, digest_of
from multibox.labelling.draft import Draft
from multibox.labelling.folder import DraftFolder
from multibox.labelling.judging import DOUBT, judge, tally
from multibox.media.images import read_picture
from multibox.report.draft import write_draft_page

SECONDS_BETWEEN_NOTES = 20


def label(
    photos: StrPath | Sequence[StrPath],
    classes: str | Sequence[str],
    *,
    out: StrPath | None = None,
    to: str | None = None,
    score: Score | None = None,
    model: StrPath = DEFAULT_LABELLER,
    device: str | None = None,
) -> Draft:
    """Label photos from the names of their objects, as a draft to be corrected and trained on.

    The photos are copied and never changed. The model's answers are cached, so a run that was
    stopped goes on where it was, and another `score` or format does not run the model again.

    Args:
        photos: a folder, a picture or a glob, or a list of these.
        classes: what to look for, in English, as a list or as `"raccoon,hard hat"`.
        out: a new folder, or an earlier draft to bring up to date. Corrections in it are kept.
            The default is `draft`, with a number added if that is taken.
        to: a format that `save_dataset` writes. The default is the draft's own, or `labelme`.
        score: the threshold for a label, for all classes or by class.
        model: a zero-shot detector's name on the Hugging Face hub, or its folder.
        device: as torch names it. The default is a GPU if there is one.
    """
    names = _class_names(classes)
    thresholds = Thresholds(DEFAULT_SCORE).changed(score, names)
    limits = thresholds.of(names)
    if min(limits) < MIN_SCORE / DOUBT:
        raise MultiboxError(f"the score must be at least {MIN_SCORE / DOUBT:g}")
    folder = DraftFolder(Path(out) if out else free_path(Path("draft")), to, names)
    failures: list[MultiboxError] = []
    pictures = _pictures(photos, folder, failures)
    answers = _answers(pictures, Answers(os.fspath(model), names, device), failures)
    if not answers and not folder.corrected:
        raise MultiboxError("none of the pictures could be read")

    verdicts = {
        key: judge(Path(source.address), source.name.as_posix(), answers[key], names, limits)
        for key, source in pictures.items()
        if key in answers
    }
    tallies = tally(verdicts.values(), names)
    if any(one.weak for one in tallies.values()):
        verdicts |= {k: replace(v, unsure=True) for k, v in verdicts.items() if not len(v.labels)}
    written = list(folder.update(verdicts).values())
    draft = Draft(
        folder.path, folder.format, os.fspath(model), thresholds, tallies, written,
        len(folder.corrected), failures,
    )  # fmt: skip
    write_draft_page(draft)
    for sentence in draft.advice:
        log.warning("%s", sentence)
    return draft


def _class_names(classes: str | Sequence[str]) -> list[str]:
    given = classes.split(",") if isinstance(classes, str) else classes
    names = [" ".join(name.split()) for name in given if name.strip()]
    if not names:
        raise MultiboxError('name what to look for, as in --classes "raccoon,hard hat"')
    keys = [class_key(name) for name in names]
    for name, key in zip(names, keys, strict=True):
        if key in NOT_CLASSES or not name.isprintable():
            raise MultiboxError(f"{name!r} cannot be a class. Name the objects to look for.")
        if keys.count(key) > 1:
            raise MultiboxError(f"the class {name!r} is named twice. Name each class once.")
    return names


def _pictures(
    photos: StrPath | Sequence[StrPath], folder: DraftFolder, failures: list[MultiboxError]
) -> dict[str, Source]:
    """The named photos and those that the draft already has, by the digest of their content."""
    sources = find_sources([photos] if isinstance(photos, str | os.PathLike) else photos)
    files = [one for one in sources if isinstance(one.address, Path) and not one.is_video]
    if not files:
        raise MultiboxError("label takes picture files, and found none. Name a folder of photos.")
    if others := len(sources) - len(files):
        log.warning("label takes only picture files. Videos and URLs left out: %d", others)
    pictures: dict[str, Source] = {}
    for source in files:
        file = Path(source.address)
        try:
            key = digest_of(file)
        except OSError as error:
            _report(failure_of(file, error), failures)
            continue
        if key in pictures:
            log.info("%s is left out, since it is a copy of %s", source, pictures[key])
        elif folder.wants(key, file):
            pictures[key] = source
    return {key: Source(file, Path(file.name)) for key, file in folder.copies.items()} | pictures


def _answers(
    pictures: Mapping[str, Source], model: Answers, failures: list[MultiboxError]
) -> dict[str, Answer]:
    """From the cache where it has them. Without a terminal, progress is a line now and then."""
    answers = {key: answer for key in pictures if (answer := model.cached(key))}
    waiting = [key for key in pictures if key not in answers]
    log.info("Pictures: %d to label, %d already answered", len(waiting), len(answers))
    if not waiting:
        return answers
    model.load_model()
    noted = time.monotonic()
    with progress_bar("Labelling", len(waiting)) as update:
        for done, key in enumerate(waiting, 1):
            try:
                picture = read_picture(Path(pictures[key].address), DECODED_FOR)
            except (MultiboxError, MemoryError) as error:
                _report(failure_of(pictures[key], error), failures)
            else:
                answers[key] = model.ask(key, picture)
            update(done, status := f"{done:,} of {len(waiting):,}")
            if not console().is_terminal and time.monotonic() > noted + SECONDS_BETWEEN_NOTES:
                log.info("Labelled %s", status)
                noted = time.monotonic()
    return answers


def _report(failure: MultiboxError, failures: list[MultiboxError]) -> None:
    log.error("%s", failure)
    failures.append(failure)
