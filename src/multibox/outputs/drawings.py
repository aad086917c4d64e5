"""Pictures and videos with their boxes drawn in."""

from pathlib import Path

import numpy as np
from PIL import Image

from multibox.core.detections import Detections
from multibox.inference.pictures import PictureLike, to_pixels
from multibox.inference.result import Result
from multibox.media.video_writer import VideoWriter
from multibox.outputs.base import Sink, picture_name
from multibox.report.counts_drawing import draw_counts
from multibox.report.drawing import draw


class Drawings(Sink):
    """A JPEG for each picture or page and an MP4 for each video, named as their sources are."""

    paints = True
    _video: tuple[Path, VideoWriter] | None = None

    def add(self, result: Result) -> None:
        """Save the picture, or add the frame to its video."""
        folder, name = self.job.folder, result.source.name
        drawing = draw(result.image, result.detections)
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


def draw_on_copy(picture: PictureLike, found: Detections) -> Image.Image:
    """The picture, upright and with its boxes. The original stays as it is."""
    return draw(Image.fromarray(to_pixels(picture)[0]), found)
