"""One picture's LabelMe file in a draft: its boxes, who made them, and whether they are confirmed.

Whatever else LabelMe or its user has put in the file is kept when the boxes change.
"""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from multibox.core.errors import MultiboxError, first_line
from multibox.core.spec import Size
from multibox.data.formats import labelme
from multibox.data.formats.labelme import CONFIRMED, DOUBT, Json
from multibox.data.reading.labels import READ_ERRORS, UNSURE, class_name, score_of
from multibox.data.reading.text import read_json

State = Literal["new", "unsure", "model", "confirmed", "empty"]
"""Pictures that are `new` or `unsure` are not trained on. `empty` is confirmed, with no boxes."""
CONFIRMED_STATES = ("confirmed", "empty")


class DraftBox(Struct):
    """A label or a doubt.

    Attributes:
        label: the name of its class.
        xyxy: its corners, in pixels of the upright picture.
        score: the model's score, or `None` if a person drew it.
        doubt: whether it is a region that training takes for neither object nor background.
        shape: the shape that it was read from, if that holds more than this, such as a polygon.
    """

    label: str
    xyxy: tuple[float, float, float, float]
    score: float | None = None
    doubt: bool = False
    shape: Json | None = None


class LabelFile:
    """The content of a LabelMe file."""

    def __init__(self, document: Json) -> None:
        self.document = document
        is_open = labelme.has_flag(document, UNSURE) or labelme.is_model_labelled(document)
        self.boxes = []
        for shape in document["shapes"]:
            if corners := labelme.corners_of(shape):
                if not all(map(math.isfinite, corners)):
                    raise ValueError("a point lacks a number")
                # To confirm a picture in LabelMe is to accept all the boxes that it shows.
                doubt = labelme.has_flag(shape, DOUBT) and (
                    is_open or labelme.has_flag(shape, "crowd")
                )
                score = score_of(shape.get("score"))
                known = score if 0 <= score <= 1 else None
                box = DraftBox(class_name(shape["label"]).strip(), corners, known, doubt)
                box.shape = None if shape == _shape(box, confirmed=not is_open) else shape
                self.boxes.append(box)
        self.size = int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0)
        self.state: State = "confirmed" if self.boxes else "empty"
        if is_open:
            self.state = "unsure" if labelme.has_flag(document, UNSURE) else "model"

    @classmethod
    def new(cls, picture: str, size: Size, labeller: str | None = None) -> "LabelFile":
        """Make one with no boxes, for the picture of this file name."""
        document = labelme.document(picture, size, [], {UNSURE: True})
        return cls(document | ({"labeller": labeller} if labeller else {}))

    @classmethod
    def read(cls, file: Path) -> "LabelFile":
        """Read a file, or say in one line why that cannot be done."""
        try:
            return cls(read_json(file))
        except MultiboxError:
            raise
        except READ_ERRORS as error:
            raise MultiboxError(f"{file}: not a LabelMe file ({first_line(error)})") from error

    @property
    def labeller(self) -> str | None:
        """The name of the model that proposed the boxes, if one did."""
        return str(name) if (name := self.document.get("labeller")) else None

    def with_boxes(self, boxes: Sequence[DraftBox], state: State) -> "LabelFile":
        """Return the same with other boxes and another state. Points and lines stay."""
        confirmed = state in CONFIRMED_STATES
        written = [_shape(box, confirmed) for box in boxes]
        others = [shape for shape in self.document["shapes"] if not labelme.corners_of(shape)]
        flags = _flags_without(self.document, UNSURE, CONFIRMED)
        flags |= {UNSURE: True} if state == "unsure" else {CONFIRMED: confirmed}
        return LabelFile(self.document | {"flags": flags, "shapes": written + others})

    def encoded(self) -> bytes:
        """Return the bytes of the file."""
        return json.dumps(self.document, indent=2).encode()


def _shape(box: DraftBox, confirmed: bool) -> Json:
    """A polygon or a circle stays one, unless its box has moved."""
    rectangle, kept, in_place = labelme.rectangle(box.label, box.xyxy), box.shape or {}, False
    if kept:
        with suppress(*READ_ERRORS):
            in_place = labelme.corners_of(kept) == tuple(box.xyxy)
    changed = ["label"] if in_place else ["label", "points", "shape_type"]
    shape = rectangle | kept | {key: rectangle[key] for key in changed}
    flags = _flags_without(kept, DOUBT, *(["crowd"] if labelme.has_flag(kept, DOUBT) else []))
    if box.doubt:
        flags |= {DOUBT: True, "crowd": True} if confirmed else {DOUBT: True}
    shape.pop("score", None)
    return shape | {"flags": flags} | ({} if box.score is None else {"score": round(box.score, 4)})


def _flags_without(item: Json, *names: str) -> dict[str, Any]:
    flags = item.get("flags")
    return {k: v for k, v in flags.items() if k not in names} if isinstance(flags, dict) else {}
