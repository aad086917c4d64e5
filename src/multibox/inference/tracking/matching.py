"""Which of a frame's boxes continues which track.

As in ByteTrack (Zhang et al., 2022), a weak box needs more overlap than a confident one, and the
tracks that are not yet confirmed take what the others leave. A last round goes by distance, for
boxes that moved too far to overlap. Where several pairs are possible, the boxes' colours weigh in.
"""

from typing import NamedTuple, Self

import numpy as np

from multibox.core.boxes import Bools, Floats, box_area, pairwise_intersection, pairwise_iou
from multibox.core.nms import greedy_nms
from multibox.detections import Detections
from multibox.inference.tracking.appearance import colour_distances
from multibox.inference.tracking.motion import to_centres, to_corners

CONFIDENT_IOU, WEAK_IOU, NEW_IOU = 0.2, 0.5, 0.3
"""ByteTrack's least overlaps for a confident box, a weak box and a track that is not confirmed."""
COLOUR_SCALE = 20
"""At this distance between their colours, a pair of a track and a box is worth a quarter."""
MAX_COLOUR_CHANGE = 25
"""A box whose colours are further than this from those of a lost track is another object."""
SAME_OBJECT_IOU = 0.7
"""Boxes of different classes that overlap this much are two names for one object."""
MIN_CLASS_LIKENESS = 0.3
"""A box and a track are of one kind if the cosine between their classes' scores is over this."""
MAX_DEVIATIONS, MAX_JUMP = 3.0, 3.0
"""How far a box may lie from where it was expected, in standard deviations and in its own size."""
JUMP_SHAPE_IOU = 0.5
"""How much a box that has jumped must overlap its track's, once their centres are put together."""
INSIDE = 0.85
PART_SPAN = 0.7
"""A part has `INSIDE` of its area in the whole, and spans this much of its width."""
CAMERA_TRACKS = 3
"""So many tracks must agree on a shift for it to be the camera's."""


class Candidates(NamedTuple):
    """A frame's boxes, one for each object.

    Attributes:
        xyxy: `[N, 4]`.
        confidence: `[N]`.
        votes: `[N, classes]`, the score of every class that the detector gave the object.
        is_confident: `[N]`, whether it is over its class's `confident` score.
        colours: what `colours_in` reads in each.
    """

    xyxy: Floats
    confidence: Floats
    votes: Floats
    is_confident: Bools
    colours: Floats

    @classmethod
    def of(cls, found: Detections, colours: Floats, confident: Floats) -> Self:
        """Boxes of one object under several classes are joined, and parts give way to wholes."""
        votes = np.zeros((len(found), len(found.classes)))
        votes[np.arange(len(found)), found.class_id] = found.confidence
        if len(set(found.class_id.tolist())) > 1:
            kept = greedy_nms(found.xyxy, found.confidence, SAME_OBJECT_IOU)
            owners = kept[pairwise_iou(found.xyxy, found.xyxy[kept]).argmax(axis=1)]
            np.maximum.at(votes, (owners, found.class_id), found.confidence)
            found, votes, colours = found[kept], votes[kept], colours[kept]
        is_confident = found.confidence > confident[found.class_id]
        wholes = (found.class_id[:, None] == found.class_id) & is_confident
        is_whole = ~(is_part(found.xyxy, found.xyxy) & wholes).any(axis=1)
        fields = found.xyxy, found.confidence, votes, is_confident, colours
        return cls(*(field[is_whole] for field in fields))


def is_part(parts: Floats, wholes: Floats) -> Bools:
    """`[N, M]`: whether a box could be a piece cut off a larger one, as legs are of a person."""
    area = box_area(parts)[:, None]
    is_as_wide = (parts[:, 2] - parts[:, 0])[:, None] > PART_SPAN * (wholes[:, 2] - wholes[:, 0])
    is_inside = (pairwise_intersection(parts, wholes) > INSIDE * area) & (area < box_area(wholes))
    return np.asarray(is_inside & is_as_wide)


class Expected(NamedTuple):
    """The tracks, as they are expected in a frame.

    Attributes:
        boxes: `[M, 4]`, as centres and sizes.
        deviation: `[M]`, how uncertain those are, as a fraction of the size.
        votes: `[M, classes]`, the sums of their boxes' votes.
        is_confirmed: `[M]`, whether each has an id.
        is_fresh: `[M]`, whether each was seen a moment ago.
        colours: each one's `Appearance`.
    """

    boxes: Floats
    deviation: Floats
    votes: Floats
    is_confirmed: Bools
    is_fresh: Bools
    colours: Floats


def match(tracks: Expected, found: Candidates) -> dict[int, int]:
    """The row of `found` for each track that has one."""
    iou = pairwise_iou(to_corners(tracks.boxes), found.xyxy)
    is_alike = _unit(tracks.votes) @ _unit(found.votes).T > MIN_CLASS_LIKENESS
    # An object may change its class or colours in plain sight. One that appears so is another.
    is_confirmed, is_fresh = tracks.is_confirmed[:, None], tracks.is_fresh[:, None]
    in_plain_sight = is_fresh & (iou > WEAK_IOU)
    change = colour_distances(tracks.colours, found.colours)
    iou *= in_plain_sight | (is_alike & (is_fresh | (change < MAX_COLOUR_CHANGE)))
    gain = iou * found.confidence / (1 + (change / COLOUR_SCALE) ** 2) ** 2
    pairs: dict[int, int] = {}
    is_close = in_plain_sight | (found.is_confident & (iou > CONFIDENT_IOU))
    _assign(pairs, gain, is_confirmed & is_close)
    _assign(pairs, gain, ~is_confirmed & (iou > NEW_IOU))
    if len(pairs) < len(tracks.boxes) and len(pairs) < len(found.xyxy):
        boxes, size = to_centres(found.xyxy), tracks.boxes[:, None, 2:]
        distance = np.linalg.norm((boxes[:, :2] - tracks.boxes[:, None, :2]) / size, axis=-1)
        shared = np.minimum(size, boxes[:, 2:]).prod(axis=-1)
        shape_iou = shared / (size.prod(axis=-1) + box_area(found.xyxy) - shared)
        is_near = distance < np.minimum(MAX_DEVIATIONS * tracks.deviation, MAX_JUMP)[:, None]
        may_jump = is_alike & found.is_confident & is_fresh
        may_jump &= is_near & (shape_iou > JUMP_SHAPE_IOU)
        _assign(pairs, shape_iou / (1 + distance), may_jump)
    return pairs


def match_other_classes(expected: Floats, others: Floats, found: Floats) -> dict[int, int]:
    """The row of `others` for each `expected` box that the detector now takes for another class.

    All are corners. One of `others` that is also among the boxes `found` is spoken for.
    """
    iou, pairs = pairwise_iou(expected, others), dict[int, int]()
    is_free = pairwise_iou(others, found).max(axis=1, initial=0) <= SAME_OBJECT_IOU
    _assign(pairs, iou, is_free & (iou > SAME_OBJECT_IOU))
    return pairs


def camera_shift(tracks: Expected, found: Candidates, pairs: dict[int, int]) -> Floats | None:
    """How far the whole picture has moved beyond what was expected: its tracks' median error."""
    steady = [track for track in pairs if tracks.is_confirmed[track] and tracks.is_fresh[track]]
    if len(steady) < CAMERA_TRACKS:
        return None
    errors = to_centres(found.xyxy[[pairs[track] for track in steady]]) - tracks.boxes[steady]
    return np.asarray(np.median(errors[:, :2], axis=0))


def _unit(votes: Floats) -> Floats:
    return np.asarray(votes / np.linalg.norm(votes, axis=1, keepdims=True))


def _assign(pairs: dict[int, int], gain: Floats, allowed: Bools) -> None:
    """Add allowed pairs of a free track and a free box, those with the most gain first."""
    taken, (tracks, rows) = set(pairs.values()), allowed.nonzero()
    order = np.argsort(-gain[tracks, rows], kind="stable")
    for track, row in zip(tracks[order].tolist(), rows[order].tolist(), strict=True):
        if track not in pairs and row not in taken:
            pairs[track] = row
            taken.add(row)
