"""The page's files, and one route for its questions.

Every question is a POST. A browser names the page that sends one, so another site's page cannot
even show a picture.
"""

import json
from collections.abc import Callable
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from multibox.core.errors import MultiboxError
from multibox.labelling.editing import DraftBox, StaleError
from multibox.reviewing.session import Session
from multibox.serving.access import Access, RefuseForeignPages

MAX_BODY_BYTES = 25_000_000
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


class Question(msgspec.Struct):
    """A request's body. `draft` is the session's id, once the page knows it."""

    draft: str | None = None
    name: str = ""
    seen: set[str] = set()


class Edit(msgspec.Struct):
    """The rest of the body of a save. Nothing has a default, so nothing is erased by omission."""

    boxes: list[DraftBox]
    confirmed: bool
    version: str


def create_app(session: Session) -> Starlette:
    """The ASGI application, for a server on loopback."""
    files = {file.name: file for file in (Path(__file__).parent / "page").iterdir()}

    async def page(request: Request) -> Response:
        if not (file := files.get(request.path_params["file"] or "index.html")):
            return _refusal(404, "no such page")
        return Response(file.read_bytes(), 200, PAGE_HEADERS, MEDIA_TYPES.get(file.suffix))

    async def api(request: Request) -> Response:
        if int(request.headers.get("content-length", MAX_BODY_BYTES)) >= MAX_BODY_BYTES:
            return _refusal(413, f"state the body's length, under {MAX_BODY_BYTES / 1e6:g} MB")
        try:
            body = await request.body()
        except ClientDisconnect:
            return _refusal(408, "the client hung up")
        return await run_in_threadpool(_answer, session, request.path_params["action"], body)

    return Starlette(
        routes=[Route("/api/{action}", api, methods=["POST"]), Route("/{file:path}", page)],
        middleware=[Middleware(RefuseForeignPages, access=Access())],
    )


def _answer(session: Session, action: str, body: bytes) -> Response:
    try:
        fields = json.loads(body)
        question = msgspec.convert(fields, Question)
        edit = msgspec.structs.asdict(msgspec.convert(fields, Edit)) if action == "save" else {}
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        return _refusal(400, f"the request is malformed: {error}")
    if question.draft not in (None, session.id):
        cure = "Start it on this page's draft again, or reload the page."
        return _refusal(410, f"The server now has another draft open. {cure}")
    actions: dict[str, Callable[[], object]] = {
        "summary": session.summary,
        "next": lambda: session.next(question.seen),
        "find": lambda: session.find(question.name),
        "read": lambda: session.read(question.name),
        "image": lambda: session.image(question.name),
        "hints": lambda: session.hints(question.name),
        "save": lambda: session.save(question.name, **edit),
        "class": lambda: session.add_class(question.name),
    }
    if action not in actions:
        return _refusal(404, "no such action")
    try:
        try:
            answer = actions[action]()
        except StaleError as error:
            return _json(409, {"detail": str(error), "picture": session.read(question.name)})
    except (MultiboxError, OSError) as error:
        return _refusal(422, str(error))
    if isinstance(answer, bytes):
        return Response(answer, media_type="image/jpeg")
    return _json(200, answer)


def _refusal(status: int, detail: str) -> Response:
    return _json(status, {"detail": detail})


def _json(status: int, content: object) -> Response:
    """As ASCII, which can also carry a file name that is not valid Unicode."""
    return Response(json.dumps(msgspec.to_builtins(content)), status, media_type="application/json")
