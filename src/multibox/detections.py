"""What a detector found in one picture."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from multibox.core.boxes import Bools, Floats, Ints, corner_scale
from multibox.core.nms import greedy_nms
from multibox.core.spec import Size

if TYPE_CHECKING:
    from PIL import Image

    from multibox.media.drawing.canvas import Canvas
    from multibox.media.images.pixels import PictureLike

Array = NDArray[Any]
A = TypeVar("A")


@dataclass(frozen=True, eq=False)
class Detection:
    """One row of `Detections`. `xyxy` is an array of four numbers."""

    xyxy: Floats
    confidence: float
    class_id: int
    class_name: str
    tracker_id: int | None = None


@dataclass(frozen=True, eq=False)
class Detections:
    """The `N` boxes that were found in one picture. The field names are supervision's.

    Attributes:
        xyxy: `[N, 4]`, in pixels of the upright picture.
        confidence: `[N]`, from 0 to 1.
        class_id: `[N]`, indices into `classes`.
        classes: every name that the detector knows.
        tracker_id: `[N]`, only after tracking: a number that an object keeps from frame to frame.
    """

    xyxy: Floats
    confidence: Floats
    class_id: Ints
    classes: tuple[str, ...]
    tracker_id: Ints | None = None

    def __post_init__(self) -> None:
        count = len(self.xyxy)
        shapes = (self.xyxy.shape, self.confidence.shape, self.class_id.shape)
        if shapes != ((count, 4), (count,), (count,)):
            raise ValueError(f"expected the shapes [N, 4], [N] and [N], got {shapes}")
        if self.tracker_id is not None and self.tracker_id.shape != (count,):
            raise ValueError(f"expected {count} tracker ids, got {self.tracker_id.shape}")

    @classmethod
    def empty(cls, classes: Sequence[str]) -> Self:
        """Return detections that hold no box."""
        none = np.zeros(0, np.float32)
        return cls(none.reshape(0, 4), none, np.zeros(0, np.int64), tuple(classes))

    @property
    def class_name(self) -> NDArray[np.str_]:
        """The name of each box's class, as `[N]`."""
        return np.array([self.classes[i] for i in self.class_id], dtype=np.str_)

    def __repr__(self) -> str:
        counts = Counter(self.class_name.tolist()).most_common()
        shown = ", ".join(f"{count} {name}" for name, count in counts[:8]) or "nothing"
        return f"<Detections: {shown}{', ...' if counts[8:] else ''}>"

    def __len__(self) -> int:
        return len(self.xyxy)

    @overload
    def __getitem__(self, keep: int | np.integer[Any]) -> Detection: ...
    @overload
    def __getitem__(self, keep: Bools | Ints | list[int] | slice) -> Self: ...
    def __getitem__(self, keep: Any) -> Detection | Self:
        """Select one `Detection` by its index, or several by a mask, indices or a slice."""
        xyxy, confidence, class_id = self.xyxy[keep], self.confidence[keep], self.class_id[keep]
        ids = None if self.tracker_id is None else self.tracker_id[keep]
        if class_id.ndim == 0:
            name, tracker_id = self.classes[class_id], None if ids is None else int(ids)
            return Detection(xyxy, float(confidence), int(class_id), name, tracker_id)
        return type(self)(xyxy, confidence, class_id, self.classes, ids)

    def __iter__(self) -> Iterator[Detection]:
        return (self[row] for row in range(len(self)))

    def draw(self, picture: "PictureLike") -> "Image.Image":
        """Return a new image of the picture, with these boxes and their labels drawn on it."""
        from PIL import Image

        from multibox.media.drawing.canvas import Canvas
        from multibox.media.images.pixels import to_pixels

        self.draw_on(Canvas(image := Image.fromarray(to_pixels(picture)[0])))
        return image

    def draw_on(self, canvas: "Canvas") -> None:
        """Draw the boxes, with the best box on top and a colour for each track."""
        from multibox.media.drawing import draw_boxes

        found = self[self.confidence.argsort()]
        names = [found.classes[i] for i in found.class_id]
        if found.tracker_id is None:
            draw_boxes(canvas, found.xyxy, found.class_id, names, found.confidence)
        else:
            names = [f"{name} #{i}" for name, i in zip(names, found.tracker_id, strict=True)]
            draw_boxes(canvas, found.xyxy, found.tracker_id, names)

    def to_records(self) -> list[dict[str, Any]]:
        """Return a dictionary for each box, ready to be written as JSON."""
        records: list[dict[str, Any]] = [
            {
                "class": self.classes[class_id],
                "confidence": round(confidence, 5),
                "xyxy": [round(value, 2) for value in box],
            }
            for box, confidence, class_id in zip(
                self.xyxy.tolist(), self.confidence.tolist(), self.class_id.tolist(), strict=True
            )
        ]
        if self.tracker_id is not None:
            for record, tracker_id in zip(records, self.tracker_id.tolist(), strict=True):
                record["tracker_id"] = tracker_id
        return records


def suppress(
    found: Detections, iou: float, *, across_classes: bool, cell: float = math.inf
) -> Detections:
    """Apply `greedy_nms` to finished detections."""
    groups = None if across_classes else found.class_id
    return found[greedy_nms(found.xyxy, found.confidence, iou, groups, cell=cell)]


class PaddedDetections(NamedTuple, Generic[A]):
    """What NMS keeps of a batch, as arrays or tensors: most confident first, then zeros.

    Attributes:
        boxes: `[batch, max_detections, 4]`, as fractions of the picture.
        scores: `[batch, max_detections]`.
        class_ids: `[batch, max_detections]`.
        counts: `[batch]`, how many of each picture's rows are real.
    """

    boxes: A
    scores: A
    class_ids: A
    counts: A

    def unpad(self, sizes: Sequence[Size], classes: tuple[str, ...]) -> list[Detections]:
        """Drop the padding of NumPy arrays, and scale the boxes to pictures of these sizes."""
        fields: tuple[Any, ...] = self
        return [
            Detections(
                boxes[:n] * np.array(corner_scale(size), np.float32), scores[:n], ids[:n], classes
            )
            for boxes, scores, ids, n, size in zip(*fields, sizes, strict=True)
        ]
