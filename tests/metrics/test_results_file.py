import json

import pytest
from helpers import picture, voc_xml, write

from multibox import MultiboxError, compare, evaluate


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_whole_coco_file_is_scored_by_its_own_names(encoding):
    picture("data/a.jpg")
    write("data/a.xml", voc_xml(("cat", 11, 21, 50, 60)))
    box = {"image_id": 9, "category_id": 5, "bbox": [10, 20, 40, 40]}
    found = {"images": [{"id": 9, "file_name": "a.jpg"}], "categories": [{"id": 5, "name": "cat"}]}
    text = json.dumps(found | {"annotations": [box | {"score": 0.9}]}, indent=1)
    assert evaluate("data", detections=write("found.json", text.encode(encoding))).voc_map == 1
    with pytest.raises(MultiboxError, match="no score"):
        evaluate("data", detections=write("found.json", found | {"annotations": [box]}))


NAMES = ("cat", "dog", "hen")


def yolo_set(count=3, stem="{:04}"):
    """Picture `i` is 100x80, with an object of class `i % 3` from (10, 20) to (50, 60)."""
    write("data/data.yaml", {"names": NAMES, "val": "images/val"})
    for i in range(count):
        picture(f"data/images/val/{stem.format(i)}.png")
        write(f"data/labels/val/{stem.format(i)}.txt", f"{i % 3} 0.3 0.5 0.4 0.5")
    return "data"


def coco_list(pictures, first=0, bbox=(10, 20, 40, 40), image_id=int):
    rows = [
        {"image_id": image_id(i), "category_id": first + i % 3, "bbox": bbox, "score": 0.9}
        for i in pictures
    ]
    return write("found.json", rows)


def lines(name, pictures, empty=(), confidence=0.9, **more):
    def line(i):
        box = {"class": NAMES[i % 3], "confidence": confidence, "xyxy": [10, 20, 50, 60]}
        return json.dumps({"source": f"{i:04}.png", "detections": [box] * (i not in empty), **more})

    return write(name, "\n".join(map(line, pictures)))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(("stem", "image_id"), [("{:04}", int), ("a.{}", "a.{}".format)])
def test_ultralytics_results_name_stems_and_count_from_0_or_1(first, stem, image_id):
    scores = evaluate(yolo_set(stem=stem), detections=coco_list(range(3), first, image_id=image_id))
    assert scores.voc_map == 1
    assert ["counting from 1" in warning for warning in scores.warnings] == [True] * first


def test_a_few_wrong_classes_are_not_renumbered_into_right_ones():
    scores = evaluate(yolo_set(2), detections=coco_list(range(2), first=1))
    assert scores.voc_map == 0 and "look shifted" in scores.warnings[0]


def test_indices_serve_for_coco_ids_with_gaps():
    images = [{"id": i, "file_name": f"p{i}.jpg", "width": 100, "height": 80} for i in range(3)]
    categories = [{"id": i, "name": name} for i, name in zip((1, 5, 9), NAMES, strict=True)]
    boxes = [{"image_id": i, "category_id": 1 + 4 * i, "bbox": [10, 20, 40, 40]} for i in range(3)]
    truth = write(
        "set/truth.json", {"images": images, "categories": categories, "annotations": boxes}
    )
    assert evaluate(truth, detections=coco_list(range(3))).voc_map == 1


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        (
            "found.csv",
            "filename,width,height,class,confidence,xmin,ymin,xmax,ymax",
            "{i:04}.png,200,160,{name},0.9,20,40,100,120",
        ),
        ("found.csv", "image;class_id;score;x1;y1;x2;y2", "x/{i:04}.png;{i};0,9;10;20;50;60"),
    ],
)
def test_a_table_is_read_as_labels_are(name, head, row):
    rows = [head, *(row.format(i=i, name=NAMES[i]) for i in range(3))]
    assert evaluate(yolo_set(), detections=write(name, "\n".join(rows))).coco_ap == 1


def test_a_folder_of_yolo_text_needs_scores():
    for i in range(3):
        write(f"predict/labels/{i:04}.txt", f"{i} 0.3 0.5 0.4 0.5 0.9")
    assert evaluate(yolo_set(), detections="predict").voc_map == 1
    with pytest.raises(MultiboxError, match="no score"):
        evaluate("data", detections="data/labels/val")


@pytest.mark.parametrize(
    ("bbox", "cause"),
    [((0.1, 0.25, 0.4, 0.5), "fractions"), ((60, 50, 95, 78), "width and height")],
)
def test_boxes_in_another_convention_are_refused(bbox, cause):
    with pytest.raises(MultiboxError, match=cause):
        evaluate(yolo_set(), detections=coco_list(range(3), bbox=bbox))


def test_pictures_that_detect_never_saw_are_not_missed():
    some, whole = lines("some.jsonl", range(3)), lines("all.jsonl", range(9), empty=range(3, 9))
    scores = evaluate(yolo_set(9), detections=some)
    assert (scores.pictures, scores.voc_map) == (3, 1)
    assert "covers only 3 of the 9" in scores.warnings[0]
    assert evaluate("data", detections=whole).voc_map == pytest.approx(1 / 3)
    assert [m.scores.pictures for m in compare("data", detections=[whole, some]).models] == [3, 3]


def test_pictures_that_coco_results_omit_are_missed_and_it_is_said():
    scores = evaluate(yolo_set(9), detections=coco_list(range(3)))
    assert (scores.pictures, scores.voc_map) == (9, pytest.approx(1 / 3))
    assert "only 3 of the 9" in scores.warnings[-1] and "1.000" in scores.warnings[-1]


def test_results_cut_at_a_high_score_give_lower_bounds_and_no_verdict(cli):
    yolo_set(12)
    cut = lines("cut.jsonl", range(12), empty=range(6), threshold=0.4)
    low = lines("low.jsonl", range(12), empty=range(6), threshold=0.001)
    _, out, err = cli("eval", "data", "--detections", cut)
    assert "voc_map    >= 0.500" in out and "cut at a score of 0.4" in err
    assert evaluate("data", detections=cut).best_threshold > 0.4
    assert evaluate("data", detections=low).cut_at is None
    assert evaluate("data", detections=lines("old.jsonl", range(12), range(6))).cut_at == 0.9
    whole = lines("whole.jsonl", range(12), confidence=0.2, threshold=0.001)
    verdicts = [
        compare("data", detections=[first, whole]).models[1].difference.voc_map.verdict
        for first in (cut, low)
    ]
    assert verdicts == ["cut at other scores", "better"]
