"""Turns decoded frames into the RGB pixels that a player would show."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache
from itertools import chain, groupby

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter

from multibox.core.boxes import Pixels
from multibox.core.spec import Size
from multibox.media.images.depth import scaled

# Colour matrices, primaries and transfer curves, by their numbers in ITU-T H.273.
_BT709, _UNSPECIFIED, _YCGCO, _BT2020 = 1, 2, 8, 9
_KNOWN_TO_SCALER = frozenset({0, 1, 2, 4, 5, 6, 7, 9})
_SRGB, _PQ, _HLG = 13, 16, 18
_HDR_WHITE = {_PQ: 0.58, _HLG: 0.75}
"""The signal of white paper, by ITU-R BT.2408. Skies and lamps lie above it."""
MAX_PIXEL_ASPECT = 8
"""A file that states pixels of a more extreme shape is taken to be mistaken."""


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


def shown_pixels(frame: av.VideoFrame, aspect: Fraction, converter: VideoReformatter) -> Pixels:
    """Square sRGB pixels, turned and mirrored by the display matrix.

    `aspect` is the width of the frame's own pixels over their height.
    """
    # `frame.side_data` would tie the frame into a cycle, which keeps it until the next collection.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    a, b, _, c, d = (
        np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    )
    size = frame.width, frame.height
    if aspect != 1 and max(aspect, 1 / aspect) <= MAX_PIXEL_ASPECT:
        # As in a browser, one side grows and none shrinks.
        size = max(size[0], round(size[0] * aspect)), max(size[1], round(size[1] / aspect))
    pixels = _rgb(frame, size, converter)
    # The matrix takes (x, y) to (ax + cy, bx + dy).
    if abs(b) + abs(c) > abs(a) + abs(d):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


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


def _rgb(frame: av.VideoFrame, size: Size, converter: VideoReformatter) -> Pixels:
    if (matrix := frame.colorspace) not in _KNOWN_TO_SCALER:
        # The scaler refuses the rest. Those after YCgCo are near relatives of BT.2020.
        frame.colorspace = _BT2020 if matrix > _YCGCO else _BT709
    if frame.color_trc in _HDR_WHITE:
        frame = _with_soft_highlights(frame)
        rgb = converter.reformat(
            frame, *size, "rgb24", dst_color_trc=_SRGB, dst_color_primaries=_BT709, threads=1
        )
        return np.asarray(rgb.to_ndarray(), np.uint8)
    if frame.format.name.startswith("gray1"):  # 10 to 16 bits, as thermal cameras give.
        grey = scaled(converter.reformat(frame, *size, "gray16le", threads=1).to_ndarray())
        return np.dstack([grey] * 3)
    if matrix != _YCGCO:
        rgb = converter.reformat(frame, *size, "rgb24", threads=1)
        return np.asarray(rgb.to_ndarray(), np.uint8)
    planar = converter.reformat(frame, *size, "yuv444p", threads=1)
    luma, green, orange = planar.to_ndarray().astype(np.float32)
    green, orange = green - 128, orange - 128
    values = np.dstack([luma - green + orange, luma + green, luma - green - orange])
    if planar.color_range != ColorRange.JPEG:
        values = (values - 16) * (255 / 219)
    return np.asarray(values.round().clip(0, 255), np.uint8)
