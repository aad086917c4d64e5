"""VGG Image Annotator 1 and 2: its project file, and its JSON and CSV exports."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from multibox.core.errors import MultiboxError
from multibox.data.dataset import Problem
from multibox.data.reading.inventory import Inventory, suffix_of
from multibox.data.reading.labels import (
    NO_AREA,
    ONLY_CLASS,
    Box,
    Corners,
    Labels,
    Record,
    class_name,
    ellipse,
    enclose,
    floats,
    from_bbox,
)
from multibox.data.reading.text import json_key, read_json, read_text, table_rows
from multibox.data.splits import split_word

SHAPE_COLUMN = "region_shape_attributes"
SIGNATURES = {
    ".json": json_key("shape_attributes", "file_attributes", "_via_settings", "_via_img_metadata"),
    ".csv": SHAPE_COLUMN,
}
CLASS_ATTRIBUTES = ("class", "label", "category", "name", "names", "type", "object")
"""Users name a region's attributes themselves. Among several, the first of these is the class."""
Json = dict[str, Any]


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read each rectangle, polygon, circle and ellipse as the box that encloses it."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels.problems))
    return labels


def _read_file(problems: list[Problem], file: Path) -> Iterator[Record]:
    content = _from_csv(file) if suffix_of(file) == ".csv" else read_json(file)
    project = content if "_via_img_metadata" in content else {"_via_img_metadata": content}
    pictures = [(p["filename"], _items(p["regions"])) for p in _items(project["_via_img_metadata"])]
    key = _class_attribute([region for _, regions in pictures for region in regions], file)
    options = project.get("_via_attributes", {}).get("region", {}).get(key, {}).get("options", {})
    for picture, regions in pictures:
        record = Record(file, (str(picture),), split=split_word(file.stem))
        for region in regions:
            value = region.get("region_attributes", {}).get(key) if key else ONLY_CLASS
            # A checkbox gives an object with the names that are ticked.
            ticked = [k for k, on in value.items() if on] if isinstance(value, dict) else [value]
            if len(ticked) > 1:
                raise MultiboxError(f"{file}: a region of {picture} has several classes. Keep one.")
            name = class_name(ticked[0] if ticked else None)
            if name.isdecimal():
                name = class_name(options.get(name) or name)
            if corners := _corners(region["shape_attributes"]):
                record.boxes.append(Box(name, corners))
            else:
                problems.append(Problem(file, NO_AREA, f"{name} in {picture}"))
                record.marked += (name,)
        yield record


def _items(collection: Json | list[Json]) -> list[Json]:
    """List a collection, which is an object in version 1 and a list in version 2."""
    return list(collection.values() if isinstance(collection, dict) else collection)


def _from_csv(file: Path) -> Json:
    """Read the rows of a CSV export, and lay them out as the JSON export."""
    text = read_text(file)
    delimiter = text.lower().partition(SHAPE_COLUMN)[0].rstrip('" ')[-1:]
    rows = table_rows(text, delimiter if delimiter in {";", "\t"} else ",", file)
    headers = ([cell.lstrip("#").lower() for cell in cells] for _, cells in rows)
    header = next((cells for cells in headers if SHAPE_COLUMN in cells), [])
    pictures: Json = {}
    for line, cells in rows:
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise MultiboxError(f"{file}:{line}: {len(cells)} cells under {len(header)} headings")
        row = dict(zip(header, cells, strict=False))
        name = row["filename"]
        picture = pictures.setdefault(name, {"filename": name, "regions": []})
        try:
            shape, attributes = json.loads(row[SHAPE_COLUMN]), json.loads(row["region_attributes"])
        except (ValueError, RecursionError) as error:
            raise MultiboxError(f"{file}:{line}: a region's cell is not JSON") from error
        if shape:
            picture["regions"].append({"shape_attributes": shape, "region_attributes": attributes})
    return pictures


def _class_attribute(regions: Sequence[Json], file: Path) -> str | None:
    """Find the attribute that holds the class, or `None` if the regions have none."""
    filled = (item for region in regions for item in region.get("region_attributes", {}).items())
    keys = {key.lower(): key for key, value in filled if value or value == 0}
    known = [keys[key] for key in CLASS_ATTRIBUTES if key in keys]
    if not known and len(keys) > 1:
        raise MultiboxError(
            f"{file}: any of the region attributes {', '.join(sorted(keys.values())[:5])} could "
            "be the class. Rename the right one to class."
        )
    return next(iter(known or keys.values()), None)


def _corners(shape: Json) -> Corners | None:
    match kind := shape["name"].strip().lower():
        case "rect":
            return from_bbox(shape)
        case "circle":
            return ellipse(*floats(shape[key] for key in ("cx", "cy", "r", "r")))
        case "ellipse":
            x, y, a, b = floats(shape[key] for key in ("cx", "cy", "rx", "ry"))
            return ellipse(x, y, a, b, float(shape.get("theta") or 0))
        case "polygon":
            points = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
            return enclose(floats(value for point in points for value in point))
        case "point" | "polyline":
            return None
    raise ValueError(f"{kind!r} is none of VIA's shapes")
