"""Label files as text, JSON, XML or table rows, and the pieces that signatures are made of."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import webencodings
from lxml import etree

from multibox.core.errors import MultiboxError
from multibox.core.files import parse_json, read_bytes
from multibox.media.images import PICTURE_SUFFIXES

NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?"
PICTURE_SUFFIX = rf"\.(?:{'|'.join(sorted(suffix[1:] for suffix in PICTURE_SUFFIXES))})\b"
FIRST_LINE = r"\A(?:\s|#.*+)*+"
"""Matches up to the first line that is neither blank nor a comment."""
Row = tuple[int, list[str]]
Element: TypeAlias = etree._Element


def json_key(*names: str, value: str = "") -> str:
    """Make a pattern for any of these JSON keys, with a value that starts as given."""
    return rf'"(?:{"|".join(names)})"\s*+:\s*+{value}'


def read_text(file: Path) -> str:
    """Read a file as UTF-8, or as UTF-16 where a byte-order mark says so."""
    try:
        return str(webencodings.decode(read_bytes(file), webencodings.UTF8, "strict")[0])
    except UnicodeDecodeError as error:
        raise MultiboxError(f"{file}: its encoding is not UTF-8. Save it as UTF-8.") from error


def read_start(file: Path, size: int) -> str:
    """Read the first `size` bytes as text with Unix line ends, however they are encoded."""
    try:
        with open(file, "rb") as opened:
            text: str = webencodings.decode(opened.read(size), webencodings.UTF8)[0]
    except OSError as error:
        raise MultiboxError(f"{file}: {error.strerror}") from error
    return text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def read_json(file: Path) -> Any:
    """Read and parse a JSON file."""
    return parse_json(read_text(file), file)


def parse_xml(file: Path) -> Element:
    """Return the root, with tags in lower case. Nothing is fetched, and no entity is expanded."""
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(read_bytes(file), parser)
    except etree.XMLSyntaxError as error:
        raise MultiboxError(f"{file}: broken XML ({error.msg[:200]})") from error
    for element in root.iter():
        if not isinstance(element.tag, str):
            raise MultiboxError(f"{file}: XML entities are refused. Write their text out in full.")
        if not element.tag.islower() or "}" in element.tag:
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def table_rows(text: str, delimiter: str, file: Path) -> Iterator[Row]:
    """Yield the line number and the trimmed cells of each CSV row that is not empty."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise MultiboxError(f"{file}:{reader.line_num}: broken CSV ({error})") from error


def short_number(value: float, digits: int = 3) -> str:
    """Format a number without trailing zeros, as `12` and not `12.000`."""
    return f"{value:.{digits}f}".rstrip("0").rstrip(".")
