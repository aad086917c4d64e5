"""Turns a file, an image, an array or a tensor into upright RGB pixels."""

import os
import sys
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import Image

from multibox.core.boxes import Pixels
from multibox.core.errors import MultiboxError
from multibox.core.spec import Size
from multibox.media.images import PictureFile, array_rgb, read_picture, upright_rgb

if TYPE_CHECKING:
    from torch import Tensor

PictureLike: TypeAlias = "PictureFile | Image.Image | Pixels | Tensor"


def to_pixels(
    picture: PictureLike, for_size: Size | None = None, name: str | None = None
) -> tuple[Pixels, Size]:
    """Return a picture's RGB pixels and upright size. `read_picture` explains the arguments."""
    if isinstance(picture, np.ndarray):
        pixels = array_rgb(picture)
    elif isinstance(picture, Image.Image):
        pixels = np.asarray(upright_rgb(picture))
    elif _is_tensor(picture):
        pixels = array_rgb(_tensor_pixels(picture))
    else:
        image, size = read_picture(_as_file(picture), for_size, name=name)
        return np.asarray(image), size
    return pixels, (pixels.shape[1], pixels.shape[0])


def is_batch(pictures: Any) -> bool:
    """Return whether this is several pictures: a list, a tuple, or an array with four axes."""
    return isinstance(pictures, list | tuple) or getattr(pictures, "ndim", None) == 4


def _as_file(picture: Any) -> PictureFile:
    kinds = str, os.PathLike, bytes, bytearray, memoryview
    if not (isinstance(picture, kinds) or hasattr(picture, "read")):
        raise MultiboxError(
            "expected a path, a URL, bytes, an open file, a PIL image, an array or a tensor, "
            f"got {type(picture).__name__}"
        )
    file: PictureFile = picture
    return file


def _is_tensor(picture: object) -> bool:
    # Whoever holds a tensor has imported torch already.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(picture, torch.Tensor)


def _tensor_pixels(tensor: Any) -> Pixels:
    """Convert a tensor as torchvision has it: channels first, as uint8 or floats from 0 to 1."""
    if tensor.ndim != 3 or not 1 <= len(tensor) <= 4:
        raise MultiboxError(f"expected a tensor of [3, height, width], got {list(tensor.shape)}")
    tensor = tensor.detach()
    if tensor.is_floating_point():
        # Bicubic resizing overshoots a little. Normalised values and 0 to 255 lie far outside.
        if not ((tensor > -0.25) & (tensor < 1.25)).all():
            raise MultiboxError("a float tensor must run from 0 to 1, with no normalisation")
        tensor = (tensor.float() * 255).round().clamp(0, 255).byte()
    pixels: Pixels = tensor.permute(1, 2, 0).cpu().numpy()
    return pixels
