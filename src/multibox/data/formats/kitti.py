"""KITTI: one text file per picture, with a class name and 14 or 15 numbers on each row."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from multibox.data.dataset import BROKEN, Problem
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import Box, Labels, Record, number
from multibox.data.reading.text import FIRST_LINE, NUMBER, read_text
from multibox.data.splits import role_of

_VALUE = rf"{NUMBER}(?:,\d++)?"
_ROW = rf"((?:[^\W\d]\S*+[ \t]++){{1,5}})((?:{_VALUE}[ \t]++){{13,14}}{_VALUE})[ \t]*+$"
DONT_CARE = "dontcare"
SIGNATURES = {".txt": f"(?m){FIRST_LINE}{_ROW}"}


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read each row's box, which is the four numbers after truncation, occlusion and angle."""
    lists = inventory.take_split_lists()
    if any("testing" in picture.parts[-3:] for picture in inventory.pictures):
        # KITTI's unlabelled test pictures have the same names as its training pictures.
        inventory.set_aside([f for f, name in lists if role_of(name) == "test"], "no test labels")
        lists = [(file, name) for file, name in lists if role_of(name) != "test"]
    labels = Labels(split_lists=lists)
    labels.read_each(files, partial(_read_file, labels))
    _name_regions(labels.records)
    return labels


def _name_regions(records: Sequence[Record]) -> None:
    """A crowd needs a class, so `DontCare` gets the commonest. Training leaves it out for all."""
    uses = Counter(box.name for record in records for box in record.boxes if not box.crowd)
    for record in records:
        record.boxes = [box for box in record.boxes if uses or not box.crowd]
        for box in (box for box in record.boxes if box.crowd):
            [(box.name, _)] = uses.most_common(1)


def _read_file(labels: Labels, file: Path) -> Iterator[Record]:
    # `label_2` belongs to the camera whose pictures are in `image_2`.
    camera = re.fullmatch(r"label(_\d+)", file.parent.name)
    record = Record(file, (f"image{camera[1]}/{file.stem}" if camera else file.stem,))
    for line, text in enumerate(read_text(file).splitlines(), 1):
        if not text.strip() or text.lstrip().startswith("#"):
            continue
        if not (row := re.match(_ROW, text.strip(), re.IGNORECASE)):
            cause = "expected KITTI's class name and 14 or 15 numbers"
            labels.errors.append(Problem(file, BROKEN, cause, line))
            continue
        name = row[1].strip()
        values = [number(cell, file, line) for cell in row[2].split()]
        x0, y0, x1, y1 = values[3:7]
        score = values[14] if len(values) > 14 else math.nan
        crowd = name.lower() == DONT_CARE
        record.boxes.append(Box(name, (x0, y0, x1, y1), line, crowd=crowd, score=score))
    yield record
