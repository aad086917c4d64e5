import json
import threading
import time
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import film, write

from multibox import Detector, detect
from multibox.media.video import VideoReader, without_secrets


def facts(path):
    with av.open(str(path)) as video:
        frames = list(video.decode(video=0))
        return (
            [f.time for f in frames],
            frames[0],
            video.duration / 1e6,
            video.streams.video[0].codec_context.name,
        )


@pytest.mark.parametrize(
    ("times", "base"),
    [
        (range(0, 15015, 1001), Fraction(1, 30000)),
        ([0, 33, 40, 200, 210, 500, 533], Fraction(1, 1000)),
    ],
    ids=["29.97", "variable"],
)
def test_frames_keep_their_times(cli, times, base):
    film("in.mp4", times, base)
    lines = [
        json.loads(line)
        for line in cli("detect", "in.mp4", "--json", "--out", "out").out.splitlines()
    ]
    assert [line["frame"] for line in lines] == list(range(len(times)))
    before, (after, frame, duration, codec) = facts("in.mp4"), facts("out/in.mp4")
    assert after == pytest.approx(before[0], abs=1e-4)
    assert duration == pytest.approx(before[2], abs=0.04)
    assert (codec, frame.format.name) == ("h264", "yuv420p")
    content = Path("out/in.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


def test_an_odd_turned_video_comes_out_upright():
    film("in.mp4", range(5), Fraction(1, 30), size=(65, 47), rotation=90)
    detect("in.mp4", out="out", detector=Detector(score=0.99))
    frame = facts("out/in.mp4")[1]
    pixels = frame.to_ndarray(format="rgb24").astype(int)
    assert (pixels.shape, frame.rotation) == ((66, 48, 3), 0)
    # A quarter turn anticlockwise takes the top left corner to the bottom left.
    assert pixels[58, 6].min() > 240
    assert np.abs(pixels[20, 30] - (10, 20, 90)).max() < 6


@pytest.mark.parametrize(("name", "sound"), [("in.mp4", "aac"), ("in.mkv", "pcm_s16le")])
def test_the_sound_is_kept(name, sound):
    detect(film(name, range(15), Fraction(1, 30), sound=sound), out="out")
    with av.open("out/in.mp4") as video:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in video.decode(audio=0)])
        assert video.streams.audio[0].codec_context.name == "aac"
    assert len(samples) == pytest.approx(24_000, abs=2100)
    assert samples.std() > 0.1


def test_a_broken_video_does_not_end_the_run(cli):
    write("clips/a.mp4", "not a video")
    film("clips/b.mp4", range(3), Fraction(1, 30))
    code, out, err = cli("detect", "clips", "--json")
    assert (code, len(out.splitlines())) == (1, 3) and "a.mp4" in err


def test_a_stream_gives_its_newest_frame_and_a_file_gives_all():
    content = Path(film("in.ts", range(60), Fraction(1, 30))).read_bytes()

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    def numbers(source):
        with VideoReader(source) as video:
            frames = iter(video)
            first = next(frames)
            while video._thread and video._thread.is_alive():
                time.sleep(0.01)
            return [first.number, *(frame.number for frame in frames)]

    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        live = numbers(f"http://127.0.0.1:{server.server_port}/live")
    assert live[-1] == 59 and len(live) <= 2
    assert numbers(Path("in.ts")) == list(range(60))


def test_passwords_stay_out_of_results():
    assert without_secrets("rtsp://me:p@ss@camera.invalid/1?token=x") == "rtsp://camera.invalid/1"
