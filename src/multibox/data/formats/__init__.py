"""The label formats, one module each. A file is of the first format whose signature it holds."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from multibox.data.dataset import Dataset
from multibox.data.formats import (
    camtrap,
    coco,
    createml,
    csv_table,
    cvat,
    hugging_face,
    kitti,
    label_studio,
    labelme,
    via,
    voc,
    yolo,
)
from multibox.data.formats.unsupported import UNSUPPORTED
from multibox.data.reading.inventory import Format
from multibox.data.reading.labels import UNSURE

FORMATS = {
    "voc": Format("PASCAL VOC", voc.SIGNATURES, voc.read, per_picture=".xml"),
    "coco": Format("COCO", coco.SIGNATURES, coco.read),
    **UNSUPPORTED,
    "cvat": Format("CVAT for images", cvat.SIGNATURES, cvat.read),
    "yolo": Format("YOLO", yolo.SIGNATURES, yolo.read, per_picture=".txt"),
    "labelme": Format("LabelMe", labelme.SIGNATURES, labelme.read, per_picture=".json"),
    "camtrap": Format("Camtrap DP", camtrap.SIGNATURES, camtrap.read, gives_way=True),
    "csv": Format("CSV", csv_table.SIGNATURES, csv_table.read, gives_way=True),
    "retinanet": Format(
        "RetinaNet CSV", csv_table.RETINANET_SIGNATURES, csv_table.read_retinanet, gives_way=True
    ),
    "kitti": Format("KITTI", kitti.SIGNATURES, kitti.read, per_picture=".txt", gives_way=True),
    "via": Format("VIA", via.SIGNATURES, via.read, gives_way=True),
    "label-studio": Format(
        "Label Studio", label_studio.SIGNATURES, label_studio.read, gives_way=True
    ),
    "createml": Format("Create ML", createml.SIGNATURES, createml.read, gives_way=True),
    "hugging-face": Format(
        "Hugging Face", hugging_face.SIGNATURES, hugging_face.read, gives_way=True
    ),
}
"""Run folders store these names. Rows of numbers are YOLO only if they are nothing else."""
READABLE = [name for name, row in FORMATS.items() if row.read]


class Writer(NamedTuple):
    """How a format is written.

    Attributes:
        write: makes the label files.
        pictures: where a split's pictures belong.
        proposals: where the pictures of the split `UNSURE` belong, if `write` takes that split.
    """

    write: Callable[[Dataset, Path], None]
    pictures: str
    proposals: str | None = None


WRITERS = {
    "voc": Writer(voc.write, "JPEGImages"),
    "coco": Writer(coco.write, "{split}"),
    "yolo": Writer(yolo.write, "images/{split}"),
    "csv": Writer(csv_table.write, "images"),
    "labelme": Writer(labelme.write, "{split}", UNSURE),
    # A project refers to its pictures by path, so they must not move when a threshold changes.
    "label-studio": Writer(label_studio.write, "images/{split}", "images/train"),
}
