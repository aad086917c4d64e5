"""The one way in which pictures are brought to a network's input size."""

import mmap
import os
import threading

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter
from PIL import Image

from multibox.core.boxes import Pixels
from multibox.core.memory import never_free
from multibox.core.spec import Size
from multibox.core.threads import cores

_MAX_SCALER_SIDE = 16_384
"""FFmpeg's scaler is built for video: beyond this side it grows coarse, and then refuses."""
_SCALER_READS_PAST = 256
"""The scaler reads whole vectors, past a picture's last byte, and crashes if memory ends there."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.scaler = VideoReformatter()
        # Worker threads already run beside others, so splitting their work would only cost.
        is_main = threading.current_thread() is threading.main_thread()
        self.threads = min(cores(), 2) if is_main else 1


_local = _PerThread()


def _abandon_scaler() -> None:
    """Replace the scaler in a forked child, which would wait for its threads for ever."""
    never_free(_local.scaler)
    _local.scaler, _local.threads = VideoReformatter(), 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_scaler)


def as_frame(pixels: Pixels) -> VideoFrame:
    """Wrap RGB pixels so that FFmpeg's scaler can read them safely, copying only if needed."""
    room_in_page = -(pixels.ctypes.data + pixels.size) % mmap.PAGESIZE
    if not pixels.flags.c_contiguous or room_in_page < _SCALER_READS_PAST:
        padded = np.empty(pixels.size + _SCALER_READS_PAST, np.uint8)[: pixels.size]
        padded = padded.reshape(pixels.shape)
        padded[:] = pixels
        pixels = padded
    return VideoFrame.from_numpy_buffer(pixels, format="rgb24")


def resize(pixels: Pixels, size: Size, antialias: bool = True) -> Pixels:
    """Resize `[height, width, 3]` pixels bilinearly, without keeping the aspect ratio.

    FFmpeg's scaler gives Pillow's result to within a few levels, in under half the time.
    """
    height, width = pixels.shape[:2]
    if (width, height) == size:
        return pixels
    if not antialias:
        whole, bilinear = (0, 0, width, height), Image.Resampling.BILINEAR
        image = Image.fromarray(pixels).transform(size, Image.Transform.EXTENT, whole, bilinear)
        return np.asarray(image)
    if max(width, height) > _MAX_SCALER_SIDE:
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
    frame = as_frame(pixels)
    # A planar result is faster to make than a packed one, even with the packing counted.
    planar = _local.scaler.reformat(
        frame, *size, "gbrp", interpolation="BILINEAR", threads=_local.threads
    )
    return np.asarray(planar.to_ndarray(), np.uint8)
