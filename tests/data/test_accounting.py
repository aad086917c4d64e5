"""After loading, every picture and label file is either used or reported."""

import json
import random
from pathlib import Path

import pytest
from helpers import boxes_of, kinds, picture, voc_xml, write

from multibox import MultiboxError, load_dataset
from multibox.data.reading import pairing

CAT = ("cat", 10, 20, 50, 60)
ROW = "0 0.3 0.5 0.4 0.5\n"
XML = voc_xml(("cat", 11, 21, 50, 60))
TABLE = "filename,class,xmin,ymin,xmax,ymax\n{},cat,10,20,50,60\n"
STEMS = [
    "1", "a", "license-plate", "README", "notes (2)", "train_0003", "val", "classes", "labels",
    "x.webp", "猫", "0a1b2c3d-b", "50%25",
]  # fmt: skip
FOLDERS = ["", "train/", "valid/", "extra/", "train/more/"]


def build(files):
    for name, content in files.items():
        picture(f"data/{name}") if content is None else write(f"data/{name}", content)
    return load_dataset("data")


def label(format, stem, x):
    """A suffix, and labels whose one box starts at `x`, which tells later where a box came from."""
    box = {"x": x, "y": 20, "width": 10, "height": 40}
    return {
        "yolo": (".txt", f"0 {(x + 5) / 100} 0.5 0.1 0.5"),
        "kitti": (".txt", f"cat 0 0 0 {x} 20 {x + 10} 60 0 0 0 0 0 0 0"),
        "dota": (".txt", f"{x} 20 90 20 90 60 {x} 60 cat 0"),
        "voc": (".xml", voc_xml(("cat", x + 1, 21, x + 10, 60))),
        "labelme": (".json", {"shapes": [{"label": "cat", "points": [[x, 20], [x + 10, 60]]}]}),
        "retinanet": (".csv", f"{stem}.jpg,{x},20,{x + 10},60,cat"),
        "hugging-face": (".jsonl", json.dumps({"file_name": f"{stem}.jpg", "bbox": [box]})),
    }[format]


@pytest.mark.parametrize("seed", range(150))
def test_every_file_is_used_or_reported(seed):
    rng, jpeg = random.Random(seed), picture("one.jpg").read_bytes()
    formats = rng.sample(["yolo"] * 3 + "kitti dota voc labelme retinanet hugging-face".split(), 2)
    places = rng.sample([(folder, stem) for folder in FOLDERS for stem in STEMS], 14)
    pictures, labels = [], {}
    for x, (folder, stem) in enumerate(places):
        sure = x == 0
        if sure or rng.random() < 0.8:
            content = jpeg if sure or rng.random() < 0.9 else b""
            pictures.append(write(f"data/{folder}{stem}.jpg", content))
        if sure or rng.random() < 0.7:
            suffix, content = label(formats[x % 4 == 3], stem, x)
            labels[x] = write(f"data/{folder}{stem}{suffix}", content)
    if "yolo" in formats and rng.random() < 0.5:
        write("data/data.yaml", "train: [train, extra]\nval: valid\nnames: [cat]")
    try:
        dataset = load_dataset("data")
    except MultiboxError as error:
        assert any(cause in str(error) for cause in ("DOTA", "several formats", "no usable"))
        return

    reported = {problem.file for problem in dataset.problems}
    assert set(pictures) <= reported | {sample.image for sample in dataset.samples}
    used = {round(x): sample.image for sample in dataset.samples for x in sample.xyxy[:, 0]}
    for x, file in labels.items():
        if x in used:
            assert used[x].stem == file.stem or any("before upload" in n for n in dataset.notes)
        else:
            assert file in reported or any(p.stem == file.stem for p in reported & set(pictures))
    for sample in dataset.samples:
        assert len(sample.xyxy) or sample.image.with_suffix(".txt") not in labels.values()


def test_no_label_file_is_judged_by_its_name():
    files = {f"{stem}.jpg": None for stem in STEMS} | {f"{stem}.txt": ROW for stem in STEMS}
    dataset = build(files | {"obj.names": "cat", "test_1.jpg": None, "test_1.txt": ""})
    assert boxes_of(dataset, "train") == {f"{s}.jpg": [CAT] for s in STEMS} | {"test_1.jpg": []}
    assert dataset.problems == []


def test_two_formats_of_different_pictures_are_both_read():
    dataset = build(
        {"one/a.jpg": None, "one/a.xml": XML, "val/b.jpg": None, "val/l.csv": TABLE.format("b.jpg")}
    )
    for loaded in (dataset, load_dataset("data", format=dataset.format)):
        assert (loaded.format, loaded.problems) == ("voc+csv", [])
        assert (boxes_of(loaded, "train"), boxes_of(loaded, "val")) == (
            {"a.jpg": [CAT]},
            {"b.jpg": [CAT]},
        )


@pytest.mark.parametrize("table", [TABLE.format("a.jpg"), TABLE.format("a.jpg,too,many")])
def test_a_table_gives_way_to_other_labels_of_its_pictures(table):
    dataset = build({"a.jpg": None, "a.xml": XML, "l.csv": table})
    assert (dataset.format, [name for name, _ in kinds(dataset)]) == ("voc", ["l.csv"])


def test_background_is_only_where_no_labels_may_be():
    files = {f"images/{name}.jpg": None for name in ("train/a", "train/bg/b", "val/c", "val/d")}
    files |= {"labels/train/a.txt": ROW, "labels/val/d.txt": "cat 0.5 0.5 0.1 0.1", "e.jpg": None}
    dataset = build(files | {"data.yaml": "train: images/train\rval: images/val\rnames: [cat]\r"})
    assert boxes_of(dataset) == {"a.jpg": [CAT], "bg/b.jpg": [], "c.jpg": []}
    assert [name for name, _ in kinds(dataset)] == ["d.jpg", "d.txt", "e.jpg", "val"]


@pytest.mark.parametrize(
    ("label", "image"),
    [
        ("0a1b2c3d-my_cat_1", "my cat (1)"),
        ("0a1b2c3d__caf%C3%A9", "café"),
        ("x.webp", "x.webp"),
        ("y.jpg", "y"),
    ],
)
def test_names_that_tools_change(label, image):
    files = {f"labels/{label}.txt": ROW, f"images/{image}.jpg": None, "images/x.webp": None}
    dataset = build(files | {"classes.txt": "cat", "notes.json": {"categories": [{"id": 0}]}})
    assert (boxes_of(dataset), dataset.problems) == ({f"{image}.jpg": [CAT], "x.webp": []}, [])


def test_two_uploads_of_one_name_are_not_guessed_at():
    files = {f"{stem}.xml": XML for stem in ("11111111-a", "22222222-a", "b")}
    assert list(boxes_of(build(files | {"a.jpg": None, "b.jpg": None}))) == ["b.jpg"]


def test_a_models_output_does_not_displace_the_labels():
    def coco(**more):
        box = {"image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40]} | more
        images, categories = [{"id": 1, "file_name": "a.jpg"}], [{"id": 1, "name": "cat"}]
        return {"images": images, "annotations": [box], "categories": categories}

    found = coco(bbox=[1, 1, 5, 5], score=0.9)
    dataset = build({"a.jpg": None, "found.json": found, "labels.json": coco()})
    assert (boxes_of(dataset), kinds(dataset)[0][0]) == ({"a.jpg": [CAT]}, "found.json")


def test_work_on_namesakes_grows_in_line_with_the_data(monkeypatch):
    nearness, calls = pairing._nearness, []
    monkeypatch.setattr(pairing, "_nearness", lambda *args: calls.append(1) or nearness(*args))
    pictures = [Path(f"data/clip{n}/images/1.jpg") for n in range(200)]
    index = pairing.PictureIndex(pictures)
    for n, wanted in enumerate(pictures):
        assert [m.picture for m in index.best(["1"], Path(f"data/clip{n}/labels/1.txt"))] == [
            wanted
        ]
    assert len(calls) == len(pictures)
