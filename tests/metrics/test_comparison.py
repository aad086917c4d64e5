import json

import numpy as np
import pytest
from helpers import TINY_MODEL, found, sample, shapes_dataset
from msgspec.structs import replace

import multibox
from multibox.core.manifest import TrainingRecord
from multibox.data.splits import choose_holdout, fingerprint
from multibox.metrics import comparison
from multibox.metrics.comparison import average_precisions, differences
from multibox.metrics.voc import curves

CLASSES = ("a", "b")
BOXES = [(20 * i, 0, 20 * i + 10, 10) for i in range(3)]


def pictures(rng, count):
    return [
        sample(BOXES, rng.integers(2, size=3).tolist(), (rng.random(3) < 0.1).tolist())
        for _ in range(count)
    ]


def detections(rng, samples, skill):
    """It finds an object with the chance `skill`, and gives two false boxes in each picture."""
    return [
        found(
            *[
                (*b, rng.random(), i)
                for b, i in zip(BOXES, s.class_id, strict=True)
                if rng.random() < skill
            ],
            *[(500, 500, 510, 510, 0.7 * rng.random(), i) for i in (0, 1)],
        )
        for s in samples
    ]


@pytest.mark.parametrize("seed", range(4))
def test_weights_score_as_repeated_pictures_do(seed, monkeypatch):
    monkeypatch.setattr(comparison, "BLOCK", 50)
    rng = np.random.default_rng(seed)
    samples = pictures(rng, 2 + 4 * seed)
    boxes = detections(rng, samples, 0.7)
    draws = rng.integers(len(samples), size=(8, len(samples)))
    weights = np.array([np.bincount(draw, minlength=len(samples)) for draw in draws], np.float32)
    ours = average_precisions(samples, boxes, 3, weights)
    for row, draw in enumerate(draws):
        slow = curves([samples[i] for i in draw], [boxes[i] for i in draw])
        for name, values in ours._asdict().items():
            expected = [getattr(slow[i], f"{name}_ap") if i in slow else np.nan for i in range(3)]
            np.testing.assert_allclose(values[row], expected)


def test_luck_is_rarely_called_a_gain_and_skill_is():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(20):
        samples = pictures(rng, 40)
        models = [detections(rng, samples, skill) for skill in (0.6, 0.6, 0.95)]
        lucky, skilled = differences(samples, models, CLASSES)
        verdicts.append(lucky.voc_map.verdict)
        assert skilled.voc_map.verdict == "better"
    assert verdicts.count("no clear difference") >= 17


def test_a_few_pictures_give_no_verdict():
    rng = np.random.default_rng(0)
    samples = pictures(rng, 3)
    [gap] = differences(samples, [detections(rng, samples, skill) for skill in (0, 1)], CLASSES)
    assert gap.voc07_map.value > 0.5
    assert {(each.interval, each.verdict) for each in (gap.voc07_map, gap.per_class["a"])} == {
        (None, "too few pictures")
    }


def test_models_are_compared_on_pictures_that_none_of_them_trained_on(tmp_path):
    data = multibox.load_dataset(shapes_dataset(tmp_path / "d", train=12))
    models = [multibox.Detector(TINY_MODEL.with_suffix(".onnx")) for _ in range(3)]
    for model, count in zip(models, (0, 4, 2), strict=True):
        held = {fingerprint(choose_holdout(data.samples, count)): count} if count else {}
        record = TrainingRecord(
            data="d" if count else "other",
            train_pictures=8,
            val_pictures=4,
            start="",
            held_back=held,
        )
        model.manifest = replace(model.manifest, training=record)
    compared = multibox.compare(data, models).models
    assert len(repr(compared)) < 200 + sum(len(each.name) for each in compared)
    assert "on 2 val pictures: voc07_map" in repr(compared[0].scores)
    assert {(each.scores.split, each.scores.pictures) for each in compared} == {("val", 2)}


def test_the_command_scores_each_model_as_it_does_alone(cli, tmp_path):
    data, model = shapes_dataset(tmp_path / "d", val=10), TINY_MODEL.with_suffix(".onnx")
    first, second = json.loads(cli("eval", data, "-m", model, "-m", model, "--json").out)["models"]
    assert first["voc07_map"] == multibox.evaluate(data, model).voc07_map
    assert first["difference"] is None and second["milliseconds"] > 0
    same = {"value": 0, "interval": [0, 0], "verdict": "no clear difference"}
    assert second["difference"]["voc07_map"] == same
    code, out, _ = cli("eval", data, "-m", model, "-m", model, "--precision", 0.5)
    assert code == 0 and "ms a picture" in out and out.count("--score") == 2
    assert "lite knows none" in cli("eval", data, "-m", model, "-m", "lite").err
    with pytest.raises(multibox.MultiboxError, match="takes 2 to"):
        multibox.compare(data, "lite")
