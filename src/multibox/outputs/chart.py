"""`counts.svg`: the counts over time, with a panel for each source and place."""

import io
import warnings
from collections.abc import Mapping

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from multibox.core.progress import log
from multibox.outputs.intervals import DAY, Timeline, local_time
from multibox.report.plots import COLOURS

MAX_PANELS = 24
MAX_TITLE_LENGTH = 90


def counts_chart(timelines: Mapping[str, Timeline], every: float) -> str:
    """As SVG, in which names stay text, so that a viewer shows them in any script."""
    panels = [(source, place) for source, each in timelines.items() for place in each.directions]
    if len(panels) > MAX_PANELS:
        log.info("The chart shows the first %d of %d places", MAX_PANELS, len(panels))
        del panels[MAX_PANELS:]
    style = matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False})
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(figsize=(10, 2.8 * len(panels)), layout="constrained")
        for row, (source, place) in enumerate(panels, 1):
            axes = figure.add_subplot(len(panels), 1, row)
            title = "".join(filter(str.isprintable, f"{place}, in {source}"))
            if len(title) > MAX_TITLE_LENGTH:
                title = f"{title[: MAX_TITLE_LENGTH // 2]}…{title[-MAX_TITLE_LENGTH // 2 :]}"
            axes.set_title(title, loc="left", fontsize="medium")
            _draw_panel(axes, timelines[source], place, every)
        figure.savefig(file := io.StringIO(), format="svg")
    return file.getvalue()


def _draw_panel(axes: Axes, timeline: Timeline, place: str, every: float) -> None:
    """A bar for each direction, with all classes together, before a grey one for time unseen."""
    history, seconds = timeline.history, every * timeline.joined
    unit, unit_seconds = _unit(history[-1].end / 1000 / 3)
    # matplotlib's dates are days since 1970.
    scale = DAY if timeline.is_live else 1000 * unit_seconds
    edges = np.array([history[0].start, *(each.end for each in history)]) / scale
    starts, widths = edges[:-1], np.diff(edges)
    highest = 1
    for index, direction in enumerate(timeline.directions[place]):
        heights = [
            sum(count for key, count in each.counts.items() if key[:2] == (place, direction))
            for each in history
        ]
        highest = max(highest, *heights)
        left, label = starts + widths * (0.1 + 0.4 * index), f"{direction}: {sum(heights):,}"
        axes.bar(left, heights, 0.4 * widths, align="edge", color=COLOURS[index], label=label)
    top = 1.08 * highest
    if any(each.unseen for each in history):
        shares = np.array([each.unseen / (each.end - each.start) for each in history])
        label = "share of the\ntime not seen"
        axes.stairs(top * shares, edges, fill=True, color="0.85", zorder=0, label=label)
    if timeline.is_live:
        began = local_time(history[0].start)
        axes.xaxis.set_major_locator(locator := AutoDateLocator(began.tzinfo, minticks=3))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, began.tzinfo))
        axes.set_xlabel(f"time of day, UTC{began:%z}")
    else:
        axes.set_xlabel(f"time in the video, {unit}")
    unit, unit_seconds = _unit(seconds)
    axes.set(xlim=edges[[0, -1]], ylim=(0, top))
    axes.set_ylabel(f"count in {seconds / unit_seconds:.4g} {unit}")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _unit(seconds: float) -> tuple[str, int]:
    return ("h", 3600) if seconds >= 3600 else ("min", 60) if seconds >= 60 else ("s", 1)
