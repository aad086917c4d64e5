import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import supervision
import yaml
from helpers import boxes_of, exif, picture, snapshot, voc_xml, write
from PIL import Image
from pycocotools.coco import COCO

from multibox import Dataset, check, load_dataset, save_dataset
from multibox.data.dataset import Sample
from multibox.data.formats import WRITERS

NAMES = [
    "cat",
    "猫",
    "<b>",
    "=1+1",
    "../x",
    "no",
    "007",
    "a, b; c",
    "'-quoted",
    'say "hi"',
    "a: b # c",
]


def random_dataset(seed, names=NAMES):
    rng, splits = np.random.default_rng(seed), {}
    classes = [str(name) for name in rng.permutation(names)[: rng.integers(1, len(names))]]
    for split in ("train", "val", "test")[: rng.integers(1, 4)]:
        splits[split] = []
        for index, name in enumerate(
            [
                "a/1.jpg",
                "b/1.jpg",
                "a/1.png",
                "=my 猫.v2.jpg",
                "train.jpg",
                "README.jpg",
                "x.webp.jpg",
            ]
        ):
            size, count = tuple(rng.integers(40, 200, 2).tolist()), rng.integers(index == 0, 5)
            low = rng.uniform(0, 0.5, (count, 2)) * size
            xyxy = np.hstack([low, low + rng.uniform(0.1, 0.5, (count, 2)) * size])
            ids = rng.integers(0, len(classes), count)
            made = Sample.from_boxes(picture(f"source/{split}/{name}", size), name, size, xyxy, ids)
            made.difficult[:] = rng.random(count) < 0.3
            splits[split].append(made)
    return Dataset(Path("source"), "made up", classes, splits)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("format", WRITERS)
def test_any_data_set_survives_a_round_trip(format, seed):
    dataset = random_dataset(seed)
    save_dataset(dataset, "out", format)
    again = load_dataset("out")
    assert (again.format, again.problems, again.splits.keys()) == (
        format,
        [],
        dataset.splits.keys(),
    )
    for split, samples in dataset.splits.items():
        by_content = {sample.image.read_bytes(): sample for sample in again.splits[split]}
        assert len(by_content) == len(again.splits[split]) == len(samples)
        for old in samples:
            new = by_content[old.image.read_bytes()]
            np.testing.assert_allclose(new.xyxy, old.xyxy, atol=0.5 if format == "voc" else 1e-3)
            assert [again.classes[i] for i in new.class_id] == [
                dataset.classes[i] for i in old.class_id
            ]
            assert format in ("yolo", "label-studio") or (new.difficult == old.difficult).all()


def test_other_libraries_open_our_output():
    dataset = random_dataset(1, ["cat", "dog", "fox"])
    expected = np.sort(np.concatenate([sample.xyxy for sample in dataset.splits["train"]]), axis=0)
    only_train = Dataset(dataset.source, "", dataset.classes, {"train": dataset.splits["train"]})
    for format in ("coco", "voc", "yolo"):
        save_dataset(only_train, format, format)
    boxes = np.array(
        [a["bbox"] for a in COCO("coco/annotations/instances_train.json").anns.values()]
    )
    boxes[:, 2:] += boxes[:, :2]
    np.testing.assert_allclose(np.sort(boxes, axis=0), expected, atol=1e-3)
    opened = supervision.DetectionDataset
    # supervision takes 1 from all four of VOC's corners, and may cut them to whole pixels.
    for theirs, tolerance in (
        (opened.from_pascal_voc("voc/JPEGImages", "voc/Annotations"), 2),
        (opened.from_yolo("yolo/images/train", "yolo/labels/train", "yolo/data.yaml"), 0.01),
    ):
        boxes = np.concatenate([each.xyxy for each in theirs.annotations.values()])
        np.testing.assert_allclose(np.sort(boxes, axis=0), expected, atol=tolerance)


def test_coco_ids_come_back_and_losses_are_told(cli):
    picture("data/a.jpg")
    box = {"image_id": 42, "category_id": 18, "bbox": [1, 2, 30, 40], "iscrowd": 1, "area": 9.0}
    images, categories = [{"id": 42, "file_name": "a.jpg"}], [{"id": 18, "name": "dog"}]
    write("data/l.json", {"images": images, "annotations": [box], "categories": categories})
    assert cli("convert", "data", "coco", "--to", "coco").err == ""
    written = json.loads(Path("coco/annotations/instances_train.json").read_text())
    assert written["annotations"] == [{"id": 1, **box}]
    assert (
        "yolo cannot hold crowds, which are left out: 1"
        in cli("convert", "data", "yolo", "--to", "yolo").err
    )
    before = snapshot(".")
    assert (
        cli("convert", "data", "data", "--to", "voc").code
        == cli("convert", "data", "new", "--to", "pdf").code
        == 1
    )
    assert snapshot(".") == before


def test_no_cell_is_a_formula():
    save_dataset(random_dataset(0, ["=1+1", "@x"]), "out", "csv")
    with open("out/train_labels.csv", encoding="utf-8") as file:
        assert not any(cell.startswith(("=", "@")) for row in csv.reader(file) for cell in row)


def test_a_turned_picture_is_written_upright():
    picture("data/a.jpg", exif=exif(6))
    write("data/a.xml", voc_xml(("cat", 11, 21, 50, 60), size=(80, 100)))
    save_dataset(load_dataset("data"), "out", "voc")
    with Image.open("out/JPEGImages/a.jpg") as image:
        assert (image.size, image.getexif().get(0x0112, 1)) == ((80, 100), 1)
    assert boxes_of(load_dataset("out")) == {"a.jpg": [("cat", 10, 20, 50, 60)]}


def test_voc_has_the_whole_numbers_and_fields_that_scorers_read():
    xyxy = np.array([[10.4, 20.6, 49.5001, 60], [99.2, 0, 100, 0.4]])
    sample = Sample.from_boxes(picture("a.jpg"), "a.jpg", (100, 80), xyxy, np.zeros(2, int))
    losses = save_dataset(Dataset(Path(), "", ["cat"], {"train": [sample]}), "out", "voc")
    objects = ElementTree.parse("out/Annotations/a.xml").findall("object")
    corners = [[int(value.text) for value in item.find("bndbox")] for item in objects]
    assert corners == [[11, 22, 50, 60], [99, 1, 100, 2]]
    assert {(o.findtext("pose"), int(o.findtext("truncated"))) for o in objects} == {
        ("Unspecified", 0)
    }
    assert losses == ["fractions of a pixel, so boxes are rounded: 2"]
    assert len(load_dataset("out").samples[0].xyxy) == 2


def test_yolo_without_validation_lists_what_training_would_hold_back():
    dataset = random_dataset(1, ["cat", "dog"])
    save_dataset(
        Dataset(Path(), "", dataset.classes, {"train": dataset.splits["train"]}), "out", "yolo"
    )
    config = yaml.safe_load(Path("out/data.yaml").read_text())
    listed = {
        split: [
            Path("out", line) for line in Path("out", config[split]).read_text("utf-8").splitlines()
        ]
        for split in ("train", "val")
    }
    checked = check("out").dataset
    assert {split: set(files) for split, files in listed.items()} == {
        split: {sample.image for sample in samples} for split, samples in checked.splits.items()
    }
    picture("out/images/train/added.jpg")
    assert len(load_dataset("out").splits["train"]) == 8


@pytest.mark.parametrize("format", ["labelme", "label-studio"])
@pytest.mark.parametrize(
    ("name", "mode", "stored"),
    [
        ("a.jpg", "CMYK", "JPEG"),
        ("a.png", "I;16", "PNG"),
        ("a.tif", "RGB", "TIFF"),
        ("a.jpg", "RGB", "TIFF"),
    ],
)
def test_labelling_tools_get_pictures_that_they_can_show(format, name, mode, stored):
    write("data/a.xml", voc_xml(("cat", 11, 21, 50, 60)))
    Image.new(mode, (100, 80), 200).save(f"data/{name}", stored)
    save_dataset(load_dataset("data"), "out", format)
    with Image.open(load_dataset("out").samples[0].image) as image:
        assert (image.format in ("JPEG", "PNG"), image.mode, image.size) == (True, "RGB", (100, 80))
    save_dataset(load_dataset("data"), "coco", "coco")
    assert Path("coco/train", name).read_bytes() == Path("data", name).read_bytes()


def test_a_picture_that_lost_a_box_is_not_written_as_background():
    picture("data/a.jpg"), picture("data/b.jpg")
    write("data/l.csv", "file,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,30,40\nb.jpg,cat,1,,30,40")
    losses = save_dataset(load_dataset("data"), "out", "yolo")
    assert losses == ["pictures that lack a box, which are left out: 1"]
    assert list(boxes_of(load_dataset("out"))) == ["a.jpg"]
