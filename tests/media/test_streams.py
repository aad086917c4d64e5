import errno
import io
import re
import socketserver
import sys
import threading
from contextlib import suppress
from itertools import islice
from pathlib import Path

import av
import pytest
from helpers import film
from PIL import Image

from multibox import MultiboxError
from multibox.media import video
from multibox.media.video import VideoReader
from multibox.media.video import input as video_input
from multibox.media.video.input import plays_as_it_arrives


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(video, "RECONNECT_PAUSES", (0, 0, 0))


def motion_jpeg(serve, connections):
    """Each connection gets so many frames and is closed. Later ones are refused."""
    Image.new("RGB", (32, 16), "red").save(file := io.BytesIO(), "JPEG")
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % file.tell()
    left = iter(connections)

    def answer(request):
        frames = next(left, 0)
        request.reply(
            (head + file.getvalue() + b"\r\n") * frames,
            200 if frames else 503,
            Content_Type="multipart/x-mixed-replace;boundary=frame",
            Content_Length=None,
        )

    return serve(answer)


def read_slowly(source):
    """Lets the source run to its end after the first frame, as a slow model would."""
    with VideoReader(source) as reader:
        frames = iter(reader)
        first = next(frames)
        if reader._thread:
            reader._thread.join()
        return [first, *frames], reader


@pytest.mark.parametrize("length", [{}, {"Content_Length": None}], ids=["stated", "unstated"])
def test_a_file_over_http_gives_every_frame(serve, length, caplog):
    content = Path(film("in.ts", range(100))).read_bytes()
    frames, reader = read_slowly(serve(lambda request: request.reply(content, **length)))
    assert [frame.number for frame in frames] == list(range(100))
    assert not reader.info.live
    assert ["no length" in text for text in caplog.messages] == [True] * len(length)


def test_a_download_that_breaks_off_is_reported(serve):
    content = Path(film("in.ts", range(100))).read_bytes()
    url = serve(lambda request: request.reply(content[:9400], Content_Length=len(content)))
    with pytest.raises(MultiboxError, match="broke off"):
        read_slowly(url)


def test_a_live_source_gives_its_newest_frame_and_counts_the_rest(serve, caplog):
    frames, reader = read_slowly(motion_jpeg(serve, [60]))
    assert frames[-1].number == 59 and len(frames) <= 2 and reader.dropped == 60 - len(frames)
    assert caplog.messages[-1].endswith(f"keep up with it: {reader.dropped}")


@pytest.mark.parametrize(
    ("connections", "total"), [([9, 0, 7], 16), ([5] * 9, 20), ([5, 0, 0, 0, 5], 5)]
)
def test_a_live_source_is_opened_again_up_to_a_limit(serve, connections, total, caplog):
    frames, _ = read_slowly(motion_jpeg(serve, connections))
    assert frames[-1].number == total - 1
    assert frames[-1].pts - frames[0].pts >= total - 1 - frames[0].number
    assert "Reconnecting" in caplog.text and "gave up after 3 tries" in caplog.text


def test_a_steady_connection_earns_its_tries_anew(serve, monkeypatch):
    monkeypatch.setattr(video, "STEADY_SECONDS", -1)
    assert read_slowly(motion_jpeg(serve, [5] * 9))[0][-1].number == 44


@pytest.mark.parametrize(
    ("clock", "expected"),
    [
        (lambda time: time, True),
        (lambda time: max(time - 3, 0), True),
        (lambda time: time // 0.5 * 0.5, True),
        (lambda time: time / 1000, False),
        (lambda time: time / 3, False),
        (lambda time: time * 3, False),
    ],
    ids=["steady", "backlog", "bursts", "instant", "quick download", "slow download"],
)
def test_a_stream_of_unknown_length_is_live_if_it_arrives_as_it_plays(clock, expected):
    assert plays_as_it_arrives([(clock(n / 30), 7 + n / 30) for n in range(150)]) is expected


def test_rtsp_asks_for_tcp_first():
    description = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    transports = []

    class Camera(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                while head := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n"), b"")):
                    transports.extend(re.findall(rb"Transport: ([\w/]+)", head))
                    body = description if head.startswith(b"DESCRIBE") else ""
                    status = "404 Not Found" if head.startswith(b"SETUP") else "200 OK"
                    number = int(re.search(rb"CSeq: (\d+)", head)[1])
                    reply = f"RTSP/1.0 {status}\r\nCSeq: {number}\r\nContent-Length: {len(body)}"
                    self.wfile.write(f"{reply}\r\n\r\n{body}".encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(MultiboxError, match="cannot open"):
            VideoReader(f"rtsp://127.0.0.1:{server.server_address[1]}/live")
    assert transports == [b"RTP/AVP/TCP"]


@pytest.mark.parametrize("rate", ["30", "25"])
def test_a_mac_camera_opens_at_a_rate_that_it_has(monkeypatch, rate):
    class Camera:
        """As AVFoundation: no duration, and "try again" between frames."""

        duration = size = None

        def __init__(self, file):
            self.streams, self.format, self.close = file.streams, file.format, file.close
            self.packets = list(file.demux())

        def demux(self):
            yield self.packets.pop(0)
            if self.packets:
                raise av.error.BlockingIOError(errno.EAGAIN, "try again")

    def open_camera(name, mode, driver, options, **rest):
        assert (name, driver) == ("0", "avfoundation")
        if options.get("framerate") != rate or not cameras:
            raise av.error.OSError(errno.EIO, "Input/output error")
        return cameras.pop()

    cameras = [Camera(av.open(film("in.mp4", range(5))))]
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(video_input.av, "open", open_camera)
    frames, reader = read_slowly("0")
    assert reader.info.live and frames[-1].number == 4


def test_stopping_ends_a_live_source_that_waits_to_reconnect(serve, monkeypatch):
    monkeypatch.setattr(video, "RECONNECT_PAUSES", (3600,))
    with VideoReader(motion_jpeg(serve, [5])) as reader:
        frames = iter(reader)
        next(frames)
        reader.stop()
        assert not list(islice(frames, 1))
