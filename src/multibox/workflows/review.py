"""`review`: draw and correct boxes in the browser."""

import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import suppress

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.progress import log
from multibox.labelling.editing import open_draft
from multibox.reviewing import DEFAULT_PORT
from multibox.reviewing.app import create_app
from multibox.reviewing.session import Review, Session
from multibox.serving.access import Access
from multibox.serving.server import Server, listen


def review(
    photos: StrPath,
    classes: str | Sequence[str] | None = None,
    *,
    model: StrPath | None = None,
    out: StrPath | None = None,
    port: int | None = None,
    on_ready: Callable[[str], None] | None = None,
) -> Review:
    """Serve the editor to this machine until Ctrl-C or SIGTERM. Each edit is saved as it is made.

    Args:
        photos: a draft, a folder of LabelMe files, or a folder of photos, which is never changed.
        classes: as a list or as `"cat,dog"`. They are added to a draft's own. For new photos, the
            default is the model's.
        model: a run folder, a model file or a name, whose suggestions and doubts about the labels
            are shown.
        out: where the draft of a folder of photos goes. The default is their earlier draft, or
            else `draft`, with a number added if that is taken.
        port: 0 takes any free port. The default is 8610, or any free one if that is taken.
        on_ready: is given the page's URL. The default opens it in the browser.
    """
    with _listen(port) as listener:
        session = _open(photos, classes, model, out)
        Server(create_app(session), on_ready or _announce).run([listener])
    return session.standing()


def open_in_browser(url: str) -> None:
    """With no desktop it does nothing, since a text browser would take over the terminal."""
    if sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def _announce(url: str) -> None:
    log.info("Reviewing at %s", url)
    open_in_browser(url)


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(MultiboxError):
            return listen(Access.host, DEFAULT_PORT)
    return listen(Access.host, port or 0)


def _open(
    photos: StrPath, classes: str | Sequence[str] | None, model: StrPath | None, out: StrPath | None
) -> Session:
    if model is None:
        return Session(open_draft(photos, classes, out=out))
    # Without a model, the editor opens sooner for not loading a runtime.
    from multibox.inference.detector import Detector
    from multibox.reviewing.hints import Adviser
    from multibox.workflows.suspects import find_suspects

    detector = Detector(model)
    try:
        editor = open_draft(photos, classes, out=out)
    except MultiboxError:
        if classes:
            raise
        editor = open_draft(photos, detector.classes, out=out)  # New photos have no classes yet.
    return Session(editor, Adviser(detector, editor, find_suspects))
