"""What several formats need: a look at a file's start, safe XML, and a count of losses."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from multibox.core.errors import MultiboxError, first_line
from multibox.core.files import read_bytes
from multibox.data.dataset import Dataset

Element: TypeAlias = etree._Element


def with_suffix(files: Iterable[Path], *suffixes: str) -> list[Path]:
    """In any letter case."""
    return [file for file in files if file.name.lower().endswith(suffixes)]


def starts_with(file: Path, pattern: bytes) -> bool:
    """Whether the pattern is in the first 16 kB. NULs are skipped, so that UTF-16 matches too."""
    try:
        with file.open("rb") as opened:
            head = opened.read(1 << 14).replace(b"\0", b"")
    except OSError as error:
        raise MultiboxError(f"{file}: {error.strerror}") from error
    return re.search(pattern, head, re.IGNORECASE) is not None


def parse_xml(file: Path) -> Element:
    """The root, with tags in lower case. Nothing is fetched, and no entity is expanded."""
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(read_bytes(file), parser)
    except etree.XMLSyntaxError as error:
        raise MultiboxError(f"{file}: broken XML ({first_line(error)})") from error
    for element in root.iter():
        if not isinstance(element.tag, str):
            raise MultiboxError(f"{file}: XML entities are refused. Write their text out in full.")
        if not element.tag.islower() or "}" in element.tag:
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def coco_only(dataset: Dataset) -> dict[str, int]:
    """What every format but COCO loses, with counts."""
    return {"COCO's ids and areas, for classes": len(dataset.class_source_ids)}


def class_list(dataset: Dataset) -> dict[str, int]:
    """What a format with no list of classes loses, with counts."""
    used = {int(i) for sample in dataset.samples for i in sample.class_id}
    names = [name for i, name in enumerate(dataset.classes) if i in used]
    return {
        "classes that have no boxes": len(dataset.classes) - len(used),
        "the order of classes": len(names) if names != sorted(names, key=str.casefold) else 0,
    }
