import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_MODEL, picture, shapes_dataset, voc_xml, write

import multibox
from multibox.labelling.editing import DraftBox, open_draft
from multibox.report.advice import Assessment, Trend, assess_run, detect_command, uses
from multibox.training.run.state import LogRow

EPOCHS = np.arange(1, 21)
FALLING = 1 / EPOCHS
PLATEAU = np.minimum(EPOCHS / 6, 1) * 0.8
PEAKED = PLATEAU - 0.01 * (EPOCHS - 8).clip(min=0)


def log(scores, losses=FALLING, epochs=EPOCHS):
    rows = zip(epochs, losses, scores, strict=False)
    return [LogRow(epoch, 0, 0, {"conf": loss}, score, score) for epoch, loss, score in rows]


@pytest.mark.parametrize(
    ("rows", "steps", "trend"),
    [
        (log([]), 500, Trend.SHORT),
        (log(PLATEAU), 20, Trend.SHORT),
        (log(EPOCHS / 40), 500, Trend.IMPROVING),
        (log([0.55, 0.607, 0.605], epochs=[2.6, 5.2, 6]), 500, Trend.IMPROVING),
        (log(PLATEAU), 500, Trend.LEVEL),
        (log(PEAKED), 500, Trend.OVERFITTING),
        (log(PEAKED, EPOCHS), 500, Trend.UNSTABLE),
        (log(PLATEAU / 100), 500, Trend.STUCK),
        (log(PLATEAU, epochs=EPOCHS / 10), 1400, Trend.SHORT),
        (log(0.3 + EPOCHS / 60 + 0.12 * (-1) ** EPOCHS), 500, Trend.IMPROVING),
    ],
)
def test_trends(rows, steps, trend):
    assert assess_run(rows, steps).trend == trend


def test_a_loss_that_explodes_is_blamed_on_the_rate_however_short_the_run():
    assert assess_run(log([0], losses=[34_100]), 20, first_loss=3.1).trend == Trend.DIVERGING
    assert assess_run(log([0], losses=[np.nan]), 20, first_loss=3.1).trend == Trend.DIVERGING
    assert assess_run(log([0], losses=[4.0]), 20, first_loss=3.1).trend == Trend.SHORT


def test_a_run_with_the_name_of_a_model_is_written_as_a_path(shapes):
    assert detect_command(multibox.load_dataset(shapes), Path("lite")).endswith("-m ./lite")


def test_after_a_draft_the_model_labels_the_other_photos_or_else_is_exported():
    photos = [picture(f"photos/{name}.png") for name in "ab"]
    editor, commands = open_draft(photos, "cat"), []
    for name in "ab":
        editor.save(name, [DraftBox("cat", (5, 5, 50, 50))], confirmed=True, version="new")
        commands.append(uses(multibox.load_dataset("draft"), Path("runs/cats"))[-1].command)
    assert commands == [
        "multibox label draft -m runs/cats",
        "multibox export runs/cats --out cats.tflite",
    ]


def test_noise_on_a_plateau_is_seldom_taken_for_a_trend():
    noise = np.random.default_rng(0).normal(0, 0.02, (200, 20))
    trends = [assess_run(log(PLATEAU + each), 500).trend for each in noise]
    assert trends.count(Trend.LEVEL) > 160


def test_the_advised_command_trains_on_with_the_same_settings(cli, monkeypatch):
    monkeypatch.setattr("multibox.workflows.train.export", lambda *_: None)
    monkeypatch.setattr(
        "multibox.workflows.train.assess_run", lambda *_: Assessment(Trend.IMPROVING, "")
    )
    data = shapes_dataset(Path("my data"), train=4, val=2)
    first = cli("train", data, "-m", TINY_MODEL, "--epochs", 1, "--size", "64x32", "--no-mirror")
    [command] = [line for line in first.err.splitlines() if "multibox train" in line]
    words = shlex.split(command)[1:]
    assert float(words[words.index("--epochs") + 1]) >= 2
    assert cli(*words, "--epochs", 1, "--out", "second").code == 0
    manifest = multibox.info("second")
    assert manifest.spec.size == (64, 32)
    assert not manifest.training.recipe["augmentation"]["mirror"]


def test_the_picture_to_try_has_an_object():
    for name, objects in (("a", ()), ("b", [("cat", 11, 21, 50, 60)]), ("c", ())):
        picture(f"data/{name}.jpg")
        write(f"data/{name}.xml", voc_xml(*objects))
    write("data/ImageSets/Main/train.txt", "a\nb\n")
    write("data/ImageSets/Main/val.txt", "c\n")
    command = detect_command(multibox.load_dataset("data"), Path("run"))
    assert command == "multibox detect data/b.jpg -m run"
