"""Takes a picture's bytes from a request, within limits of size and time."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

T = TypeVar("T")
MAX_BODY_BYTES = 25_000_000
UPLOAD_SECONDS = 30
"""A request holds a place in the queue while it arrives, so it may not take for ever."""
LINGER_SECONDS = 5
UNNAMED = "upload"


class Upload(NamedTuple):
    """An uploaded file and the form's other `fields`. `name` is only ever text for the answer."""

    name: str
    content: bytes
    fields: list[tuple[str, str]]


async def read_upload(request: Request) -> Upload:
    """Read the picture, which is the body itself or the one file of a multipart form."""
    _check_length(int(request.headers.get("content-length", 0)))
    length = 0

    async def receive() -> Message:
        nonlocal length
        message = await request.receive()
        length += len(message.get("body", b""))
        _check_length(length)
        return message

    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            return await _parse(Request(request.scope, receive))
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the body did not arrive within {UPLOAD_SECONDS} s") from None
    except FormParserError:  # Only the latest releases of Starlette catch it themselves.
        raise HTTPException(400, "the body is not a valid multipart form") from None


async def _parse(request: Request) -> Upload:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return Upload(UNNAMED, await request.body(), [])
    async with request.form(max_files=1, max_fields=16) as form:
        fields = [(key, value) for key, value in form.multi_items() if isinstance(value, str)]
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                return Upload(value.filename or UNNAMED, await value.read(), fields)
    raise HTTPException(400, "the form holds no file. With curl, write -F file=@picture.jpg")


async def unless_hung_up(request: Request, work: Awaitable[T]) -> T:
    """Await `work`, but cancel it if the client leaves. The request's body must have been read."""

    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(hang_up())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise HTTPException(408, "the client hung up")
        return working.result()
    finally:
        working.cancel()
        watching.cancel()


def _check_length(length: int) -> None:
    if length > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"the body is over {MAX_BODY_BYTES / 1e6:g} MB. Shrink the picture."
        )


class DiscardUnreadBodies:
    """Middleware that lets a client finish sending a body which has been refused.

    Most clients read no answer until they have sent everything. If the connection were closed
    first, they would see a broken pipe instead of the reason.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send the answer at once, but end it only after the body."""
        unread = scope.get("method") == "POST"

        async def take() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def give(message: Message) -> None:
            if unread and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        while unread:
                            await take()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, take, give)
