"""What is made straight from a decoded frame agrees with what its RGB pixels give."""

import pickle
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from multibox.detections import Detections
from multibox.media.drawing.canvas import Canvas
from multibox.media.drawing.hiding import hide
from multibox.media.video import VideoReader
from multibox.media.video.writer import VideoWriter
from multibox.model.weights.locate import SAMPLE_PHOTO

KINDS = pytest.mark.parametrize(
    ("format", "matrix", "color_range", "degrees", "mirror"),
    [
        ("yuv420p", "itu709", "MPEG", 0, False),
        ("yuv420p", "itu601", "MPEG", 90, False),
        ("yuv420p", "itu601", "JPEG", 180, False),
        ("yuv444p", "itu709", "JPEG", 270, True),
        ("yuv420p10le", "bt2020", "MPEG", 90, True),
    ],
)


def first_frame(path):
    with VideoReader(Path(path)) as video:
        return next(iter(video))


def filmed(format, matrix, color_range, degrees, mirror):
    frame = av.VideoFrame.from_image(Image.open(SAMPLE_PHOTO).convert("RGB").resize((480, 320)))
    frame = frame.reformat(format=format, dst_colorspace=matrix, dst_color_range=color_range)
    with av.open("in.mp4", "w") as out:
        stream = out.add_stream("libx264", 30, {"qp": "0"}, width=480, height=320, pix_fmt=format)
        stream.codec_context.colorspace = frame.colorspace
        stream.codec_context.color_range = frame.color_range
        stream.set_display_rotation(degrees, hflip=mirror)
        out.mux([*stream.encode(frame), *stream.encode()])
    return first_frame("in.mp4")


def distance(ours, theirs):
    return np.abs(np.asarray(ours, float) - np.asarray(theirs))


@KINDS
def test_scaling_in_one_step_agrees_with_pillow(format, matrix, color_range, degrees, mirror):
    picture = filmed(format, matrix, color_range, degrees, mirror).picture
    expected = Image.fromarray(picture.pixels).resize((128, 96), Image.Resampling.BILINEAR)
    assert distance(picture.resized((128, 96)), expected).mean() < 2
    assert np.array_equal(pickle.loads(pickle.dumps(picture)).pixels, picture.pixels)


@KINDS
def test_drawing_on_planes_agrees_with_drawing_in_rgb(format, matrix, color_range, degrees, mirror):
    frame, untouched = (filmed(format, matrix, color_range, degrees, mirror) for _ in range(2))
    found = Detections(np.float32([[40, 60, 200, 220]]), np.float32([0.9]), np.array([0]), ("a",))
    image, planes = Image.fromarray(untouched.pixels), frame.picture.canvas()
    for canvas in Canvas(image), planes:
        hide(canvas, [np.float32([221, 21, 300, 100])])
        canvas.line([(0, 280), (300, 280)], "#ff4f8b", 16)
        found.draw_on(canvas)
    writer = VideoWriter(Path("out.mp4"), frame)
    writer.write(planes, frame)
    writer.close()
    written = first_frame("out.mp4").pixels
    assert distance(written, image).mean() < 4
    assert distance(written[277:283, 20:280].mean((0, 1)), (255, 79, 139)).max() < 5
    assert written[25:96, 225:296].std((0, 1)).max() < 1.5
    assert np.array_equal(frame.pixels, untouched.pixels)
