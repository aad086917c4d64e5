"""Listens on a socket, limits its connections, and stops in good order."""

import asyncio
import errno
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from multibox.core.errors import MultiboxError

HEADER_SECONDS = 10
"""How long a connection may take to send the headers of its next request."""
MAX_CONNECTIONS = 512
STOP_SECONDS = 60
"""How long the requests that were accepted may take to finish, once the server is told to stop."""


def listen(host: str, port: int) -> socket.socket:
    """A socket that takes connections. Port 0 is any free one."""
    if not 0 <= port <= 65535:
        raise MultiboxError(f"the port must be from 0 to 65535, not {port}")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        wrong = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise MultiboxError(
            f"cannot listen on {host}, port {port}: {cause}. Choose another {wrong}."
        ) from None
    # Otherwise an answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    """`run([listener])` serves until a signal asks to stop. `on_ready` is given the URL."""

    def __init__(self, app: ASGIApp, on_ready: Callable[[str], None]) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            # asyncio accepts this many at once, and each takes a file before it can be counted.
            backlog=8,
            log_config=None,
            access_log=False,
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        super().__init__(config)
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Begin to take requests."""
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(socket.SOMAXCONN)  # The system's own queue need not be as short.
            host, port = listener.getsockname()[:2]
            self._on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Unlike uvicorn's own, it takes SIGHUP too, and does not raise the signal again."""
        names = ("SIGINT", "SIGTERM", "SIGHUP")
        numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
        with ExitStack() as restore:
            for number in numbers if threading.current_thread() is threading.main_thread() else ():
                if signal.getsignal(number) != signal.SIG_IGN:  # As `nohup` does on purpose.
                    restore.callback(signal.signal, number, signal.signal(number, self.handle_exit))
            yield


class _Connection(H11Protocol):
    """uvicorn's own would wait for ever for a request, and hold any number of connections."""

    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(HEADER_SECONDS, self._close_if_idle)
        if len(self.connections) > _max_connections():
            # The one that has been idle for longest gives way, so silent clients lock nobody out.
            idle = (c for c in self.connections if isinstance(c, _Connection) and c._is_idle())
            oldest = min(idle, key=lambda connection: connection._deadline.when())
            self.connections.discard(oldest)
            oldest.transport.abort()

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._deadline = self.loop.call_later(HEADER_SECONDS, self._close_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _close_if_idle(self) -> None:
        if self._is_idle():
            self.transport.close()


def _max_connections() -> int:
    """At most half of the files that this process may open."""
    files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return min(files // 2, MAX_CONNECTIONS) if files > 0 else MAX_CONNECTIONS
