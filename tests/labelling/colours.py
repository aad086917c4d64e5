"""Photos of coloured boxes, and a model that finds them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from multibox.detections import Detections

LEFT, RIGHT = (10, 20, 40, 60), (60, 10, 90, 50)


def photo(name, *objects, **options):
    """Each object is a box, a channel and a score, which becomes its brightness."""
    image = Image.new("RGB", (100, 80), (0, 0, sum(name.encode()) % 256))
    for (x0, y0, x1, y1), channel, score in objects:
        colour = tuple(round(255 * score) * (channel == i) for i in range(3))
        ImageDraw.Draw(image).rectangle((x0, y0, x1 - 1, y1 - 1), colour)
    path = Path("photos", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


class ColourFinder:
    """Stands in for the model: class 0 is whatever is red, and class 1 whatever is green."""

    def __init__(self):
        self.calls, self.before_call = 0, lambda: None

    def __call__(self, picture, score):
        self.before_call()
        self.calls += 1
        channels = picture.image.split()[:2]
        rows = [
            (*c.getbbox(), c.getextrema()[1] / 255, i)
            for i, c in enumerate(channels)
            if c.getbbox()
        ]
        table = np.array(rows, float).reshape(-1, 6)
        return Detections(table[:, :4], table[:, 4], table[:, 5].astype(int), ("red", "green"))
