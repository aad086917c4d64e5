"""`label`: a model-labelled data set from photos."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from multibox.core.class_names import require_class_ids
from multibox.core.errors import MultiboxError, failure_of
from multibox.core.files import StrPath
from multibox.core.progress import console, log, progress_bar, track
from multibox.core.threads import cores, map_ahead
from multibox.core.thresholds import Score
from multibox.inference.detector import Detector
from multibox.labelling import DEFAULT_LABELLER
from multibox.labelling.draft import Draft
from multibox.labelling.folder import DraftFolder
from multibox.labelling.labellers import (
    DECODED_FOR,
    Answer,
    Labeller,
    TrainedLabeller,
    ZeroShotLabeller,
    is_zero_shot,
)
from multibox.labelling.proposals import count_by_class, doubt_share, propose
from multibox.labelling.record import (
    Identity,
    Photo,
    class_names,
    default_draft,
    find_photos,
    is_draft,
    report,
)
from multibox.media.images import read_picture

SECONDS_BETWEEN_NOTES = 20


def label(
    photos: StrPath | Sequence[StrPath],
    classes: str | Sequence[str] | None = None,
    *,
    out: StrPath | None = None,
    to: str | None = None,
    score: Score | None = None,
    model: StrPath = DEFAULT_LABELLER,
    device: str | None = None,
) -> Draft:
    """Label photos with a model, as a draft to be corrected and trained on.

    The photos are copied and never changed. The model's answers are cached, so a run that was
    stopped goes on where it was, and another `score` or format does not run the model again.

    Args:
        photos: a folder, a picture or a glob, or a list of these. A draft stands for its photos.
        classes: what to look for, as a list or as `"raccoon,hard hat"`. The default is the
            classes of the draft, or else those of the model.
        out: a new folder, or an earlier draft to bring up to date. Corrections in it are kept.
            The default is the earlier draft of these photos, or else `draft`, with a number added
            if that is taken.
        to: a format that `save_dataset` writes. The default is the draft's own, or `labelme`.
        score: the threshold for a label, for all classes or by class. The default is the model's.
        model: any multibox model, or a zero-shot detector's name on the Hugging Face hub or folder.
        device: as torch names it. The default is a GPU if there is one.
    """
    names = [] if classes is None else class_names(classes)
    detector = None if is_zero_shot(model) else Detector(model, device=device)
    if detector:
        require_class_ids(names, detector.classes, detector.name)
    given = [photos] if isinstance(photos, str | os.PathLike) else list(photos)
    failures: list[MultiboxError] = []
    if len(given) == 1 and is_draft(given[0]) and out is None:
        originals, out = [], given[0]
    else:
        originals = find_photos(given, failures)
    own = list(detector.classes) if detector else []
    out = out or default_draft(originals, to, names or own, exactly=bool(names))
    folder = DraftFolder(Path(out), to, names, own)
    labeller = _labeller(detector or model, folder.classes, device)
    thresholds = labeller.thresholds.changed(score, folder.classes)
    limits = thresholds.of(folder.classes)
    if min(limits) < (least := round(labeller.min_score / doubt_share(labeller.calibrated), 4)):
        raise MultiboxError(f"the score must be at least {least:g}")
    pictures = _pictures(originals, folder, failures)
    answers = _answers(pictures, labeller, failures)
    if not answers and not folder.corrected:
        raise MultiboxError("none of the pictures could be read")

    proposals = {}
    for key, (file, name) in pictures.items():
        if answer := answers.get(key):
            found = answer.detections(folder.classes)
            proposals[key] = propose(
                file, name.as_posix(), answer.size, found, limits, labeller.calibrated
            )
    counts = count_by_class(proposals.values(), folder.classes)
    weak = [repr(name) for name, each in counts.items() if each.weak and proposals]
    if weak and not labeller.calibrated:
        log.warning(
            "The model is unsure about %s, so no picture is taught as background. Words work for "
            "everyday objects. For anything else, label twenty pictures with multibox review.",
            ", ".join(weak),
        )
        proposals |= {k: replace(p, unsure=True) for k, p in proposals.items() if not len(p.labels)}
    written = list(folder.update(proposals, labeller.name, failures).values())
    return Draft(
        folder.path, folder.format, labeller.name, thresholds, counts, written,
        len(folder.corrected), failures,
    )  # fmt: skip


def _labeller(model: Detector | StrPath, classes: Sequence[str], device: str | None) -> Labeller:
    if not isinstance(model, Detector):
        return ZeroShotLabeller(model, class_names(classes), device)
    labeller = TrainedLabeller(model, classes)
    if labeller.unknown:
        log.warning(
            "%s does not know %s. If the photos hold any, label some, and train and label again.",
            *(labeller.name, ", ".join(map(repr, labeller.unknown))),
        )
    return labeller


def _pictures(
    photos: Sequence[Photo], folder: DraftFolder, failures: list[MultiboxError]
) -> dict[str, Photo]:
    """The named photos and those that the draft already has, by their keys."""

    def identify(photo: Photo) -> Identity | MultiboxError:
        try:
            return folder.identify(photo.file)
        except MultiboxError as error:
            return error

    photos = folder.with_waiting(photos)
    identities = track(map_ahead(identify, photos, cores(), 16), "Reading photos", len(photos))
    pictures: dict[str, Photo] = {}
    for photo, identity in zip(photos, identities, strict=True):
        if isinstance(identity, MultiboxError):
            report(identity, failures)
        elif (key := folder.admit(photo.file, identity)) in pictures:
            log.info("%s is left out, since it is a copy of %s", photo.file, pictures[key].file)
        elif folder.wants(key):
            pictures[key] = photo
    return {key: Photo(file, Path(file.name)) for key, file in folder.copies.items()} | pictures


def _answers(
    pictures: Mapping[str, Photo], labeller: Labeller, failures: list[MultiboxError]
) -> dict[str, Answer]:
    """From the cache where it has them. Without a terminal, progress is a line now and then."""
    answers = {key: answer for key in pictures if (answer := labeller.cached(key))}
    waiting = [key for key in pictures if key not in answers]
    log.info("Pictures: %d to label, %d already answered", len(waiting), len(answers))
    if not waiting:
        return answers
    noted = time.monotonic()
    with progress_bar("Labelling", len(waiting)) as update:
        for done, key in enumerate(waiting, 1):
            try:
                picture = read_picture(pictures[key].file, DECODED_FOR)
            except (MultiboxError, MemoryError) as error:
                report(failure_of(pictures[key].file, error), failures)
            else:
                answers[key] = labeller.ask(key, picture)
            update(done, status := f"{done:,} of {len(waiting):,}")
            if not console().is_terminal and time.monotonic() > noted + SECONDS_BETWEEN_NOTES:
                log.info("Labelled %s", status)
                noted = time.monotonic()
    return answers
