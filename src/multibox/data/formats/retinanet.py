"""Keras RetinaNet's CSV: no header, and a picture, four corners and a class on each row."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.data.formats.csv_table import read_rows
from multibox.data.inventory import FIRST_LOOK, Inventory
from multibox.data.labels import Labels, Record
from multibox.data.text import NUMBER, PICTURE_SUFFIX, read_start, read_text, table_rows

HEADER = ["filename", "xmin", "ymin", "xmax", "ymax", "class"]
_CORNER = rf'[ "]*+(?:{NUMBER}(?:(?=,\d++[;\t"]),\d++)?)?[ "]*+'
_PICTURE = rf'\A(?:sep=.\n)?[\s,;]*+.*?{PICTURE_SUFFIX}[ "]*+'
_ROW = rf'{_PICTURE}([,;\t])(?:{_CORNER}\1){{4}}(?:".*"|[^,;\t\n]*+)[,;\t]*+$'
"""The first row, with its delimiter as group 1."""
SIGNATURES = dict.fromkeys((".csv", ".txt"), f"(?m){_ROW}")
_CLASS_LIST = re.compile(r"(?:.+,\d++\s*+)++")


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """A row with a picture and five empty cells is background. `classes.csv` gives the order."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels))
    for file in inventory.unrecognised(".csv"):
        if "class" in file.name.lower() and _CLASS_LIST.fullmatch(read_start(file, FIRST_LOOK)):
            inventory.used.add(file)
            rows = [cells for _, cells in table_rows(read_text(file), ",", file)]
            labels.classes += [r[0] for r in sorted(rows, key=lambda r: (len(r[-1]), r[-1]))]
    return labels


def _read_file(labels: Labels, file: Path) -> list[Record]:
    first = re.match(_ROW, read_start(file, FIRST_LOOK), re.IGNORECASE | re.MULTILINE)
    if first is None:
        raise MultiboxError(f"{file}:1: expected a picture, xmin, ymin, xmax, ymax and a class")
    rows = table_rows(read_text(file), first[1], file)
    return read_rows(labels, file, first[1], HEADER, (r for r in rows if r[1][0] != "sep="))
