"""The routes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi_offline import FastAPIOffline

from multibox.core.errors import MultiboxError
from multibox.inference.detector import Detector
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.serving import schema
from multibox.serving.access import Access, RefuseForeignPages
from multibox.serving.uploads import UNNAMED, DiscardUnreadBodies, read_upload, unless_hung_up
from multibox.serving.workers import Workers

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
Score = Annotated[str | None, Query(description="`0.4`, or by class as `cat=0.2,dog=0.5`.")]
Preview = Annotated[bool, Query(description="Also return the picture as it was decoded.")]
PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
PAGE_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


def create_app(detector: Detector, access: Access) -> FastAPI:
    """The ASGI application."""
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
        response_model=schema.Result,
        responses=schema.REFUSALS,
        openapi_extra={"requestBody": schema.PICTURE_BODY},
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
        least = detector.thresholds.changed(score, detector.classes).of(reported)
        settings = detector.settings | {"threshold": max(least)}
        result = Result(Source(UNNAMED, Path(UNNAMED)), size, found, settings=settings)
        return JSONResponse(result.to_json() | {"source": upload.name} | extra)

    @app.get("/health", response_model_exclude_none=True)
    async def health(bearer: Bearer) -> schema.Health:
        """Whether the server is up. It never waits in the queue."""
        if not access.accepts(bearer.credentials if bearer else None):
            return schema.Health(status="ok", score=None)
        design, name = detector.manifest.spec.name, Path(detector.name).name
        return schema.Health(
            status="ok", model=design, name=name, classes=reported, score=detector.score
        )

    for route, (name, media_type) in PAGE.items():
        app.get(route, include_in_schema=False)(_page_part(name, media_type))
    return app


def _checked_score(
    detector: Detector, query: list[tuple[str, str]], fields: list[tuple[str, str]]
) -> str | None:
    """The score that a request gives in its URL or its form. No other setting is passed over."""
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
