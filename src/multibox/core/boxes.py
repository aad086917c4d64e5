"""Box arithmetic in NumPy. A box is continuous `xyxy`, in pixels of the upright picture."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


def corner_scale(size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return the factors that turn `xyxy` fractions into the pixels of an image of this size."""
    width, height = size
    return width, height, width, height


def box_area(xyxy: Floats) -> Floats:
    """Return the area of each box, from `[..., 4]` to `[...]`."""
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def pairwise_intersection(a: Floats, b: Floats) -> Floats:
    """Return the area that each box of `[N, 4]` shares with each of `[M, 4]`, as `[N, M]`."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    return np.asarray(sides.clip(min=0).prod(axis=-1))


def pairwise_iou(a: Floats, b: Floats) -> Floats:
    """Return the intersection over union of all pairs, as `[N, M]`. Two empty boxes have 0."""
    shared = pairwise_intersection(a, b)
    union = box_area(a)[:, None] + box_area(b) - shared
    return np.asarray(shared / np.maximum(union, 1e-12))


def xywh_to_xyxy(xywh: Floats) -> Floats:
    """Convert boxes from a top left corner and a size to two corners."""
    return np.concatenate([xywh[..., :2], xywh[..., :2] + xywh[..., 2:]], axis=-1)


def xyxy_to_xywh(xyxy: Floats) -> Floats:
    """Convert boxes from two corners to a top left corner and a size."""
    return np.concatenate([xyxy[..., :2], xyxy[..., 2:] - xyxy[..., :2]], axis=-1)


def window_around(xyxy: Floats, size: tuple[int, int], min_side: float) -> list[int]:
    """Return a square around one box, twice its longer side and at least `min_side` wide.

    The square is moved, and if need be cut, so that it lies within a picture of `size`.
    """
    sides = np.minimum(max(2 * (xyxy[2:] - xyxy[:2]).max(), min_side), size).astype(np.int64)
    corner = ((xyxy[:2] + xyxy[2:] - sides) / 2).clip(0, size - sides).astype(np.int64)
    return [*corner.tolist(), *(corner + sides).tolist()]
