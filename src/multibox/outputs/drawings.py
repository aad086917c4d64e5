"""Pictures and videos with their boxes drawn in."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from multibox.inference.result import Result
from multibox.inference.tracking.places import Point
from multibox.inference.tracking.totals import Counts
from multibox.media.drawing import pen_sizes, tag_image
from multibox.media.video.writer import VideoWriter
from multibox.outputs.base import Sink, picture_name


class Drawings(Sink):
    """A JPEG for each picture or page and an MP4 for each video, named as their sources are."""

    paints = True
    _video: tuple[Path, VideoWriter] | None = None

    def add(self, result: Result) -> None:
        """Save the picture, or add the frame to its video."""
        folder, name = self.job.folder, result.source.name
        drawing = result.detections.draw_on(result.image)
        if result.counts:
            draw_counts(drawing, result.counts)
        if result.frame is None or result.frame.video.pages:
            path = folder.save_picture(drawing, picture_name(result))
        else:
            if self._video is None:
                with folder.new_file(name.with_suffix(".mp4")) as path:
                    self._video = path, VideoWriter(path, result.frame)
            path, writer = self._video
            writer.write(np.asarray(drawing), result.frame)
        folder.first_drawing = folder.first_drawing or path

    def end_source(self) -> None:
        """Finish the video, if there is one."""
        if self._video:
            (_, writer), self._video = self._video, None
            writer.close()


def draw_counts(image: Image.Image, counts: Counts) -> Image.Image:
    """On the image itself, in white with a dark edge, which no box has."""
    (width, letters), pen = pen_sizes(image), ImageDraw.Draw(image)
    places: list[tuple[list[Point], str]] = []
    for line in counts.lines:
        text = ", ".join(f"{count} {way}" for way, count in counts.crossings[line.name].items())
        places.append((line.points, f"{line.name}: {text}"))
    for zone in counts.zones:
        text = f"{zone.name}: {counts.occupancy[zone.name]} inside"
        places.append(([*zone.points, zone.points[0]], text))
    for points, _ in places:
        pen.line(points, "black", width + 2, "curve")
        pen.line(points, "white", width, "curve")
    for points, text in places:
        tag, (x, y) = tag_image(text, "", "white", letters), min(points, key=lambda p: p[::-1])
        left, top = min(x, image.width - tag.width), min(y, image.height - tag.height)
        image.paste(tag, (round(max(left, 0)), round(max(top, 0))))
    return image
