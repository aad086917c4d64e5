"""A model format is one folder and one line in the table."""

from pathlib import Path

from helpers import TINY_MODEL, shapes_picture, write
from numpy.random import default_rng

from multibox import Detector, backends, info

EXPORT = """
import pickle

def to_toy(model, *, raw, half, calibration):
    return pickle.dumps(model.manifest)
"""

RUNTIME = """
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from multibox.detections import PaddedDetections

def describe(path):
    return pickle.loads(path.read_bytes())

def load(model, device, threads):
    box, zero = np.array([[[0, 0, 0.5, 1], [0, 0, 0, 0]]]), np.zeros((1, 2), int)
    found = PaddedDetections(box, np.array([[1.0, 0]]), zero, np.ones(1, int))
    return SimpleNamespace(manifest=describe(Path(model)), batch=1, run=lambda *_: found)
"""


def test_a_new_format_is_exported_described_and_run(cli, monkeypatch):
    write("added/toy/export.py", EXPORT)
    write("added/toy/runtime.py", RUNTIME)
    monkeypatch.setattr(backends, "__path__", [*backends.__path__, str(Path("added").resolve())])
    toy = backends.Backend("toy.runtime", "toy.export:to_toy", ".tiny")
    monkeypatch.setitem(backends.BACKENDS, "toy", toy)

    assert cli("export", TINY_MODEL, "--format", "toy").code == 0
    assert cli("export", TINY_MODEL, "--out", "named.tiny").code == 0
    assert info("finished.tiny") == info("named.tiny") == info(TINY_MODEL)
    picture = shapes_picture(default_rng(0))[0].resize((100, 80))
    Path("named.tiny").rename("plain")
    for detector in (Detector("finished.tiny"), Detector("plain", runtime="toy")):
        assert detector(picture).xyxy.tolist() == [[0, 0, 50, 80]]
    assert "name the run" in cli("export", "finished.tiny").err
