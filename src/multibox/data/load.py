"""`load_dataset`: recognise the format, read it, find the pictures, and mend what can be mended."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.memory import without_collection
from multibox.data.dataset import Dataset, Problem
from multibox.data.formats import FORMATS
from multibox.data.join import join_datasets
from multibox.data.provenance import with_provenance
from multibox.data.reading.archive import unpacked
from multibox.data.reading.grouping import group
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import Labels
from multibox.data.reading.repair import build_samples, measure, merge_classes, report_deep
from multibox.data.reading.selection import (
    add_background,
    means_whole_folder,
    read_labels,
    report_leftovers,
)

Data = Dataset | StrPath | Sequence[Dataset | StrPath]


def load_dataset(
    data: StrPath | Sequence[StrPath],
    images: StrPath | None = None,
    *,
    format: str | None = None,
    keep_missing: bool = False,
) -> Dataset:
    """Read labelled pictures. No file is changed.

    Every picture and label file under a folder is either used, or named in the result's `problems`
    or `notes`.

    Args:
        data: a folder, a zip or a label file, or a list of them to join by class name.
        images: a folder or a zip of pictures that lie elsewhere.
        format: a name such as `voc`, `coco` or `yolo`, where a folder has several formats.
        keep_missing: keep labels whose picture is absent, if they state its size. That also
            happens where there are no pictures at all. Such a data set can score a results file.

    Raises:
        MultiboxError: the labels cannot be read without guessing.
    """
    return as_dataset(data, images, format=format, keep_missing=keep_missing)


def as_dataset(
    data: Data,
    images: StrPath | None = None,
    *,
    format: str | None = None,
    keep_missing: bool = False,
    keep_errors: bool = False,
) -> Dataset:
    """Load whichever of `data` are paths, as `load_dataset` does, and join all the data sets.

    With `keep_errors`, labels that cannot be read become problems of the kind `BROKEN`.
    """
    several = [data] if isinstance(data, Dataset | str | os.PathLike) else data
    return join_datasets(
        [
            one
            if isinstance(one, Dataset)
            else _load(Path(one), images, format, keep_missing, keep_errors)
            for one in several
        ]
    )


@without_collection()
def _load(
    source: Path, images: StrPath | None, format: str | None, keep_missing: bool, keep_errors: bool
) -> Dataset:
    for path in (source, Path(images or source)):
        if not path.exists():
            raise MultiboxError(f"{path}: no such file or folder")
    start, picture_folder = unpacked(source), Path(images) if images else None
    root = start if start.is_dir() else start.parent
    inventory = Inventory(root, picture_folder and unpacked(picture_folder), FORMATS)
    parts, unread = read_labels(start, inventory, format, keep_errors)
    assumed_empty = add_background(parts.values(), inventory)

    labels = _merged(parts.values())
    records = [record for record in labels.records if record.picture or keep_missing]
    if labels.records and not any(record.picture for record in records):
        records = labels.records
        cure = f"none is called {records[0].names[0]}; " if inventory.pictures else ""
        labels.problems.append(
            Problem(source, "no pictures found", f"{cure}name their folder with --images")
        )
    else:
        labels.problems += labels.unpaired
    labels.problems += [*labels.errors, *unread, *inventory.unreadable]
    report_leftovers(labels, inventory, means_whole_folder(start))

    classes, class_index = merge_classes(labels)
    headers = dict(measure(records, labels.problems))
    labels.problems += report_deep(headers)
    samples = build_samples(headers, class_index, labels.problems) if headers else {}
    samples = with_provenance(samples, classes, start)
    splits, split_notes = group(parts.values(), samples, root, labels.problems)
    if not splits and not labels.errors:
        firsts: dict[str, Problem] = {}
        for problem in labels.problems:
            firsts.setdefault(problem.kind, problem)
        causes = "".join(f"\n{problem}" for problem in list(firsts.values())[:3])
        raise MultiboxError(f"{source}: no usable labelled pictures.{causes}")
    ids = {
        classes[class_index[name]]: number
        for name, number in reversed(labels.class_source_ids.items())
        if class_index[name] >= 0
    }
    notes = [*labels.notes, *inventory.notes, *split_notes]
    if start != source:
        notes.insert(0, f"unpacked into {start}")
    return Dataset(
        source, "+".join(parts), classes, splits, labels.problems, notes, ids, picture_folder,
        named_format=format, assumed_empty=assumed_empty,
    )  # fmt: skip


def _merged(parts: Collection[Labels]) -> Labels:
    """Merge the labels of all formats."""
    return Labels(
        records=[record for part in parts for record in part.records],
        classes=[name for part in parts for name in part.classes],
        class_source_ids={k: v for part in parts for k, v in part.class_source_ids.items()},
        problems=[problem for part in parts for problem in part.problems],
        errors=[error for part in parts for error in part.errors],
        unpaired=[problem for part in parts for problem in part.unpaired],
        withheld=[record for part in parts for record in part.withheld],
        split_folders=[entry for part in parts for entry in part.split_folders],
        notes=[note for part in parts for note in part.notes],
    )
