"""Runs a model over a data set to find the labels that it disagrees with."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from multibox.core.boxes import Floats, Pixels, window_around
from multibox.core.class_names import class_ids_in
from multibox.core.files import spreadsheet_text, write_atomically
from multibox.core.progress import track
from multibox.core.spec import Calibration, ModelSpec
from multibox.data.dataset import Dataset
from multibox.detections import Detections
from multibox.inference.detector import Detector
from multibox.media.images import read_picture
from multibox.metrics.scores import in_classes
from multibox.metrics.suspects import Disagreements, Suspect

MIN_CLOSE_UP = 64
CORNERS = ("xmin", "ymin", "xmax", "ymax")
HEADER = (
    *("picture", "split", "kind", "suspicion", "label", *(f"label_{name}" for name in CORNERS)),
    *("found", "confidence", *(f"found_{name}" for name in CORNERS)),
)


def find_suspects(dataset: Dataset, detector: Detector) -> list[Suspect]:
    """Find the suspect labels of all splits, worst first. Every picture must be readable."""
    classes = dataset.classes
    detector = detector.for_scoring(max(len(sample.xyxy) for sample in dataset.samples))
    known = class_ids_in(classes, detector.classes) >= 0
    calibrations = _calibrations(detector.manifest.spec, classes)

    def as_evidence(found: Detections) -> Detections:
        found = in_classes(found, classes)
        scores = found.confidence.astype(np.float64)
        for class_id, calibration in calibrations.items():
            rows = found.class_id == class_id
            scores[rows] = calibration.inverse()(scores[rows])
        return replace(found, confidence=scores)

    def as_reported(suspect: Suspect) -> Suspect:
        found = suspect.found
        if calibration := calibrations.get(found.class_id):
            found = replace(found, confidence=calibration(found.confidence))
        return replace(suspect, found=found)

    listed = [(split, sample) for split, samples in dataset.splits.items() for sample in samples]
    detections = detector.map(sample.image for _, sample in listed)
    pairs = track(zip(listed, detections, strict=True), "Checking labels", len(listed))
    suspects: list[Suspect] = []
    for (split, sample), found in pairs:
        picture, close_ups = Disagreements(sample, as_evidence(found), known), {}
        if doubtful := picture.doubtful():
            pixels = np.asarray(read_picture(sample.image).image)
            for index in doubtful:
                again = _close_up(detector, pixels, sample.xyxy[index])
                close_ups[index] = as_evidence(again)
        suspects += map(as_reported, picture.suspects(split, close_ups))
    return sorted(suspects, key=lambda suspect: -suspect.suspicion)


def _calibrations(spec: ModelSpec, classes: Sequence[str]) -> dict[int, Calibration]:
    """Return the model's calibration of each class that has one, by the data's class id."""
    own = [branch.calibration for branch in spec.branches or (spec,) for _ in branch.classes]
    ids = class_ids_in(classes, spec.classes).tolist()
    return {i: calibration for i, at in enumerate(ids) if at >= 0 and (calibration := own[at])}


def _close_up(detector: Detector, pixels: Pixels, box: Floats) -> Detections:
    """Detect again around one object, enlarged and mirrored, so chance mistakes do not repeat."""
    size = pixels.shape[1], pixels.shape[0]
    left, top, right, bottom = window_around(box, size, MIN_CLOSE_UP)
    view = pixels[top:bottom, left:right, :]
    mirrored = _was_taught_mirrored(detector)
    found = detector(np.ascontiguousarray(view[:, ::-1] if mirrored else view))
    xyxy = found.xyxy + np.array([0, top, 0, top])
    xyxy[:, ::2] = right - xyxy[:, [2, 0]] if mirrored else left + xyxy[:, ::2]
    return replace(found, xyxy=xyxy)


def _was_taught_mirrored(detector: Detector) -> bool:
    """Return whether training flipped images. If not, left and right may tell classes apart."""
    record = detector.manifest.training
    return bool(record and record.recipe.get("augmentation", {}).get("mirror"))


def write_suspects(path: Path, suspects: Sequence[Suspect]) -> None:
    """Write the suspects to a CSV file, in the order given."""
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(HEADER)
    for row in map(Suspect.to_json, suspects):
        cells = (
            *(row[name] for name in HEADER[:5]),
            *(row["label_xyxy"] or [None] * 4),
            *(row["found"], row["confidence"], *row["found_xyxy"]),
        )
        table.writerow(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells)
    write_atomically(path, text.getvalue().encode(errors="replace"))
