import pytest
from labelling.colours import LEFT, RIGHT, ColourFinder, photo

from multibox.labelling.labellers import ZeroShotLabeller


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIBOX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def model(monkeypatch):
    photo("a.png", (LEFT, 0, 0.9))
    photo("b.png", (LEFT, 0, 0.9), (RIGHT, 1, 0.3))
    photo("c.png", (LEFT, 1, 0.9))
    photo("faint.png", (RIGHT, 0, 0.1))
    photo("empty.png")
    finder = ColourFinder()
    monkeypatch.setattr(ZeroShotLabeller, "load_model", lambda self: finder)
    return finder
