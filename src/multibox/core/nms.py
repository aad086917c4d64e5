"""Non-maximum suppression in NumPy. The rule is that of `model/nms.py`, which needs torch."""

import math
from collections import defaultdict
from functools import cache
from itertools import product

import numpy as np

from multibox.core.boxes import Floats, Ints, pairwise_iou


class BoxGrid:
    """Finds the boxes that may touch a given one, in a time that does not grow with the picture.

    Args:
        xyxy: `[N, 4]`.
        groups: `[N]`. Only boxes of the same group count as neighbours.
        cell: the side of the squares that boxes are filed under. It affects only the speed.
    """

    def __init__(self, xyxy: Floats, groups: Ints, cell: float) -> None:
        spans = np.floor(xyxy / cell).astype(np.int64).tolist()
        self._cells = [
            list(product([group], range(x0, max(x0, x1) + 1), range(y0, max(y0, y1) + 1)))
            for group, (x0, y0, x1, y1) in zip(groups.tolist(), spans, strict=True)
        ]
        rows = defaultdict(list)
        for row, cells in enumerate(self._cells):
            for key in cells:
                rows[key].append(row)
        self._rows = {key: np.array(members) for key, members in rows.items()}

    def near(self, row: int) -> Ints:
        """Return the rows that share a square with this one, itself too. A row may repeat."""
        return np.concatenate([self._rows[key] for key in self._cells[row]])


def greedy_nms(
    xyxy: Floats,
    scores: Floats,
    iou: float,
    groups: Ints | None = None,
    *,
    limit: int | None = None,
    cell: float = math.inf,
) -> Ints:
    """Return the rows of `[N, 4]` boxes that NMS keeps within each group, the best first.

    A lower score suppresses no higher one, so the search ends once it has `limit` rows.
    See `BoxGrid` for `cell`.
    """
    group = np.zeros(len(xyxy), np.int64) if groups is None else groups
    grid = BoxGrid(xyxy, group, cell) if cell < math.inf else None
    members = cache(lambda number: np.flatnonzero(group == number))
    waiting, kept = np.ones(len(xyxy), bool), []
    for row in np.argsort(-scores, kind="stable").tolist():
        if waiting[row]:
            waiting[row] = False
            kept.append(row)
            if len(kept) == limit:
                break
            rivals = grid.near(row) if grid else members(group[row])
            rivals = rivals[waiting[rivals]]
            waiting[rivals[pairwise_iou(xyxy[row : row + 1], xyxy[rivals])[0] > iou]] = False
    return np.array(kept, np.int64)


def kept_by_nms(
    boxes: Floats,
    scores: Floats,
    iou: float,
    min_score: float | Floats,
    max_detections: int | None = None,
    candidates_per_class: int | None = None,
) -> tuple[Ints, Ints]:
    """Run per-class NMS on `[boxes, classes]` scores, and return the kept rows and columns."""
    passed = scores > min_score
    if (limit := candidates_per_class) is not None:
        for column in np.flatnonzero(passed.sum(axis=0) > limit):
            passed[np.argpartition(-scores[:, column], limit)[limit:], column] = False
    rows, columns = np.nonzero(passed)
    kept = greedy_nms(boxes[rows], scores[rows, columns], iou, columns, limit=max_detections)
    return rows[kept], columns[kept]
