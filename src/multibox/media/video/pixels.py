"""Turns decoded frames into the pictures that a player would show."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, cached_property
from itertools import chain, groupby
from typing import Any

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from multibox.core.boxes import Pixels
from multibox.core.spec import Size
from multibox.media.drawing.canvas import Canvas
from multibox.media.images.depth import scaled
from multibox.media.images.resize import as_frame, convert, resize, resize_frame

# Colour matrices, primaries and transfer curves, by their numbers in ITU-T H.273.
_BT709, _UNSPECIFIED, _BT601, _YCGCO, _BT2020 = 1, 2, 6, 8, 9
_LIKE_BT601 = frozenset({_UNSPECIFIED, 5, _BT601})
_LUMA_SHARES = {_BT601: (0.299, 0.114), _BT709: (0.2126, 0.0722)}
"""Of red and of blue."""
_KNOWN_TO_SCALER = frozenset({0, 1, 2, 4, 5, 6, 7, 9})
_SRGB, _PQ, _HLG = 13, 16, 18
_HDR_WHITE = {_PQ: 0.58, _HLG: 0.75}
"""The signal of white paper, by ITU-R BT.2408. Skies and lamps lie above it."""
_TURNS = {
    (False, True, False): Image.Transpose.FLIP_LEFT_RIGHT,
    (False, False, True): Image.Transpose.FLIP_TOP_BOTTOM,
    (False, True, True): Image.Transpose.ROTATE_180,
    (True, False, False): Image.Transpose.TRANSPOSE,
    (True, True, False): Image.Transpose.ROTATE_270,
    (True, False, True): Image.Transpose.ROTATE_90,
    (True, True, True): Image.Transpose.TRANSVERSE,
}
"""By whether the axes are swapped, and whether x and y then run backwards."""
MAX_PIXEL_ASPECT = 8
"""A file that states pixels of a more extreme shape is taken to be mistaken."""


class FramePicture:
    """A decoded frame as a player shows it: in sRGB, with square pixels, turned and mirrored.

    Each form of it is made straight from the frame, and only when it is asked for.

    Args:
        frame: a decoded frame, or else RGB pixels.
        aspect: the width of the frame's own pixels over their height.

    Attributes:
        size: the width and height as shown.
        matrix: the colour matrix of `canvas`, by its number in ITU-T H.273.
    """

    def __init__(self, frame: av.VideoFrame | Pixels, aspect: Fraction = Fraction(1)) -> None:
        if isinstance(frame, np.ndarray):
            frame = as_frame(frame)
        # `frame.side_data` would tie the frame into a cycle, which keeps it until a collection.
        display = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        a, b, _, c, d = (
            np.frombuffer(bytes(display), np.int32)[:5].tolist() if display else (1, 0, 0, 0, 1)
        )
        # The display matrix takes (x, y) to (ax + cy, bx + dy).
        self._is_sideways = abs(b) + abs(c) > abs(a) + abs(d)
        self._turn = _TURNS.get(
            (True, c < 0, b < 0) if self._is_sideways else (False, a < 0, d < 0)
        )
        size = frame.width, frame.height
        if aspect != 1 and max(aspect, 1 / aspect) <= MAX_PIXEL_ASPECT:
            # As in a browser, one side grows and none shrinks.
            size = max(size[0], round(size[0] * aspect)), max(size[1], round(size[1] / aspect))
        if frame.colorspace not in _KNOWN_TO_SCALER and frame.colorspace != _YCGCO:
            # The scaler refuses the rest. Those after YCgCo are near relatives of BT.2020.
            frame.colorspace = _BT2020 if frame.colorspace > _YCGCO else _BT709
        if _needs_more_than_scaling(frame):
            frame = as_frame(_rgb(frame, size))
        self._frame, self.size = frame, self._stored(size)
        self._resized: Pixels | None = None
        keeps_own = frame.colorspace in _LIKE_BT601 and not frame.format.is_rgb
        self.matrix = _BT601 if keeps_own else _BT709

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.pixels,)

    @cached_property
    def pixels(self) -> Pixels:
        """The whole of it in RGB."""
        return self._turned(_rgb(self._frame, self._stored(self.size)))

    def resized(self, size: Size) -> Pixels:
        """RGB at a network's input size, scaled and converted in one step."""
        if self._frame.format.is_rgb or size == self.size:
            self._resized = resize(self.pixels, size)
        else:
            self._resized = self._turned(resize_frame(self._frame, self._stored(size)))
        return self._resized

    def at_any_size(self) -> Pixels:
        """RGB at the size that costs least, which is the last one that `resized` has made."""
        return self.pixels if self._resized is None else self._resized

    def canvas(self) -> Canvas:
        """A copy in YUV 4:2:0 and video range, to draw on and to encode."""
        yuv = to_yuv(self._frame, self._stored(self.size), self.matrix)
        planes = (
            Image.frombuffer("L", (p.width, p.height), p, "raw", "L", p.line_size, 1)  # type: ignore[arg-type]
            for p in yuv.planes
        )
        copies = [p.copy() if self._turn is None else p.transpose(self._turn) for p in planes]
        return Canvas.of_yuv(copies, *_LUMA_SHARES[self.matrix])

    def _stored(self, size: Size) -> Size:
        """From a size as shown to the same before turning, or back."""
        return (size[1], size[0]) if self._is_sideways else size

    def _turned(self, pixels: Pixels) -> Pixels:
        if self._turn is None:
            return np.ascontiguousarray(pixels)
        return np.array(Image.fromarray(pixels).transpose(self._turn))


def to_yuv(frame: av.VideoFrame, size: Size, matrix: int) -> av.VideoFrame:
    """The frame in 4:2:0 and video range, with BT.709's matrix or BT.601's. It may be the same."""
    wanted = Colorspace.ITU709 if matrix == _BT709 else Colorspace.ITU601
    is_kept = matrix == _BT601 and frame.colorspace in _LIKE_BT601
    colours = {"dst_colorspace": None if is_kept else wanted, "dst_color_range": ColorRange.MPEG}
    return convert(frame, size, "yuv420p", 1, **colours)


def deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """A frame for each frame. FFmpeg's filter, which delays by one, starts only when needed."""
    frames = iter(frames)
    for frame in frames:
        if frame.interlaced_frame:
            # A broadcast changes its size between programmes, and a filter takes only one.
            rest = chain([frame], frames)
            for _, alike in groupby(rest, lambda f: (f.width, f.height, f.format.name)):
                yield from _through_yadif(alike)
        else:
            yield frame


def _through_yadif(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    first, graph = next(frames), av.filter.Graph()
    graph.threads = 1
    source = (
        f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:time_base=1:"
        f"colorspace={first.colorspace}:range={first.color_range}"
    )
    graph.link_nodes(
        graph.add("buffer", source), graph.add("yadif", "deint=interlaced"), graph.add("buffersink")
    ).configure()
    times: deque[tuple[int | None, int]] = deque()
    for frame in chain([first], frames, [None]):
        if frame:
            times.append((frame.pts, frame.duration))
        graph.vpush(frame)
        with suppress(BlockingIOError, EOFError):
            while True:
                progressive = graph.vpull()
                # The filter counts time in fields.
                progressive.pts, progressive.duration = times.popleft()
                yield progressive


def _with_soft_highlights(frame: av.VideoFrame) -> av.VideoFrame:
    """FFmpeg's conversion to sRGB clips whatever is brighter than white, so dim that first."""
    frame = frame.reformat(
        format="yuv420p10le", dst_colorspace="bt2020", dst_color_range=ColorRange.MPEG, threads=1
    )
    frame.make_writable()  # The decoder still refers to it.
    if frame.color_primaries == _UNSPECIFIED:
        frame.color_primaries = _BT2020
    luma = np.frombuffer(memoryview(frame.planes[0]), np.uint16)
    luma[:] = _knee(_HDR_WHITE[frame.color_trc]).take(luma, mode="clip")
    return frame


@cache
def _knee(white: float) -> np.typing.NDArray[np.uint16]:
    """New 10-bit luma for old. From 80% of `white` on, Reinhard's curve takes the peak to white."""
    signal, start = (np.arange(1024) - 64) / 876, 0.8 * white
    x, peak = np.maximum(signal - start, 0) / (white - start), (1 - start) / (white - start)
    dimmed = np.minimum(signal, start) + (white - start) * x * (1 + x / peak**2) / (1 + x)
    return np.asarray((64 + 876 * dimmed).round(), np.uint16)


def _needs_more_than_scaling(frame: av.VideoFrame) -> bool:
    return (
        frame.colorspace == _YCGCO
        or frame.color_trc in _HDR_WHITE
        or frame.format.name.startswith("gray1")
    )


def _rgb(frame: av.VideoFrame, size: Size) -> Pixels:
    if frame.color_trc in _HDR_WHITE:
        frame = _with_soft_highlights(frame)
        rgb = convert(frame, size, "rgb24", dst_color_trc=_SRGB, dst_color_primaries=_BT709)
        return np.asarray(rgb.to_ndarray(), np.uint8)
    if frame.format.name.startswith("gray1"):  # 10 to 16 bits, as thermal cameras give.
        return np.dstack([scaled(convert(frame, size, "gray16le").to_ndarray())] * 3)
    if frame.colorspace != _YCGCO:
        return np.asarray(convert(frame, size, "rgb24").to_ndarray(), np.uint8)
    frame.colorspace = _BT709  # The scaler refuses YCgCo, even to resize it.
    planar = convert(frame, size, "yuv444p")
    luma, green, orange = planar.to_ndarray().astype(np.float32)
    green, orange = green - 128, orange - 128
    values = np.dstack([luma - green + orange, luma + green, luma - green - orange])
    if planar.color_range != ColorRange.JPEG:
        values = (values - 16) * (255 / 219)
    return np.asarray(values.round().clip(0, 255), np.uint8)
