"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the picture."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from lxml import etree
from lxml.builder import E

from multibox.core.boxes import corner_scale, xyxy_to_xywh
from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.labels import (
    ONLY_CLASS,
    UNSURE,
    Box,
    Corners,
    Labels,
    Record,
    class_name,
    ellipse,
    enclose,
    floats,
)
from multibox.data.reading.text import PICTURE_SUFFIX, json_key, read_json
from multibox.data.splits import split_word

SIGNATURES = {".json": json_key("from_name", "original_width", "rectanglelabels", "polygonlabels")}
Json = dict[str, Any]


def read(files: Sequence[Path], inventory: Inventory) -> Labels:
    """Read what a person submitted, and pass over predictions, drafts and skipped tasks."""
    labels = Labels()
    labels.read_each(files, partial(_read_file, labels))
    return labels


def _read_file(labels: Labels, file: Path) -> Iterator[Record]:
    content, problems = read_json(file), labels.problems
    for task in content if isinstance(content, list) else [content]:
        if isinstance(task.get("task"), dict):  # Cloud storage keeps a file per annotation.
            task = {"data": task["task"]["data"], "annotations": [task]}
        name = _picture_name(task.get("data", task))
        if "data" in task:
            given = task.get("annotations") or task.get("completions") or []
            submitted = [one for one in given if not one.get("was_cancelled")]
            if not submitted:
                problems.append(Problem(file, "task with no submitted annotation, left out", name))
                labels.withheld.append(Record(file, (name,), split=split_word(file.stem)))
                continue
            if len(submitted) > 1:
                kind = "several annotations of one picture, the ground truth or else the last used"
                problems.append(Problem(file, kind, name))
            chosen = max(reversed(submitted), key=lambda one: bool(one.get("ground_truth")))
            regions = _regions(chosen["result"])
        else:
            lists = [value for value in task.values() if isinstance(value, list)]
            regions = [item for items in lists for item in items if isinstance(item, dict)]
        record = Record(file, (name,), normalised=True, split=split_word(file.stem))
        for region in filter(_is_drawn, regions):
            if corners := _corners(region):
                record.boxes.append(Box(_class_of(region), corners))
            else:
                kind = "keypoint or brush stroke, left out"
                problems.append(Problem(file, kind, f"{_class_of(region)} in {name}"))
                record.marked += (_class_of(region),)
        yield record


def _picture_name(data: Json) -> str:
    """Take the path from a task's URL, or from local storage's `/data/local-files/?d=a.jpg`."""
    texts = [value for value in data.values() if isinstance(value, str)]
    pictures = [text for text in texts if re.search(PICTURE_SUFFIX, text, re.IGNORECASE)]
    url = str(data["image"] if "image" in data or not pictures else pictures[0])
    path, _, local = url.partition("?d=")
    return unquote(local or path.partition("?")[0])


def _regions(results: Sequence[Json]) -> list[Json]:
    """Flatten results to regions as in JSON-MIN. A shape and its label may be two results."""
    regions: dict[object, Json] = {}
    for index, result in enumerate(results):
        value = result.get("value", {})
        region = regions.setdefault((result.get("id") or index, str(value.get("x"))), {})
        region |= {key: item for key, item in result.items() if key.startswith("original_")} | value
    return list(regions.values())


def _is_drawn(region: Json) -> bool:
    """Return whether a region is a shape, and not a choice or a text about the whole picture."""
    return not {"x", "points", "rle"}.isdisjoint(region)


def _class_of(region: Json) -> str:
    keys = [key for key in region if key.endswith("labels")] or region.keys() & {"choices"}
    for key in keys:
        return class_name(region[key][0]) if region[key] else ""
    return ONLY_CLASS


def _corners(region: Json) -> Corners | None:
    """Return a region's box as fractions. A rotation is worked out in pixels, which are square."""
    if "points" in region:
        return enclose([value / 100 for x, y in region["points"] for value in floats((x, y))])
    if "height" not in region and "radiusX" not in region:
        return None
    angle = math.radians(float(region.get("rotation") or 0))
    aspect = 1.0
    if angle:
        width, height = floats((region["original_width"], region["original_height"]))
        aspect = width / height if 1 <= width < 1e9 and 1 <= height < 1e9 else math.nan
    if "radiusX" in region:
        x, y, a, b = floats(region[key] for key in ("x", "y", "radiusX", "radiusY"))
        x0, y0, x1, y1 = ellipse(x * aspect, y, a * aspect, b, angle)
    else:
        # A rectangle turns clockwise about its top left corner.
        x, y, w, h = floats(region[key] for key in ("x", "y", "width", "height"))
        x, w, cos, sin = x * aspect, w * aspect, math.cos(angle), math.sin(angle)
        turned = [(x + u * cos - v * sin, y + u * sin + v * cos) for u in (0, w) for v in (0, h)]
        x0, y0, x1, y1 = enclose([value for point in turned for value in point])
    return x0 / aspect / 100, y0 / 100, x1 / aspect / 100, y1 / 100


def write(dataset: Dataset, out: Path) -> None:
    """Write `tasks.json` to import, and the labelling interface that its tasks refer to.

    Splits are told by the pictures' folders, so they survive an export from Label Studio.
    """
    tasks = []
    for split, samples in dataset.splits.items():
        for sample in samples:
            path = quote(sample.image.relative_to(out).as_posix())
            boxes = [{"result": list(_rectangles(sample, dataset.classes))}]
            key = "predictions" if split == UNSURE else "annotations"
            tasks.append({"data": {"image": f"/data/local-files/?d={path}"}, key: boxes})
    (out / "tasks.json").write_text(json.dumps(tasks, indent=2))
    names = (E.Label(value=name) for name in dataset.classes)
    view = E.View(
        E.Image(name="image", value="$image"),
        E.RectangleLabels(*names, name="label", toName="image"),
    )
    interface = etree.tostring(view, encoding="utf-8", pretty_print=True)
    (out / "labelling-interface.txt").write_bytes(interface)


def _rectangles(sample: Sample, classes: Sequence[str]) -> Iterator[Json]:
    percent = xyxy_to_xywh(100 * sample.xyxy / corner_scale(sample.size)).round(8).tolist()
    for row, box in enumerate(percent):
        if sample.crowd[row]:
            continue
        value = dict(zip(("x", "y", "width", "height"), box, strict=True))
        yield {
            "id": f"box{row}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": sample.size[0],
            "original_height": sample.size[1],
            "image_rotation": 0,
            "value": value | {"rotation": 0, "rectanglelabels": [classes[sample.class_id[row]]]},
        }
