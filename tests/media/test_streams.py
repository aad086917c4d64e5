import errno
import math
import re
import socketserver
import sys
import threading
from contextlib import suppress
from itertools import count, islice, pairwise
from pathlib import Path

import av
import pytest
from helpers import film
from web_server import jpeg, part, send_frames, wait_until

from multibox import MultiboxError
from multibox.media.video import VideoReader, live
from multibox.media.video import input as video_input
from multibox.media.video.input import plays_as_it_arrives, trickles


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(live, "RECONNECT_PAUSES", (0, 0, 0.01))


def read_all(source):
    with VideoReader(source) as reader:
        return list(reader), reader


def read_until(source, number):
    with VideoReader(source) as reader:
        frames = []
        for frame in reader:
            frames.append(frame)
            if frame.number >= number:
                return frames
    raise AssertionError("the source was given up")


@pytest.mark.parametrize("length", [{}, {"Content_Length": None}], ids=["stated", "unstated"])
def test_a_file_over_http_gives_every_frame(serve, length, caplog):
    content = Path(film("in.ts", range(100))).read_bytes()
    frames, reader = read_all(serve(lambda request: request.reply(content, **length)))
    assert [frame.number for frame in frames] == list(range(100))
    assert not reader.info.live
    assert ["no length" in text for text in caplog.messages] == [True] * len(length)


def test_a_download_that_breaks_off_is_reported(serve):
    content = Path(film("in.ts", range(100))).read_bytes()
    url = serve(lambda request: request.reply(content[:9400], Content_Length=len(content)))
    with pytest.raises(MultiboxError, match="broke off"):
        read_all(url)


@pytest.mark.parametrize("multipart", [True, False])
def test_a_file_with_no_length_and_no_timestamps_is_read_once(serve, multipart, monkeypatch):
    monkeypatch.setattr(video_input, "MAX_CAMERA_RATE", 10)  # However busy this machine is.
    content, requests = (part if multipart else jpeg)((640, 480)) * 300, []

    def answer(request):
        requests.append(request)
        request.reply(content, Content_Length=None)

    frames, reader = read_all(serve(answer) + "/clip.mjpg")
    assert (len(frames), len(requests), reader.info.live) == (300, 1, False)


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [
        ([0.0], True),
        ([0, 0.2, 0.4], True),
        ([0] * 100 + [0.2, 0.4], True),
        ([n / 120 for n in range(60)], True),
        ([n / 2000 for n in range(900)], False),
        ([0] + [0.4] * 50, False),
    ],
    ids=["one", "slow", "backlog", "fast", "download", "late download"],
)
def test_a_stream_without_timestamps_is_live_if_it_trickles(arrivals, expected):
    assert trickles(arrivals) is expected


def test_a_live_source_gives_its_newest_frame_and_counts_the_rest(camera, caplog):
    with VideoReader(camera([60])) as reader:
        reader.start(threading.Event())
        wait_until(lambda: "Reconnecting" in caplog.text)
        assert reader.newest().number == 59 and reader.newest() is None
    assert caplog.messages[-1].endswith("keep up with it: 59")


def test_a_source_without_timestamps_is_timed_by_arrival(camera):
    first, *_, last = read_until(camera([math.inf], step=0.2), 12)
    seconds = (last.pts - first.pts) * last.video.time_base
    assert seconds == pytest.approx(last.clock - first.clock, abs=0.2) and seconds > 0.5


def test_a_live_source_is_opened_again_for_ever_and_the_gap_is_marked(camera, caplog):
    frames = read_until(camera([9, *[0] * 12, 50, math.inf]), 70)
    assert caplog.text.count("Reconnecting") == 2
    for before, after in pairwise(frames):
        crosses = any(before.number < first <= after.number for first in (9, 59))
        assert after.pts > before.pts and (after.gap > 0 or not crosses)
    assert sum(frame.gap > 0 for frame in frames) < len(frames) / 2


def test_the_pauses_grow_to_a_limit_and_a_steady_connection_resets_them(camera, monkeypatch):
    monkeypatch.setattr(live, "RECONNECT_PAUSES", (1, 2, 4))
    assert list(islice(live.reconnect_pauses(), 5)) == [1, 2, 4, 4, 4]
    monkeypatch.setattr(live, "RECONNECT_PAUSES", (0, 3600))
    monkeypatch.setattr(live, "STEADY_SECONDS", -1)
    assert read_until(camera([5] * 4), 19)[-1].number == 19


def test_a_stall_is_a_gap(camera, monkeypatch):
    monkeypatch.setattr(live, "longest_wait", lambda step: 0.05)
    assert any(frame.gap > 0.05 for frame in read_until(camera([math.inf], step=0.2), 10))


def test_a_broadcast_that_has_become_a_recording_ends(serve):
    recording, connections = Path(film("in.mkv", range(5))).read_bytes(), count()

    def answer(request):
        request.reply(recording) if next(connections) else send_frames(request, 5)

    frames, _ = read_all(serve(answer) + "/live.mjpg")
    assert frames[-1].number == 4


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
    last = read_until("0", 4)[-1]
    assert last.video.live and last.number == 4


def test_closing_ends_a_live_source_that_waits_to_reconnect(camera, monkeypatch, caplog):
    monkeypatch.setattr(live, "RECONNECT_PAUSES", (3600,))
    with VideoReader(camera([5])) as reader:
        frames = iter(reader)
        next(frames)
        wait_until(lambda: "Reconnecting" in caplog.text)
    assert len(list(frames)) <= 1
