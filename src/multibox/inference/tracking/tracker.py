"""The tracking stage: ByteTrack (Zhang et al., 2022), with settings from the model and the video.

The `trackers` package has the paper's three rounds of matching, and a Kalman filter whose noise
grows with the box, in its BoT-SORT. That is used here without camera motion compensation.
"""

import statistics
import sys
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import groupby, pairwise
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from multibox.core.boxes import box_area, corner_scale
from multibox.core.errors import needs_extra
from multibox.core.thresholds import Thresholds
from multibox.detections import Detection, Detections, suppress
from multibox.inference.detector import Detector
from multibox.inference.result import Result

LOST_SECONDS = 1.0
"""How long an object may go unseen and keep its id, as in the paper."""
LOST_FRAMES = 3.5
"""The same in frames, for video so slow that a second holds fewer."""
CONFIRM_SECONDS = 1 / 15
"""How long a new object must be seen before it gets an id: the paper's two frames at 30 fps."""
SAME_OBJECT_IOU = 0.7
"""Boxes of different classes that overlap this much are two names for one object."""
WIDTHS_PER_SECOND = 3
"""How fast an object is expected to move. A person walks about three body widths a second."""


class TrackScores(NamedTuple):
    """ByteTrack's three scores.

    Attributes:
        weak: a box over this can continue a track that was seen in the frame before.
        confident: a box over this can also confirm a new track, and bring back a lost one.
        start: a box over this can start a track.
    """

    weak: float
    confident: float
    start: float

    @classmethod
    def for_detector(cls, detector: Detector) -> list[Self]:
        """For each of its classes."""
        stored = Thresholds.stored_in(detector.manifest).of(detector.classes)
        pairs = zip(stored, detector.thresholds.of(detector.classes), strict=True)
        calibrated = detector.manifest.spec.calibration is not None
        return [cls.around(best, score, calibrated) for best, score in pairs]

    @classmethod
    def around(cls, best: float, score: float, calibrated: bool) -> Self:
        """`best` is the model's own threshold. A `score` that differs is what starts a track."""
        if calibrated:
            # A track should start from a box that is more likely right than wrong. A weak box
            # is vouched for by its track, so one chance in ten will do, as in the paper.
            weak, start = min(0.1, best / 2), max(best, min(0.5, 2 * best))
        else:
            # Where those two chances lay, on VOC2008, for a network trained with the focal loss.
            weak, start = 0.75 * best, min(1.2 * best, (1 + best) / 2)
        if score < best:
            return cls(weak * score / best, score, score)
        return cls(weak, best, start if score == best else score)

    def on_papers_scale(self, confidence: float) -> float:
        """The paper's thresholds are 0.1, 0.6 and 0.7, and its matching weighs IoU by score."""
        return float(np.interp(confidence, [*self, 1], [0.1, 0.6, 0.7, 1]))


class Tracking:
    """A stage that keeps the boxes which belong to a track, and gives them `tracker_id`.

    `thresholds` go by class id, and its input should hold every box over their `weak`. Ids count
    from 1 in each video.
    """

    def __init__(self, thresholds: Sequence[TrackScores]) -> None:
        self._thresholds = thresholds
        _import_trackers()

    def __call__(self, results: Iterator[Result]) -> Iterator[Result]:
        """Follow the objects of each video in turn."""
        for _, video in groupby(results, key=lambda result: result.source):
            tracks = None
            for result in video:
                if result.frame is None:
                    raise ValueError(f"{result.source} is a picture, and only video is tracked")
                tracks = tracks or _Tracks(self._thresholds, float(result.frame.video.rate))
                yield tracks.update(result)


class _Tracks:
    """The tracks of one video. A track's class is the one with the highest sum of scores so far."""

    def __init__(self, thresholds: Sequence[TrackScores], rate: float) -> None:
        from trackers import BIoU, BoTSORTTracker

        self._thresholds, self._overlap = thresholds, BIoU()
        self._tracker = BoTSORTTracker(
            # A recording from a browser states the rate of its clock, 1000, as its frame rate.
            frame_rate=rate if rate <= 240 else 30,
            enable_cmc=False,
            iou=self._overlap,
        )
        self._votes: dict[int, Counter[int]] = {}
        self._times: deque[float] = deque(maxlen=6)

    def update(self, result: Result) -> Result:
        import supervision

        self._keep_pace(result.seconds or 0.0)
        found = result.detections[box_area(result.detections.xyxy) > 0]
        if len(set(found.class_id.tolist())) > 1:
            found = suppress(found, SAME_OBJECT_IOU, across_classes=True)
        scores = np.array(
            [self._thresholds[x.class_id].on_papers_scale(x.confidence) for x in found]
        )
        boxes = supervision.Detections(
            found.xyxy, confidence=scores, data={"row": np.arange(len(found))}
        )
        matched = self._tracker.update(boxes, timestamp=self._times[-1])
        pairs = zip(matched.tracker_id.tolist(), matched.data.get("row", ()), strict=True)
        rows = {number + 1: row for number, row in pairs if number >= 0}
        alive = self._tracker.tracked_objects
        filtered = dict(zip((alive.tracker_id + 1).tolist(), alive.xyxy, strict=True))

        ended = tuple(number for number in self._votes if number not in filtered)
        for number in ended:
            del self._votes[number]
        ids = sorted(rows)
        seen = found[[rows[number] for number in ids]]
        for number, one in zip(ids, seen, strict=True):
            self._votes.setdefault(number, Counter()).update({one.class_id: one.confidence})
        xyxy = np.array([filtered[number] for number in ids], np.float32).reshape(-1, 4)
        tracked = Detections(
            xyxy.clip(0, np.array(corner_scale(result.size), np.float32)),
            seen.confidence,
            np.array([self._votes[number].most_common(1)[0][0] for number in ids], np.int64),
            seen.classes,
            np.array(ids, np.int64),
        )
        return replace(result, detections=tracked, ended_tracks=ended)

    def _keep_pace(self, time: float) -> None:
        """Follow the frames that arrive, which from a live source may be fewer than it sends."""
        self._times.append(time)
        step = statistics.median_low([b - a for a, b in pairwise(self._times)] or [0])
        self._tracker.minimum_consecutive_frames = max(round(CONFIRM_SECONDS / (step or 1)), 2)
        self._tracker.maximum_time_without_update = max(LOST_SECONDS, LOST_FRAMES * step)
        # Under 20 fps, boxes are widened for matching by the further way that an object can go.
        self._overlap.buffer_ratio = min(max(WIDTHS_PER_SECOND * (step - 1 / 20), 0), 2)


def _import_trackers() -> None:
    """Import `trackers`, also where OpenCV cannot be loaded.

    It depends on OpenCV's desktop build, which fails to load on a server without libGL, and
    imports it for features that are not used here. There it is given an empty module instead.
    """
    with needs_extra("track", "Tracking", {"supervision", "trackers"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "OpenCV")
        import_module("supervision")  # It does without OpenCV, and must not see the empty module.
        try:
            import_module("cv2")
        except ImportError:
            sys.modules["cv2"] = ModuleType("cv2")
            try:
                import_module("trackers")
            finally:
                del sys.modules["cv2"]
        import_module("trackers")


MAX_GAP_FRAMES = 20
"""The paper's limit. This many decoded frames are held back."""
MAX_GAP_SECONDS = 1.0
"""In slow video, an object cannot be taken to move in a straight line for 20 frames."""


def fill_gaps(results: Iterator[Result]) -> Iterator[Result]:
    """Give a tracked object a box in the frames that missed it, once it is seen again.

    A live source is passed on as it is, since waiting would delay its results.
    """
    for _, video in groupby(results, key=lambda result: result.source):
        held: deque[Result] = deque()
        for result in video:
            if result.frame and result.frame.video.live:
                yield result
                continue
            previous = set(_ids(held[-1].detections)) if held else set()
            for one in result.detections:
                if one.tracker_id not in previous:
                    _fill(held, one, _time(result))
            held.append(result)
            while (
                len(held) > MAX_GAP_FRAMES + 1 or _time(result) - _time(held[0]) > MAX_GAP_SECONDS
            ):
                yield held.popleft()
        yield from held


def _fill(held: deque[Result], after: Detection, time: float) -> None:
    sightings = [i for i, each in enumerate(held) if after.tracker_id in _ids(each.detections)]
    if not sightings:
        return
    last = held[sightings[-1]]
    before = last.detections[_ids(last.detections).index(after.tracker_id)]
    for index in range(sightings[-1] + 1, len(held)):
        found = held[index].detections
        share = (_time(held[index]) - _time(last)) / (time - _time(last))
        filled = Detections(
            np.vstack([found.xyxy, before.xyxy + share * (after.xyxy - before.xyxy)]),
            np.append(found.confidence, np.float32(min(before.confidence, after.confidence))),
            np.append(found.class_id, before.class_id),
            found.classes,
            np.array([*_ids(found), after.tracker_id]),
        )
        held[index] = replace(held[index], detections=filled)


def _ids(found: Detections) -> list[int | None]:
    return [] if found.tracker_id is None else list(found.tracker_id.tolist())


def _time(result: Result) -> float:
    return result.seconds or 0.0
