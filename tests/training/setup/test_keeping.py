"""`train --keep`, and every command on the model that it makes."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import TINY_MODEL, in_two_processes, shapes_dataset, shapes_picture
from safetensors.torch import load_file

import multibox
from multibox import Detector, MultiboxError
from multibox.training.learner import Learner

QUICK = {"epochs": 1, "batch": 4, "device": "cpu"}
PICTURES = [shapes_picture(np.random.default_rng(seed))[0] for seed in range(4)]


def rows(detector, name):
    """The boxes and scores of one class in all the pictures."""
    return np.concatenate(
        [
            np.column_stack([found.xyxy, found.confidence])[
                found.class_id == detector.classes.index(name)
            ]
            for found in detector(PICTURES)
        ]
    )


def assert_as_at_first(model, name, **options):
    before = rows(Detector(TINY_MODEL, runtime="torch", **options), name)
    assert len(before)
    np.testing.assert_allclose(rows(Detector(model, **options), name), before, atol=0.01)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The starting model's rectangles, under names that it does not know."""
    return shapes_dataset(tmp_path_factory.mktemp("keep") / "new", ("x", "y"), train=8, val=3)


@pytest.fixture(scope="module")
def run(data):
    return multibox.train(data, TINY_MODEL, keep=["Blue"], out=data.parent / "run", **QUICK)


def test_a_kept_class_is_found_exactly_as_before(run):
    assert multibox.info(run).spec.classes == ("x", "y", "blue")
    for model in (run / "best.onnx", run / "best.safetensors", run / "last.safetensors"):
        assert_as_at_first(model, "blue")


def test_a_class_is_kept_under_torchrun_too(data):
    in_two_processes(
        "-m", "multibox", "train", data, "-m", TINY_MODEL, "--keep", "blue", "--epochs", 1
    )
    assert multibox.info("runs/new").spec.classes == ("x", "y", "blue")
    assert_as_at_first("runs/new", "blue")


def test_a_score_that_is_given_holds_for_kept_classes_too(run):
    assert_as_at_first(run, "blue", score=0.2)
    assert not len(rows(Detector(run, score=1), "blue"))


@pytest.mark.usefixtures("no_report")
def test_the_new_classes_learn_exactly_as_in_a_plain_run(data, run):
    plain = multibox.train(data, TINY_MODEL, **QUICK)
    weights = load_file(run / "best.safetensors")
    assert all(torch.equal(v, weights[k]) for k, v in load_file(plain / "best.safetensors").items())
    ours, theirs = (rows(Detector(model, runtime="torch"), "x") for model in (run, plain))
    np.testing.assert_allclose(ours, theirs, atol=0.01)


def test_info_eval_explain_and_raw_export_work(cli, run):
    assert "Kept        blue, in a branch at 96x64" in cli("info", run).out
    old = shapes_dataset(Path("old"), val=4)
    before, after = (multibox.evaluate(old, m).per_class["blue"].voc_ap for m in (TINY_MODEL, run))
    assert after == pytest.approx(before, abs=0.01) and before > 0.5
    assert "How the branch for " in multibox.explain(old / "images/val/val0.png", run).read_text()
    raw = onnx.load(multibox.export(run, raw=True).path).graph.output[1]
    shape = [axis.dim_value for axis in raw.type.tensor_type.shape.dim]
    assert shape == [1, 2 * multibox.info(TINY_MODEL).default_boxes, 3]


def test_int8_leaves_a_kept_class_as_it_is(run, monkeypatch):
    monkeypatch.setattr("multibox.workflows.export.WORST_INT8_LOSS", 1)  # It has barely trained.
    path = multibox.export(run, int8=True).path
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}
    assert_as_at_first(path, "blue")


@pytest.mark.usefixtures("no_report")
def test_a_smaller_input_for_the_new_classes_changes_nothing(data):
    small = multibox.train(data, TINY_MODEL, keep="all", size=(64, 32), **QUICK)
    spec = multibox.info(small).spec
    assert (spec.size, spec.classes) == ((96, 64), ("x", "y", "red", "blue"))
    assert_as_at_first(small, "red")


@pytest.mark.usefixtures("no_report")
def test_classes_can_be_added_again_or_kept_ones_let_go(cli, run):
    third = shapes_dataset(Path("third"), ("p", "q"), train=4, val=1)
    again = multibox.train(third, run, keep="blue, y", **QUICK)
    assert multibox.info(again).spec.classes == ("p", "q", "y", "blue")
    assert_as_at_first(again, "blue")
    ours, theirs = (rows(Detector(model, runtime="torch"), "y") for model in (again, run))
    np.testing.assert_allclose(ours, theirs, atol=0.01)

    code, _, err = cli("train", run.parent / "new", "-m", again, "--epochs", 1)
    assert code == 0 and "will not know: p, q, blue" in err and "1 classes carried over" in err
    assert not multibox.info("runs/new").spec.branches


@pytest.mark.usefixtures("no_report")
def test_a_stopped_run_resumes_without_its_starting_model(cli, monkeypatch):
    data = shapes_dataset(Path("data"), ("red", "y"), train=8)
    start = shutil.copy(TINY_MODEL, "start.safetensors")
    arguments = [data, "-m", start, "--keep", "red", "--keep", "blue", "--epochs", 3, "--batch", 4]
    code, _, err = cli("train", *arguments, "--out", "whole")
    assert code == 0 and "labels of red are not used" in err
    assert multibox.info("whole").spec.classes == ("y", "red", "blue")
    assert multibox.evaluate(data, "whole").split == "val"

    step = Learner.step

    def stopping(self, pixels, targets, number, progress):
        if number == 5:
            raise KeyboardInterrupt
        return step(self, pixels, targets, number, progress)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", stopping)
        assert cli("train", *arguments).code == 130
    Path(start).unlink()
    assert cli("train", data, "--resume").code == 0
    whole, resumed = (load_file(f"{run}/last.safetensors") for run in ("whole", "runs/data"))
    assert whole.keys() == resumed.keys()
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "bleu"}, "no class 'bleu'. Did you mean 'blue'?"),
        ({"keep": "zebra"}, "It has: red, blue."),
        ({"keep": " , "}, "takes the names of classes"),
        ({"keep": 3}, "takes the names of classes"),
        ({"keep": "red,blue"}, "nothing is left to learn"),
        ({"keep": "red", "init": "random"}, "neither --init"),
        ({"keep": "red", "model": "ssd512"}, "no trained weights"),
    ],
)
def test_what_makes_no_sense_is_refused(options, message):
    data = shapes_dataset(Path("data"), train=2)
    with pytest.raises(MultiboxError, match=message):
        multibox.train(data, **{"model": TINY_MODEL} | options)
    assert not Path("runs").exists()
