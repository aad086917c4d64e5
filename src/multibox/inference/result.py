"""Detections together with where they were found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from multibox.core.detections import Detections
from multibox.core.spec import Size
from multibox.inference.sources import Source
from multibox.media.images import read_picture
from multibox.media.video import Frame


@dataclass(frozen=True, eq=False)
class Result:
    """The detections in one picture or frame, whose upright width and height are `size`."""

    source: Source
    size: Size
    detections: Detections
    frame: Frame | None = None

    @property
    def image(self) -> Image.Image:
        """The whole picture, upright. A file is decoded again."""
        if self.frame:
            return Image.fromarray(self.frame.pixels)
        return read_picture(Path(self.source.address)).image

    def to_json(self) -> dict[str, Any]:
        """A line of `multibox detect --json`."""
        return {
            "source": str(self.source),
            **({"frame": self.frame.number} if self.frame else {}),
            "width": self.size[0],
            "height": self.size[1],
            "detections": self.detections.to_records(),
        }
