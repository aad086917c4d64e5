"""Detections together with where they were found, as they pass through the pipeline."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from PIL import Image

from multibox.core.boxes import Floats
from multibox.core.spec import Size
from multibox.detections import Detections
from multibox.inference.sources import Source
from multibox.inference.tracking.totals import Counts
from multibox.media.drawing.canvas import Canvas
from multibox.media.drawing.hiding import hide
from multibox.media.images import read_picture
from multibox.media.video import Frame


@dataclass(frozen=True, eq=False)
class Result:
    """The detections in one picture or frame.

    Attributes:
        source: the file, camera or URL.
        size: the upright width and height.
        detections: what was found.
        frame: for video.
        seconds: for video, the time since its first frame.
        content: the file that a picture's URL gave, since it may give another the next time.
        hidden: the boxes whose content is removed from `image`.
        new_tracks: after tracking, the ids that are here for the first time, each with the `xyxy`
            at which its object appeared. That may have been some frames before it got the id.
        ended_tracks: after tracking, the ids that will not be seen again.
        counts: after counting, the events, the occupancy of zones and the totals so far.
        settings: the model and the threshold that made it.
        other_classes: before tracking, the boxes of classes that were not asked for.
    """

    source: Source
    size: Size
    detections: Detections
    frame: Frame | None = None
    seconds: float | None = None
    content: bytes | None = field(default=None, repr=False)
    hidden: tuple[Floats, ...] = ()
    ended_tracks: tuple[int, ...] = ()
    counts: Counts | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    new_tracks: Mapping[int, Floats] = field(default_factory=dict)
    other_classes: Detections | None = None

    def __repr__(self) -> str:
        frame = f", frame {self.frame.number}" if self.frame else ""
        return f"Result({self.source}{frame}: {self.detections!r})"

    @property
    def is_live(self) -> bool:
        """Whether it is from a camera or a live stream, whose results may come between others."""
        return bool(self.frame and self.frame.video.live)

    @property
    def is_video(self) -> bool:
        """Whether it is a frame, as against a picture or a page of a TIFF."""
        return bool(self.frame and not self.frame.video.pages)

    @property
    def image(self) -> Image.Image:
        """The whole picture, upright and without what is `hidden`. A file is decoded again."""
        if self.frame:
            image = Image.fromarray(self.frame.pixels)
        else:
            image = read_picture(self.content or self.source.address, name=str(self.source)).image
            # Pillow would save the file's comment, which may say what the boxes hide.
            image.info = {}
        hide(Canvas(image), self.hidden)
        return image

    def to_json(self) -> dict[str, Any]:
        """A line of `multibox detect --json` or `multibox track --json`."""
        is_timed = self.is_live or self.detections.tracker_id is not None
        return {
            "source": str(self.source),
            **({"frame": self.frame.number} if self.frame else {}),
            **({"time": round(self.seconds or 0.0, 3)} if is_timed else {}),
            **(_arrival(self.frame) if self.frame else {}),
            "width": self.size[0],
            "height": self.size[1],
            **self.settings,
            "detections": self.detections.to_records(),
            **(self.counts.to_json() if self.counts else {}),
        }


def _arrival(frame: Frame) -> dict[str, Any]:
    if frame.clock is None:
        return {}
    clock = datetime.fromtimestamp(frame.clock, UTC).astimezone().isoformat(timespec="milliseconds")
    return {"clock": clock} | ({"gap": round(frame.gap, 3)} if frame.gap else {})


Stage = Callable[[Iterator[Result]], Iterator[Result]]
"""A step between the detector and the outputs. It may change results, drop them or count them."""
