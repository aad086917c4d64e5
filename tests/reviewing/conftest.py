import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import picture
from pages.conftest import browser  # noqa: F401  # A fixture.

import multibox
from multibox.serving.server import Server


@pytest.fixture
def photos():
    """Three pictures of 400x300."""
    for name in "abc":
        picture(f"photos/{name}.png", (400, 300))
    return Path("photos")


@pytest.fixture
def start(monkeypatch):
    """Runs `multibox.review` on a thread, and gives its URL."""
    servers = []

    def recorded(*arguments):
        servers.append(Server(*arguments))
        return servers[-1]

    monkeypatch.setattr("multibox.workflows.review.Server", recorded)
    with ExitStack() as cleanup:

        def run(*arguments, **options):
            urls, ready = [], threading.Event()
            options |= {"port": 0, "on_ready": lambda url: (urls.append(url), ready.set())}
            thread = threading.Thread(target=multibox.review, args=arguments, kwargs=options)
            thread.start()
            while not ready.wait(0.05):
                assert thread.is_alive()
            cleanup.callback(thread.join, 10)
            cleanup.callback(setattr, servers[-1], "should_exit", True)
            return urls[0]

        yield run
