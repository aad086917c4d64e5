"""Which label files are read, in which formats, and what becomes of the files that are left.

Nothing is lost in silence: what no label accounts for is background, or is reported.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from multibox.core.errors import MultiboxError, first_line, shell_words
from multibox.data.dataset import Problem
from multibox.data.formats import FORMATS, READABLE, yolo
from multibox.data.reading.grouping import listed_pictures
from multibox.data.reading.inventory import Inventory, is_blank, lying_under, suffix_of
from multibox.data.reading.labels import Labels, Record
from multibox.data.reading.pairing import fold, pair, stem_of
from multibox.data.reading.text import read_json

DARKNET_ENTRIES = (".data", ".names", ".txt")
"""Naming such a file means the data set around it."""
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
LABEL_SUFFIXES = (".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv")
_MASK_FOLDER = re.compile(r"segmentation(class|object).*|(.*[-_])?masks?", re.IGNORECASE)
_PROSE = re.compile(r"(readme|licen[sc]e|notes|requirements)\b", re.IGNORECASE)


def means_whole_folder(source: Path) -> bool:
    """Return whether the user asks for all that a folder holds, and not for one file's labels."""
    return (
        source.is_dir() or source.name == "datapackage.json" or suffix_of(source) in DARKNET_ENTRIES
    )


def read_labels(
    source: Path, inventory: Inventory, format: str | None, keep_errors: bool
) -> tuple[dict[str, Labels], list[Problem]]:
    """Return paired labels by the name of their format, and reports on those left unread.

    Formats that label different pictures are all read. Two that label the same picture are an
    error, unless one of them gives way. With `keep_errors`, what cannot be read stays in each
    format's `errors` and is not raised.
    """
    found = _find(source, inventory, format)
    parts: dict[str, Labels] = {}
    unread: list[Problem] = []
    owner: dict[Path | str, str] = {}
    for name in sorted(found, key=lambda name: FORMATS[name].gives_way):
        row, files = FORMATS[name], found[name]
        inventory.used.update(files)
        if row.read is None:
            unread += [_not_read(file, name) for file in files]
            continue
        try:
            labels = row.read(files, inventory)
            labels.unpaired = pair(labels, inventory.pictures)
            if name == "yolo" and any(record.picture for record in labels.records):
                # Rows that no picture will get, such as a model's saved predictions, do no harm.
                unused = {record.file for record in labels.records if not record.picture}
                labels.errors = [error for error in labels.errors if error.file not in unused]
            if not keep_errors or (row.gives_way and parts):
                labels.raise_errors()
        except MultiboxError as error:
            if not (row.gives_way and parts):
                raise
            unread += [Problem(f, "unreadable labels, not read", first_line(error)) for f in files]
            continue
        pictures = [r.picture or fold(stem_of(r.names[0])) for r in labels.records]
        rival = next((owner[p] for p in pictures if p in owner), None) if owner else None
        if rival and not row.gives_way:
            raise MultiboxError(
                f"{source} holds labels of the same pictures in several formats: {rival}, {name}. "
                "Name one with --format, or name its own folder or file."
            )
        if rival:
            detail = f"its pictures have {rival} labels; --format {name} reads this instead"
            unread += [
                Problem(file, "labels in a second format, not read", detail) for file in files
            ]
        elif not pictures and not labels.errors and len(found) > 1:
            unread += [Problem(file, "labels no picture") for file in files]
        else:
            parts[name] = labels
            owner |= dict.fromkeys(pictures, name)
    return parts, unread


def read_predictions(source: Path) -> Labels:
    """Read another tool's scored detections, from a file or a folder in a label format.

    The records are neither paired with pictures nor repaired.
    """
    inventory = Inventory(source, None, FORMATS)
    found = _find(source, inventory, None)
    (name, read), *others = [(name, read) for name in found if (read := FORMATS[name].read)]
    if others:
        raise MultiboxError(
            f"{source} holds boxes in several formats: {name}, {others[0][0]}. Name the file or "
            "the folder of one."
        )
    labels = (yolo.read_predictions if name == "yolo" else read)(found[name], inventory)
    labels.raise_errors()
    return labels


def _not_read(file: Path, format: str | None) -> Problem:
    """Make the report on a file that may hold labels, and that no reader took."""
    if format is None:
        return Problem(file, "in no known label format, not read")
    return Problem(file, f"{FORMATS[format].title} labels, not read", FORMATS[format].advice)


def _find(source: Path, inventory: Inventory, format: str | None) -> dict[str, list[Path]]:
    """Return the files of each format, and raise unless at least one format can be read."""
    wanted = format.split("+") if format else list(FORMATS)
    if format is not None and not set(wanted) <= set(READABLE):
        raise MultiboxError(f"unknown format {format!r}. Choose from: {', '.join(READABLE)}.")
    if means_whole_folder(source):
        candidates = inventory.others
        present = set(map(inventory.format_of, candidates))
        found = {name: inventory.label_files(name) for name in FORMATS if name in present}
        if not format and source.is_file():
            wanted = [name for name in found if ".txt" in FORMATS[name].signatures] or wanted
    else:
        candidates, name = [source], inventory.format_of(source)
        found = {name: candidates} if name else {}

    chosen = {name: files for name, files in found.items() if name in wanted}
    if any(FORMATS[name].read for name in chosen):
        for name in (name for name in found if name not in chosen):
            inventory.set_aside(found[name], f"in the {FORMATS[name].title} format")
        return chosen
    for name, files in chosen.items():
        row = FORMATS[name]
        raise MultiboxError(
            f"{files[0]}: these are {row.title} labels, not read here. {row.advice}"
        )
    # With no signature to go by, a reader can still say best what a file lacks.
    for name in wanted if format else ["csv"]:
        files = [file for file in candidates if suffix_of(file) in FORMATS[name].signatures]
        if len(files) == 1 and not (found and means_whole_folder(source)):
            return {name: files}
    if inventory.unreadable:
        raise MultiboxError(f"{source}: found no labels.\n{inventory.unreadable[0]}")
    readable = [name for name in wanted if name in READABLE]
    raise _no_labels(source, candidates, readable, bool(inventory.pictures))


def _no_labels(
    source: Path, candidates: Sequence[Path], names: Sequence[str], has_pictures: bool
) -> MultiboxError:
    for file in candidates:
        if suffix_of(file) in ARCHIVES:
            cure = "Name it" if suffix_of(file) == ".zip" else "Unpack it and name the folder"
            return MultiboxError(
                f"{source}: found no labels, but {file.name} may hold some. {cure}."
            )
    documents = [file for file in candidates if suffix_of(file) == ".json" and file.is_file()]
    if len(documents) == 1:
        read_json(documents[0])  # If it is broken, that is the likelier cause.
    suffixes = {suffix for name in names for suffix in FORMATS[name].signatures}
    unknown = next((file for file in candidates if suffix_of(file) in suffixes), None)
    looked_for = ", ".join(FORMATS[name].title for name in names)
    cure = "Name the folder or the file that holds the labels."
    if unknown:
        cure = f"The content of {unknown} is none of these. Export your labels in one of them."
    elif has_pictures:
        folder = shell_words(source)
        cure = (
            f"If they lie elsewhere, name them and add --images {folder}. To draft labels from "
            f'words, run: multibox label {folder} --classes "cat,dog"'
        )
    return MultiboxError(f"{source}: found no labels. Looked for {looked_for}.\n{cure}")


def add_background(parts: Collection[Labels], inventory: Inventory) -> list[Path]:
    """Add and return the pictures with no label file, in a format where that means no objects.

    They are those in a split's folder or list, or in a folder with labelled pictures. A picture
    that some unread or unpaired file is named after may have objects, so it is no background.
    Nor is any picture, if a folder cannot be read, since its labels may lie there.
    """
    added: list[Path] = []
    for labels in (p for p in parts if p.unlabelled_is_background and not inventory.unreadable):
        own = {record.picture for record in labels.records if record.picture}
        taken = {record.picture for part in parts for record in part.records}
        paired = {record.file for record in labels.records if record.picture}
        loose = [f for f in inventory.others if suffix_of(f) == ".txt" and f not in paired]
        doubtful = {fold(file.stem) for file in loose if not is_blank(file)}
        rest = [p for p in inventory.pictures if p not in taken and fold(p.stem) not in doubtful]
        if not own or not rest:
            continue
        folders = [folder for folder, _ in labels.split_folders]
        members = {picture for group in lying_under(folders, rest) for picture in group}
        members.update(picture for _, picture in listed_pictures(labels, inventory.pictures, []))
        homes = {os.path.dirname(picture) for picture in own}
        background = [p for p in rest if p in members or os.path.dirname(p) in homes]
        labels.records += [Record(p, (p.name,), picture=p) for p in background]
        added += background
        if background:
            labels.notes.append(
                f"{len(background):,} pictures have no label file and are background, such as "
                f"{background[0]}"
            )
        contents = zip(lying_under(folders, background), lying_under(folders, own), strict=True)
        labels.problems += [
            Problem(folder, "no picture in this folder has a label file, so all are background")
            for folder, (unlabelled, labelled) in zip(folders, contents, strict=True)
            if unlabelled and not labelled
        ]
    return added


def report_leftovers(labels: Labels, inventory: Inventory, whole: bool) -> None:
    """Report each picture without labels, and each unused file that may hold labels.

    Where one label file was named, and not the `whole` folder, the pictures of other files are no
    fault, so they are only counted.
    """
    paired = {record.picture for record in labels.records if record.picture}
    rest = [picture for picture in inventory.pictures if picture not in paired]
    if labels.withheld:  # Their reader has reported them already.
        pair(Labels(labels.withheld), rest)
        reported = {record.picture for record in labels.withheld}
        rest = [picture for picture in rest if picture not in reported]
    if rest:
        homes = {os.path.dirname(picture) for picture in paired}
        [inside] = map(set, lying_under([inventory.images or inventory.root], rest))
        stems = {picture.stem for picture in paired}
        rest = [p for p in rest if p in inside or os.path.dirname(p) in homes]
        masks = {p for p in rest if p.stem in stems and _MASK_FOLDER.fullmatch(p.parent.name)}
        inventory.set_aside(sorted(masks), "segmentation masks")
        rest = [picture for picture in rest if picture not in masks]
    if not whole:
        folders = [folder for folder, _ in labels.split_folders]
        meant = {picture for group in lying_under(folders, rest) for picture in group}
        others = [picture for picture in rest if picture not in meant]
        inventory.set_aside(others, "pictures that the named file does not label")
        rest = [picture for picture in rest if picture in meant]
    labels.problems += _unread_files(labels, inventory, rest, whole)
    labels.problems += [Problem(picture, "picture with no labels, left out") for picture in rest]


def _unread_files(
    labels: Labels, inventory: Inventory, unlabelled: Sequence[Path], whole: bool
) -> Iterator[Problem]:
    """Report unused files that are named after an unlabelled picture, or look like labels."""
    files = {record.file for record in labels.records}
    suffixes, folders = set(map(suffix_of, files)), set(map(os.path.dirname, files))
    stems = {fold(picture.stem) for picture in unlabelled}
    for file in inventory.others:
        if file in inventory.used or (suffix := suffix_of(file)) not in LABEL_SUFFIXES:
            continue
        if suffix == ".txt":
            among_labels = suffix in suffixes and os.path.dirname(file) in folders
            likely = among_labels and not _PROSE.match(file.name) and not is_blank(file)
        else:
            likely = bool(unlabelled) or suffix in suffixes
        if (whole and likely) or fold(file.stem) in stems:
            yield _not_read(file, inventory.format_of(file))
