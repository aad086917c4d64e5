"""Suspect labels as pictures, each cut to its object."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from multibox.core.boxes import window_around
from multibox.metrics.suspects import Suspect
from multibox.report.evaluation import short_name
from multibox.report.pages import marks, thumbnail

FIRST_SHOWN, SHOWN_OF_EACH_KIND = 60, 12
SMALLEST_VIEW = 0.3
"""As a share of the picture's longer side, so that a small object is seen in its place."""


def worst_suspects(suspects: Sequence[Suspect]) -> dict[int, Suspect]:
    """By rank from 1: the head of the list, and the worst of any kind that it crowds out."""
    shown, counts = {}, Counter[str]()
    for rank, suspect in enumerate(suspects, 1):
        counts[suspect.kind] += 1
        if rank <= FIRST_SHOWN or counts[suspect.kind] <= SHOWN_OF_EACH_KIND:
            shown[rank] = suspect
    return shown


def suspect_picture(rank: int, suspect: Suspect) -> dict[str, Any]:
    """An entry for a page's gallery: the label in question, and the model's box."""
    sample, found, kind = suspect.sample, suspect.found, suspect.kind.replace(" ", "-")
    boxes = np.vstack([found.xyxy, sample.xyxy[[] if suspect.index is None else [suspect.index]]])
    both = np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
    left, top, right, bottom = window_around(both, sample.size, SMALLEST_VIEW * max(sample.size))
    size = max(int(right - left), 1), max(int(bottom - top), 1)
    labels = f"{found.class_name} {found.confidence:.2f}", suspect.label or ""
    kinds = f"found wrong {kind}", f"truth {kind}"
    return {
        "name": f"{rank}. {sample.name if '/' in sample.name else short_name(sample.image)}",
        "size": size,
        "jpeg": thumbnail(sample.image, (left, top, left + size[0], top + size[1])),
        "marks": marks(boxes - np.array([left, top] * 2), size, labels, kinds),
        "caption": f"{suspect.kind.capitalize()}, in {suspect.split}: {suspect.advice}",
    }
