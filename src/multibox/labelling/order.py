"""The order in which pictures are most worth a person's look."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from multibox.core.boxes import Floats

FEW_LABELS = 5
"""Added to each class's number of confirmed labels, so that having none is not infinitely bad."""
MIN_WORTH = 0.05
"""The worth of a picture that raises no doubt, as a share of the most doubtful one's."""


def appearance(image: Image.Image) -> bytes:
    """Describe a picture by its colour histogram, and by its mean colours on a 4x4 grid.

    The Euclidean distance between two such rows of bytes says how unlike the pictures are. The
    histogram's square roots make its part of that the Hellinger distance.
    """
    pixels = np.asarray(image.resize((32, 32), Image.Resampling.BOX))
    bins = (pixels.reshape(-1, 3) // 64) @ (16, 4, 1)
    histogram = 255 * np.sqrt(np.bincount(bins, minlength=64) / len(bins))
    grid = pixels.reshape(4, 8, 4, 8, 3).mean(axis=(1, 3)).ravel() / 2
    return np.concatenate([histogram, grid]).round().astype(np.uint8).tobytes()


def worth(mistakes: Floats, labels: Floats) -> Floats:
    """How much each picture would gain from being corrected, from 0 to 1.

    Average precision is a mean over classes, and grows about as the logarithm of a class's labels.
    So a mistake counts for more, the fewer confirmed labels its class has.

    Args:
        mistakes: `[pictures, classes]`, how many wrong or missing labels are to be expected.
        labels: `[classes]`, how many labels are confirmed.
    """
    gain = np.log1p(mistakes / (labels + FEW_LABELS)).sum(axis=1)
    return np.asarray(np.maximum(gain / max(gain.max(initial=0), 1e-9), MIN_WORTH))


def choose(
    mistakes: Floats,
    labels: Floats,
    appearances: Sequence[bytes],
    seen: Sequence[bytes],
    count: int,
) -> list[int]:
    """Choose pictures one by one, by their `worth` times their distance from the nearest seen one.

    Each choice counts as seen and corrected, so the next one is of another scene or another class.
    """
    rows = np.array([np.frombuffer(each, np.uint8) for each in appearances], np.float32)
    if not len(rows):
        return []

    def distance_to(other: Floats) -> Floats:
        return np.asarray(np.linalg.norm(rows - other, axis=1))

    # Distances are capped at the usual one from the mean picture, or else oddities would lead.
    nearest = np.full(len(rows), np.median(distance_to(rows.mean(axis=0))))
    for each in seen:
        nearest = np.minimum(nearest, distance_to(np.frombuffer(each, np.uint8).astype(np.float32)))
    chosen: list[int] = []
    for _ in range(min(count, len(rows))):
        value = worth(mistakes, labels) * (nearest + 1)
        value[chosen] = -1
        chosen.append(best := int(value.argmax()))
        nearest, labels = np.minimum(nearest, distance_to(rows[best])), labels + mistakes[best]
    return chosen
