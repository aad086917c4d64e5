"""A run folder's note of where its data came from, so that later commands need not be told."""

import json
from pathlib import Path

import msgspec

from multibox.core.errors import MultiboxError
from multibox.core.files import parse_json, read_text, write_atomically
from multibox.data.dataset import Dataset
from multibox.data.load import load_dataset

FILE_NAME = "data.json"


class Origin(msgspec.Struct):
    """The arguments of `load_dataset`, and the names of the pictures that validated the run."""

    data: str
    images: str | None
    format: str
    validation: list[str]


def record_origin(dataset: Dataset, run: Path) -> None:
    """`dataset` must have a validation split."""
    origin = Origin(
        str(dataset.source.resolve()),
        str(dataset.images.resolve()) if dataset.images else None,
        dataset.format,
        [sample.name for sample in dataset.splits["val"]],
    )
    write_atomically(run / FILE_NAME, json.dumps(msgspec.to_builtins(origin), indent=1).encode())


def load_origin(run: Path) -> Dataset | None:
    """The data that a run was trained on, if `run` is a run folder."""
    file = run / FILE_NAME
    if not file.is_file():
        return None
    try:
        origin = msgspec.convert(parse_json(read_text(file), file), Origin)
    except msgspec.ValidationError as error:
        raise MultiboxError(f"{file}: damaged ({error})") from error
    return load_dataset(origin.data, origin.images, format=origin.format)
