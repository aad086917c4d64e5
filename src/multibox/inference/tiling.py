"""Finds small objects in a large picture by looking at overlapping tiles, and at the whole."""

import math
from collections.abc import Sequence

import numpy as np

from multibox.core.boxes import Bools, Floats, Ints, box_area, pairwise_intersection
from multibox.core.nms import BoxGrid
from multibox.core.spec import Size
from multibox.detections import Detections, suppress

OVERLAP = 0.25
EDGE = 0.02
"""A box that comes this close to an inner edge, in tile widths, is taken to be cut by it."""
CONTAINED = 0.7
FILLED = 0.85
"""A cut box with this share of its tile's area fills the tile."""


def tile_windows(size: Size, tile: Size) -> Ints:
    """Return `[windows, 4]` corners: the whole picture, and then any evenly spread tiles."""

    def spans(length: int, side: int) -> list[tuple[int, int]]:
        count = 1 + max(math.ceil((length - side) / (side * (1 - OVERLAP))), 0)
        starts = np.linspace(0, max(length - side, 0), count).round()
        return [(int(start), min(int(start) + side, length)) for start in starts]

    columns, rows = spans(size[0], tile[0]), spans(size[1], tile[1])
    tiles = [(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]
    return np.array(list(dict.fromkeys([(0, 0, *size), *tiles])))


def merge_tiles(parts: Sequence[Detections], windows: Ints, iou: float) -> Detections:
    """Merge the detections of all windows, which come in each window's own pixels.

    A box that a seam cut is dropped if another window saw the object whole. If none did, it is
    joined to its other pieces. One that fills its tile must be confirmed by other windows. What
    two windows both saw is then left to NMS.
    """
    frames = np.repeat(windows, [len(part) for part in parts], axis=0).astype(np.float32)
    found = Detections(
        np.concatenate([part.xyxy for part in parts]) + np.tile(frames[:, :2], 2),
        np.concatenate([part.confidence for part in parts]),
        np.concatenate([part.class_id for part in parts]),
        parts[0].classes,
    )
    margin = EDGE * np.tile(frames[:, 2:] - frames[:, :2], 2)
    cut = ((abs(found.xyxy - frames) < margin) & (frames != windows[0])).any(axis=1)
    cell = float(max(windows[-1, 2:] - windows[-1, :2]))
    grid = BoxGrid(found.xyxy, found.class_id, cell)
    keep = ~_seen_whole(found, cut, grid) & ~_unconfirmed(found, frames, cut, windows[0], grid)
    _join_pieces(found, frames, cut & keep, keep, grid)
    return suppress(found[keep], iou, across_classes=False, cell=cell)


def _seen_whole(found: Detections, cut: Bools, grid: BoxGrid) -> Bools:
    redundant = np.zeros_like(cut)
    for row in np.flatnonzero(cut).tolist():
        box, rows = found.xyxy[row : row + 1], grid.near(row)
        rows = rows[~cut[rows] & (found.confidence[rows] > found.confidence[row] / 2)]
        shared = pairwise_intersection(box, found.xyxy[rows])[0]
        redundant[row] = (shared > CONTAINED * box_area(box)).any()
    return redundant


def _unconfirmed(
    found: Detections, frames: Floats, cut: Bools, whole: Ints, grid: BoxGrid
) -> Bools:
    """Mark the boxes that fill a tile, unless the whole view or two other tiles agree.

    Models learn from photos that one object often fills, so they give such a box to a tile that
    shows only a part of something larger. Those boxes therefore do not confirm one another.
    """
    fills = cut & (box_area(found.xyxy) > FILLED * box_area(frames))
    unconfirmed = np.zeros_like(cut)
    for row in np.flatnonzero(fills).tolist():
        rows = grid.near(row)
        views = {*map(tuple, frames[_agreeing(found.xyxy, frames, row, rows[~fills[rows]])])}
        unconfirmed[row] = len(views) < 2 and tuple(whole) not in views
    return unconfirmed


def _agreeing(xyxy: Floats, frames: Floats, row: int, rows: Ints) -> Ints:
    """Return those of `rows` that come from another window, and match `row` where both look."""
    rows = rows[(frames[rows] != frames[row]).any(axis=1)]
    shared = _common(frames[rows], frames[row])
    mine, theirs = _common(shared, xyxy[row]), _common(shared, xyxy[rows])
    both = box_area(_common(mine, theirs))
    return np.asarray(rows[both > 0.5 * (box_area(mine) + box_area(theirs) - both)])


def _join_pieces(
    found: Detections, frames: Floats, pieces: Bools, keep: Bools, grid: BoxGrid
) -> None:
    """Join pieces that agree where their tiles overlap. The arguments are changed in place.

    Each tile gives an object one piece, so that a second, looser box from it widens nothing.
    """
    seen = found.xyxy.copy()
    for first in sorted(np.flatnonzero(pieces).tolist(), key=lambda row: -found.confidence[row]):
        chain, pieces[first] = [first] if pieces[first] else [], False
        given = {tuple(frames[first])}
        while chain:
            row = chain.pop()
            rows = grid.near(row)
            rows = np.unique(rows[pieces[rows]])
            rows = _agreeing(seen, frames, row, rows)
            pieces[rows] = keep[rows] = False
            best = {tuple(frames[i]): i for i in rows[found.confidence[rows].argsort()].tolist()}
            new = [i for tile, i in best.items() if tile not in given]
            given.update(best)
            corners = np.concatenate([found.xyxy[first : first + 1], seen[new]])
            found.xyxy[first] = *corners[:, :2].min(axis=0), *corners[:, 2:].max(axis=0)
            chain += new


def _common(a: Floats, b: Floats) -> Floats:
    low = np.maximum(a[..., :2], b[..., :2])
    return np.concatenate([low, np.maximum(np.minimum(a[..., 2:], b[..., 2:]), low)], axis=-1)
