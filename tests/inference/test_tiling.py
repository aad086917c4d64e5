import numpy as np
import pytest
import torch
from helpers import found, sample
from PIL import Image
from torchvision.ops import batched_nms

from multibox import Detections, Detector, load_dataset
from multibox.core.boxes import pairwise_iou
from multibox.core.class_names import class_ids_in
from multibox.core.nms import BoxGrid
from multibox.detections import suppress
from multibox.inference.tiling import merge_tiles, tile_windows
from multibox.metrics.voc import match_detections
from multibox.model.weights.locate import SAMPLE_PHOTO


def scattered(seed, side, count):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(0, side, (count, 2))
    xyxy = np.concatenate([corner, corner + rng.uniform(0, 150, (count, 2))], axis=1)
    return Detections(xyxy, rng.random(count), rng.integers(0, 2, count), ("a", "b"))


def test_tiles_cover_the_picture():
    assert tile_windows((300, 200), (480, 480)).tolist() == [[0, 0, 300, 200]]
    assert tile_windows((250, 100), (100, 100)).tolist() == [
        [0, 0, 250, 100], [0, 0, 100, 100], [75, 0, 175, 100], [150, 0, 250, 100],
    ]  # fmt: skip


def test_objects_are_merged_across_seams():
    windows = tile_windows((250, 100), (100, 100))
    parts = [
        found(),
        found((50, 10, 100, 30, 0.9, 0), (80, 50, 95, 60, 0.8, 0), (90, 70, 100, 90, 0.9, 1)),
        found((0, 11, 100, 30, 0.7, 0), (5, 50, 20, 61, 0.6, 0), (15, 70, 60, 90, 0.8, 1)),
        found((0, 10, 50, 31, 0.8, 0)),
    ]
    merged = merge_tiles(parts, windows, 0.5)
    assert sorted(merged.xyxy.tolist()) == [[50, 10, 200, 31], [80, 50, 95, 60], [90, 70, 135, 90]]


def test_tiling_raises_recall_on_a_large_picture(shared):
    dataset = load_dataset(shared / "same-boxes/voc")
    detector, tiling = (Detector(classes=dataset.classes, tile=tile) for tile in (False, True))
    canvas, boxes, ids = Image.new("RGB", (2500, 2000)), [], []
    for index, part in enumerate(dataset.samples[:20]):
        corner = 500 * (index % 5), 500 * (index // 5)
        canvas.paste(Image.open(part.image), corner)
        boxes += (part.xyxy + corner * 2).tolist()
        ids += class_ids_in(dataset.classes, detector.classes)[part.class_id].tolist()
    whole, tiled = (
        match_detections(sample(boxes, ids), each(canvas)) >= 0 for each in (detector, tiling)
    )
    assert tiled.sum() > whole.sum() + 0.2 * len(boxes)
    assert tiled.mean() > 0.5


def test_a_second_looser_piece_from_one_tile_does_not_widen_an_object():
    windows = np.array([[0, 0, 175, 100], [0, 0, 100, 100], [75, 0, 175, 100]])
    left = found((60, 20, 100, 60, 0.8, 0))
    right = found((0, 20, 45, 60, 0.9, 0), (0, 20, 90, 75, 0.4, 0))
    merged = merge_tiles([found(), left, right], windows, 0.5)
    assert merged.xyxy.tolist() == [[60, 20, 120, 60]]


def test_a_box_that_fills_a_tile_needs_the_whole_view_or_two_other_tiles():
    windows = tile_windows((250, 100), (100, 100))
    full, nothing = found((1, 0, 99, 100, 0.9, 0)), found()
    left, right = found((70, 0, 100, 100, 0.8, 0)), found((0, 0, 30, 100, 0.8, 0))

    def merged(*parts):
        return merge_tiles(parts, windows, 0.5).xyxy.tolist()

    assert merged(nothing, nothing, full, nothing) == merged(nothing, full, full, full) == []
    assert merged(nothing, left, full, right) == [[70, 0, 180, 100]]
    assert merged(found((70, 0, 180, 100, 0.3, 0)), nothing, full, nothing) == [[76, 0, 174, 100]]


def test_tiling_finds_people_that_are_too_small_for_one_look():
    photo, canvas = Image.open(SAMPLE_PHOTO).resize((160, 160)), Image.new("RGB", (1600, 640))
    people = Detector(classes="person")(photo)
    corners = (40, 60), (640, 400), (1380, 250)  # Seams cut the last two.
    for corner in corners:
        canvas.paste(photo, corner)
    truth = np.array([people.xyxy[people.confidence.argmax()] + corner * 2 for corner in corners])
    tiled = Detector(classes="person", tile=320)(canvas)
    assert (pairwise_iou(truth, tiled.xyxy) > 0.6).sum(axis=1).tolist() == [1, 1, 1]


@pytest.mark.parametrize(("seed", "cell"), [(0, np.inf), (1, 30), (2, 100), (3, 480)])
def test_suppression_agrees_with_torchvision_whatever_the_grid(seed, cell):
    boxes = scattered(seed, 600, 400)
    fields = map(torch.from_numpy, (boxes.xyxy, boxes.confidence, boxes.class_id))
    expected = boxes.confidence[batched_nms(*fields, 0.2).numpy()]
    kept = suppress(boxes, 0.2, across_classes=False, cell=cell)
    assert kept.confidence.tolist() == expected.tolist()


def test_a_box_meets_no_more_others_in_a_larger_picture():
    def comparisons(side):
        boxes = scattered(0, side, side**2 // 5000)
        grid = BoxGrid(boxes.xyxy, boxes.class_id, 480)
        return np.mean([len(grid.near(row)) for row in range(len(boxes))])

    assert comparisons(6000) < 1.3 * comparisons(2000)
