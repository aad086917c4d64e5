from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from multibox import Detections
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.media.video import Frame, VideoInfo
from multibox.media.video.pixels import FramePicture


@pytest.fixture
def video():
    """Results from frames, each a list of a centre's x and y, a score, a class and perhaps an id.

    Every box is 60 wide and 120 high.
    """

    def make(frames, rate=25, name="clip.mp4", live=False, every=1):
        info = VideoInfo(None, Fraction(1, rate), Fraction(rate), None, live)
        for index, rows in enumerate(frames):
            number = index * every
            table = np.array(rows, float).reshape(len(rows), -1) if rows else np.zeros((0, 5))
            xyxy = table[:, [0, 1, 0, 1]] + [-30, -60, 30, 60]
            ids = table[:, 4].astype(int) if table.shape[1] > 4 else None
            found = Detections(xyxy, table[:, 2], table[:, 3].astype(int), ("a", "=b"), ids)
            frame = Frame(FramePicture(np.zeros((2, 2, 3), np.uint8)), number, number, 1, info)
            yield Result(Source(Path(name), Path(name)), (640, 480), found, frame, number / rate)

    return make
