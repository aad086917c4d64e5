"""XML that is safe to parse, for the formats that use it."""

from pathlib import Path
from typing import TypeAlias

from lxml import etree

from multibox.core.errors import MultiboxError
from multibox.core.files import read_bytes

Element: TypeAlias = etree._Element


def parse_xml(file: Path) -> Element:
    """The root, with tags in lower case. Nothing is fetched, and no entity is expanded."""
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
