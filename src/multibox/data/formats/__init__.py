"""The label formats, one module each, in the order in which they are tried."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from multibox.data.dataset import Dataset
from multibox.data.formats import coco, csv_table, cvat, labelme, voc, yolo
from multibox.data.raw import Labels


class Reader(NamedTuple):
    """`find` picks its label files. `read` takes those, and all the files around them."""

    looks_for: str
    find: Callable[[Sequence[Path]], list[Path]]
    read: Callable[[Sequence[Path], Sequence[Path]], Labels]


class Writer(NamedTuple):
    """`write` makes the label files. `pictures` is where a split's pictures belong."""

    write: Callable[[Dataset, Path], None]
    pictures: str
    cannot_hold: Callable[[Dataset], dict[str, int]]


READERS = {
    "voc": Reader("PASCAL VOC (.xml with <annotation>)", voc.find, voc.read),
    "coco": Reader("COCO (.json with images and annotations)", coco.find, coco.read),
    "yolo": Reader("YOLO or Darknet (a .yaml with names, or .txt rows)", yolo.find, yolo.read),
    "labelme": Reader("LabelMe (.json with shapes)", labelme.find, labelme.read),
    "cvat": Reader("CVAT for images (.xml with <annotations>)", cvat.find, cvat.read),
    "csv": Reader(
        "CSV (a header with a file name, a class and a box)", csv_table.find, csv_table.read
    ),
}

WRITERS = {
    "voc": Writer(voc.write, "JPEGImages", voc.cannot_hold),
    "coco": Writer(coco.write, "{split}", lambda dataset: {}),
    "yolo": Writer(yolo.write, "images/{split}", yolo.cannot_hold),
    "csv": Writer(csv_table.write, "images", csv_table.cannot_hold),
}
