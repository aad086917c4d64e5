import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import boxes_of, found, picture, sample, voc_xml, write

from multibox import Dataset, MultiboxError, check, load_dataset
from multibox.core.class_names import class_ids_in
from multibox.data.check import Check, size_that_would_do
from multibox.data.join import join_datasets
from multibox.data.splits import holdouts_of, with_same_holdout, with_validation
from multibox.metrics.scores import score


@pytest.fixture
def two_sets():
    write("rooms/data.yaml", "names: [couch, lamp]\ntrain: images\n")
    for index in range(8):
        picture(f"rooms/images/{index}.jpg")
        write(f"rooms/labels/{index}.txt", f"{index % 2} 0.5 0.5 0.2 0.5\n")
        picture(f"pets/{index}.jpg")
        write(f"pets/{index}.xml", voc_xml((["Sofa", "cat"][index % 2], 11, 21, 50, 60)))
    return ["rooms", "pets"]


def made_up(name, pictures, classes, split="train"):
    one = sample([[0, 0, 9, 9]])
    samples = [
        one.from_boxes(Path(name), f"{i}", one.size, one.xyxy, one.class_id)
        for i in range(pictures)
    ]
    return Dataset(Path(name), "yolo", [f"c{i}" for i in range(classes)], {split: samples})


def test_both_spellings_name_one_class():
    voc = ["aeroplane", "diningtable", "motorbike", "pottedplant", "Sofa", "tvmonitor", "fox"]
    coco = ["tv", "couch", "potted plant", "motorcycle", "dining table", "airplane"]
    assert class_ids_in(voc, coco).tolist() == [5, 4, 3, 2, 1, 0, -1]
    assert class_ids_in(coco, voc).tolist() == [5, 4, 3, 2, 1, 0]
    assert class_ids_in(["couch", "sofa"], ["sofa", "couch"]).tolist() == [1, 0]


def test_sets_in_two_formats_join_by_name(two_sets):
    data = load_dataset(two_sets)
    assert (data.classes, data.name) == (["couch", "lamp", "cat"], "rooms+pets")
    boxes = boxes_of(data)
    assert len(boxes) == 16
    assert boxes["rooms/1.jpg"] == [("lamp", 40, 20, 60, 60)]
    assert [boxes[f"pets/{i}.jpg"][0][0] for i in (0, 1)] == ["couch", "cat"]
    assert {(s.name[:4], s.unlabelled) for s in data.samples} == {("room", (2,)), ("pets", (1,))}


def test_check_takes_several_sets(cli, two_sets):
    facts = json.loads(cli("check", *two_sets, "--json", "--out", "page").out)
    assert [split["pictures"] for split in facts["splits"].values()] == [14, 2]
    assert Path("page/check.html").exists()


def test_a_set_named_twice_is_refused(two_sets):
    with pytest.raises(MultiboxError, match="named twice"):
        load_dataset(["pets", "./pets"])


def test_a_picture_in_two_sets_never_both_trains_and_validates(two_sets):
    shutil.copytree("pets", "copy/pets")
    for file in Path("copy/pets").iterdir():
        file.rename(file.with_stem(f"other{file.stem}"))
    splits = check(["pets", "copy/pets"]).dataset.splits
    train, val = ({s.image.read_bytes() for s in splits[name]} for name in ("train", "val"))
    assert val and not train & val


def test_every_set_gives_enough_validation_pictures():
    sets = [made_up("big", 9000, 80), made_up("few", 2000, 3), made_up("tiny", 20, 3)]
    sets.append(made_up("split", 50, 3))
    sets[-1].splits["val"] = made_up("split", 7, 3).samples
    joined = join_datasets(sets)
    held = with_validation(joined)
    assert np.bincount([s.part for s in held.splits["val"]]).tolist() == [1200, 200, 3, 7]
    # A model that was trained on all is later scored on the same pictures of any one.
    alone = with_same_holdout(sets[1], holdouts_of(joined, held)).splits["val"]
    assert [s.name for s in alone] == [s.own_name for s in held.splits["val"] if s.part == 1]


def test_a_class_is_not_scored_where_it_is_not_labelled(two_sets):
    data = load_dataset(two_sets)
    everywhere = (0, 0, 5, 5, 0.99, 2)
    detections = [
        found((*s.xyxy[0], 0.5, s.class_id[0]), *[everywhere] * (s.part == 0), classes=data.classes)
        for s in data.samples
    ]
    scores = score(data.samples, detections, data.classes)
    assert (scores.voc_map, scores.coco_ap) == pytest.approx((1, 1))


@pytest.mark.parametrize(
    ("pictures", "expected", "words"),
    [
        ((320, 240), (320, 320), "would not help"),
        ((640, 480), (640, 480), "640x480 would help"),
        ((4000, 4000), (768, 768), "768x768 would do"),
    ],
)
def test_size_advice_never_exceeds_the_pictures(pictures, expected, words):
    samples = [sample([[0, 0, pictures[0] / 64, pictures[1] / 64]], size=pictures)]
    assert size_that_would_do(samples, (320, 320)) == expected
    assert (
        words in Check(Dataset(Path(), "", ["a"], {"train": samples}), (320, 320), []).size_advice
    )


def test_one_set_that_uses_both_spellings_has_one_class(two_sets):
    write("pets/1.xml", voc_xml(("couch", 11, 21, 50, 60)))
    data = load_dataset("pets")
    assert data.classes == ["cat", "couch"]
    assert [problem.kind for problem in data.problems] == [
        "VOC's and COCO's names for one class, joined"
    ] * 4
    assert len({problem.file for problem in data.problems}) == 4
