import threading
from contextlib import ExitStack

import pytest

import multibox
from multibox.serving.access import Access
from multibox.serving.app import create_app
from multibox.serving.server import Server, listen


@pytest.fixture(scope="session")
def detector():
    return multibox.Detector()


@pytest.fixture
def start(detector):
    """Serves on a thread and gives the port. It listens on loopback, whatever `access` says."""
    with ExitStack() as cleanup:

        def run(access=None, detector=detector):
            listener = cleanup.enter_context(listen("127.0.0.1", 0))
            app = create_app(detector, access or Access())
            server = Server(app, lambda url: None)
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            cleanup.callback(thread.join, 10)
            cleanup.callback(setattr, server, "should_exit", True)
            return listener.getsockname()[1]

        yield run
