import logging
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import shapes_dataset
from web_server import camera, serve  # noqa: F401  # Fixtures.

import multibox
from multibox.cli.main import main
from multibox.core.progress import log

SHARED = Path(__file__).parents[2] / "shared" / "data"
# Two test processes share the cores, so neither's idle threads may spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ["HF_HUB_OFFLINE"] = "1"
# A shell starts background jobs with these ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["multibox", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code or 0, *capsys.readouterr())

    yield run
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Red and blue rectangles on noise, as YOLO."""
    return shapes_dataset(tmp_path_factory.mktemp("data") / "shapes", train=48, val=12)


@pytest.fixture(scope="session")
def shapes_run(shapes, tmp_path_factory):
    """`lite` fine-tuned on them. The input is not square, so swapped axes would show."""
    out = tmp_path_factory.mktemp("runs") / "shapes"
    return multibox.train(shapes, out=out, epochs=20, size=(160, 96), colour=False, device="cpu")


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("multibox.workflows.train._export_and_report", lambda *_: None)
