"""Brings pictures of more than 8 bits a sample down to 8, grey and colour alike."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from multibox.core.boxes import Floats, Pixels

NARROW = 1 / 8
"""Values that fill less than this share of their range would come out as a nearly flat grey."""
_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_USUAL_NO_DATA = (-9999, -32767, -32768)
_MAX_MEASUREMENT = 1e30
"""The largest and the smallest float also stand for no data."""
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_DEEP_COLOUR = frozenset(
    {"LA;16B", *(f"{mode};16{order}" for mode in ("RGB", "RGBA", "RGBX") for order in _OTHER_BYTE)}
)


def is_deep(image: Image.Image) -> bool:
    """Return whether a picture has over 8 bits a sample. Ask before a colour one is loaded."""
    return image.mode.startswith(("I", "F")) or _raw_mode(image) in _DEEP_COLOUR


def expose_deep_ppm(image: ImageFile.ImageFile) -> None:
    """Have a 16-bit colour PPM read as raw samples. Pillow's own decoder would round them first."""
    [tile] = image.tile
    if (tile.codec_name, tile.args) == ("ppm", ("RGB", 65535)):
        image.tile = [tile._replace(codec_name="raw", args="RGB;16B")]


def to_eight_bits(
    image: ImageFile.ImageFile,
    reopen: Callable[[], ImageFile.ImageFile],
    report: Callable[[str], None] | None,
) -> Image.Image:
    """Decode a deep picture, and scale it.

    Of 16-bit colour Pillow keeps only the high bytes. Where those are too few to go by, the file
    is decoded again as if its byte order were the opposite, which gives the low bytes.
    """
    no_data = image.info.get("no_data")
    if image.mode not in ("RGB", "RGBA"):
        return Image.fromarray(scaled(np.asarray(image), report, no_data))
    raw_mode, high = _raw_mode(image), np.array(image)
    colours = high[..., :3]
    darkest, brightest = _bulk(colours)
    if no_data is None and brightest >= 64 and brightest - darkest > 256 * NARROW:
        return image
    again, is_grey = reopen(), raw_mode == "LA;16B"
    other = "RGBA" if is_grey else raw_mode[:-1] + _OTHER_BYTE[raw_mode[-1]]
    again.tile = [
        tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
        for tile in again.tile
    ]
    low = np.asarray(again)[..., slice(1, 2) if is_grey else slice(3)]
    colours[:] = scaled(colours.astype(np.uint16) << 8 | low, report, no_data)
    return Image.fromarray(high)


def scaled(
    values: np.typing.NDArray[Any],
    report: Callable[[str], None] | None = None,
    no_data: float | None = None,
) -> Pixels:
    """Scale from the smallest usual range that holds the values: cameras put 12 bits in 16.

    Values that fill only a narrow part of it, as a thermal camera's do, are stretched instead, and
    so are measurements such as degrees. Pixels with no data come out black.
    """
    is_float, values = values.dtype.kind == "f", values.astype(np.float32)
    marks = _USUAL_NO_DATA if no_data is None else (no_data,)
    values[np.isin(values, marks) | (np.abs(values) > _MAX_MEASUREMENT)] = np.nan
    darkest, brightest = _range(values)
    black, white = 0.0, next((top for top in _WHITES if brightest <= top), brightest)
    if is_float:
        fits = white <= 255 and brightest - darkest >= white / 2
    else:
        # A range of 255 loses nothing, however little of it is used.
        fits = white == 255 or brightest - darkest >= NARROW * white
    if darkest < brightest and (darkest < 0 or not fits):
        black, white = darkest, brightest
        if report and not is_float:
            report(f"its values span only {black:g} to {white:g}, and are stretched to 0 to 255")
    values -= black
    values *= 255 / (white - black)
    return np.asarray(np.fmax(values, 0).round().clip(0, 255), dtype=np.uint8)


def _range(values: Floats) -> tuple[float, float]:
    """Return the minimum and the maximum value, apart from NaN and stuck pixels.

    A value counts as stuck if it lies far outside both the bulk of the values and every patch of
    3x3 pixels. A small warm animal is such a patch, so it is not clipped as percentiles would.
    """
    known = values[~np.isnan(values)]
    if not known.size:
        return 0, 0
    low, high = _bulk(known)
    low, high = min(low, -_brightest_patch(-values)), max(high, _brightest_patch(values))
    if reach := 2 * (high - low):
        known = known[(known >= low - reach) & (known <= high + reach)]
    return float(known.min()), float(known.max())


def _bulk(values: np.typing.NDArray[Any]) -> tuple[float, float]:
    """Estimate the 5th and the 95th percentile from a sample of the values."""
    sample = values.flat[:: values.size // 10_000 | 1]
    low, high = np.percentile(sample, [5, 95], method="nearest")
    return float(low), float(high)


def _brightest_patch(values: Floats) -> float:
    """Return the greatest value that every pixel of some 3x3 patch reaches."""
    rows = np.minimum(np.minimum(values[:-2], values[1:-1]), values[2:])
    patches = np.minimum(np.minimum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    return float(np.fmax.reduce(patches, axis=None, initial=-np.inf))


def _raw_mode(image: Image.Image) -> str:
    """Return Pillow's name for the layout of the file's samples."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)
