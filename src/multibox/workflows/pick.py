"""`pick_places`: a page on which the user clicks lines and zones, and gets the command."""

import os
import re
import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from PIL import Image

from multibox.core.errors import shell_words
from multibox.core.files import StrPath, claim_file
from multibox.inference.detector import Detector
from multibox.inference.hiding import sensitive_copy
from multibox.inference.sources import Source
from multibox.inference.tracking.counting import Counting
from multibox.inference.tracking.places import Places
from multibox.media.drawing.canvas import Canvas
from multibox.media.drawing.hiding import hide
from multibox.media.urls import without_secrets
from multibox.media.video import VideoReader
from multibox.report.pages import encoded, write_page
from multibox.workflows.track import find_videos

MAX_SIDE = 1920
SKIPPED_FRAMES = 15
"""A video may fade in, and a camera's first frames may be dark."""


def pick_places(
    *sources: StrPath,
    lines: Places = (),
    zones: Places = (),
    anchor: str = "centre",
    out: StrPath = "runs",
    blur: Detector | None = None,
    options: Sequence[str] = (),
) -> Path:
    """Write a page with a frame of the first source, on which to click lines and zones.

    Args:
        sources: as for `track`.
        lines: those that the page starts with, as for `track`.
        zones: likewise.
        anchor: likewise.
        out: the folder for `pick.html`. An earlier page there is kept.
        blur: a detector whose objects are hidden in the frame.
        options: further words for the `multibox track` command that the page shows.
    """
    counting, video = Counting(lines, zones, anchor), find_videos(sources)[0]
    image = _early_frame(video)
    width, height = image.size
    counting.check(video, image.size)
    places = []
    for place in (*counting.lines, *counting.zones):
        points = place.placed(image.size).points
        fractions = [(round(x / width, 4), round(y / height, 4)) for x, y in points]
        name = "" if re.fullmatch(rf"{place.kind} \d+", place.name) else place.name
        places.append({"kind": place.kind, "name": name, "points": fractions})
    if blur:
        hide(Canvas(image), sensitive_copy(blur)(image).xyxy)
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    named = [os.fspath(source) for source in sources]
    shown = [without_secrets(source) for source in named]
    command = shell_words("multibox", "track", *shown, *options)
    page = claim_file(Path(out, "pick.html"))
    write_page(
        page, "pick.html", title=str(video), frame=encoded(image, "jpeg"), width=width,
        height=height, anchor=counting.anchor, has_secrets=shown != named,
        data={"command": command, "places": places, "windows": sys.platform == "win32"},
    )  # fmt: skip
    return page


def _early_frame(source: Source) -> Image.Image:
    with VideoReader(source.address) as video:
        frames = iter(video)
        shown = next(frames)
        for frame in islice(frames, SKIPPED_FRAMES):
            # Pixel coordinates are those of the first frame, so its size must not have changed.
            if frame.picture.size == shown.picture.size:
                shown = frame
            if frame.last:
                break
        return Image.fromarray(shown.pixels)
