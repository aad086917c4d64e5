"""What all pages share: one file, no network, and users' text as text."""

import base64
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from multibox.core.boxes import Floats, corner_scale
from multibox.core.errors import MultiboxError, shell_words
from multibox.core.files import write_atomically
from multibox.core.spec import Size
from multibox.media.drawing import class_colour
from multibox.media.images import read_picture

THUMBNAIL = (560, 560)
MAX_BOXES = 1000
"""A gallery draws at most this many boxes on a picture, and says so where there are more."""


class Mark(NamedTuple):
    """A box over a picture: where it is as CSS, its label, and its CSS classes."""

    style: str
    label: str
    kind: str


def write_page(path: Path, template: str, **content: Any) -> None:
    """Render a template to a file, and escape everything that it prints."""
    templates = Environment(
        loader=PackageLoader("multibox.report"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"data_url": data_url, "colour": class_colour, "commas": "{:,}".format}
    templates.filters["quoted"] = shell_words
    templates.globals["max_boxes"] = MAX_BOXES
    html = templates.get_template(template).render(**content)
    write_atomically(path, html.encode(errors="replace"))


def encoded(image: Image.Image, format: str) -> bytes:
    """Encode an image without its metadata, which may tell where a photo was taken."""
    file = io.BytesIO()
    Image.frombytes(image.mode, image.size, image.tobytes()).save(file, format, quality=80)
    return file.getvalue()


def data_url(content: bytes, kind: str = "jpeg") -> str:
    """Embed an image file in a `data:` URL, for an `img` tag."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(
    file: Path, window: tuple[int, int, int, int] | None = None, size: Size = THUMBNAIL
) -> bytes | None:
    """Make a small JPEG of a picture or of a part of it, or `None` if it cannot be read."""
    try:
        image = read_picture(file).image.crop(window) if window else read_picture(file, size).image
    except MultiboxError:
        return None
    image.thumbnail(size)
    return encoded(image, "jpeg")


def marks(
    xyxy: Floats,
    size: Size,
    labels: Iterable[str],
    kinds: Iterable[str],
    colours: Iterable[int] = (),
) -> list[Mark]:
    """Lay out boxes, in pixels, over a picture of `size`. `colours` are optional class ids."""
    tints, result = iter(colours), []
    for box, label, kind in zip(
        (100 * xyxy / corner_scale(size)).clip(0, 100), labels, kinds, strict=False
    ):
        x0, y0, x1, y1 = box.tolist()
        style = f"left:{x0:.1f}%;top:{y0:.1f}%;width:{x1 - x0:.1f}%;height:{y1 - y0:.1f}%"
        if (tint := next(tints, None)) is not None:
            style += f";--tint:{class_colour(tint)}"
        result.append(Mark(style, label, kind))
    return result
