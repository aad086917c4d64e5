"""Charts, in one style. They hold none of the user's text, which the pages set as text."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from multibox.core.boxes import Floats
from multibox.metrics.voc import Curve

COLOURS = ("#2563eb", "#ea580c", "#059669")
MAX_POINTS, MIN_POINTS = 4000, 200
"""Where there are too many objects to plot, the smallest are still all there."""
MIN_OBJECT_SIDE = 0.125
"""An object that is thinner than this, in pixels, is plotted at this size."""


def new_axes(count: int = 1) -> list[Axes]:
    """Make a new figure with so many axes side by side."""
    figure = Figure(figsize=(4.8 * count, 3.6), layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panels:
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return panels


def rendered(axes: Axes, format: str) -> bytes:
    """Encode the whole figure that the axes are on."""
    file = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(file, format=format, dpi=130)
    return file.getvalue()


def threshold_chart(curves: Sequence[Curve], best: float | None) -> bytes:
    """Plot mean precision, recall and F1 against the score threshold, as SVG."""
    [axes], thresholds = new_axes(), np.arange(1, 100) / 100
    totals = sum((np.stack(curve.at(thresholds)) for curve in curves), np.zeros((3, 99)))
    # A class that has no boxes left has no precision, rather than a precision of 0.
    counts = np.full((3, 99), len(curves))
    counts[0] = sum(thresholds < curve.confidence.max(initial=0) for curve in curves)
    means = np.ma.divide(totals, counts)
    for name, values in zip(("precision", "recall", "F1"), means, strict=True):
        axes.plot(thresholds, values, label=name, linewidth=2.5 if name == "F1" else 1.5)
    if best is not None:
        axes.axvline(best, color="grey", linestyle=":")
    axes.set(xlabel="score threshold", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return rendered(axes, "svg")


def size_chart(objects: Floats, default_boxes: Floats, tiny: float) -> bytes:
    """Plot the `[N, 2]` widths and heights of objects and of default boxes, as SVG."""
    [axes] = new_axes()
    by_size = objects[objects.min(axis=1).argsort()]
    smallest, rest = by_size[:MIN_POINTS], by_size[MIN_POINTS:]
    shown = np.vstack([smallest, rest[:: 1 + len(rest) // MAX_POINTS]]).clip(min=MIN_OBJECT_SIDE)
    is_tiny = shown.min(axis=1) < tiny
    dots: dict[str, Any] = {"s": 8, "color": COLOURS[0], "linewidths": 0, "rasterized": True}
    axes.scatter(*shown[~is_tiny].T, alpha=0.3, label="objects", **dots)
    axes.scatter(*shown[is_tiny].T, alpha=0.8, **dots)
    widths, heights = default_boxes.T
    axes.scatter(widths, heights, 45, COLOURS[1], marker="D", ec="white", label="default boxes")
    low = shown.min(initial=tiny / 3) / 1.3
    high = 1.4 * max(default_boxes.max(), objects.max(initial=0))
    edge = [low, tiny, tiny, high]
    axes.fill_between(
        edge, low, [high, high, tiny, tiny], color="red", alpha=0.08, label="too small"
    )
    axes.set(xlim=(low, high), ylim=(low, high), xlabel="width, px", ylabel="height, px")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return rendered(axes, "svg")
