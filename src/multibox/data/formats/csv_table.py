"""CSV with a row per box: under a header that names the columns, or RetinaNet's with none."""

import ast
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.core.files import from_spreadsheet_text, spreadsheet_text
from multibox.data.dataset import Dataset, Problem
from multibox.data.reading.inventory import FIRST_LOOK, Inventory
from multibox.data.reading.labels import (
    NO_BOX,
    NO_CLASS_LIST,
    ONLY_CLASS,
    Box,
    Corners,
    Labels,
    Record,
    around,
    flag,
    from_bbox,
    from_corner,
    number,
    score_of,
)
from multibox.data.reading.text import (
    NUMBER,
    PICTURE_SUFFIX,
    Row,
    read_start,
    read_text,
    short_number,
    table_rows,
)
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
    "bbox": "bbox bboxes boundingbox box boxes",
    "width": "imagewidth imgwidth",
    "height": "imageheight imgheight",
    "difficult": "difficult",
    "crowd": "crowd iscrowd isgroupof",
    "score": "confidence score conf probability prob",
    "split": "split subset set",
}
"""Each column's spellings, the most telling first, in lower case and with no punctuation."""

LAYOUTS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("xmin", "ymin", "w", "h"),
    ("cx", "cy", "w", "h"),
    ("bbox",),
)
TITLE_ROWS = 30
_X = r"\b(x[ _-]?(min|1|tl|c|cent(er|re))|left|cx|(bbox|min|cent(er|re))[ _-]?x)\b"
_Y = r"\b(y[ _-]?(min|1|tl|c|cent(er|re))|top|cy|(bbox|min|cent(er|re))[ _-]?y)\b"
_BBOX = r"\b(b?box(es)?|bounding[ _-]?box)\b"
_HEADER = rf"(?=.*{_X}).*{_Y}|(?=.*{_BBOX})(?=.*[,;\t|]).*(image|img|file|path|frame)"
SIGNATURES = dict.fromkeys((".csv", ".tsv"), rf"(?m)^(?!.*{PICTURE_SUFFIX})(?:{_HEADER})")
"""A line that names a box's columns. It names no picture, so it is no row of data."""
_GROUPED = re.compile(r"[1-9]\d?[.,]\d{3}")
_RETINANET_HEADER = ["filename", "xmin", "ymin", "xmax", "ymax", "class"]
_CORNER = rf'[ "]*+(?:{NUMBER}(?:(?=,\d++[;\t"]),\d++)?)?[ "]*+'
_PICTURE = rf'\A(?:sep=.\n)?[\s,;]*+.*?{PICTURE_SUFFIX}[ "]*+'
_ROW = rf'{_PICTURE}([,;\t])(?:{_CORNER}\1){{4}}(?:".*"|[^,;\t\n]*+)[,;\t]*+$'
"""RetinaNet's first row, with its delimiter as group 1."""
RETINANET_SIGNATURES = dict.fromkeys((".csv", ".txt"), f"(?m){_ROW}")
_CLASS_LIST = re.compile(r"(?:.+,\d++\s*+)++")


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read tables with a header. Open Images' class descriptions, if near, replace its codes."""
    lists = [file for file in inventory.others if re.search(r"class-desc.*\.csv$", file.name)]
    inventory.used.update(lists)
    names = {
        cells[0]: cells[1]
        for file in lists
        for _, cells in table_rows(read_text(file), ",", file)
        if len(cells) > 1
    }
    labels = Labels()
    numbered: list[Path] = []
    labels.read_each([f for f in files if f not in lists], partial(_read_file, labels, numbered))
    for box in (box for record in labels.records for box in record.boxes) if names else ():
        box.name = names.get(box.name, box.name)
    if numbered and all(box.name.isdecimal() for r in labels.records for box in r.boxes):
        labels.problems.append(Problem(numbered[0], NO_CLASS_LIST))
    # Tables also mark an empty picture by a word such as `none`, which is the class of no box.
    if boxless := [record for record in labels.records if record.boxless]:
        classes = {box.name for record in labels.records for box in record.boxes}
        labels.problems += [
            Problem(record.file, NO_BOX, f"{name} in {record.names[0]}")
            for record in boxless
            for name in record.boxless
            if name in classes
        ]
    return labels


def _read_file(labels: Labels, numbered: list[Path], file: Path) -> Iterable[Record]:
    text, lacking = read_text(file), ""
    for delimiter in ",;\t|":
        rows = table_rows(text, delimiter, file)
        for line, header in islice(rows, TITLE_ROWS):
            columns = _columns(header, file, line)
            # With a heading that is not understood, a table may well have classes under it.
            classless = "bbox" in columns or len(columns) == len(header) > 4
            if "file" in columns and ("class" in columns or classless):
                if "class" not in columns:
                    labels.notes.append(
                        f"{file} has no column called class or label, so every box is of the "
                        f"class {ONLY_CLASS!r}"
                    )
                elif re.fullmatch(r"(class|category).?id", header[columns["class"]], re.IGNORECASE):
                    numbered.append(file)
                records = _read_rows(labels, file, delimiter, header, rows)
                if not records and not labels.errors:
                    labels.problems.append(Problem(file, "labels no picture"))
                return records
            if not lacking and any(set(layout) <= set(columns) for layout in LAYOUTS):
                lacking = " or ".join(name for name in ("file", "class") if name not in columns)
    if lacking:
        raise MultiboxError(
            f"{file}: its header names the columns of a box, but none for the {lacking}. Add or "
            "rename columns, so that each row has a filename and a class."
        )
    raise MultiboxError(
        f"{file}: found no header with a file name and a class. Add a first row such as "
        "filename,class,xmin,ymin,xmax,ymax, in the order of your columns."
    )


def read_retinanet(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read rows of a picture, four corners and a class. `classes.csv` orders the classes."""
    labels = Labels()
    labels.read_each(files, partial(_read_headerless, labels))
    for file in inventory.unrecognised(".csv"):
        if "class" in file.name.lower() and _CLASS_LIST.fullmatch(read_start(file, FIRST_LOOK)):
            inventory.used.add(file)
            rows = [cells for _, cells in table_rows(read_text(file), ",", file)]
            labels.classes += [r[0] for r in sorted(rows, key=lambda r: (len(r[-1]), r[-1]))]
    return labels


def _read_headerless(labels: Labels, file: Path) -> list[Record]:
    first = re.match(_ROW, read_start(file, FIRST_LOOK), re.IGNORECASE | re.MULTILINE)
    if first is None:
        raise MultiboxError(f"{file}:1: expected a picture, xmin, ymin, xmax, ymax and a class")
    rows = table_rows(read_text(file), first[1], file)
    return _read_rows(
        labels, file, first[1], _RETINANET_HEADER, (r for r in rows if r[1][0] != "sep=")
    )


def _read_rows(
    labels: Labels, file: Path, delimiter: str, header: list[str], rows: Iterator[Row]
) -> list[Record]:
    """Make a record of each picture that the rows name. Faulty rows go to `labels`."""
    columns = _columns(header, file, 1)
    layout = next((keys for keys in LAYOUTS if set(keys) <= set(columns)), None)
    if layout is None:
        raise MultiboxError(
            f"{file}: the box columns are missing or ambiguous (x and y could be a corner or the "
            "centre). Name them xmin, ymin, xmax, ymax, or x_center, y_center, width, height."
        )
    numeric = [columns[key] for key in (*layout, "width", "height") if key in columns]
    records: dict[tuple[str, str], Record] = {}
    marks = _Marks(file, delimiter)

    def add_row(line: int, cells: list[str]) -> None:
        if any(cells[len(header) :]) or (len(cells) <= max(numeric) and any(cells[4:])):
            raise MultiboxError(f"{file}:{line}: {len(cells)} cells under {len(header)} headings")
        cells += [""] * (len(header) - len(cells))
        row = {key: from_spreadsheet_text(cells[index]) for key, index in columns.items()}
        marks.see([cells[index] for index in numeric if index != columns.get("bbox")], line)
        if not row["file"]:
            raise MultiboxError(f"{file}:{line}: the row names no picture")
        key = row["file"], row.get("split", "")
        if key not in records:
            width, height = (number(row.get(side), file, line, 0) for side in ("width", "height"))
            split = split_word(key[1]) or split_word(file.stem)
            records[key] = Record(file, key[:1], size=(width, height), split=split)
            records[key].size_assumed = "bbox" in layout and "{" not in row["bbox"]
        if any(row[key] for key in layout):
            boxes = _corners(layout, row, file, line)
            flags = flag(row.get("difficult")), flag(row.get("crowd"))
            name, score = row.get("class", ONLY_CLASS), score_of(row.get("score"))
            if "bbox" in layout and boxes and re.fullmatch(r"\[.*\]", name):
                raise MultiboxError(f"{file}:{line}: a list of classes. Give each box its own row.")
            records[key].boxes += [Box(name, xyxy, line, *flags, score=score) for xyxy in boxes]
        elif row.get("class"):
            records[key].boxless += (row["class"],)

    for line, cells in rows:
        try:
            if cells[: len(header)] != header:
                add_row(line, cells)
        except MultiboxError as error:
            labels.add_error(file, error)
    marks.check()
    values = [value for r in records.values() for box in r.boxes for value in box.corners]
    normalised = any(0 < value < 1 for value in values) and not any(value > 1.5 for value in values)
    for record in records.values():
        # Fractions in a bbox cell could be a corner or the centre, so repair refuses them.
        record.normalised = normalised and "bbox" not in layout
    return list(records.values())


def _corners(layout: Sequence[str], row: dict[str, str], file: Path, line: int) -> list[Corners]:
    if "bbox" in layout:
        return _bbox_cell(row["bbox"], file, line)
    a, b, c, d = (number(row[key], file, line) for key in layout)
    if "xmax" in layout:
        return [(a, b, c, d)]
    return [around(a, b, c, d) if "cx" in layout else from_corner(a, b, c, d)]


def _bbox_cell(cell: str, file: Path, line: int) -> list[Corners]:
    """Parse one box or a list of them, as Python or NumPy prints it."""
    try:
        if "{" in cell:
            value = ast.literal_eval(cell)
            return [from_bbox(box) for box in (value if isinstance(value, list) else [value])]
        return [from_bbox(box) for box in re.split(r"[\])]", cell) if box.strip("[(, \n")]
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise MultiboxError(
            f"{file}:{line}: the bbox {cell[:80]!r} is not [x, y, width, height]"
        ) from None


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


def _columns(cells: list[str], file: Path, line: int) -> dict[str, int]:
    words = [re.sub(r"\(.*\)|[^a-z0-9]", "", cell[:100].lower()) for cell in cells]
    columns = {}
    for key, spellings in HEADERS.items():
        if word := next((word for word in spellings.split() if word in words), None):
            if words.count(word) > 1 and "file" in columns:
                raise MultiboxError(f"{file}:{line}: two columns are called {word}")
            columns[key] = words.index(word)
    # A plain `width` is the picture's, unless the box has nothing else to give its size.
    for plain, own in (("width", "w"), ("height", "h")):
        if plain in words:
            sized = own in columns or "xmax" in columns or not {"xmin", "cx"} & set(columns)
            columns.setdefault(plain if sized else own, words.index(plain))
    return columns


def write(dataset: Dataset, out: Path) -> None:
    """Write `<split>_labels.csv`. A picture with no objects has one row with no box."""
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
