"""`serve`: a detector behind HTTP."""

from collections.abc import Callable

from multibox.core.errors import needs_extra
from multibox.core.progress import log
from multibox.inference.detector import Detector

_MODULES = {"fastapi", "fastapi_offline", "pydantic", "python_multipart"}


def serve(
    detector: Detector | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Answer requests until Ctrl-C or SIGTERM, finish those that were accepted, and return.

    Args:
        detector: the default is `lite`.
        host: the address to listen on. Any but a loopback address needs a token.
        port: 0 takes any free port.
        token: what requests to `/detect` must send, as `Authorization: Bearer TOKEN`.
        on_ready: is given the server's URL once it takes requests.
    """
    with needs_extra("serve", "Serving", _MODULES):
        import python_multipart  # noqa: F401  Starlette would miss it only at the first form.

        from multibox.serving.access import Access
        from multibox.serving.app import create_app
        from multibox.serving.server import Server, listen

    access = Access(host, token)
    app = create_app(detector or Detector(), access)
    with listen(host, port) as listener:
        Server(app, on_ready or (lambda url: log.info("Serving at %s", url))).run([listener])
