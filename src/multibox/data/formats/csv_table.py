"""CSV with a row per box, Open Images included. Columns are found by their header."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.core.files import from_spreadsheet_text, read_text, spreadsheet_text
from multibox.data.dataset import Dataset
from multibox.data.formats.common import class_list, coco_only, starts_with, with_suffix
from multibox.data.raw import Box, Corners, Labels, Record, around, flag, number, short_number
from multibox.data.splits import split_word

HEADERS = {
    "file": "filename file imagename imagepath imagefile filepath path image img imageid frame",
    "class": "class classname labelname label category categoryname name classid categoryid",
    "xmin": "xmin x1 left xtl bboxx minx",
    "ymin": "ymin y1 top ytl bboxy miny",
    "xmax": "xmax x2 right xbr maxx",
    "ymax": "ymax y2 bottom ybr maxy",
    "cx": "xcenter xcentre centerx centrex cx xc",
    "cy": "ycenter ycentre centery centrey cy yc",
    "w": "bboxwidth boxwidth bboxw w",
    "h": "bboxheight boxheight bboxh h",
    "width": "imagewidth imgwidth",
    "height": "imageheight imgheight",
    "difficult": "difficult",
    "crowd": "crowd iscrowd isgroupof",
    "split": "split subset set",
}
"""Each column's spellings, the most telling first, in lower case and with no punctuation."""

LAYOUTS = (("xmin", "ymin", "xmax", "ymax"), ("xmin", "ymin", "w", "h"), ("cx", "cy", "w", "h"))
TITLE_ROWS = 30
Row = tuple[int, list[str]]
_GROUPED = re.compile(r"[1-9]\d?[.,]\d{3}")


def find(files: Sequence[Path]) -> list[Path]:
    """Tables that name a box's columns. One that stands alone is tried in any case."""
    tables = with_suffix(files, ".csv", ".tsv")
    box = rb"\b(x[ _-]?(min|1|tl|cent(er|re))|left|bbox[ _-]?x|cx|min[ _-]?x|cent(er|re)[ _-]?x)\b"
    return [file for file in tables if starts_with(file, box)] or (
        tables if len(tables) == 1 else []
    )


def read(files: Sequence[Path], nearby: Sequence[Path]) -> Labels:
    """Where Open Images' list of class descriptions lies near, its names replace the codes."""
    names = {
        cells[0]: cells[1]
        for file in with_suffix(nearby, ".csv")
        if "class-descriptions" in file.name
        for _, cells in _rows(read_text(file), ",", file)
        if len(cells) > 1
    }
    labels = Labels()
    labels.read_each(files, lambda file: _read_file(file, names))
    return labels


def _read_file(file: Path, names: dict[str, str]) -> Iterable[Record]:
    text = read_text(file)
    delimiter, rows, header, columns = _find_header(text, file)
    layout = next((keys for keys in LAYOUTS if set(keys) <= set(columns)), None)
    if layout is None:
        raise MultiboxError(
            f"{file}: the box columns are missing or ambiguous (x and y could be a corner or the "
            "centre). Name them xmin, ymin, xmax, ymax, or x_center, y_center, width, height."
        )
    numeric = [columns[key] for key in (*layout, "width", "height") if key in columns]
    records: dict[tuple[str, str], Record] = {}
    marks = _Marks(file, delimiter)
    for line, cells in rows:
        if cells[: len(header)] == header:
            continue
        if any(cells[len(header) :]) or (len(cells) <= max(numeric) and any(cells[4:])):
            raise MultiboxError(f"{file}:{line}: {len(cells)} cells under {len(header)} headings")
        cells += [""] * (len(header) - len(cells))
        row = {key: from_spreadsheet_text(cells[index]) for key, index in columns.items()}
        marks.see([cells[index] for index in numeric], line)
        if not row["file"]:
            raise MultiboxError(f"{file}:{line}: the row names no picture")
        key = row["file"], row.get("split", "")
        if key not in records:
            width, height = (number(row.get(side), file, line, 0) for side in ("width", "height"))
            split = split_word(key[1]) or split_word(file.stem)
            records[key] = Record(file, key[:1], size=(width, height), split=split)
        if any(row[key] for key in layout):
            corners = _corners(layout, *(number(row[key], file, line) for key in layout))
            flags = flag(row.get("difficult")), flag(row.get("crowd"))
            name = names.get(row["class"], row["class"])
            records[key].boxes.append(Box(name, corners, line, *flags))
    marks.check()
    values = [value for r in records.values() for box in r.boxes for value in box.corners]
    normalised = any(0 < value < 1 for value in values) and not any(value > 1.5 for value in values)
    for record in records.values():
        record.normalised = normalised
    return records.values()


def _corners(layout: Sequence[str], a: float, b: float, c: float, d: float) -> Corners:
    if "xmax" in layout:
        return a, b, c, d
    return around(a, b, c, d) if "cx" in layout else (a, b, a + c, b + d)


class _Marks:
    """Refuses a table in which `1,024` could be a thousand or a little over one."""

    def __init__(self, file: Path, delimiter: str) -> None:
        self._file = file
        self._doubtful: dict[str, tuple[int, str]] = {}
        self._decimal: set[str] = set()
        self._usual = "," if delimiter == ";" else "."

    def see(self, cells: list[str], line: int) -> None:
        for cell in cells:
            if mark := "," if "," in cell else "." if "." in cell else None:
                if _GROUPED.fullmatch(cell):
                    self._doubtful.setdefault(mark, (line, cell))
                else:
                    self._decimal.add(mark)

    def check(self) -> None:
        for mark, (line, cell) in self._doubtful.items():
            if mark not in (self._decimal or {self._usual}):
                raise MultiboxError(
                    f"{self._file}:{line}: {cell} is ambiguous. Save numbers with no thousands "
                    "separator."
                )


def _find_header(text: str, file: Path) -> tuple[str, Iterator[Row], list[str], dict[str, int]]:
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter, file)
        for line, cells in islice(rows, TITLE_ROWS):
            columns = _columns(cells, file, line)
            if {"file", "class"} <= set(columns):
                return delimiter, rows, cells, columns
    raise MultiboxError(
        f"{file}: found no header with a file name and a class. Add a first row such as "
        "filename,class,xmin,ymin,xmax,ymax, in the order of your columns."
    )


def _columns(cells: list[str], file: Path, line: int) -> dict[str, int]:
    words = [re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower()) for cell in cells]
    columns = {}
    for key, spellings in HEADERS.items():
        if word := next((word for word in spellings.split() if word in words), None):
            if words.count(word) > 1 and "file" in columns:
                raise MultiboxError(f"{file}:{line}: two columns are called {word}")
            columns[key] = words.index(word)
    # A plain `width` is the picture's, unless the box has nothing else to give its size.
    for plain, own in (("width", "w"), ("height", "h")):
        if plain in words:
            sized = own in columns or "xmax" in columns
            columns.setdefault(plain if sized else own, words.index(plain))
    return columns


def _rows(text: str, delimiter: str, file: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise MultiboxError(f"{file}:{reader.line_num}: broken CSV ({error})") from error


def write(dataset: Dataset, out: Path) -> None:
    """`<split>_labels.csv`. A picture with no objects has one row with no box."""
    for split, samples in dataset.splits.items():
        with (out / f"{split}_labels.csv").open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file)
            table.writerow(
                ["filename", "width", "height", "class", *LAYOUTS[0], "difficult", "crowd"]
            )
            for s in samples:
                picture = [spreadsheet_text(s.name), *s.size]
                rows = [
                    [spreadsheet_text(dataset.classes[i]), *map(short_number, box), int(d), int(c)]
                    for i, box, d, c in zip(s.class_id, s.xyxy, s.difficult, s.crowd, strict=True)
                ]
                table.writerows([*picture, *row] for row in rows or [[""] * 7])


def cannot_hold(dataset: Dataset) -> dict[str, int]:
    """What is lost, with counts."""
    return class_list(dataset) | coco_only(dataset)
