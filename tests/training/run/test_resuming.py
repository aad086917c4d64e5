"""A run's folder and its data, while it runs and while it is stopped."""

import shutil
from pathlib import Path

import pytest
from helpers import TINY_MODEL, log_of, shapes_dataset, write
from PIL import Image

import multibox
from multibox import MultiboxError
from multibox.training.learner import Learner
from multibox.training.run.folder import claim_run_folder, load_run_data
from multibox.training.validation import Validator

ARGUMENTS = ["-m", TINY_MODEL, "--epochs", 12, "--batch", 4, "--rate", 1e-5, "--size", "96x64"]


@pytest.fixture
def data():
    return shapes_dataset(Path("data"), train=8, val=3)


def at_step(monkeypatch, when, action):
    step = Learner.step

    def acting(self, pixels, targets, number, progress):
        if number == when:
            action()
        return step(self, pixels, targets, number, progress)

    monkeypatch.setattr(Learner, "step", acting)


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def stopped(cli, data, monkeypatch):
    with monkeypatch.context() as patch:
        at_step(patch, 22, interrupt)
        assert cli("train", data, *ARGUMENTS).code == 130
    return Path("runs/data")


def test_runs_that_start_together_get_a_folder_each():
    with claim_run_folder(None, "cells", False) as a, claim_run_folder(None, "cells", False) as b:
        assert (a.path, b.path) == (Path("runs/cells"), Path("runs/cells-2"))
    assert not Path("runs").exists()


def test_a_live_run_is_locked(cli, data, monkeypatch):
    refusals = []

    def intrude():
        for options in ({"resume": True}, {"out": "runs/data"}):
            with pytest.raises(MultiboxError, match="still going") as refusal:
                multibox.train(data, **options)
            refusals.append(refusal)
        raise KeyboardInterrupt

    at_step(monkeypatch, 1, intrude)
    assert cli("train", data, *ARGUMENTS).code == 130 and len(refusals) == 2


@pytest.mark.usefixtures("no_report")
def test_swapped_class_names_are_noticed_and_the_best_model_is_scored_again(cli, data, stopped):
    before = multibox.info(stopped).training.scores["voc_map"]
    write(
        data / "data.yaml", {"names": ["blue", "red"], "train": "images/train", "val": "images/val"}
    )
    code, _, err = cli("train", data, "--resume")
    assert code == 0 and "class names of 11 of the run's pictures have changed" in err
    truth = multibox.evaluate(data, multibox.Detector(stopped, runtime="torch")).voc_map
    assert multibox.info(stopped).training.scores["voc_map"] == pytest.approx(truth)
    assert truth < before - 0.1


@pytest.mark.usefixtures("no_report")
def test_an_edited_box_and_a_damaged_picture_are_named(cli, data, stopped):
    write(data / "labels/train/train2.txt", "0 0.5 0.5 0.3 0.3\n")
    write(data / "images/train/train5.png", "")
    code, _, err = cli("train", data, "--resume")
    assert code == 0 and "such as train2.png" in err and "train5.png" in err
    assert log_of(stopped)[-1]["epoch"] == "12"


@pytest.mark.usefixtures("no_report")
def test_unchanged_data_resumes_without_a_warning(cli, data, stopped):
    shutil.move(data, "moved")
    code, _, err = cli("train", "moved", "--out", stopped, "--resume")
    assert code == 0 and "warning" not in err and "again" not in err


def test_pictures_that_are_damaged_during_a_run_are_left_out(cli, data, monkeypatch):
    def damage():
        for name in ("train/train1.png", "val/val1.png"):
            write(data / "images" / name, "")

    at_step(monkeypatch, 1, damage)
    code, _, err = cli("train", data, *ARGUMENTS, "--cache-gb", 0)
    assert code == 0 and err.count("train1.png") == err.count("val1.png") == 1
    assert Path("runs/data/report.html").exists()


def test_the_end_of_a_run_detects_the_validation_set_once(data, monkeypatch):
    passes, detect = [], Validator._detect
    monkeypatch.setattr(Validator, "_detect", lambda *args: passes.append(1) or detect(*args))
    monkeypatch.setattr(multibox.Detector, "__init__", lambda *_, **__: passes.append(1))
    run = multibox.train(data, TINY_MODEL, epochs=1, size=(96, 64))
    assert passes == [1] and (run / "report.html").exists()


def test_several_sets_train_resume_and_export(cli, monkeypatch):
    sets = shapes_dataset(Path("a"), train=8), shapes_dataset(Path("b"), ("Red", "navy"), train=9)
    for file in Path("b/images/train").iterdir():  # Else they would be copies of the first set's.
        Image.open(file).point(lambda level: level // 2 * 2).save(file)
    with monkeypatch.context() as patch:
        at_step(patch, 30, interrupt)
        assert cli("train", *sets, *ARGUMENTS).code == 130
    assert cli("train", *sets, "--resume").code == 0
    manifest = multibox.info("runs/a+b")
    assert (manifest.spec.classes, manifest.training.val_pictures) == (("red", "blue", "navy"), 2)
    assert load_run_data(Path("runs/a+b")).name == "a+b"
    scores = multibox.evaluate("b", "runs/a+b")
    assert (scores.split, scores.pictures) == ("val", 1)
