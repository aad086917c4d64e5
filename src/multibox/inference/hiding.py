"""What `--blur` hides: every box down to a low score, and in video the gaps between sightings.

A false box costs a patch of the picture, and a missed one shows what was to be hidden. So this is
far more generous than tracking, and needs no tracker.
"""

from collections import deque
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from multibox.core.boxes import Bools, Floats, box_area, pairwise_intersection
from multibox.inference.detector import Detector
from multibox.inference.result import Result
from multibox.inference.sources import Source

WEAK_SHARE = 0.25
"""A box is hidden if it scores over this share of its class's threshold."""
WEAK_SHARE_UNCALIBRATED = 0.5
"""Raw scores need a higher share, since the focal loss leaves even the background above 0.1."""
HOLD_SECONDS = 0.5
"""How long a place stays hidden after its box is lost, and before a new box is found."""
MAX_HELD_FRAMES = 30
"""How many decoded frames may wait for boxes that are found later."""
COVERED = 0.7
"""A box goes on in another frame if one box there covers this share of it."""
REACH = 2
"""A new box may be a lost one if their centres are within this many of its diagonals."""


def sensitive_copy(detector: Detector) -> Detector:
    """Return a copy of the detector that also reports the weak boxes which are to be hidden."""
    share = WEAK_SHARE if detector.manifest.spec.calibration else WEAK_SHARE_UNCALIBRATED
    sensitive = copy(detector)
    sensitive.score = share * detector.score
    sensitive.class_scores = {name: share * own for name, own in detector.class_scores.items()}
    return sensitive


def hide_detections(results: Iterator[Result]) -> Iterator[Result]:
    """Hide each result's objects in its `image`, which is what every output is made from."""
    for result in results:
        yield replace(result, hidden=(*result.hidden, *result.detections.xyxy))


def without_weak_boxes(results: Iterator[Result], detector: Detector) -> Iterator[Result]:
    """Reduce the results of `sensitive_copy(detector)` to those of the detector itself."""
    min_scores = np.array(detector.thresholds.of(detector.classes), np.float32)
    settings = detector.settings
    for result in results:
        found = result.detections
        strong = found[found.confidence > min_scores[found.class_id]]
        yield replace(result, detections=strong, settings=settings)


@dataclass
class _Held:
    """A frame that waits for later ones. `added` are the boxes that other frames gave it."""

    result: Result
    added: list[Floats] = field(default_factory=list)

    @property
    def time(self) -> float:
        return self.result.seconds or 0.0

    def missing(self, xyxy: Floats) -> Floats:
        """Return those of the boxes that none of this frame's own covers."""
        shared = pairwise_intersection(xyxy, self.result.detections.xyxy)
        uncovered: Bools = shared.max(axis=1, initial=0) < COVERED * box_area(xyxy)
        return xyxy[uncovered]

    def release(self) -> Result:
        return replace(self.result, hidden=(*self.result.hidden, *self.added))


def bridge_gaps(results: Iterator[Result]) -> Iterator[Result]:
    """In video, also hide where a box was a moment ago, where one is about to be, and between.

    A live source is not held back, so there only the first of these applies.
    """
    # The results of live sources take turns, so each resumes where it left off.
    paused: dict[Source, tuple[_Held, list[tuple[float, Floats]]]] = {}
    for source, video in groupby(results, key=lambda result: result.source):
        held: deque[_Held] = deque()
        previous, lost = paused.pop(source, (None, []))
        for result in video:
            now = _Held(result)
            if previous and result.frame and not result.frame.video.pages:
                # Slow video has no frame within the hold, so the neighbouring ones always count.
                hold = max(HOLD_SECONDS, now.time - previous.time) + 1e-6
                lost.append((previous.time, previous.result.detections.xyxy))
                lost = [(t, xyxy) for t, xyxy in lost if len(xyxy) and now.time - t <= 2 * hold]
                _hide_earlier(held, previous.missing(result.detections.xyxy), now.time, hold, lost)
                lost = [(t, now.missing(xyxy)) for t, xyxy in lost]
                now.added += [box for t, xyxy in lost if now.time - t <= hold for box in xyxy]
            held.append(previous := now)
            waits = result.frame and not result.frame.video.live
            while len(held) > (MAX_HELD_FRAMES if waits else 0) or (
                len(held) > 2 and now.time - held[0].time > 2 * HOLD_SECONDS
            ):
                yield held.popleft().release()
        yield from (each.release() for each in held)
        if previous and (frame := previous.result.frame) and frame.video.live:
            paused[source] = previous, lost


def _hide_earlier(
    held: deque[_Held], new: Floats, time: float, hold: float, lost: list[tuple[float, Floats]]
) -> None:
    """Hide each new box in the frames before, and its path from the nearest box that was lost."""
    times = [t for t, xyxy in lost for _ in xyxy]
    boxes = np.concatenate([new[:0], *(xyxy for _, xyxy in lost)])
    for box in new if times else ():
        distances = np.hypot(*(_centres(boxes) - _centres(box)).T)
        nearest = int(distances.argmin())
        if distances[nearest] <= REACH * np.hypot(*(box[2:] - box[:2])):
            start, before = times[nearest], boxes[nearest]
            for frame in (each for each in held if start < each.time < time):
                frame.added.append(before + (frame.time - start) / (time - start) * (box - before))
    for frame in reversed(held):
        if time - frame.time > hold or not len(new := frame.missing(new)):
            break
        frame.added += list(new)


def _centres(xyxy: Floats) -> Floats:
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2
