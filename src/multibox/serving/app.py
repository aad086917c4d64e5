"""The routes, and what the OpenAPI document says of their requests and answers."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field

from multibox.core.errors import MultiboxError
from multibox.inference import result
from multibox.inference.detector import Detector
from multibox.inference.sources import Source
from multibox.serving.access import Access, RefuseForeignPages
from multibox.serving.uploads import (
    MAX_BODY_BYTES,
    UNNAMED,
    UPLOAD_SECONDS,
    DiscardUnreadBodies,
    read_upload,
    unless_hung_up,
)
from multibox.serving.workers import MAX_PIXELS, MAX_REQUESTS, Workers

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
Score = Annotated[str | None, Query(description="`0.4`, or by class as `cat=0.2,dog=0.5`.")]
Preview = Annotated[bool, Query(description="Also return the picture as it was decoded.")]
PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
PAGE_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


class Detection(BaseModel):
    """One object."""

    class_name: str = Field(alias="class")
    confidence: float
    xyxy: tuple[float, float, float, float] = Field(description="Pixels of the upright picture.")


class Result(BaseModel):
    """The detections in one picture, in the form of a line of `multibox detect --json`."""

    source: str = Field(description="The name of the uploaded file, or `upload`.")
    width: int
    height: int
    model: str
    threshold: float = Field(description="The highest score threshold of any class.")
    classes: list[str] | None = Field(default=None, description="If the server reports only these.")
    detections: list[Detection]
    preview: str | None = Field(default=None, description="If asked for, a `data:` URL of a JPEG.")


class Health(BaseModel):
    """The server's state. If it has a token, only a request with it is told of the model."""

    status: Literal["ok"]
    model: str | None = Field(default=None, description="The design.")
    name: str | None = Field(default=None, description="The model's name, run folder or file.")
    classes: list[str] | None = None
    score: float | None = Field(default=None, description="The default threshold.")


class Refusal(BaseModel):
    """Why a request was refused, with the cure where there is one."""

    detail: str


_FILE = {"type": "string", "format": "binary"}
PICTURE_BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}}},
        "application/octet-stream": {"schema": _FILE},
    },
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "model": Refusal}
    for status, description in {
        400: "The body is not one whole picture.",
        401: "The token is missing or wrong.",
        403: "A loopback server was sent a foreign Host or Origin header.",
        408: f"The body took over {UPLOAD_SECONDS} seconds to arrive.",
        413: f"Over {MAX_BODY_BYTES / 1e6:g} MB or {MAX_PIXELS / 1e6:g} million pixels.",
        422: "A setting is unknown, or the score is malformed, too low or names an unknown class.",
        503: f"{MAX_REQUESTS} requests are in the queue.",
    }.items()
}


def create_app(detector: Detector, access: Access) -> FastAPI:
    """Build the ASGI application."""
    workers = Workers(detector)
    reported = [detector.classes[index] for index in detector.reported_ids]

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(workers):
            yield

    # FastAPI's own page of docs would load its scripts from another site.
    app = FastAPIOffline(
        title="multibox", version=version("multibox"), redoc_url=None, lifespan=lifespan
    )
    app.add_middleware(RefuseForeignPages, access=access)
    app.add_middleware(DiscardUnreadBodies)

    @app.post(
        "/detect",
        response_model=Result,
        responses=REFUSALS,
        openapi_extra={"requestBody": PICTURE_BODY},
    )
    async def detect(
        request: Request, bearer: Bearer, score: Score = None, preview: Preview = False
    ) -> Response:
        """Find objects in one picture, which is the body or the one file of a form."""
        if not access.accepts(bearer.credentials if bearer else None):
            message = "send the server's token, as the header Authorization: Bearer TOKEN"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        with workers.place_in_queue():
            upload = await read_upload(request)
            score = _checked_score(detector, request.query_params.multi_items(), upload.fields)
            size, found = await unless_hung_up(request, workers.detect(upload.content, score))
            extra = {"preview": await workers.preview(upload.content)} if preview else {}
        min_scores = detector.thresholds.changed(score, detector.classes).of(reported)
        settings = detector.settings | {"threshold": max(min_scores)}
        answer = result.Result(Source(UNNAMED, Path(UNNAMED)), size, found, settings=settings)
        return JSONResponse(answer.to_json() | {"source": upload.name} | extra)

    @app.get("/health", response_model_exclude_none=True)
    async def health(bearer: Bearer) -> Health:
        """Whether the server is up. It never waits in the queue."""
        if not access.accepts(bearer.credentials if bearer else None):
            return Health(status="ok")
        design, name = detector.manifest.spec.name, Path(detector.name).name
        return Health(status="ok", model=design, name=name, classes=reported, score=detector.score)

    for route, (name, media_type) in PAGE.items():
        app.get(route, include_in_schema=False)(_page_part(name, media_type))
    return app


def _checked_score(
    detector: Detector, query: list[tuple[str, str]], fields: list[tuple[str, str]]
) -> str | None:
    """Return the score that a request gives in its URL or form, and refuse other settings."""
    settings = [pair for pair in query if pair[0] != "preview"] + fields
    if unknown := [key for key, _ in settings if key != "score"]:
        message = f"{unknown[0]!r} is not understood. Give score, or in the URL also preview."
        raise HTTPException(422, message)
    if len({value for _, value in settings}) > 1:
        raise HTTPException(422, "give score once. By class, write it as cat=0.2,dog=0.5")
    score = settings[0][1] if settings else None
    try:
        detector.thresholds.changed(score, detector.classes)
    except MultiboxError as error:
        raise HTTPException(422, str(error).removeprefix("--")) from None
    return score


def _page_part(name: str, media_type: str) -> Callable[[], Awaitable[Response]]:
    content = (Path(__file__).parent / "page" / name).read_bytes()

    async def send() -> Response:
        return Response(content, 200, {"Content-Security-Policy": PAGE_POLICY}, media_type)

    return send
