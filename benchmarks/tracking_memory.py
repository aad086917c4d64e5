"""The memory of the tracking and counting stages over an hour of made-up detections.

python benchmarks/tracking_memory.py [FRAMES_PER_SECOND]
"""

import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import psutil

from multibox import Detections
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.inference.tracking.counting import Counting
from multibox.inference.tracking.tracker import Tracking, TrackScores
from multibox.media.video import Frame, VideoInfo
from multibox.media.video.pixels import FramePicture


def walkers(rate):
    """Every three seconds someone sets out to cross in six. One box in ten is missed."""
    rng, source = np.random.default_rng(0), Source(Path("hour.mp4"), Path("hour.mp4"))
    video = VideoInfo(None, Fraction(1, rate), Fraction(rate), None, live=False)
    for number in range(3600 * rate):
        x = (number / rate + np.array([0, 3])) % 6 * 100
        boxes = np.column_stack([x, [50, 250], x + 40, [200, 400]]) + rng.normal(0, 1, (2, 4))
        found = Detections(boxes, np.full(2, 0.9), np.zeros(2, int), ("person",))
        frame = Frame(FramePicture(np.ones((48, 64, 3), np.uint8)), number, number, 1, video)
        yield Result(source, (640, 480), found[rng.random(2) > 0.1], frame, number / rate)


if __name__ == "__main__":
    rate = int(sys.argv[1]) if sys.argv[1:] else 30
    counting = Counting([(320, 0, 320, 480)], [(100, 0, 500, 0, 500, 480, 100, 480)])
    for result in counting(Tracking([TrackScores(0.1, 0.3, 0.5)])(walkers(rate))):
        if (result.frame.number + 1) % (600 * rate) == 0:
            megabytes = psutil.Process().memory_info().rss / 1e6
            crossings = result.counts.crossings["line 1"]
            print(f"{result.seconds / 60:3.0f} min {megabytes:7.1f} MB  {crossings}", flush=True)
