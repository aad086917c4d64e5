import dataclasses
import errno
import http.client
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    TINY_MODEL,
    in_two_processes,
    log_of,
    picture,
    sample,
    shapes_dataset,
    snapshot,
    voc_xml,
    write,
)
from msgspec.structs import replace
from safetensors.torch import load_file

import multibox
from multibox.core.manifest import TrainingRecord
from multibox.model.files import Model, load_model, read_tensors, save_model
from multibox.model.network import SSD
from multibox.training import loop
from multibox.training.batches import loader
from multibox.training.distributed import ProcessGroup
from multibox.training.learner import Learner
from multibox.training.run.state import RunState
from multibox.training.validation import Validator

QUICK = {"size": 64, "device": "cpu"}


def checkpoint_of(run):
    return read_tensors(Path(run, "checkpoint.safetensors"), RunState)


@pytest.fixture
def tiny():
    return shapes_dataset(Path("tiny"), train=8, val=3)


def test_a_run_learns_and_leaves_its_files(shapes, shapes_run):
    assert {path.name for path in shapes_run.iterdir()} == {
        "best.safetensors", "last.safetensors", "best.onnx", "metrics.csv", "curves.png",
        "samples.jpg", "report.html", "data.json",
    }  # fmt: skip
    scores, detector = multibox.evaluate(shapes, shapes_run), multibox.Detector(shapes_run)
    assert scores.voc07_map > 0.9
    logged = [float(row["voc_map"] or 0) for row in log_of(shapes_run)]
    *_, best = (score for score in logged if score >= max(logged) - 0.2 / 12**0.5)
    assert scores.voc_map == pytest.approx(best, abs=0.002)
    assert detector.score == pytest.approx(scores.best_threshold, abs=0.011)


@pytest.mark.parametrize(("curve", "kept"), [((0.6, 0.55, 0.5), 0.5), ((0.6, 0.5, 0.4), 0.5)])
def test_an_earlier_model_is_kept_only_if_it_is_clearly_better(
    tiny, monkeypatch, no_report, curve, kept
):
    """With three validation pictures, a fall of 0.115 from the peak may be chance."""
    scores = iter(curve)
    monkeypatch.setattr(
        "multibox.training.validation.mean_average_precision", lambda _: (0, next(scores))
    )
    monkeypatch.setattr(loop.Loop, "_validation_is_due", lambda self: True)
    run = multibox.train(tiny, TINY_MODEL, epochs=3, batch=8, **QUICK)
    assert multibox.info(run).training.scores["voc_map"] == kept


def test_a_finished_run_is_never_overwritten(cli, shapes, shapes_run):
    before = snapshot(shapes_run)
    code, _, err = cli("train", shapes, "--out", shapes_run)
    assert code == 1 and "already holds files" in err
    assert cli("train", shapes, "--out", shapes_run, "--resume").code == 0
    assert cli("train", shapes, "--out", shapes, "--resume").code == 1
    assert snapshot(shapes_run) == before


def test_resuming_after_kill_9_gives_the_same_weights(tiny, no_report):
    options = ["--epochs", "16", "--size", "64", "--batch", "4", "--seed", "3", "--device", "cpu"]
    command = [sys.executable, "-m", "multibox", "train", tiny, "--out", "broken", *options]
    command += ["--model", TINY_MODEL]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (
            Path("broken/metrics.csv").exists() and len(log_of("broken")) > 4
        ):
            time.sleep(0.01)
        process.kill()
    assert 0 < checkpoint_of("broken")[1].progress < 1
    multibox.train(tiny, out="broken", resume=True, device="cpu")
    multibox.train(tiny, TINY_MODEL, out="whole", epochs=16, batch=4, seed=3, **QUICK)
    for name in ("last.safetensors", "best.safetensors"):
        torch.testing.assert_close(
            load_file(f"broken/{name}"), load_file(f"whole/{name}"), atol=0, rtol=0
        )
    assert [row["epoch"] for row in log_of("broken")] == [row["epoch"] for row in log_of("whole")]


def test_ctrl_c_and_a_full_disk_leave_a_checkpoint(cli, tiny, monkeypatch, no_report):
    step, write_bytes = Learner.step, Path.write_bytes

    def interrupted(self, pixels, targets, number, progress):
        if number == 4:
            raise KeyboardInterrupt
        return step(self, pixels, targets, number, progress)

    def full(path, content):
        if "checkpoint" in path.name:
            write_bytes(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", interrupted)
        assert cli("train", tiny, "--epochs", 6, "--size", 64).code == 130
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        assert "No space left" in cli("train", tiny, "--resume").err
    assert checkpoint_of("runs/tiny")[1].step == 3
    code, out, _ = cli("train", tiny, "--resume")
    assert code == 0 and "multibox detect" in out
    assert log_of("runs/tiny")[-1]["epoch"] == "6"


def test_a_rate_far_too_high_stops_and_says_why(cli, tiny):
    code, _, err = cli("train", tiny, "--epochs", 50, "--size", 64, "--rate", 5, "--out", "run")
    assert code == 1 and "learning rate, 5, is too high" in err
    tensors, state = checkpoint_of("run")
    assert all(tensor.isfinite().all() for tensor in tensors.values())
    assert state.progress < 0.5
    picture(next(tiny.rglob("train0.png")).with_name("new.png"))
    assert "other pictures" in cli("train", tiny, "--out", "run", "--resume").err


def test_a_timed_run_fits_its_whole_schedule_in(tiny, monkeypatch, no_report):
    clock = iter(range(10**6))
    fake = type("Clock", (), {"monotonic": staticmethod(lambda: next(clock))})
    monkeypatch.setattr(loop, "time", fake)
    monkeypatch.setattr("multibox.workflows.train.monotonic", fake.monotonic)
    last = log_of(multibox.train(tiny, TINY_MODEL, time="1m40s", **QUICK))[-1]
    assert 70 < float(last["seconds"]) < 100
    assert float(last["rate"]) < 1e-4 and last["voc_map"]


def test_the_steps_get_their_share_when_preparing_took_all_the_time(tiny, monkeypatch, no_report):
    clock = iter(range(95, 10**6))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setattr("multibox.workflows.train.monotonic", lambda: 0)
    last = log_of(multibox.train(tiny, TINY_MODEL, seconds=100, **QUICK))[-1]
    assert 125 <= float(last["seconds"]) < 135 and float(last["epoch"]) >= 5


def test_slow_validations_leave_a_timed_run_most_of_its_time(tiny, monkeypatch, no_report):
    now, validate = [0], loop.Loop._validate

    def monotonic():
        now[0] += 1
        return now[0]

    def slowly(self, row):
        now[0] += 15
        validate(self, row)

    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": monotonic}))
    monkeypatch.setattr(loop.Loop, "_validate", slowly)
    monkeypatch.setattr("multibox.workflows.train.monotonic", monotonic)
    rows = log_of(multibox.train(tiny, TINY_MODEL, seconds=200, **QUICK))
    assert sum(bool(row["voc_map"]) for row in rows) == 3


def test_a_callback_gets_the_rows_of_the_log(tiny, no_report):
    rows = []
    logged = log_of(multibox.train(tiny, TINY_MODEL, epochs=4, callback=rows.append, **QUICK))
    for row, written in zip(rows, logged, strict=True):
        assert row == pytest.approx({k: float(v) for k, v in written.items() if v}, rel=1e-4)
    assert "voc_map" in rows[-1]


@pytest.mark.parametrize(
    "options",
    [
        {"batch": 4},
        {"batch": 1, "size": 96},
        {"objective": "multibox"},
        {"model": "ssd300-pool6", "init": "random", "objective": "aligned"},
        {"model": "ssd300-pool6", "init": "random", "paper": True},
        {"model": "base", "backbone": "resnet18", "init": "random"},
    ],
    ids=str,
)
def test_awkward_data_trains(options, no_report):
    """Five pictures, one class, no split, 150 objects in one and none in another."""
    crowded = [
        ("dot", 6 * (i % 15) + 1, 7 * (i // 15) + 1, 6 * (i % 15) + 5, 7 * (i // 15) + 5)
        for i in range(150)
    ]
    hard = [("dot", 10, 10, 60, 60, "<difficult>1</difficult>")]
    for index, objects in enumerate([crowded, crowded, [], hard, hard]):
        picture(f"odd/{index}.jpg")
        write(f"odd/{index}.xml", voc_xml(*objects))
    run = multibox.train("odd", epochs=2, **QUICK | options)
    assert all(0 < float(row["conf_loss"]) < np.inf for row in log_of(run))
    record = multibox.info(run).training
    assert (record.train_pictures, record.val_pictures) == (4, 1)
    assert len(json.loads((run / "data.json").read_text())["validation"]) == 1
    scores = multibox.evaluate("odd", multibox.Detector(run, runtime="torch"))
    assert (scores.split, scores.pictures) == ("val", 1)


def test_the_test_split_never_picks_the_best_epoch(no_report):
    data = shapes_dataset(Path("data"), train=10, test=4)
    run = multibox.train(data, epochs=1, **QUICK)
    assert all(
        name.startswith("train")
        for name in json.loads((run / "data.json").read_text())["validation"]
    )


SPY = """
import os, torch
from multibox.cli.main import main
from multibox.training.learner import Learner

def step(self, pixels, *rest, step=Learner.step):
    terms = step(self, pixels, *rest)
    torch.save((pixels, [*self.network.parameters()]), f"rank{os.environ['RANK']}.pt")
    return terms

Learner.step = step
main()
"""


def test_two_processes_train_one_model(shapes_run):
    data = shapes_dataset(Path("data"), train=9, val=3)
    log = in_two_processes(
        write("spy.py", SPY), "train", data, "--model", shapes_run, "--epochs", 3
    )
    assert log.count("in 2 processes") == 1
    (pixels, weights), (other_pixels, other_weights) = map(torch.load, ("rank0.pt", "rank1.pt"))
    assert not torch.equal(pixels, other_pixels)
    torch.testing.assert_close(weights, other_weights, atol=0, rtol=0)
    # Three pictures do not share out evenly. One counted twice or never would move the score.
    scores = multibox.evaluate(data, multibox.Detector("runs/data", runtime="torch"))
    assert scores.voc_map > 0.5
    assert multibox.info("runs/data").training.scores["voc_map"] == pytest.approx(scores.voc_map)
    assert multibox.info("runs/data").score_threshold == scores.best_threshold


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epochs", 2, "--time", "5m"], "not both"),
        (["--time", "5"], "with a unit"),
        (["--size", "big"], "320 or 480x288"),
        (["--size", 8], "from 32"),
        (["--batch", 1, "--size", 64], "--size 96"),
        (["--epochs", 0], "above 0"),
        (["-m", "ssd300", "--backbone", "resnet18"], "VGG16"),
        (["--cache-gb", "nan"], "--cache-gb must"),
        (["--seed", "1" * 23], "--seed must"),
        (["--objective", "Multibox"], "Choose from: multibox, aligned"),
        (["--stage", "3/2"], "such as 2/5"),
        (["--stage", "two"], "write it as 2/5"),
        (["--ratios", "2"], "Choose -m classic"),
        (["--negatives", "2"], "Choose -m classic"),
        (["-m", "classic", "--ratios", "0.5"], "its reciprocal"),
        (["-m", "classic", "--ratios", "2;3"], "write it as 2,3"),
        (["-m", "classic", "--match-iou", "50"], "at most 1"),
        (["-m", "base", "--init", "random"], "-m wide"),
        (["--device", "abacus"], "--device cpu"),
    ],
)
def test_mistaken_options_leave_no_run(cli, tiny, arguments, message):
    code, _, err = cli("train", tiny, *arguments)
    assert code == 1 and message in err
    assert not Path("runs").exists()


def test_training_runs_the_checks_first(cli, tiny):
    shutil.rmtree(tiny / "images")
    assert cli("train", tiny).code == 1
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "Multibox"},
        {"init": "Random"},
        {"epochs": "3"},
        {"batch": 2.5},
        {"size": (64,)},
    ],
    ids=str,
)
def test_python_checks_options_as_the_command_does(options):
    with pytest.raises(multibox.MultiboxError, match=f"--{next(iter(options))}"):
        multibox.train("nowhere", **options)


def test_a_batch_that_cannot_fit_is_refused(cli, tiny, monkeypatch):
    free = type("Memory", (), {"available": 16e9})
    monkeypatch.setattr("psutil.virtual_memory", lambda: free)
    code, _, err = cli("train", tiny, "--size", 4096)
    assert code == 1 and "A batch of 8 at 4096x4096 needs over" in err
    assert not Path("runs").exists()


def test_a_run_that_barely_trained_says_so(cli, tiny):
    code, _, err = cli("train", tiny, "-m", TINY_MODEL, "--time", "0.001s")
    assert code == 0 and "barely trained" in err


def test_the_hosts_random_numbers_are_left_alone(tiny):
    before = torch.get_rng_state()
    run = multibox.train(tiny, TINY_MODEL, epochs=1, **QUICK)
    multibox.Detector(run, runtime="torch", device="cpu")
    assert torch.equal(torch.get_rng_state(), before)


def test_a_backbone_gets_its_own_input_scaling(tiny, no_report):
    run = multibox.train(tiny, backbone="mobilevit_xxs", init="random", epochs=1, **QUICK)
    assert (multibox.info(run).spec.mean, multibox.info(run).spec.std) == ((0, 0, 0), (255,) * 3)


def test_a_download_that_breaks_off_gives_one_line(cli, tiny, monkeypatch):
    def broken(*_, **__):
        raise http.client.IncompleteRead(b"half")

    monkeypatch.setattr("timm.models._builder.load_pretrained", broken)
    code, _, err = cli("train", tiny, "--init", "imagenet", "--size", 64)
    assert code == 1 and "Check the connection" in err.splitlines()[-1]


def test_resuming_chooses_the_precision_for_the_new_device(tiny, monkeypatch, no_report):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("multibox.training.distributed.ProcessGroup.precision", lambda *_: "float16")
        patch.setattr(Learner, "step", stop)
        with pytest.raises(KeyboardInterrupt):
            multibox.train(tiny, TINY_MODEL, epochs=1, **QUICK)
    assert checkpoint_of("runs/tiny")[1].recipe.precision == "float16"
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    run = multibox.train(tiny, resume=True, device="cpu")
    assert multibox.info(run).training.recipe["precision"] == "float32"


def test_a_model_that_resizes_without_a_filter_is_trained_so(tiny, monkeypatch, no_report):
    network, manifest = load_model(TINY_MODEL)
    spec = replace(manifest.spec, antialias=False)
    save_model(Model(network, replace(manifest, spec=spec)), "sharp.safetensors")
    filtered, resize = set(), loader.resize
    monkeypatch.setattr(loader, "resize", lambda *args: filtered.add(args[2]) or resize(*args))
    monkeypatch.setattr("multibox.workflows.train._show_data", lambda _: None)
    multibox.train(tiny, "sharp.safetensors", epochs=1, **QUICK)
    assert filtered == {False}


def test_validation_counts_every_object_of_a_crowded_picture():
    crowded = sample([[x, y, x + 9, y + 9] for x in range(0, 200, 10) for y in range(0, 200, 10)])
    crowded = dataclasses.replace(crowded, image=picture("crowd.png", crowded.size))
    spec = multibox.DESIGNS["lite"].replace(
        size=(128, 128), nms=multibox.NMSSpec(0.5, 0, None, 300)
    )
    validator = Validator([crowded], spec, ProcessGroup(torch.device("cpu")), 0)
    record = TrainingRecord(data="", train_pictures=1, val_pictures=1, start="")
    assert len(validator.validate(SSD(spec).eval(), record).found[0]) == 800
