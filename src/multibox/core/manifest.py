"""What every model file says of itself, so that it needs nothing beside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Protocol, TypeVar

import msgspec
from msgspec import Meta, Struct
from safetensors import SafetensorError, safe_open

from multibox.core.errors import MultiboxError, first_line
from multibox.core.spec import MAX_SIDE, Fraction, ModelSpec, Side

T = TypeVar("T", bound="Stored")
FORMAT_VERSION = 3
METADATA_KEY = "multibox"
Cells = Annotated[int, Meta(ge=1, le=MAX_SIDE)]


class Stored(Protocol):
    """The header of a file. `from_metadata` brings one of an earlier format up to date."""

    @staticmethod
    def upgrade(content: dict[str, Any]) -> None:
        """Change the JSON of format 1, in place, to that of format 2."""


class TrainingRecord(Struct, frozen=True, kw_only=True):
    """How a model was trained. It names no path and no picture, since models are shared.

    Attributes:
        data: the name of the data set's folder, or several joined by `+`.
        background_pictures: how many pictures without objects were trained on besides.
        start: the weights that training began with.
        held_back: for each data set that had no validation split, a digest of the names of the
            pictures that were held back, and their number.
        epochs: how far the run had come.
        scores: on the validation pictures.
    """

    data: str
    train_pictures: int
    val_pictures: int
    background_pictures: int = 0
    start: str
    held_back: dict[str, int] = {}
    recipe: dict[str, Any] = {}
    epochs: float = 0
    seconds: float = 0
    scores: dict[str, float] = {}


def upgrade_record(record: dict[str, Any]) -> None:
    """Upgrade a training record of format 1, in which `held_back` is one digest or none."""
    digest = record.get("held_back")
    record["held_back"] = {digest: record["val_pictures"]} if digest else {}


class Manifest(Struct, frozen=True, kw_only=True):
    """A model file's description of itself, which it stores as JSON in its metadata.

    Attributes:
        maps: each feature map's width and height, branch after branch.
        other_sizes: further input sizes, for pictures of another shape than the model's own input.
        score_threshold: the score with the best F1 on validation data, or that given to `export`.
        class_thresholds: thresholds by class name, which go before `score_threshold`.
        raw: an ONNX graph that ends before NMS.
        thresholded: an ONNX graph that applies those thresholds, unless it is given others.
    """

    format_version: int = FORMAT_VERSION
    spec: ModelSpec
    maps: tuple[tuple[Cells, Cells], ...]
    parameters: int
    other_sizes: tuple[tuple[Side, Side], ...] = ()
    training: TrainingRecord | None = None
    score_threshold: Fraction | None = None
    class_thresholds: dict[str, Fraction] = {}
    raw: bool = False
    int8: bool = False
    thresholded: bool = False

    def __post_init__(self) -> None:
        if len(self.maps) != len(self.spec.levels()):
            raise ValueError("each map needs its default boxes")
        if not set(self.class_thresholds) <= set(self.spec.classes):
            raise ValueError("it has a threshold for a class that it lacks")

    @staticmethod
    def upgrade(content: dict[str, Any]) -> None:
        """Upgrade a manifest of format 1 in place. Only its training record differs."""
        if content.get("training"):
            upgrade_record(content["training"])

    @property
    def default_score(self) -> float:
        """The score threshold that applies unless the user gives another."""
        return 0.4 if self.score_threshold is None else self.score_threshold

    @property
    def default_boxes(self) -> int:
        """The number of default boxes on all feature maps together."""
        per_cell = (branch.priors.boxes_per_cell[level] for branch, level in self.spec.levels())
        cells = zip(self.maps, per_cell, strict=True)
        return sum(width * height * boxes for (width, height), boxes in cells)


class _Versioned(Struct):
    format_version: int


def to_metadata(content: Stored) -> dict[str, str]:
    """Encode a header as the metadata of a model file."""
    return {METADATA_KEY: msgspec.json.encode(content).decode()}


def from_metadata(metadata: dict[str, str] | None, kind: type[T], path: Path) -> T:
    """Decode a header from a file's metadata, and upgrade one of an earlier format."""
    if not metadata or METADATA_KEY not in metadata:
        raise MultiboxError(f"{path}: not a multibox model; it has no description of itself")
    try:
        text = metadata[METADATA_KEY]
        if (version := msgspec.json.decode(text, type=_Versioned).format_version) > FORMAT_VERSION:
            raise MultiboxError(f"{path}: its format, {version}, is newer. Upgrade multibox.")
        content = msgspec.json.decode(text)
        if version == 1:  # Format 3 only adds fields, whose defaults are what format 2 implied.
            kind.upgrade(content)
        return msgspec.convert(content | {"format_version": FORMAT_VERSION}, kind)
    except (msgspec.DecodeError, RecursionError, LookupError, TypeError, AttributeError) as error:
        raise MultiboxError(f"{path}: not a whole multibox model ({first_line(error)})") from error


@contextmanager
def open_safetensors(path: Path, framework: str) -> Iterator[Any]:
    """Open a safetensors file, and name it in the error if it is damaged."""
    try:
        with safe_open(path, framework) as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise MultiboxError(f"{path}: damaged model file ({first_line(error)})") from error
