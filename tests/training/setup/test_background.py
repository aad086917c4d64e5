"""`train --background`."""

import json
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_MODEL, picture, shapes_dataset, write

import multibox
from multibox import MultiboxError
from multibox.training.batches.sampling import limit_background, shuffled_batches
from multibox.training.learner import Learner

ARGUMENTS = ["-m", TINY_MODEL, "--epochs", 4, "--batch", 4]


def empty_pictures(count):
    for index in range(count):
        picture(f"empty/day{index % 2}/{index}.png")
    return Path("empty")


@pytest.mark.parametrize(("count", "share"), [(0, 0), (10, 1 / 11), (25, 0.2), (5000, 0.2)])
def test_background_takes_a_fifth_of_the_draws_at_most(count, share):
    background = np.arange(100 + count) >= 100
    factors = limit_background(np.ones(100 + count), background)
    drawn = np.concatenate(list(islice(shuffled_batches(factors, 100 + count, 0, 0), 5)))
    assert background[drawn].mean() == pytest.approx(share, abs=0.005)
    assert set(range(100)) <= set(drawn.tolist())


@pytest.mark.usefixtures("no_report")
def test_it_is_checked_trained_on_validated_and_resumed(cli, monkeypatch):
    data, empty = shapes_dataset(Path("data"), train=14), empty_pictures(40)
    write(empty / "torn.jpg", "not a picture")
    shutil.copy(data / "images/train/train3.png", empty / "labelled.png")
    step, has_objects = Learner.step, []

    def stopping(self, pixels, targets, number, progress):
        has_objects.extend(targets.valid.any(dim=1).tolist())
        if len(has_objects) == 40:
            raise KeyboardInterrupt
        return step(self, pixels, targets, number, progress)

    monkeypatch.setattr(Learner, "step", stopping)
    code, _, err = cli("train", data, *ARGUMENTS, "--background", empty)
    assert code == 130 and "torn.jpg: unreadable" in err and "labelled.png: background" in err
    assert 0.6 < np.mean(has_objects) < 1
    names = json.loads(Path("runs/data/data.json").read_text())["validation"]
    assert [name.startswith("background/day") for name in names] == [False, False, True, True]

    empty.rename("moved")
    code, _, err = cli("train", data, "--resume")
    assert code == 1 and "empty: no such folder" in err
    code, _, err = cli("train", data, "--resume", "--background", "moved")
    assert code == 0 and "again" not in err
    record = multibox.info("runs/data").training
    assert (record.train_pictures, record.background_pictures, record.val_pictures) == (12, 38, 4)
    scores = multibox.evaluate(data, "runs/data")
    assert (scores.split, scores.pictures) == ("val", 2)


def test_false_alarms_in_background_count_in_validation():
    data = shapes_dataset(Path("data"), train=4, val=3)
    alarming = shapes_dataset(Path("other"), train=30) / "images/train"
    for file in sorted(alarming.iterdir()):  # Else some would be copies of the data's pictures.
        if int(file.stem.removeprefix("train")) < 7:
            file.unlink()
    options = {"epochs": 1, "rate": 1e-9, "batch": 4}
    run = multibox.train(data, TINY_MODEL, background=alarming, **options)
    stored = multibox.info(run).training.scores["voc_map"]
    assert stored < multibox.evaluate(data, run).voc_map - 0.1
    assert "background/train" in (run / "report.html").read_text()


def test_a_folder_that_cannot_serve_is_refused():
    data = shapes_dataset(Path("data"), train=3)
    write("notes/readme.txt", "")
    for folder, message in [
        ("absent", "no such folder"),
        ("notes", "holds no pictures"),
        (data, "that the data has too"),
    ]:
        with pytest.raises(MultiboxError, match=message):
            multibox.train(data, TINY_MODEL, background=folder)
    with pytest.raises(MultiboxError, match="two labelled pictures"):
        one = shapes_dataset(Path("one"), train=1)
        multibox.train(one, TINY_MODEL, background=empty_pictures(3))
