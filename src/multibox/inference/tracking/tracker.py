"""The tracking stage: it links each video's boxes into tracks, and gives them ids."""

import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from multibox.core.boxes import Floats, box_area, corner_scale
from multibox.core.spec import Size
from multibox.core.thresholds import Thresholds
from multibox.detections import Detections
from multibox.inference.detector import Detector
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.inference.tracking.appearance import Appearance, colours_in
from multibox.inference.tracking.matching import (
    Candidates,
    Expected,
    camera_shift,
    is_part,
    match,
    match_other_classes,
)
from multibox.inference.tracking.motion import Motion, to_centres, to_corners
from multibox.media.video import Frame

LOST_SECONDS = 2.0
"""How long an object may go unseen and keep its id."""
LOST_FRAMES = 3
"""The same in frames, for video so slow that those seconds hold fewer."""
FRESH_SECONDS = 0.11
"""An object that is missed for no longer than this is still taken to be in sight. It is not a whole
number of frames at any usual rate, where a camera's jitter would decide."""
CONFIRM_SECONDS = 1 / 15
"""How long a new object must be seen before it gets an id: ByteTrack's two frames at 30 fps."""
PAUSE_FRAMES = 3
"""A frame that comes this many times later than usual follows a still picture."""
JITTER, PACE_FRAMES = 0.4, 100
"""A camera takes its frames evenly, though they arrive unevenly. So a live step that is within this
share of the mean of so many frames' steps is taken to be that mean."""
MAX_HELD_FRAMES, MAX_HELD_SECONDS = 20, 1.0
"""How long a file's frames wait, decoded, for what later frames tell of their objects."""


class TrackScores(NamedTuple):
    """ByteTrack's three scores.

    Attributes:
        weak: a box over this can continue a track that it overlaps well.
        confident: a box over this can also continue one that it overlaps little or not at all.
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
            # A track should start from a box that is more likely right than wrong, however low
            # the threshold with the best F1 lies. Only a model that is hardly ever so sure gets
            # less. A weak box is vouched for by its track, so one chance in ten will do.
            weak, start = min(0.1, best / 2), max(best, min(0.5, 3 * best))
            confident = max(best, 0.8 * start)
        else:
            # Where those two chances lay, on VOC2008, for a network trained with the focal loss.
            weak, confident, start = 0.75 * best, best, min(1.2 * best, (1 + best) / 2)
        if score == best:
            return cls(weak, confident, start)
        return cls(weak * min(score / best, 1), min(confident, score), score)


class Tracking:
    """A stage that keeps the boxes which belong to a track, and gives them `tracker_id`.

    `thresholds` go by class id, and its input should hold every box over their `weak`. Ids count
    from 1 in each video. The results of live sources may be interleaved, and are not held back.
    """

    def __init__(self, thresholds: Sequence[TrackScores]) -> None:
        self._thresholds = np.array(thresholds)

    def __call__(self, results: Iterator[Result]) -> Iterator[Result]:
        """Follow the objects of each video."""
        videos: dict[Source, _Video] = {}
        previous = None
        for result in results:
            if (frame := result.frame) is None:
                raise ValueError(f"{result.source} is a picture, and only video is tracked")
            if result.source not in videos:
                videos[result.source] = _Video(self._thresholds, result.size, frame)
            video = videos.pop(result.source) if frame.last else videos[result.source]
            if previous and previous is not video:
                yield from previous.release(0)
            video.update(result, frame)
            yield from video.release(0 if frame.last or frame.video.live else MAX_HELD_FRAMES)
            previous = video
        yield from previous.release(0) if previous else ()


class _Seen(NamedTuple):
    time: float
    box: Floats
    confidence: float


class _Track:
    """One object. Its `number` is 0 until it is confirmed.

    Attributes:
        votes: the sum of its scores for each class.
        seen: its latest boxes, as centres and sizes, back to the oldest frame that is held.
        unseen: for how many seconds it has been missed.
        mistaken: for how many seconds only boxes of classes that are not tracked have led it.
        hits: how many confident boxes it has had.
        best: its highest score.
        origin: its first box, until a result has reported that.
    """

    def __init__(self, box: Floats, classes: int) -> None:
        self.motion, self.appearance, self.votes = Motion(box), Appearance(), np.zeros(classes)
        self.seen: deque[_Seen] = deque()
        self.origin: Floats | None = box
        self.number = self.hits = 0
        self.unseen = self.mistaken = self.best = 0.0

    def box_at(self, time: float) -> _Seen | None:
        """Where it was seen, or else between where it was seen before and after."""
        while len(self.seen) > 1 and self.seen[1].time <= time:
            self.seen.popleft()
        before = self.seen[0]
        if before.time >= time or len(self.seen) == 1:
            return before if before.time == time else None
        after = self.seen[1]
        box = before.box + (time - before.time) / (after.time - before.time) * (
            after.box - before.box
        )
        return _Seen(time, box, min(before.confidence, after.confidence))


class _Video:
    """The tracks of one video, in the pixels of its first frame.

    Its clock leaves out stills, for which a video of variable frame rate has no frames.
    """

    def __init__(self, thresholds: Floats, size: Size, first: Frame) -> None:
        _, self._confident, self._start = thresholds.T
        self._size = np.array(corner_scale(size))
        self._tracks: list[_Track] = []
        self._held: deque[tuple[Result, float, list[_Track]]] = deque()
        # A recording from a browser states the rate of its clock, 1000, as its frame rate.
        self._steps = deque([1 / float(first.video.rate if first.video.rate <= 240 else 30)], 5)
        self._pace: deque[float] | None = deque(maxlen=PACE_FRAMES) if first.video.live else None
        self._previous: tuple[int, float] | None = None
        self._time, self._ids = 0.0, 0

    def update(self, result: Result, frame: Frame) -> None:
        """Link a frame's boxes to the tracks, and hold the frame."""
        is_first = self._previous is None or frame.gap > 0
        ended, self._tracks = (self._tracks, []) if is_first else ([], self._tracks)
        step, seconds = self._advance(frame.number, result.seconds or 0.0, is_first)
        for track in self._tracks:
            track.motion.predict(step, min(seconds, max(step, LOST_SECONDS)))

        found = self._in_own_pixels(result.detections, result.size)
        colours = colours_in(frame.picture.at_any_size(), found.xyxy / self._size)
        candidates = Candidates.of(found, colours, self._confident)
        boxes, pairs = to_centres(candidates.xyxy), self._match(candidates)
        missed = [track for index, track in enumerate(self._tracks) if index not in pairs]
        mistaken = self._among_other_classes(missed, candidates, result)
        for index, track in enumerate(self._tracks):
            if track in mistaken:
                track.motion.correct(mistaken[track], 1)
                track.seen.append(_Seen(self._time, track.motion.box, track.seen[-1].confidence))
                track.unseen, track.mistaken = 0.0, track.mistaken + step
            elif index in pairs:
                # A box that scores less than its object can is likely to show only a part of it.
                doubt = max(track.best / candidates.confidence[pairs[index]], 1)
                track.motion.correct(boxes[pairs[index]], doubt)
            else:
                track.unseen += step
                track.motion.hold_size()
        for row in sorted(set(range(len(boxes))) - set(pairs.values())):
            pairs[len(self._tracks)] = row
            self._tracks.append(_Track(boxes[row], len(found.classes)))
        for index, row in sorted(pairs.items(), key=lambda pair: -candidates.confidence[pair[1]]):
            track, confidence = self._tracks[index], float(candidates.confidence[row])
            track.seen.append(_Seen(self._time, track.motion.box, confidence))
            track.votes += candidates.votes[row]
            track.appearance.add(candidates.colours[row], confidence, step)
            track.unseen, track.mistaken, track.best = 0.0, 0.0, max(track.best, confidence)
            track.hits += bool(candidates.is_confident[row])
            needed = 1 if is_first else max(round(CONFIRM_SECONDS / step), 2)
            if not track.number and track.hits >= needed and self._is_new_object(track):
                track.number = self._ids = self._ids + 1

        living: list[_Track] = []
        for track in self._tracks:
            (living if self._lives(track, step) else ended).append(track)
        self._tracks = living
        self._held.append((replace(result, other_classes=None), self._time, ended))

    def release(self, keep: int) -> Iterator[Result]:
        """The held frames but for the last `keep`, each with the tracks that are now confirmed."""
        while len(self._held) > keep or (
            self._held and self._time - self._held[0][1] > MAX_HELD_SECONDS
        ):
            tracks = self._tracks + [track for *_, ended in self._held for track in ended]
            result, time, ended = self._held.popleft()
            at = [(track, track.box_at(time)) for track in sorted(tracks, key=lambda t: t.number)]
            rows = [(track, seen) for track, seen in at if track.number and seen]
            new = {}
            for track, _ in rows:
                if track.origin is not None:
                    new[track.number] = self._xyxy([track.origin], result)[0]
                    track.origin = None
            tracked = Detections(
                self._xyxy([seen.box for _, seen in rows], result),
                np.array([seen.confidence for _, seen in rows], np.float32),
                np.array([track.votes.argmax() for track, _ in rows], np.int64),
                result.detections.classes,
                np.array([track.number for track, _ in rows], np.int64),
            )
            numbers = tuple(track.number for track in ended if track.number)
            yield replace(result, detections=tracked, new_tracks=new, ended_tracks=numbers)

    def _in_own_pixels(self, found: Detections, size: Size) -> Detections:
        """The boxes that have an area, from a frame of this size."""
        found = found[box_area(found.xyxy) > 0]
        return replace(found, xyxy=found.xyxy * (self._size / corner_scale(size)))

    def _xyxy(self, boxes: list[Floats], result: Result) -> Floats:
        """Centres and sizes as corners in the pixels of the result's frame."""
        xyxy = to_corners(np.reshape(boxes, (-1, 4))).clip(0, self._size)
        return np.asarray(xyxy * (corner_scale(result.size) / self._size), np.float32)

    def _advance(self, number: int, time: float, is_first: bool) -> tuple[float, float]:
        """Move the clock on. Gives its step, and the seconds that have really passed."""
        before, self._previous = self._previous, (number, time)
        usual = step = seconds = statistics.median_high(self._steps)
        if before and not is_first:
            # A live source's dropped frames have numbers, so they are not taken for a still.
            frames, seconds = max(number - before[0], 1), max(time - before[1], 1e-3)
            self._steps.append(seconds / frames)
            step = seconds if seconds <= PAUSE_FRAMES * usual * frames else usual * frames
            if self._pace is not None:
                self._pace.append(step / frames)
                if abs(seconds - (even := frames * statistics.fmean(self._pace))) < JITTER * even:
                    step = seconds = even
        self._time += step
        return step, seconds

    def _match(self, found: Candidates) -> dict[int, int]:
        if not (self._tracks and len(found.xyxy)):
            return {}
        tracks = Expected(
            np.array([track.motion.box for track in self._tracks]),
            np.sqrt([track.motion.variance for track in self._tracks]),
            np.array([track.votes for track in self._tracks]),
            np.array([track.number > 0 for track in self._tracks]),
            np.array([track.unseen <= FRESH_SECONDS for track in self._tracks]),
            np.array([track.appearance.colours for track in self._tracks]),
        )
        pairs = match(tracks, found)
        if (shift := camera_shift(tracks, found, pairs)) is None:
            return pairs
        tracks.boxes[:, :2] += shift
        for track, box in zip(self._tracks, tracks.boxes, strict=True):
            track.motion.box = box
        return match(tracks, found)

    def _among_other_classes(
        self, missed: list[_Track], found: Candidates, result: Result
    ) -> dict[_Track, Floats]:
        """The boxes of tracks that the detector takes for a class that is not tracked.

        This lasts no longer than an object may be hidden, or a seat could keep its sitter's id.
        """
        tracks = [
            track
            for track in missed
            if track.number and track.unseen <= FRESH_SECONDS and track.mistaken < LOST_SECONDS
        ]
        if not (tracks and (others := result.other_classes)):
            return {}
        others = others[others.confidence > self._confident[others.class_id]]
        xyxy = self._in_own_pixels(others, result.size).xyxy
        expected = to_corners(np.array([track.motion.box for track in tracks]))
        pairs = match_other_classes(expected, xyxy, found.xyxy)
        return {tracks[index]: to_centres(xyxy[row]) for index, row in pairs.items()}

    def _is_new_object(self, track: _Track) -> bool:
        """Whether it has had a score to start with, and is not a part or the whole of another.

        If it is, it starts afresh, so that it gets no id for the time in which it was.
        """
        kind = track.votes.argmax()
        if track.best <= self._start[kind]:
            return False
        others = [x for x in self._tracks if x.number and x.unseen <= FRESH_SECONDS]
        boxes = [x.motion.box for x in others if x.votes.argmax() == kind]
        own, known = to_corners(track.motion.box[None]), to_corners(np.reshape(boxes, (-1, 4)))
        if is_part(own, known).any() or is_part(known, own).any():
            track.hits, track.best, track.seen = 0, 0.0, deque([track.seen[-1]])
            track.origin = track.seen[0].box
            return False
        return True

    def _lives(self, track: _Track, step: float) -> bool:
        if not track.number:
            return track.unseen <= FRESH_SECONDS
        x, y = track.motion.box[:2]
        has_left = track.unseen > FRESH_SECONDS and not (
            0 < x < self._size[0] and 0 < y < self._size[1]
        )
        return track.unseen <= max(LOST_SECONDS, LOST_FRAMES * step) + step / 2 and not has_left
