"""What every model file says of itself, so that it needs nothing beside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from safetensors import SafetensorError, safe_open

from multibox.core.errors import MultiboxError, first_line
from multibox.core.spec import ModelSpec, Size

T = TypeVar("T")
FORMAT_VERSION = 1
METADATA_KEY = "multibox"


class TrainingRecord(Struct, frozen=True, kw_only=True):
    """How a model came to be. It names no path and no picture, since models get passed around.

    Attributes:
        data: the name of the data set's folder.
        start: the weights that training began with.
        held_back: a digest of the validation pictures' names, where they were held back.
        epochs: how far the run had come.
        scores: on the validation pictures.
    """

    data: str
    train_pictures: int
    val_pictures: int
    start: str
    held_back: str | None = None
    recipe: dict[str, Any] = {}
    epochs: float = 0
    seconds: float = 0
    scores: dict[str, float] = {}


class Manifest(Struct, frozen=True, kw_only=True):
    """Stored as JSON in the metadata of safetensors and ONNX files.

    Attributes:
        maps: each feature map's width and height.
        score_threshold: the score with the best F1 on validation data.
        raw: an ONNX graph that ends before NMS.
    """

    format_version: int = FORMAT_VERSION
    spec: ModelSpec
    maps: tuple[Size, ...]
    parameters: int
    training: TrainingRecord | None = None
    score_threshold: float | None = None
    raw: bool = False
    int8: bool = False

    @property
    def default_score(self) -> float:
        """The least confidence that is reported unless the user says otherwise."""
        return self.score_threshold or 0.4

    @property
    def default_boxes(self) -> int:
        """Over all maps."""
        cells = zip(self.maps, self.spec.priors.boxes_per_cell, strict=True)
        return sum(width * height * boxes for (width, height), boxes in cells)


class _Versioned(Struct):
    format_version: int


def to_metadata(content: Struct) -> dict[str, str]:
    """For a file's header."""
    return {METADATA_KEY: msgspec.json.encode(content).decode()}


def from_metadata(metadata: dict[str, str] | None, kind: type[T], path: Path) -> T:
    """The inverse of `to_metadata`."""
    if not metadata or METADATA_KEY not in metadata:
        raise MultiboxError(f"{path}: not a multibox model; it has no description of itself")
    try:
        text = metadata[METADATA_KEY]
        if (version := msgspec.json.decode(text, type=_Versioned).format_version) > FORMAT_VERSION:
            raise MultiboxError(f"{path}: its format, {version}, is newer. Upgrade multibox.")
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise MultiboxError(f"{path}: not a whole multibox model ({first_line(error)})") from error


@contextmanager
def open_safetensors(path: Path, framework: str) -> Iterator[Any]:
    """`safe_open`, with a message that names a damaged file."""
    try:
        with safe_open(path, framework) as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise MultiboxError(f"{path}: damaged model file ({first_line(error)})") from error
