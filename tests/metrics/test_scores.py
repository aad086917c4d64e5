import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from helpers import found, picture, sample, voc_xml, write
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from multibox import MultiboxError, evaluate
from multibox.metrics.errors import analyse_errors, confusion_matrix
from multibox.metrics.operating_points import Target
from multibox.metrics.scores import score

A, B, C, AWAY = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10), (80, 80, 90, 90)


def voc(objects, *rows):
    scores = score([objects], [found(*rows)], ("a", "b"))
    return pytest.approx((scores.voc07_map, scores.voc_map))


def test_no_detections_score_zero_and_an_absent_class_is_not_scored():
    scores = score([sample([A])], [found()], ("a", "b"))
    assert (scores.voc07_map, scores.voc_map, scores.coco_ap) == (0, 0, 0)
    assert (scores.per_class["a"].voc_ap, scores.per_class["b"].voc_ap) == (0, None)
    assert voc(sample([A]), (*A, 0.9, 0), (*B, 0.95, 1)) == (1, 1)


def test_voc_on_paper():
    # Right, false, false, right: precision is 1 up to recall 1/3, and 1/2 up to 2/3.
    rows = (*A, 0.9, 0), (*A, 0.8, 0), (*AWAY, 0.7, 0), (*B, 0.6, 0)
    assert voc(sample([A, B, C]), *rows) == ((4 * 1 + 3 * 0.5) / 11, 1 / 3 + 1 / 6)


def test_a_recall_of_exactly_three_tenths_reaches_its_point():
    boxes = [(20 * i, 0, 20 * i + 10, 10) for i in range(10)]
    assert voc(sample(boxes), *[(*box, 0.9, 0) for box in boxes[:3]]) == (4 / 11, 0.3)


def test_an_overlap_of_exactly_a_half_is_not_enough():
    assert voc(sample([A]), (0, 0, 10, 5, 0.9, 0)) == (0, 0)


def test_difficult_objects_count_neither_way():
    objects = sample([A, B, C], difficult=[False, True, True])
    assert voc(objects, (*B, 0.9, 0), (*B, 0.8, 0), (*A, 0.7, 0)) == (1, 1)
    # The box's best object is the difficult one, so it cannot claim the other.
    assert voc(sample([A, (0, 0, 10, 9)], difficult=[True, False]), (*A, 0.9, 0)) == (0, 0)


def test_a_taken_object_is_not_swapped_for_the_next_best():
    assert voc(sample([A, (0, 0, 10, 9)]), (*A, 0.9, 0), (*A, 0.8, 0)) == (6 / 11, 0.5)


def test_150_objects_can_score_one():
    boxes = [(6 * i, 0, 6 * i + 5, 5) for i in range(150)]
    scores = score([sample(boxes)], [found(*[(*box, 0.9, 0) for box in boxes])], ("a", "b"))
    assert (scores.voc07_map, scores.coco_ap) == pytest.approx((1, 1))


def test_a_crowded_picture_takes_memory_in_line_with_its_boxes():
    boxes = [(x, y, x + 8, y + 8) for x in range(0, 1000, 10) for y in range(0, 600, 10)]
    objects, every_other = sample(boxes), found(*[(*box, 0.9, 0) for box in boxes[::2]])
    tracemalloc.start()
    scores, analysis = (
        score([objects], [every_other], ("a", "b")),
        analyse_errors(objects, every_other),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (scores.voc_map, scores.coco_ap) == pytest.approx((0.5, 51 / 101))
    assert analysis.missed.sum() == 3000
    assert peak < 20e6  # One table of all pairs would take 144 MB.


def test_a_misnamed_difficult_object_adds_nothing_to_its_class():
    result = analyse_errors(sample([A], difficult=[True]), found((*A, 0.9, 1)))
    assert result.mistakes_by_class == {(1, "wrong class"): 1}
    assert confusion_matrix([result], 2).tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 0]]


def test_a_partly_labelled_class_counts_neither_way():
    partly = replace(sample([A, B]), unlabelled=(0,))
    scores = score([sample([A]), partly], [found((*A, 0.9, 0))] * 2, ("a", "b"))
    assert (scores.per_class["a"].objects, scores.voc_map, scores.coco_ap) == (1, 1, 1)
    assert analyse_errors(partly, found((*A, 0.9, 0))).mistakes == []


def test_pictures_called_empty_on_paper():
    # A false box keeps the second picture, and the last has no object to lose.
    samples = [sample([A, B]), sample([A]), sample([A]), sample()]
    boxes = [
        found((*A, 0.9, 0), (*B, 0.8, 0)),
        found((*AWAY, 0.85, 0)),
        found((*A, 0.03, 0)),
        found(),
    ]
    half, most = (
        score(samples, boxes, ("a", "b"), target=Target("recall", r)) for r in (0.5, 0.75)
    )
    assert half.to_json()["called_empty"] == {"pictures": 1, "with_objects": 3}
    assert str(half.called_empty).startswith("1 of the 3 pictures with an object (33.3%)")
    assert most.thresholds.called_empty.pictures == 0
    few = score(samples, boxes, ("a", "b"), target=Target("precision", 1))
    assert few.thresholds.called_empty.pictures == 2


def test_the_best_threshold_on_paper():
    scores = score(
        [sample([A, B])], [found((*A, 0.9, 0), (*B, 0.605, 0), (*AWAY, 0.395, 0))], ("a", "b")
    )
    assert (scores.best_threshold, scores.best_f1) == (0.5, 1)


def test_each_kind_of_error():
    objects = sample([A, B, C, (60, 0, 70, 10)], ids=[0, 1, 0, 0])
    rows = (*A, 0.9, 0), (*A, 0.8, 0), (*B, 0.7, 0), (40, 0, 44, 10, 0.6, 0), (*AWAY, 0.5, 1)
    result = analyse_errors(objects, found(*rows))
    assert result.kinds == ["right", "duplicate", "wrong class", "poor box", "background"]
    assert result.missed.tolist() == [False, False, False, True]
    assert confusion_matrix([result], 2).tolist() == [[1, 0, 2], [1, 0, 0], [2, 1, 0]]


def test_an_object_stands_once_in_the_confusion_matrix():
    result = analyse_errors(sample([A]), found((*A, 0.9, 1), (*A, 0.8, 0)))
    assert result.kinds == ["wrong class", "right"]
    assert confusion_matrix([result], 2).tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("seed", range(10))
def test_coco_scores_are_those_of_pycocotools(seed):
    rng, annotations, results = np.random.default_rng(seed), [], []
    for number in range(1, 61):
        box = np.concatenate([rng.uniform(0, 100, 2), rng.uniform(10, 100, 2)]).round(2)
        if seed % 2:  # On a coarse grid, boxes compete for objects and their IoUs are often equal.
            box = np.concatenate([rng.integers(0, 3, 2), rng.integers(6, 9, 2)]) * 10.0
        owner = {"image_id": int(rng.integers(8)), "category_id": int(rng.choice([0, 3, 7]))}
        crowd = int(rng.random() < 0.15)
        annotations.append(
            {"id": number, "bbox": box.tolist(), "area": 50.0, "iscrowd": crowd, **owner}
        )
        for _ in range(rng.integers(3)):
            results.append(
                {
                    "bbox": abs(box + rng.normal(0, 4, 4).round(-1 if seed % 2 else 9)).tolist(),
                    "score": round(rng.random(), 1),
                    **owner,
                }
            )
    images = [
        {"id": int(i), "file_name": f"{i}.jpg", "width": 200, "height": 200}
        for i in rng.permutation(9)
    ]
    categories = [{"id": i, "name": f"c{i}"} for i in (0, 3, 7, 9)]
    write(
        "truth.json",
        {"info": {}, "images": images, "annotations": annotations, "categories": categories},
    )
    ours = evaluate("truth.json", detections=write("results.json", results))
    truth = COCO("truth.json")
    oracle = COCOeval(truth, truth.loadRes("results.json"), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert [ours.coco_ap, ours.coco_ap50, ours.coco_ap75] == pytest.approx(oracle.stats[:3])


def test_the_published_coco_scores(cli, shared):
    folder = shared / "coco-metric"
    results = folder / "instances_val2014_fakebbox100_results.json"
    scores = json.loads(cli("eval", folder, "--detections", results, "--json").out)
    assert [round(scores[name], 3) for name in ("coco_ap", "coco_ap50", "coco_ap75")] == [
        0.505,
        0.697,
        0.573,
    ]


def test_the_lines_of_detect_score_as_the_model_does(cli, shapes, shapes_run):
    lines = cli("detect", shapes / "images/val", "-m", shapes_run, "--score", 0.01, "--json").out
    saved = evaluate(shapes, detections=write("found.jsonl", lines))
    assert saved.voc_map == pytest.approx(evaluate(shapes, shapes_run).voc_map, abs=1e-4)
    assert "voc07_map" in cli("eval", shapes, "--detections", "found.jsonl").out
    with pytest.raises(MultiboxError, match="outside this split"):
        evaluate(shapes, detections="found.jsonl", split="train")


def test_saved_detections_need_no_pictures():
    write("data/a.xml", voc_xml(("cat", 11, 11, 50, 50)))
    box = {"class": "Cat", "confidence": 0.9, "xyxy": [10, 10, 50, 50]}
    write("found.jsonl", {"source": "elsewhere/a.jpg", "detections": [box]})
    assert evaluate("data", detections="found.jsonl").coco_ap == pytest.approx(1)


def test_a_model_of_other_classes_is_refused(cli):
    picture("data/a.jpg")
    write("data/a.xml", voc_xml(("platelet", 11, 11, 50, 50)))
    code, _, err = cli("eval", "data")
    assert code == 1 and "knows none of the data's classes" in err
