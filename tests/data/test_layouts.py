from pathlib import Path

import numpy as np
import pytest
from helpers import boxes_of, kinds, picture, snapshot, voc_xml, write

from multibox import MultiboxError, load_dataset

CAT = ("cat", 10, 20, 50, 60)
XML = voc_xml(("cat", 11, 21, 50, 60))
ROW = "0 0.3 0.5 0.4 0.5\n"


def coco(*files, category=1):
    return {
        "images": [
            {"id": i, "file_name": f, "width": 100, "height": 80} for i, f in enumerate(files)
        ],
        "annotations": [
            {"id": i, "image_id": i, "category_id": category, "bbox": [10, 20, 40, 40]}
            for i in range(len(files))
        ],
        "categories": [{"id": category, "name": "cat"}],
    }


def table(name):
    return f"filename,class,xmin,ymin,xmax,ymax\n{name},cat,10,20,50,60\n"


def build(files):
    for name, content in files.items():
        picture(f"data/{name}") if content is None else write(f"data/{name}", content)
    return Path("data")


def voc_kit(prefix):
    files = {
        "Annotations/a.xml": XML,
        "Annotations/b.xml": XML,
        "JPEGImages/a.jpg": None,
        "JPEGImages/b.jpg": None,
    }
    lists = {"train": "a\n", "val": "b\n", "trainval": "a\nb\n", "cat_train": "a  1\nb -1\n"}
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    files |= {"ImageSets/Segmentation/val.txt": "a\n", "SegmentationClass/a.png": None}
    return {prefix + name: content for name, content in files.items()}


YOLO_SPLITS = {
    "train/images/a.jpg": None,
    "train/labels/a.txt": ROW,
    "valid/images/b.jpg": None,
    "valid/labels/b.txt": ROW,
}
TWO_SPLITS = {
    "voc": voc_kit(""),
    "VOCdevkit": voc_kit("VOCdevkit/VOC2007/"),
    "voc in split folders": {
        "train/a.xml": XML,
        "train/a.jpg": None,
        "validation/b.xml": XML,
        "validation/b.jpg": None,
    },
    "coco": {
        "annotations/instances_train2017.json": coco("a.jpg"),
        "train2017/a.jpg": None,
        "annotations/instances_val2017.json": coco("b.jpg", category=0),
        "val2017/b.jpg": None,
        "annotations/captions_val2017.json": {"images": [], "annotations": []},
    },
    "roboflow coco": {
        "train/_annotations.coco.json": coco("a.jpg"),
        "train/a.jpg": None,
        "valid/_annotations.coco.json": coco("b.jpg", category=5),
        "valid/b.jpg": None,
    },
    "roboflow yolo": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 1\nnames: [cat]",
        "README.roboflow.txt": "hi",
        **YOLO_SPLITS,
    },
    "someone else's paths": {
        "x.yml": "train: C:\\Users\\x\\train\\images\nval: /home/x/valid/images\nnames:\n  0: cat",
        **YOLO_SPLITS,
    },
    "yolo with lists": {
        "set.yaml": "path: /gone\ntrain: one.txt\nval: two.txt\nnames: [cat]",
        "one.txt": "./images/a.jpg\n",
        "two.txt": "./images/b.jpg\n",
        "images/a.jpg": None,
        "images/b.jpg": None,
        "labels/a.txt": ROW,
        "labels/b.txt": ROW,
    },
    "darknet": {
        "obj.names": "cat\n",
        "train.txt": "data/obj/a.jpg\n",
        "valid.txt": "data\\obj\\b.jpg\n",
        "obj/a.jpg": None,
        "obj/b.jpg": None,
        "obj/a.txt": ROW,
        "obj/b.txt": ROW,
    },
    "csv": {
        "train_labels.csv": table("a.jpg"),
        "val_labels.csv": table("b.jpg"),
        "images/a.jpg": None,
        "images/b.jpg": None,
    },
}
ONE_SPLIT = {
    "annots": {"annots/a.xml": XML, "images/a.jpg": None},
    "side by side": {"a.xml": XML, "a.jpg": None},
    "cvat's default.txt": {
        "Annotations/a.xml": XML,
        "JPEGImages/a.jpg": None,
        "ImageSets/Main/default.txt": "a",
    },
    "only trainval": {
        "Annotations/a.xml": XML,
        "JPEGImages/a.jpg": None,
        "ImageSets/Main/trainval.txt": "a",
    },
    "one json": {"labels.json": coco("C:\\shots\\a.jpg"), "pictures/a.jpg": None},
    "labelImg": {"classes.txt": "cat\n", "a.txt": ROW, "a.jpg": None},
    "litter": {
        "a.xml": XML,
        "a.jpg": None,
        ".DS_Store": "x",
        "._a.xml": "x",
        "._a.jpg": "x",
        "__MACOSX/a.xml": "x",
        "Thumbs.db": "x",
    },
}


@pytest.mark.parametrize("layout", TWO_SPLITS)
def test_layouts_with_splits(layout):
    before = snapshot(build(TWO_SPLITS[layout]))
    dataset = load_dataset("data")
    assert {split: boxes_of(dataset, split) for split in dataset.splits} == {
        "train": {"a.jpg": [CAT]},
        "val": {"b.jpg": [CAT]},
    }
    assert (dataset.classes, dataset.problems) == (["cat"], [])
    assert snapshot("data") == before


@pytest.mark.parametrize("layout", ONE_SPLIT)
def test_layouts_without(layout):
    dataset = load_dataset(build(ONE_SPLIT[layout]))
    assert (boxes_of(dataset, "train"), list(dataset.splits), dataset.problems) == (
        {"a.jpg": [CAT]},
        ["train"],
        [],
    )


def test_a_yaml_path_is_not_taken_from_a_neighbouring_data_set():
    build(TWO_SPLITS["roboflow yolo"])
    picture("train/images/other.jpg")
    assert list(boxes_of(load_dataset("data/data.yaml"), "train")) == ["a.jpg"]


def test_a_yaml_may_point_outside_its_folder():
    build(YOLO_SPLITS)
    write(
        "config/set.yaml",
        "path: ../data\ntrain: train/images\nval: valid/images\ntest: test/images\nnames: [cat]",
    )
    dataset = load_dataset("config/set.yaml")
    assert boxes_of(dataset) == {"a.jpg": [CAT], "b.jpg": [CAT]}
    assert "test: tried test/images, ../data/test/images" in str(dataset.problems[0])


@pytest.mark.parametrize("stem", ["a", "my cat.v1.2", "猫 1"])
def test_pairing_goes_by_stem(stem):
    files = {
        f"{stem}.xml": voc_xml(("cat", 11, 21, 50, 60), filename="old.jpg"),
        f"{stem}.JPG": None,
    }
    dataset = load_dataset(build(files | {"old.jpg": None, "old.xml": voc_xml()}))
    assert boxes_of(dataset) == {f"{stem}.JPG": [CAT], "old.jpg": []}


def test_namesakes_are_never_confused():
    files = {f"images/{folder}/1.jpg": None for folder in "ab"} | {"images/b/2.jpg": None}
    files |= {"labels/a/1.xml": XML, "labels/b/1.xml": voc_xml(), "labels/a/2.xml": XML}
    dataset = load_dataset(build(files))
    assert boxes_of(dataset) == {"a/1.jpg": [CAT], "b/1.jpg": []}
    assert kinds(dataset) == [
        ("2.jpg", "picture with no labels, left out"),
        ("2.xml", "picture not found"),
    ]


def test_a_name_that_fits_two_pictures_is_reported():
    dataset = load_dataset(
        build(
            {
                "l.json": coco("1.jpg", "a/2.jpg"),
                **{f"{d}/{n}.jpg": None for d in "ab" for n in "12"},
            }
        )
    )
    assert [sample.image for sample in dataset.samples] == [Path("data/a/2.jpg")]
    assert ("l.json", "more than one picture fits, left out") in kinds(dataset)


def test_a_picture_with_no_label_file_is_background_in_yolo_only():
    assert boxes_of(load_dataset(build(ONE_SPLIT["labelImg"] | {"b.jpg": None}))) == {
        "a.jpg": [CAT],
        "b.jpg": [],
    }
    write("data/a.xml", XML)
    with pytest.raises(MultiboxError, match="several formats: voc, yolo"):
        load_dataset("data")
    assert kinds(load_dataset("data", format="voc")) == [
        ("b.jpg", "picture with no labels, left out")
    ]


def test_pictures_may_lie_elsewhere():
    build({"a.xml": XML})
    picture("far/away/a.jpg")
    assert kinds(load_dataset("data")) == [("data", "no pictures found")]
    assert load_dataset("data", images="far").samples[0].image == Path("far/away/a.jpg")


def test_a_folder_that_is_no_data_set(cli):
    before = snapshot(
        build({"a.jpg": None, "notes.txt": "hello", "package.json": "{}", "pom.xml": "<project/>"})
    )
    code, _, err = cli("check", "data")
    assert code == 1
    assert all(name in err for name in ("data", "VOC", "COCO", "YOLO", "CSV", "LabelMe", "CVAT"))
    assert snapshot("data") == before
    assert cli("train", "nowhere").err == "error: nowhere: no such file or folder\n"


@pytest.mark.parametrize("folder", ["coco", "cvat", "darknet", "labelme", "openimages"])
def test_six_formats_give_the_same_273_boxes(shared, folder):
    root = shared / "same-boxes"
    expected, actual = (
        boxes_of(load_dataset(root / name, root / "images")) for name in ("voc", folder)
    )
    assert sum(map(len, actual.values())) == 273 and actual.keys() == expected.keys()
    for name, rows in expected.items():
        assert len(rows) == len(actual[name])
        for label, *box in rows:
            assert any(
                label == other[0] and np.allclose(box, other[1:], atol=1.001)
                for other in actual[name]
            )


@pytest.mark.parametrize(
    ("name", "splits", "problems"),
    [
        ("bccd", {"train": 205, "val": 87, "test": 72}, 2),
        ("aquarium", {"train": 448, "val": 127}, 1),
        ("voc2007", {"train": 5011, "test": 1651}, 0),
    ],
)
def test_real_data_sets_load_with_no_option(shared, name, splits, problems):
    dataset = load_dataset(shared / name)
    assert {split: len(samples) for split, samples in dataset.splits.items()} == splits
    assert len(dataset.problems) == problems


def test_runs_inside_the_data_folder_are_not_data(cli, monkeypatch):
    monkeypatch.chdir(build({"labels.csv": table("a.jpg"), "a.jpg": None}))
    assert cli("detect", ".", "--score", 0.01, "--csv", "--save-labels", "voc").code == 0
    dataset = load_dataset(".")
    assert (boxes_of(dataset), dataset.problems) == ({"a.jpg": [CAT]}, [])
