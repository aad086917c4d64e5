"""The one picture decoder. Whatever a file holds, it comes out as upright 8-bit RGB."""

import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import import_module
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from multibox.core.boxes import Floats, Pixels
from multibox.core.errors import MultiboxError, failure_of, first_line
from multibox.core.files import StrPath
from multibox.core.progress import log
from multibox.core.spec import Size
from multibox.media.images.depth import expose_deep_ppm, is_deep, scaled, to_eight_bits
from multibox.media.images.tiff import TiffFile, UnsupportedTiffError, without_fourth_band
from multibox.media.urls import download, is_http, request, without_secrets

PictureFile = StrPath | bytes | bytearray | memoryview | IO[bytes]
"""A path, an http or https URL as a `str`, a file's content, or a file that is open for reading."""

MAX_PIXELS = 150_000_000
MAX_MISSING = 0.1
"""The share of a JPEG's picture that may be missing."""
PICTURE_SUFFIXES = frozenset(
    ".jpg .jpeg .jfif .mpo .png .webp .bmp .gif .tif .tiff .heic .heif .avif .ppm .pgm".split()
)
_STREAM_SUFFIXES = frozenset(".mp4 .webm .mkv .ts .flv .m3u8 .mpd .mjpg .mjpeg .h264".split())
"""Such a URL is not asked what it holds, since some servers of video take only one connection."""
_PLUGINS = ("Jpeg", "Png", "WebP", "Bmp", "Gif", "Tiff", "Ppm", "Avif")
_JPEG = ("JPEG", "MPO")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_PNG_TAIL_BYTES = 1 << 17
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class TooManyPixelsError(MultiboxError):
    """A picture that is refused for its size alone."""


class Header(NamedTuple):
    """The upright size, and the EXIF orientation (1 to 8) that was applied to get it.

    A picture is `deep` if it has more than 8 bits a sample.
    """

    size: Size
    orientation: int
    deep: bool = False


class Picture(NamedTuple):
    """Upright RGB pixels, which may be fewer than the file's upright `size`."""

    image: Image.Image
    size: Size


def read_header(source: Path | bytes, name: str | None = None) -> Header:
    """Read a picture's size and orientation without decoding it. `name` is for messages."""
    with _opened(source, name or _name(source)) as file:
        return _header(_identify(file), file)


def read_picture(
    source: PictureFile,
    for_size: Size | None = None,
    *,
    name: str | None = None,
    report: Callable[[str], None] | None = None,
) -> Picture:
    """Decode a picture, or the first of several pages or frames.

    Args:
        source: where the picture is. A `Path` is never taken for a URL.
        for_size: lets a JPEG come out smaller, but at no less than 1.5 times this size.
        name: what messages call the picture. The default is its path or URL.
        report: is told what is odd about a picture that is usable all the same. Without it,
            what is left out is logged as a warning.
    """
    label = name or _name(source)
    warn = report or (lambda remark: _warn_once(f"{label}: {remark}"))
    with _opened(source, label) as file:
        if _has_pages(opened := _identify(file), file):
            warn("only the first of its pages or frames is read")
        header = _header(opened, file)
        if for_size:
            width, height = for_size[::-1] if header.orientation > 4 else for_size
            opened.draft(None, (3 * width // 2, 3 * height // 2))
        try:
            return Picture(_decode(opened, file, header, report), header.size)
        except OSError:
            # What a progressive JPEG has lost is spread over all of it, and cannot be measured.
            if opened.format not in _JPEG or opened.info.get("progressive"):
                raise
        image = _decode_cut_jpeg(file)
        warn("the last bytes of this JPEG are missing, so its bottom edge may be blank")
        return Picture(_upright(image, header.orientation), header.size)


def is_picture(file: Path) -> bool:
    """Return whether a file's content is that of a picture, whatever the file is called."""
    with suppress(MultiboxError):
        return bool(read_header(file))
    return False


def has_pages(source: Path | bytes, name: str) -> bool:
    """Return whether a file is an animation or a TIFF of several pages."""
    with _opened(source, name) as file:
        return file.read(2) != _JPEG_START and _has_pages(_identify(file), file)


def read_pages(source: Path | bytes, name: str) -> Iterator[tuple[Image.Image, int | None]]:
    """Yield each page or frame as upright RGB, with the milliseconds that a frame is shown."""
    with _opened(source, name) as file:
        opened = _identify(file)
        for _ in _turn_pages(opened):
            image = _decode(opened, file, _header(opened, file))
            # Browsers show a frame that states no time for a tenth of a second.
            duration = round(opened.info.get("duration") or 0) or 100
            yield image.copy(), None if opened.format == "TIFF" else duration


def is_cut(source: Path | bytes) -> bool:
    """Return whether a file is a JPEG that can be read although its last bytes are missing."""
    with _opened(source, _name(source)) as file:
        is_jpeg = file.read(2) == _JPEG_START
        file.seek(-2, os.SEEK_END)
        if not is_jpeg or file.read(2) == _JPEG_END:
            return False
    remarks: list[str] = []
    read_picture(source, (1, 1), report=remarks.append)
    return bool(remarks)


def is_picture_url(text: str) -> bool:
    """Return whether this is a picture's http(s) URL, by its suffix or else by a request."""
    if not is_http(text):
        return False
    path = without_secrets(text).partition("#")[0].partition("//")[2].partition("/")[2]
    suffix = PurePosixPath(path).suffix.lower()
    if suffix in PICTURE_SUFFIXES | _STREAM_SUFFIXES:
        return suffix in PICTURE_SUFFIXES
    with suppress(MultiboxError), request(text) as response:
        if response.headers.get_content_maintype() == "image":
            return True
        # Object stores call everything a stream of bytes. One that never ends is Motion JPEG.
        if response.length:
            start = response.read(16)
            return any(_decoder(plugin)[1](start) is True for plugin in _PLUGINS)
    return False


def upright_rgb(image: Image.Image) -> Image.Image:
    """Convert any PIL image to upright RGB. What is transparent shows white, as in a viewer."""
    image.load()
    orientation = _orientation(image)
    if is_deep(image):
        image = Image.fromarray(scaled(np.asarray(image)))
    return _upright(image, orientation)


def array_rgb(pixels: Pixels) -> Pixels:
    """Convert a uint8 array of RGB, RGBA or grey to RGB, and refuse any other array."""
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
    (width, height), orientation = header.size, header.orientation
    x0, y0, x1, y1 = xyxy.T[[1, 0, 3, 2]] if orientation > 4 else xyxy.T
    if orientation in (2, 3, 6, 7):
        x0, x1 = width - x1, width - x0
    if orientation in (3, 4, 7, 8):
        y0, y1 = height - y1, height - y0
    return np.stack([x0, y0, x1, y1], axis=-1)


def _decode(
    opened: ImageFile.ImageFile,
    file: IO[bytes],
    header: Header,
    report: Callable[[str], None] | None = None,
) -> Image.Image:
    """Decode the page or frame that `opened` is at."""

    def reopen() -> ImageFile.ImageFile:
        again = _identify(file)
        again.seek(opened.tell())
        return again

    image = to_eight_bits(opened, reopen, report) if header.deep else opened
    image.load()
    if opened.format == "TIFF":  # Pillow turns a TIFF itself.
        return _upright(without_fourth_band(image), 1)
    return _upright(image, header.orientation)


def _decode_cut_jpeg(file: IO[bytes]) -> Image.Image:
    """Decode a truncated JPEG as viewers do, or raise `OSError` if too much is missing."""
    file.seek(0)
    image = _identify(io.BytesIO(file.read() + _JPEG_END))
    pixels = np.atleast_3d(np.asarray(image))
    # libjpeg paints mid-grey from where the data ends.
    grey = ((pixels >= 127) & (pixels <= 129))[::-1].all(axis=2)
    if np.logical_and.accumulate(grey).mean() > MAX_MISSING:
        raise OSError("the file is cut short")
    return image


def _has_pages(image: ImageFile.ImageFile, file: IO[bytes]) -> bool:
    # A JPEG's further pictures are previews, depth maps or the view of the other eye.
    if image.format in _JPEG or not getattr(image, "is_animated", False):
        return False
    if not isinstance(image, TiffFile):
        return True
    try:
        return any(_turn_pages(_identify(file)))
    except (OSError, ValueError, TypeError, UnsupportedTiffError):
        return True  # The first page may still be read.


def _turn_pages(image: ImageFile.ImageFile) -> Iterator[int]:
    """Move to each page or frame in turn, and give its index."""
    for index in count():
        try:
            image.seek(index)
        except EOFError:
            if index < getattr(image, "n_frames", 1):
                raise
            return
        except TypeError as error:  # Pillow's answer to a TIFF page that lies past the file's end.
            raise OSError(f"page {index + 1} is missing") from error
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if not (index and isinstance(image, TiffFile)) or image.is_page:
            yield index


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
        image.info = {}
        image.getexif().clear()
    return image


def _orientation(image: Image.Image) -> int:
    # A PNG's own getexif decodes the whole picture, in search of a chunk after the pixels.
    has_exif = image.format != "PNG" or "exif" in image.info
    orientation = image.getexif().get(ExifTags.Base.Orientation) if has_exif else 1
    return int(orientation) if orientation in _UPRIGHT else 1


def _header(image: ImageFile.ImageFile, file: IO[bytes]) -> Header:
    if image.format == "PNG" and "exif" not in image.info and not _has_pages(image, file):
        # Pillow finds EXIF that follows the pixels only by decoding them, so look first.
        file.seek(max(file.seek(0, os.SEEK_END) - _PNG_TAIL_BYTES, 0))
        if b"eXIf" in file.read():
            image.info["exif"] = _identify(file).getexif().tobytes()
    orientation = _orientation(image)
    # Pillow reports a TIFF's upright size from the start.
    swapped = orientation > 4 and image.format != "TIFF"
    return Header(image.size[::-1] if swapped else image.size, orientation, is_deep(image))


@lru_cache
def _decoder(plugin: str) -> tuple[Callable[..., ImageFile.ImageFile], Callable[[bytes], object]]:
    """Return Pillow's opener of a format, and its test of a file's first bytes."""
    import_module(f"PIL.{plugin}ImagePlugin")
    opener, accepts = Image.OPEN[plugin.upper()]
    return TiffFile if plugin == "Tiff" else opener, accepts or bool


def _identify(file: IO[bytes]) -> ImageFile.ImageFile:
    """Open a picture. `Image.open` would need HEIF and our pixel limit set for the process."""
    file.seek(0)
    start = file.read(16)
    for opener in _openers(start):
        file.seek(0)
        with suppress(SyntaxError, IndexError, TypeError, struct.error):
            image = opener(file, "")
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format == "PPM":
                expose_deep_ppm(image)
            return image
    raise UnidentifiedImageError


def _openers(start: bytes) -> Iterator[Callable[..., ImageFile.ImageFile]]:
    for opener, accepts in map(_decoder, _PLUGINS):
        if accepts(start) is True:
            yield opener
    if start[4:8] == b"ftyp":
        from pi_heif.as_plugin import HeifImageFile

        yield HeifImageFile


def _name(source: PictureFile) -> object:
    if isinstance(source, str):
        return without_secrets(source)
    return source if isinstance(source, os.PathLike) else getattr(source, "name", "the picture")


@lru_cache(maxsize=4096)
def _warn_once(message: str) -> None:
    """Warn only once, since a picture is decoded again for its drawing and in every epoch."""
    log.warning("%s", message)


@contextmanager
def _opened(source: PictureFile, name: object) -> Iterator[IO[bytes]]:
    if isinstance(source, io.TextIOBase):
        raise MultiboxError(f'{name}: opened as text. Open it with the mode "rb".')
    try:
        if isinstance(source, str) and is_http(source):
            source = download(source)
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as file:
                yield file
        elif isinstance(source, bytes | bytearray | memoryview):
            yield io.BytesIO(source)
        else:
            # As in Pillow, a file is read from its start, unless it is a pipe or a socket.
            with suppress(AttributeError, OSError):
                source.seek(0)
            yield io.BytesIO(source.read())
    except MemoryError as error:
        raise failure_of(name, error) from None
    except Image.DecompressionBombError:
        raise TooManyPixelsError(
            f"{name}: more than {MAX_PIXELS // 10**6} million pixels. Cut it up or shrink it."
        ) from None
    except UnsupportedTiffError as error:
        raise MultiboxError(
            f"{name}: a TIFF with {error} in this layout is not supported. "
            "Save it as grey or RGB, with 8 or 16 bits a sample, interleaved by pixel."
        ) from None
    except FileNotFoundError:
        raise MultiboxError(f"{name}: no such file") from None
    except (PermissionError, IsADirectoryError) as error:
        raise MultiboxError(f"{name}: cannot read it ({error.strerror})") from None
    except UnidentifiedImageError:
        raise MultiboxError(f"{name}: not a picture, or an empty file") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        raise MultiboxError(f"{name}: damaged picture ({first_line(error)})") from error
