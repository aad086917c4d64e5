"""The one way in which pictures are brought to a network's input size."""

import mmap
import os
import threading
from collections import defaultdict
from typing import Any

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
        # A scaler that is asked for another job than its last one has to be set up again.
        self.scalers: dict[tuple[str, str], VideoReformatter] = defaultdict(VideoReformatter)
        # Worker threads already run beside others, so splitting their work would only cost.
        is_main = threading.current_thread() is threading.main_thread()
        self.threads = min(cores(), 2) if is_main else 1


_local = _PerThread()


def _abandon_scalers() -> None:
    """Replace the scalers in a forked child, which would wait for their threads for ever."""
    never_free(_local.scalers)
    _local.scalers, _local.threads = defaultdict(VideoReformatter), 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_scalers)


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
    return resize_frame(as_frame(pixels), size)


def resize_frame(frame: VideoFrame, size: Size) -> Pixels:
    """Resize a frame of any format bilinearly, to RGB."""
    # A planar result is faster to make than a packed one, even with the packing counted.
    # PyAV 19 would pack it on threads of its own, which a forked child would wait for.
    green, blue, red = (
        np.frombuffer(memoryview(plane), np.uint8).reshape(size[1], -1)[:, : size[0]]
        for plane in convert(frame, size, "gbrp", _local.threads).planes
    )
    return np.stack([red, green, blue], axis=-1)


def convert(
    frame: VideoFrame, size: Size, format: str, threads: int = 1, **colours: Any
) -> VideoFrame:
    """Run this thread's scaler. `colours` are further arguments of PyAV's `reformat`."""
    scaler = _local.scalers[frame.format.name, format]
    return scaler.reformat(
        frame, *size, format, interpolation="BILINEAR", threads=threads, **colours
    )
