"""Apple's Create ML: a JSON list of pictures, with each box's centre and size in pixels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import Box, Labels, Record, around, class_name, floats, score_of
from multibox.data.reading.text import json_key, read_json
from multibox.data.splits import split_word

_BOX = json_key("coordinates", value=r'\{\s*+"(?:x|y|width|height)"')
_NO_BOX = json_key("annotations?", value=r"\[\s*+\]")
_PICTURE = json_key("image", "imagefilename", "imageURL")
SIGNATURES = {".json": rf"{_BOX}|\A\s*+\[\s*+\{{\s*+{_PICTURE}[^\[{{]*?{_NO_BOX}"}


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read Create ML files, of which Roboflow writes one per split and labelImg one per picture."""
    labels = Labels()
    labels.read_each(files, _read_file)
    return labels


def _read_file(file: Path) -> Iterator[Record]:
    content = read_json(file)
    for item in content if isinstance(content, list) else [content]:
        name = str(item.get("imagefilename") or item.get("imageURL") or item["image"])
        # A file that is named after its picture, such as `test_1.json`, names no split.
        split = None if Path(name).stem == file.stem else split_word(file.stem)
        record = Record(file, (name,), split=split)
        for box in item["annotation" if "annotation" in item else "annotations"] or ():
            values = floats(box["coordinates"][key] for key in ("x", "y", "width", "height"))
            score = score_of(box.get("confidence"))
            record.boxes.append(Box(class_name(box["label"]), around(*values), score=score))
        yield record
