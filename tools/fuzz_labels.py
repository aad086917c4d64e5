"""Fuzzes the label readers: python tools/fuzz_labels.py [SECONDS] [SEED]

Each input is a small valid data set with one file damaged. It must give sound boxes or a
`MultiboxError`, within the caps on time and memory. Any that does not is kept, and its folder is
printed. It needs Linux.
"""

import io
import json
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from multibox import MultiboxError, load_dataset
from multibox.data.reading import inventory

CPU_SECONDS_PER_INPUT = 2
MEMORY_BYTES = 2 << 30
SPLICES = [
    *(text.encode() for text in "- . , ; : \" ' < > / \\ [ ] { } [] {} & * # % 0 -1 1e999".split()),
    *(b"nan", b"null", b"true", b"..", b"", b" ", b"\t", b"\n", b"\r", b"\0", b"\xff", b"\xff\xfe"),
    *(b"9" * 400, b"9" * 5000, b"[" * 3000, b"1 " * 3000, b"\\ud800", b"%00", "²猫".encode()),
]
VALUES = [None, True, 0, -1, 1e308, 10**400, float("nan"), "", "x", "\0", "\ud800", [], {}, [[]]]
ROW = "0 0.3 0.5 0.4 0.5\n0 0.1 0.25 0.5 0.3 0.3 0.75\n"
BOX = "<xmin>11</xmin><ymin>21</ymin><xmax>50</xmax><ymax>60</ymax>"
RECT = {"x": 10, "y": 20, "width": 40, "height": 40}
REGION = RECT | {"rotation": 5, "rectanglelabels": ["cat"]}
SIZE = {"original_width": 100, "original_height": 80}
ELLIPSE = {"name": "ellipse", "cx": 30, "cy": 40, "rx": 9, "ry": 8, "theta": 1}
SEEDS: list[dict[str, Any]] = [
    {
        "a.xml": "<annotation><filename>a.jpg</filename><size><width>100</width><height>80</height>"
        f"</size><object><name>cat</name><bndbox>{BOX}</bndbox></object><object><name>dog</name>"
        "<robndbox><cx>30</cx><cy>40</cy><w>9</w><h>8</h><angle>1</angle></robndbox></object>"
        "<object><name>dog</name><polygon><x1>1</x1><y1>2</y1><x2>9</x2><y2>8</y2></polygon>"
        "</object></annotation>",
        "train.txt": "a\n",
    },
    {
        "l.xml": "<annotations><meta><labels><label><name>cat</name></label></labels></meta>"
        '<image name="a.jpg" width="100" height="80"><box label="cat" xtl="1" ytl="2" xbr="9" '
        'ybr="8" rotation="5"/><polygon label="cat" group_id="1" points="1,2;9,8;3,4"/>'
        '<ellipse label="cat" group_id="1" cx="30" cy="40" rx="9" ry="8"/></image></annotations>'
    },
    {
        "l.json": {
            "info": {"contributor": "x"},
            "images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}],
            "annotations": [
                {"image_id": 1, "category_id": 1, "area": 5, "iscrowd": 0, **shape}
                for shape in (
                    {"bbox": [10, 20, 40, 40], "attributes": {"rotation": 5}},
                    {"bbox": RECT},
                    {"segmentation": [[1, 2, 9, 8, 3, 4]]},
                )
            ],
            "categories": [{"id": 1, "name": "cat", "supercategory": "pet"}],
        }
    },
    {
        "a.json": {
            "imagePath": "a.jpg",
            "imageWidth": 100,
            "imageHeight": 80,
            "shapes": [
                {"label": "cat", "shape_type": kind, "group_id": 1, "points": [[9, 9], [20, 30]]}
                for kind in ("circle", "rectangle")
            ],
        }
    },
    {
        "l.json": [
            {
                "data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"},
                "annotations": [{"result": [{"id": "r", "value": REGION, **SIZE}]}],
            }
        ]
    },
    {"l.json": [{"image": "a.jpg", "label": [REGION | SIZE]}]},
    {"l.json": [{"image": "a.jpg", "annotations": [{"label": "cat", "coordinates": RECT}]}]},
    {
        "l.json": {
            "_via_attributes": {"region": {"kind": {"options": {"1": "cat"}}}},
            "_via_img_metadata": {
                "a": {
                    "filename": "a.jpg",
                    "regions": [{"shape_attributes": ELLIPSE, "region_attributes": {"kind": "1"}}],
                }
            },
        }
    },
    {
        "l.csv": "filename,region_shape_attributes,region_attributes\n"
        'a.jpg,"{""name"":""circle"",""cx"":9,""cy"":9,""r"":5}","{""kind"":""cat""}"\n'
    },
    {"m.jsonl": {"file_name": "a.jpg", "objects": {"bbox": [[1, 2, 9, 8]], "category": [0]}}},
    {"a.txt": "cat 0.0 0 -1.5 10 20 50 60 1.5 1.6 3.9 2.1 1.4 20.3 -1.1\n", "val.txt": "a\n"},
    {"l.csv": "a.jpg,10,20,50,60,cat\na.jpg,,,,,\n", "classes.csv": "cat,0\n"},
    {"l.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,80,cat,10,20,50,60\n"},
    {"l.csv": "image_id,bbox\na,\"[1, 2, 9, 8]\"\na,\"[{'x': 1, 'y': 2, 'w': 9, 'h': 8}]\"\n"},
    {"a.txt": ROW, "classes.txt": "cat\n", "train.txt": "a.jpg\n"},
    {"a.txt": "0 0.3 0.5 0.4 0.5 0.2 0.3 2\n", "data.yaml": "nc: 1\ntrain: [.]\n"},
    {
        "data.yaml": "path: .\ntrain: &t [v.txt]\nval: *t\nnc: 1\nnames:\n  0: cat\n",
        "a.txt": ROW,
        "v.txt": "./a.jpg\n",
    },
]


class TooSlow(BaseException):
    """No `except Exception` in the code under test may swallow it."""


def encode(content: Any) -> bytes:
    """Text as it is, and anything else as JSON."""
    return (content if isinstance(content, str) else json.dumps(content)).encode(errors="replace")


def damage_value(value: Any, rng: random.Random) -> Any:
    """A copy of some JSON with one value, at any depth, replaced or removed."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    copy = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = damage_value(value[key], rng)
    return copy


def damage_bytes(content: bytes, rng: random.Random) -> bytes:
    """One to three splices, each of which may replace a whole word or number."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice((0, 1, 2, 4, 30))
        if rng.random() < 0.5 and (words := list(re.finditer(rb"[\w.]+", content))):
            start, end = rng.choice(words).span()
        repeated = content[start:end] * rng.choice((2, 500))
        splice = rng.choice((rng.choice(SPLICES), rng.choice(SPLICES), rng.randbytes(1), repeated))
        content = content[:start] + splice[:100_000] + content[end:]
    return content


def write_input(folder: Path, jpeg: bytes, rng: random.Random) -> Path:
    """Fill the folder, and return the path to load. One input in ten is a damaged zip."""
    seed = rng.choice(SEEDS)
    files = {"a.jpg": jpeg} | {name: encode(content) for name, content in seed.items()}
    name, chance = rng.choice(list(seed)), rng.random()
    if chance < 0.1:
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, content in files.items():
                archive.writestr(zipfile.ZipInfo(member), content, zipfile.ZIP_DEFLATED)
        flipped = bytearray(packed.getvalue())
        for _ in range(rng.randint(1, 3)):
            flipped[-rng.randint(1, rng.choice((200, len(flipped))))] = rng.randrange(256)
        files, name = {"set.zip": bytes(flipped)}, "set.zip"
    elif chance < 0.7 and not isinstance(seed[name], str):
        files[name] = encode(damage_value(seed[name], rng))
    else:
        files[name] = damage_bytes(files[name], rng)
    folder.mkdir(parents=True)
    for member, content in files.items():
        (folder / member).write_bytes(content)
    return folder / name if name == "set.zip" or rng.random() < 0.2 else folder


def outcome(path: Path) -> str:
    """Raises whatever else loading does."""
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_INPUT)
    try:
        dataset = load_dataset(path)
    except MultiboxError:
        return "refused"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    for sample in dataset.samples:
        low, high = sample.xyxy[:, :2], sample.xyxy[:, 2:]
        assert ((low >= 0) & (low < high) & (high <= sample.size)).all(), "an unsound box"
    return "loaded"


def confine(scratch: Path) -> None:
    """Set the caps, and keep a damaged path in a YAML file from leading out of `scratch`."""

    def stop(*_: object) -> None:
        raise TooSlow

    def walk_inside(root: Path, walk: Any = inventory.walk) -> Iterator[Path]:
        return walk(root) if root.resolve().is_relative_to(scratch) else iter(())

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, stop)
    warnings.simplefilter("error", RuntimeWarning)
    inventory.walk = walk_inside
    os.environ["MULTIBOX_CACHE"] = str(scratch / "cache")


def main(seconds: float = 600, seed: float = 0) -> int:
    """The exit status is 1 if any input failed."""
    rng, jpeg, counts = random.Random(seed), io.BytesIO(), Counter[str]()
    Image.new("RGB", (100, 80)).save(jpeg, "jpeg")
    home = Path(tempfile.mkdtemp(prefix="fuzz-labels-")).resolve()
    scratch, seen = home / "scratch", set()
    confine(scratch)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        path = write_input(scratch / "a" / "b" / "data", jpeg.getvalue(), rng)
        try:
            counts[outcome(path)] += 1
        except (Exception, TooSlow) as error:
            counts["failed"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            place = [
                frame for frame in frames if "multibox" in frame.filename or frame is frames[0]
            ]
            if (key := (type(error), place[-1].filename, place[-1].lineno)) not in seen:
                seen.add(key)
                kept = shutil.copytree(scratch / "a" / "b" / "data", home / str(len(seen)))
                print(f"{kept}: {error!r:.150} at {key[1]}:{key[2]}", flush=True)
        shutil.rmtree(scratch)
    print(f"{counts.total():,} inputs: {dict(counts)}")
    if not seen:
        home.rmdir()
    return int(bool(seen))


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
