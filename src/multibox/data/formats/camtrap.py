"""Camtrap DP: `observations.csv` has boxes as fractions, and `media.csv` names their pictures."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.data.dataset import Problem
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import NO_BOX, Box, Labels, Record, from_corner, number
from multibox.data.reading.text import read_text, table_rows

SIGNATURES = {".csv": r"\A(?=.*\bobservationID\b).*\bmediaID\b"}
BOX_COLUMNS = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read the observations of single pictures. Those of a whole event have no box."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels))
    package = ("media.csv", "deployments.csv", "datapackage.json")
    inventory.used.update(file.with_name(name) for file in files for name in package)
    return labels


def _read_file(labels: Labels, file: Path) -> Iterator[Record]:
    if not (media := file.with_name("media.csv")).is_file():
        raise MultiboxError(f"{file}: Camtrap DP names its pictures in {media}, which is missing")
    names = {row["mediaID"]: (row["filePath"], row.get("fileName", "")) for _, row in _rows(media)}
    records: dict[str, Record] = {}
    incomplete = set()
    for line, row in _rows(file):
        if not (key := row["mediaID"]) or row.get("observationLevel") == "event":
            continue
        if key not in names:
            raise MultiboxError(f"{file}:{line}: Camtrap DP's {media.name} lacks the mediaID {key}")
        record = records.setdefault(key, Record(file, names[key], normalised=True))
        name = row.get("scientificName") or row["observationType"]
        if any(cells := [row.get(column) for column in BOX_COLUMNS]):
            corners = from_corner(*(number(cell, file, line) for cell in cells))
            record.boxes.append(Box(name, corners, line))
        elif row["observationType"] != "blank":
            labels.problems.append(Problem(file, NO_BOX, f"{name} in {record.names[0]}", line))
            incomplete.add(key)
    if not any(record.boxes for record in records.values()):
        raise MultiboxError(f"{file}: these Camtrap DP observations have no boxes to learn from")
    yield from (record for key, record in records.items() if key not in incomplete)


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    text = read_text(file)
    rows = table_rows(text, max(",;\t", key=text.partition("\n")[0].count), file)
    _, header = next(rows, (0, []))
    return ((line, dict(zip(header, cells, strict=False))) for line, cells in rows)
