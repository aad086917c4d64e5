"""What the OpenAPI document says of requests and answers."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from multibox.serving.uploads import MAX_BODY_BYTES, UPLOAD_SECONDS
from multibox.serving.workers import MAX_PIXELS, MAX_REQUESTS


class Detection(BaseModel):
    """One object."""

    class_name: str = Field(alias="class")
    confidence: float
    xyxy: tuple[float, float, float, float] = Field(description="Pixels of the upright picture.")


class Result(BaseModel):
    """As a line of `multibox detect --json`."""

    source: str = Field(description="The name of the uploaded file, or `upload`.")
    width: int
    height: int
    model: str
    threshold: float = Field(description="The highest score threshold of any class.")
    classes: list[str] | None = Field(None, description="If the server reports only these.")
    detections: list[Detection]
    preview: str | None = Field(None, description="If asked for, a `data:` URL of a JPEG.")


class Health(BaseModel):
    """If the server has a token, only a request with it is told of the model."""

    status: Literal["ok"]
    model: str | None = Field(None, description="The design.")
    name: str | None = Field(None, description="The model's name, run folder or file.")
    classes: list[str] | None = None
    score: float | None = Field(None, description="The default threshold.")


class Refusal(BaseModel):
    """The cause, and the cure where there is one."""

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
