"""The size at which a network sees a picture."""

from numbers import Integral

from multibox.core.errors import MultiboxError
from multibox.core.spec import MAX_SIDE, MIN_SIDE, Size


def checked_size(size: int | Size) -> Size:
    """A side, or a width and a height, as the user gave them."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) for side in sides):
        raise MultiboxError(f"give the size as 640, or as (640, 384) width first, not {size!r}")
    width, height = map(int, sides)
    if not all(MIN_SIDE <= side <= MAX_SIDE for side in (width, height)):
        raise MultiboxError(
            f"each side of the input must be from {MIN_SIDE} to {MAX_SIDE}, not {width}x{height}"
        )
    return width, height
