"""How fast detectors are, measured in turns, since a machine's speed drifts."""

import statistics
import timeit
from collections.abc import Iterable, Sequence

from multibox.inference.detector import Detector
from multibox.media.images.pixels import PictureLike

TIMED_PICTURES = 10
TRIES = 3
"""Other programs can only add time, so each picture counts with its fastest try."""


def median_milliseconds(
    detectors: Sequence[Detector], pictures: Iterable[PictureLike]
) -> list[float]:
    """Measure each detector's median time from one resized picture to its boxes."""
    turns = [[_milliseconds(detector, picture) for detector in detectors] for picture in pictures]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def _milliseconds(detector: Detector, picture: PictureLike) -> float:
    prepared = detector.prepare(picture)
    return 1000 * min(timeit.repeat(lambda: detector.run([prepared]), number=1, repeat=TRIES))
