"""Default boxes: the paper's section 2.2, "Choosing scales and aspect ratios for default boxes".

A default box is a centre and a size, as fractions of the input. A prior box is a default box with
its four variances, which scale the offsets that the network predicts for it.
"""

import math

from multibox.core.spec import Clip, PriorSpec, Size

Box = tuple[float, float, float, float]
"""The centre `cx, cy` and the size `w, h`."""

CENTRE, SIZE, VARIANCES = slice(0, 2), slice(2, 4), slice(4, 8)
"""The columns of a prior box."""


def paper_scales(m: int, s_min: float = 0.2, s_max: float = 0.9) -> tuple[float, ...]:
    """Return equation 4's scale `s_k` of `m` maps, and `s_(m+1)` for the last larger square."""
    return tuple(s_min + (s_max - s_min) * (k - 1) / (m - 1) for k in range(1, m + 2))


def box_shapes(spec: PriorSpec, level: int, size: Size) -> list[tuple[float, float]]:
    """Return the width and height, in input pixels, of each default box in one cell of a map.

    They are the square `s_k`, the larger square `sqrt(s_k * s_(k+1))`, and then
    `s_k * sqrt(a_r)` by `s_k / sqrt(a_r)` for each aspect ratio.
    """
    zoom = min(size) / spec.reference if spec.reference else 1.0
    s_k, s_next = zoom * spec.sizes[level], zoom * spec.sizes[level + 1]
    larger = math.sqrt(s_k * s_next)
    oblongs = [(s_k * math.sqrt(a_r), s_k / math.sqrt(a_r)) for a_r in spec.aspect_ratios]
    return [(s_k, s_k), (larger, larger), *oblongs][: spec.boxes_per_cell[level]]


def cell_step(spec: PriorSpec, level: int, size: Size, cells: Size) -> tuple[float, float]:
    """Return the distance between a map's cell centres in x and y, as fractions of the input.

    In the paper it is `1 / |f_k|` for a map of `|f_k|` cells. The released models use the map's
    stride instead, which differs where the stride does not divide the input.
    """
    if spec.steps and (spec.reference is None or size == (spec.reference, spec.reference)):
        return spec.steps[level] / size[0], spec.steps[level] / size[1]
    return 1 / cells[0], 1 / cells[1]


def default_boxes(spec: PriorSpec, level: int, size: Size, cells: Size) -> list[Box]:
    """Lay out one map's default boxes, in the order row, column, shape.

    Args:
        spec: the shapes and their spacing.
        level: which map, from 0.
        size: the input's width and height.
        cells: the map's width and height, as the network gave them.
    """
    step_x, step_y = cell_step(spec, level, size, cells)
    shapes = [(w / size[0], h / size[1]) for w, h in box_shapes(spec, level, size)]
    return [
        _clipped((i + 0.5) * step_x, (j + 0.5) * step_y, w, h, spec.clip)
        for j in range(cells[1])
        for i in range(cells[0])
        for w, h in shapes
    ]


def prior_boxes(spec: PriorSpec, level: int, size: Size, cells: Size) -> list[tuple[float, ...]]:
    """Return one map's `default_boxes`, each followed by the four variances."""
    return [(*box, *spec.variances) for box in default_boxes(spec, level, size, cells)]


def _clipped(cx: float, cy: float, w: float, h: float, clip: Clip) -> Box:
    match clip:
        case "none":
            return cx, cy, w, h
        case "size":
            return cx, cy, _unit(w), _unit(h)
        case "centre-and-size":
            return _unit(cx), _unit(cy), _unit(w), _unit(h)
        case "corners":
            x0, y0, x1, y1 = map(_unit, (cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2))
            return (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0


def _unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)
