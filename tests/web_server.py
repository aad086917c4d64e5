import io
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            self.server.answer(self)

    def reply(self, content, status=200, **headers):
        """`Content_Length=None` leaves the length unstated."""
        self.send_response(status)
        for name, value in ({"Content_Length": len(content)} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    """Takes a function that answers requests, and gives the URL at which it does so."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def start(answer):
            server.answer = answer
            return f"http://127.0.0.1:{server.server_port}"

        yield start
        server.shutdown()


def jpeg(size=(32, 16)):
    Image.new("RGB", size, "red").save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def part(size=(32, 16)):
    """One frame of Motion JPEG over HTTP."""
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
    return head % len(jpeg(size)) + jpeg(size) + b"\r\n"


def send_frames(request, frames, step=0.02, size=(32, 16)):
    kind = "multipart/x-mixed-replace;boundary=frame"
    request.reply(b"", 200 if frames else 503, Content_Type=kind, Content_Length=None)
    content = part(size)
    while (frames := frames - 1) >= 0:
        request.wfile.write(content)
        time.sleep(step)


@pytest.fixture
def camera(serve, monkeypatch):
    """Takes the frames that each connection gets, and gives a URL. Later ones are refused."""
    # On a busy machine, frames may wait in the socket and then look like a download.
    monkeypatch.setattr("multibox.media.video.input.trickles", lambda arrivals: True)

    def start(connections, step=0.02):
        left = iter(connections)
        return serve(lambda request: send_frames(request, next(left, 0), step)) + "/live.mjpg"

    return start


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
