"""The bundled files on real pictures. `base` is absent, since its backbone would be downloaded."""

from dataclasses import replace

import pytest

import multibox
from multibox.data.splits import spread


@pytest.fixture(scope="module")
def voc(shared):
    data = multibox.load_dataset(shared / "voc2007")
    return replace(data, splits={"test": spread(data.splits["test"], 48)})


@pytest.mark.parametrize(
    ("model", "settings", "floor"),
    [
        ("lite", {}, 0.6),
        ("lite", {"size": 320}, 0.6),
        ("lite", {"runtime": "torch"}, 0.6),
        ("lite-int8", {}, 0.6),
        ("classic", {}, 0.5),
    ],
    ids=str,
)
def test_accuracy_has_not_collapsed(voc, model, settings, floor):
    """The floors lie about 0.1 under the models' scores on the whole list."""
    assert multibox.evaluate(voc, multibox.Detector(model, **settings)).voc07_map > floor
