"""The one picture decoder. Whatever a file holds, it comes out as upright 8-bit RGB."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from multibox.core.boxes import Floats, Pixels
from multibox.core.errors import MultiboxError, first_line
from multibox.core.spec import Size

pi_heif.register_heif_opener(thumbnails=False)

MAX_PIXELS = 150_000_000
PICTURE_SUFFIXES = frozenset(
    ".jpg .jpeg .jfif .mpo .png .webp .bmp .gif .tif .tiff .heic .heif .avif .ppm .pgm".split()
)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "HEIF", "AVIF", "PPM")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# MAX_PIXELS is the limit here. Pillow would warn from 89 million.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


class Header(NamedTuple):
    """The upright size, and the EXIF orientation (1 to 8) that was applied to get it."""

    size: Size
    orientation: int


class Picture(NamedTuple):
    """Upright RGB pixels, which may be fewer than the file's upright `size`."""

    image: Image.Image
    size: Size


def read_header(path: Path) -> Header:
    """Look at a picture without decoding it."""
    with _opened(path) as image:
        return _header(image)


def read_picture(path: Path, for_size: Size | None = None) -> Picture:
    """Decode a picture. A JPEG may come out smaller, but no less than twice `for_size`."""
    with _opened(path) as image:
        size, orientation = _header(image)
        if for_size:
            width, height = for_size[::-1] if orientation > 4 else for_size
            image.draft(None, (2 * width, 2 * height))
        return Picture(upright_rgb(image), size)


def upright_rgb(image: Image.Image) -> Image.Image:
    """Any PIL image as upright RGB. What is transparent shows white, as in a viewer."""
    image.load()
    turn = _UPRIGHT.get(_header(image).orientation)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}
        image.getexif().clear()
    return image


def array_rgb(pixels: Pixels) -> Pixels:
    """A uint8 array of RGB, RGBA or grey as RGB. Anything else would have to be guessed at."""
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3) or channels > 4 or not pixels.size:
        raise MultiboxError(
            f"expected a uint8 array of [height, width, 3], got {pixels.dtype} {list(pixels.shape)}"
        )
    if channels == 3:
        return pixels
    plain = pixels.reshape(pixels.shape[:2]) if channels == 1 else pixels
    return np.asarray(upright_rgb(Image.fromarray(plain)))


def turn_boxes(xyxy: Floats, header: Header) -> Floats:
    """Move boxes that were drawn on a file's stored pixels onto the upright picture."""
    (width, height), orientation = header
    x0, y0, x1, y1 = xyxy.T[[1, 0, 3, 2]] if orientation > 4 else xyxy.T
    if orientation in (2, 3, 6, 7):
        x0, x1 = width - x1, width - x0
    if orientation in (3, 4, 7, 8):
        y0, y1 = height - y1, height - y0
    return np.stack([x0, y0, x1, y1], axis=-1)


def _eight_bits(values: Floats) -> Pixels:
    """Scale from the smallest usual range that holds the values: cameras put 12 bits in 16."""
    values = np.nan_to_num(values.astype(np.float32))
    peak = float(values.max())
    white = next((top for top in (1, 255, 1023, 4095, 16383, 65535) if peak <= top), peak)
    return np.asarray((values * (255 / white)).round().clip(0, 255), dtype=np.uint8)


def _header(image: Image.Image) -> Header:
    # A PNG's own getexif decodes the whole picture, in search of a chunk after the pixels.
    has_exif = image.format != "PNG" or "exif" in image.info
    orientation = image.getexif().get(ExifTags.Base.Orientation) if has_exif else 1
    orientation = int(orientation) if orientation in _UPRIGHT else 1
    # Pillow turns a TIFF itself, and reports the upright size from the start.
    swapped = orientation > 4 and image.format != "TIFF"
    return Header(image.size[::-1] if swapped else image.size, orientation)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with path.open("rb") as file:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise MultiboxError(
            f"{path}: more than {MAX_PIXELS // 10**6} million pixels. Cut it up or shrink it."
        ) from None
    except FileNotFoundError:
        raise MultiboxError(f"{path}: no such file") from None
    except UnidentifiedImageError:
        raise MultiboxError(f"{path}: not a picture, or an empty file") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        raise MultiboxError(f"{path}: damaged picture ({first_line(error)})") from error
