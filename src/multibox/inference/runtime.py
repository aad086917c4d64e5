"""What every runtime takes and gives."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from multibox.core.boxes import Floats, Ints, Pixels
from multibox.core.detections import Detections
from multibox.core.manifest import Manifest
from multibox.core.spec import Size


class Padded(NamedTuple):
    """Each picture's best `counts` boxes, as fractions of it and most confident first."""

    boxes: Floats
    scores: Floats
    class_ids: Ints
    counts: Ints

    def unpad(self, sizes: Sequence[Size], classes: tuple[str, ...]) -> list[Detections]:
        """In the pixels of pictures with these sizes."""
        return [
            Detections(boxes[:n] * np.array(size * 2, np.float32), scores[:n], ids[:n], classes)
            for boxes, scores, ids, n, size in zip(*self, sizes, strict=True)
        ]


class Runtime(Protocol):
    """Runs one model, with decoding and NMS. `batch` is the number of pictures that suits it."""

    name: str
    manifest: Manifest
    batch: int

    def run(self, pixels: Pixels, min_score: float) -> Padded:
        """From RGB `[batch, height, width, 3]` at the model's input size."""
