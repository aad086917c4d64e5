"""The rule that nothing is lost in silence: what no label accounts for is used or reported here."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from multibox.data.dataset import Problem
from multibox.data.grouping import listed_pictures
from multibox.data.inventory import Inventory, is_blank, lying_under, suffix_of
from multibox.data.labels import Labels, Record
from multibox.data.pairing import fold, pair
from multibox.data.reading import not_read

LABEL_SUFFIXES = (".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv")
_MASK_FOLDER = re.compile(r"segmentation(class|object).*|(.*[-_])?masks?", re.IGNORECASE)
_PROSE = re.compile(r"(readme|licen[sc]e|notes|requirements)\b", re.IGNORECASE)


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
    """Unused files that are named after an unlabelled picture, or look like the label files."""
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
            yield not_read(file, inventory.format_of(file))
