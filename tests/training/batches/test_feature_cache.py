"""Training over a frozen backbone, from features that are computed once."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import in_two_processes, sample, shapes_dataset, tiny_base, write
from msgspec import structs
from safetensors.torch import load_file

import multibox
from multibox.media.images import read_picture
from multibox.media.images.resize import resize
from multibox.model.files import describe, save_model
from multibox.model.frozen import BACKBONE, FrozenLayers
from multibox.training import recipes
from multibox.training.batches import feeds
from multibox.training.batches.feature_cache import FeatureCache, View, plan_views
from multibox.training.learner import Learner
from multibox.training.optimizers import build_optimizers
from multibox.training.recipes import Augmentation

RECIPE = recipes.base(recipes.Situation(8, True, 1, True))
SHORT = {"epochs": 6, "batch": 4, "size": (160, 96), "device": "cpu"}


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr(recipes, "MAX_VIEWS_EACH", 3)
    save_model(describe(tiny_base()), "start.safetensors")
    return Path("start.safetensors")


@pytest.fixture
def data():
    return shapes_dataset(Path("data"), train=8, val=3)


@pytest.fixture
def computed(monkeypatch):
    """The views whose pictures went through the backbone."""
    views, shown = [], FeatureCache._shown
    monkeypatch.setattr(FeatureCache, "_shown", lambda *a: views.append(a[1]) or shown(*a))
    return views


def stop_at(monkeypatch, when, data, start, **options):
    step = Learner.step

    def stopping(self, inputs, targets, number, progress):
        if number == when:
            raise KeyboardInterrupt
        return step(self, inputs, targets, number, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", stopping)
        multibox.train(data, start, out="stopped", **options)


def test_cached_views_hold_the_backbones_features_and_their_own_boxes(data):
    network, first = tiny_base(), multibox.load_dataset(data).splits["train"][0]
    recipe = structs.replace(RECIPE, augmentation=Augmentation((), zoom_out=1.0, colour=False))
    cache = FeatureCache(Path("cache"), network, recipe, threads=2)
    views = list(cache.fill(View(first, number) for number in range(12)))
    [(features, targets)] = cache.batches([views])

    pixels = resize(np.asarray(read_picture(first.image).image), network.spec.size)
    exact = FrozenLayers(network)(torch.tensor(pixels).permute(2, 0, 1)[None].float())
    for ours, theirs in zip(features, exact, strict=True):
        assert (ours[0].movedim(0, 2) - theirs[0]).abs().mean() < 0.04
    # The others are only ever mirrored, and their boxes must be exactly when their pixels are.
    plain, halves = targets.boxes[0], features[1]
    np.testing.assert_allclose(plain, first.xyxy / (first.size * 2), atol=1e-6)
    flipped = torch.stack([1 - plain[:, 2], plain[:, 1], 1 - plain[:, 0], plain[:, 3]], dim=1)
    mirrored = [(h - halves[0].flip(2)).norm() < (h - halves[0]).norm() for h in halves]
    assert 0 < sum(mirrored) < 11
    for boxes, is_mirrored in zip(targets.boxes, mirrored, strict=True):
        torch.testing.assert_close(boxes, flipped if is_mirrored else plain)


def test_every_picture_comes_before_any_second_view_and_rare_classes_come_early():
    samples = [replace(sample([[0, 0, 9, 9]], [int(i < 10)]), name=str(i)) for i in range(1000)]
    plan = plan_views(samples, 2, rare_share=0.2, seed=0)
    assert [view.number for view in plan] == [0] * 1000 + [1] * 1000
    assert set(Counter(view.sample.name for view in plan).values()) == {2}
    assert sum(view.sample.class_id[0] for view in plan[:250]) >= 9


def test_on_little_data_new_classes_learn_six_times_as_fast():
    network = tiny_base()
    job = recipes.Situation(8, True, 1, fine_tuning=True, new_classes=True)
    adamw, *_ = build_optimizers(network, recipes.base(job))
    shares = {weight: group["share"] for group in adamw.param_groups for weight in group["params"]}
    assert {shares[weight] for weight in network.conf.parameters()} == {6}
    assert {shares[weight] for weight in network.loc.parameters()} == {1}


def test_a_run_learns_leaves_a_whole_model_and_cleans_up(start, shapes, computed):
    run = multibox.train(shapes, start, **SHORT | {"epochs": 16, "rate": 0.01}, colour=False)
    assert len(computed) == len(set(computed)) == 3 * 48 + 12
    assert not (run / "features").exists()
    before, after = load_file(start), load_file(run / "best.safetensors")
    frozen = [name for name in before if name.startswith(BACKBONE)]
    assert frozen and all(torch.equal(before[name], after[name]) for name in frozen)
    scores = multibox.evaluate(shapes, run / "best.onnx")
    assert scores.voc_map > 0.6
    assert multibox.info(run).training.scores["voc_map"] == pytest.approx(scores.voc_map, abs=0.05)


@pytest.mark.parametrize(("views", "augmented"), [(1, False), (2, True)])
def test_the_report_names_augmentation_only_if_there_was_some(
    start, data, monkeypatch, views, augmented
):
    monkeypatch.setattr(recipes, "MAX_VIEWS_EACH", views)
    run = multibox.train(data, start, **SHORT | {"epochs": 1})
    assert ("colour jitter" in (run / "report.html").read_text(encoding="utf-8")) == augmented


@pytest.mark.usefixtures("no_report")
def test_resuming_computes_only_what_is_missing_and_ends_as_an_unbroken_run(
    start, data, computed, monkeypatch
):
    unbroken = multibox.train(data, start, out="unbroken", **SHORT)
    stop_at(monkeypatch, 11, data, start, **SHORT)
    for file in sorted(Path("stopped/features").iterdir())[:5]:
        file.unlink()
    computed.clear()
    resumed = multibox.train(data, out="stopped", resume=True)
    assert len(computed) == 5
    ours, theirs = (load_file(run / "last.safetensors") for run in (resumed, unbroken))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


@pytest.mark.usefixtures("no_report")
def test_an_edited_label_is_not_served_from_the_cache(start, data, computed, monkeypatch):
    stop_at(monkeypatch, 1, data, start, **SHORT)
    write(data / "labels/train/train2.txt", "0 0.5 0.5 0.3 0.3\n")
    computed.clear()
    multibox.train(data, out="stopped", resume=True)
    assert [view.sample.image.name for view in computed] == ["train2.png"] * 3


def test_too_little_disk_is_refused_before_any_work(cli, start, data, computed, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=300_000))
    code, _, err = cli("train", data, "-m", start, "--size", "160x96")
    assert code == 1 and "of the free space" in err
    assert not computed and not Path("runs").exists()


def test_a_timed_run_stops_caching_in_time_and_says_what_it_left_out(
    start, shapes, computed, monkeypatch, caplog
):
    monkeypatch.setattr(feeds, "CACHING_SHARE", 1e-9)
    stop_at(monkeypatch, 1, shapes, start, seconds=600, batch=4, size=(160, 96))
    assert 12 + 4 <= len(computed) < 12 + 48
    assert "of the 48 training pictures" in caplog.text


def test_two_processes_share_the_work(start, data):
    log = in_two_processes(
        "-m", "multibox", "train", data, "-m", start, "--epochs", 2, "--size", "160x96"
    )
    assert f"{8 * 24} training views" in log
    assert Path("runs/data/best.onnx").exists() and not Path("runs/data/features").exists()
