import io
import json
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import numpy as np
import pytest
from helpers import exif
from PIL import Image

import multibox
from multibox.detections import PaddedDetections
from multibox.model.weights.locate import SAMPLE_PHOTO
from multibox.serving import server, uploads, workers
from multibox.serving.access import Access

PHOTO = SAMPLE_PHOTO.read_bytes()
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}


def ask(port, body=None, path="/detect", headers=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        headers = {"Connection": "close", **(headers or {})}
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def form(*parts):
    """Each part is what follows the field's name, and its content."""
    head = '--cut\r\nContent-Disposition: form-data; name="any"{}\r\n\r\n'
    return b"".join(head.format(a).encode() + b + b"\r\n" for a, b in parts) + b"--cut--\r\n"


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def test_a_body_or_a_form_gives_the_json_of_detect(start, cli):
    port, turned = start(), Image.open(SAMPLE_PHOTO).resize((400, 500)).rotate(90, expand=True)
    turned.save("turned.jpg", exif=exif(6))
    with open("turned.jpg", "rb") as file:
        content = file.read()
    expected = json.loads(cli("detect", "turned.jpg", "--json").out)
    assert expected["detections"]
    assert ask(port, content) == (200, expected | {"source": "upload"})
    assert ask(port, form(('; filename="turned.jpg"', content)), headers=FORM) == (200, expected)
    strict = ask(port, content, "/detect?score=1")[1]
    assert (strict["detections"], strict["threshold"]) == ([], 1)


def test_health_and_openapi_describe_the_server(start, detector):
    port = start()
    assert ask(port, path="/health")[1]["classes"] == list(detector.classes)
    document, answer = ask(port, path="/openapi.json")[1], ask(port, PHOTO, "/detect?preview=1")[1]
    assert {"413", "503"} <= document["paths"]["/detect"]["post"]["responses"].keys()
    schemas = document["components"]["schemas"]
    assert set(schemas["Result"]["properties"]) == {*answer, "classes"}
    assert list(schemas["Detection"]["properties"]) == list(answer["detections"][0])


def test_bad_requests_are_told_why(start):
    port, file = start(), ('; filename="a.jpg"', PHOTO)
    for body, path, headers, status, message in [
        (b"", "/detect", {}, 400, "not a picture"),
        (PHOTO[:2000], "/detect", {}, 400, "damaged"),
        (form(("", b"a.jpg")), "/detect", FORM, 400, "no file"),
        (form(file, file), "/detect", FORM, 400, "Too many files"),
        (PHOTO, "/detect", FORM, 400, "multipart"),
        (PHOTO, "/detect?score=2", {}, 422, "from 0 to 1"),
        (PHOTO, "/detect?score=unicorn=0.5", {}, 422, "unicorn"),
    ]:
        code, answer = ask(port, body, path, headers)
        assert code == status
        assert message in answer["detail"]


def test_a_setting_is_honoured_or_refused(start):
    port, file = start(), ('; filename="a.jpg"', PHOTO)
    strict = form(("", b"1"), file).replace(b'"any"', b'"score"', 1)
    assert ask(port, form(file), headers=FORM)[1]["detections"]
    assert ask(port, strict, headers=FORM)[1]["detections"] == []
    for body, path, message in [
        (strict, "/detect?score=0.5", "give score once"),
        (form(("", b"1"), file), "/detect", "'any' is not understood"),
        (form(file), "/detect?conf=0.5", "'conf' is not understood"),
    ]:
        status, answer = ask(port, body, path, FORM)
        assert status == 422 and message in answer["detail"]


def test_a_path_or_url_in_a_request_is_not_opened(start):
    port = start()
    with socket.create_server(("127.0.0.1", 0)) as ours:
        for name in (str(SAMPLE_PHOTO), f"http://127.0.0.1:{ours.getsockname()[1]}/a.jpg"):
            assert ask(port, name.encode())[0] == 400
            assert ask(port, form((f'; filename="{name}"', b"")), headers=FORM)[0] == 400
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()


def test_too_many_bytes_or_pixels_give_413(start):
    port, large = start(), bytes(uploads.MAX_BODY_BYTES + 1)
    assert ask(port, large)[0] == 413
    assert ask(port, iter([large]))[0] == 413
    assert ask(port, b"", headers={"Content-Length": str(10**10)})[0] == 413
    bitmap = bytearray(encoded(Image.new("RGB", (1, 1)), "BMP"))
    for side in (8001, 20_000):
        struct.pack_into("<ii", bitmap, 18, side, side)
        assert ask(port, bitmap) == (
            413,
            {"detail": "the picture has over 64 million pixels. Shrink it."},
        )


def test_a_stalled_upload_gives_up_its_place(start, monkeypatch):
    monkeypatch.setattr(workers, "MAX_REQUESTS", 1)
    port = start()
    with monkeypatch.context() as hurry:
        hurry.setattr(uploads, "UPLOAD_SECONDS", 0.05)
        assert ask(port, b"half", headers={"Content-Length": "8"})[0] == 408
    assert ask(port, PHOTO)[0] == 200


def connect(port, words=b""):
    client = socket.create_connection(("127.0.0.1", port), timeout=30)
    client.sendall(words)
    return client


@pytest.mark.parametrize("words", [b"", b"GET /hea", HEALTH + b"GET /hea"])
def test_a_connection_with_no_request_is_closed(start, monkeypatch, words):
    monkeypatch.setattr(server, "HEADER_SECONDS", 0.5)
    with connect(start(), words) as client:
        assert client.makefile("rb").read().count(b"200 OK") == words.count(HEALTH)


def test_the_oldest_silent_connections_give_way_to_new_ones(start, monkeypatch):
    monkeypatch.setattr(server, "HEADER_SECONDS", 600)
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 4)
    port = start()
    with ExitStack() as stack:
        uploading = stack.enter_context(connect(port, POST % len(PHOTO)))
        assert ask(port, path="/health")[0] == 200
        silent = [stack.enter_context(connect(port)) for _ in range(10)]
        assert [client.recv(1) for client in silent[:7]] == [b""] * 7
        assert ask(port, path="/health")[0] == 200
        uploading.sendall(PHOTO)
        assert b"200 OK" in uploading.recv(100)


class Gated:
    """A runtime that waits to be let through. It scores a picture by its first pixel."""

    name, batch = "gated", 4

    def __init__(self, manifest):
        self.manifest, self.gate, self.seen = manifest, threading.Event(), 0

    def run(self, pixels, min_score):
        assert self.gate.wait(30)
        self.seen += len(pixels)
        ones = np.ones((len(pixels), 1), int)
        scores = np.array(pixels)[:, 0, 0, :1] / 100
        return PaddedDetections(ones[..., None] * [0.0, 0, 1, 1], scores, 0 * ones, ones[:, 0])


def test_a_full_queue_gives_503_and_each_waiting_request_its_own_answer(
    start, detector, monkeypatch
):
    monkeypatch.setattr(workers, "MAX_REQUESTS", 10)
    runtime = Gated(detector.manifest)
    port = start(detector=multibox.Detector(runtime))

    def send(grey):
        picture = encoded(Image.new("L", (grey, 8), grey))
        return ask(port, picture, f"/detect?score={0.1 if grey % 3 else 0.9}")

    with ThreadPoolExecutor(13) as pool:
        sent = {pool.submit(send, grey): grey for grey in range(50, 63)}
        finished = as_completed(sent)
        assert [next(finished).result()[0] for _ in range(3)] == [503] * 3
        assert ask(port, path="/health")[0] == 200
        runtime.gate.set()
        for request in finished:
            (status, answer), grey = request.result(), sent[request]
            assert (status, answer["width"]) == (200, grey)
            scores = [found["confidence"] for found in answer["detections"]]
            assert scores == pytest.approx([grey / 100] if grey % 3 else [], abs=0.005)


def test_the_pictures_of_clients_that_hung_up_are_dropped(start, detector, caplog):
    runtime = Gated(detector.manifest)
    runtime.batch = 1
    port = start(detector=multibox.Detector(runtime))
    for _ in range(20):
        with connect(port, POST % len(PHOTO) + PHOTO) as client:
            client.shutdown(socket.SHUT_WR)
            assert client.recv(1) == b""
    runtime.gate.set()
    assert ask(port, PHOTO)[0] == 200
    assert runtime.seen <= 3  # With the one that was running, and the last to leave.
    assert not caplog.records


def test_too_many_boxes_are_refused_with_the_limit(start, monkeypatch):
    monkeypatch.setattr("multibox.inference.detector.MAX_CANDIDATES", 1)
    status, answer = ask(start(detector=multibox.Detector(iou=0.123)), PHOTO, "/detect?score=0.1")
    assert status == 422 and "limit of 1" in answer["detail"]


def test_loopback_refuses_foreign_hosts_and_origins(start):
    port = start()
    for host, origin, status in [
        (f"localhost:{port}", f"http://localhost:{port}", 200),
        ("[::1]:9000", None, 200),
        ("127.0.0.1", None, 200),
        ("site.example", None, 403),
        ("localhost.site.example", None, 403),
        ("site.example", "http://site.example", 403),
        ("", None, 403),
        (f"localhost:{port}", "https://site.example", 403),
        (f"localhost:{port}", "http://localhost:1", 403),
        (f"localhost:{port}", "null", 403),
    ]:
        headers = {"Host": host} | ({"Origin": origin} if origin else {})
        assert ask(port, path="/health", headers=headers)[0] == status, headers
    assert ask(port, PHOTO, headers={"Origin": "https://site.example"})[0] == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "box.example"])
def test_any_other_address_needs_a_token(host, detector, monkeypatch):
    monkeypatch.setattr("multibox.serving.server.listen", lambda *_: pytest.fail("it listened"))
    for token, message in [(None, "MULTIBOX_TOKEN"), ("", "a token must be")]:
        with pytest.raises(multibox.MultiboxError, match=message):
            multibox.serve(detector, host=host, token=token)


def test_a_token_guards_detection_and_the_models_description(start):
    port = start(Access("0.0.0.0", "right"))
    for token in ("", "Bearer wrong", "Bearer rïght", "right"):
        assert ask(port, PHOTO, headers={"Authorization": token})[0] == 401
    assert ask(port, path="/health") == (200, {"status": "ok"})
    headers = {"Authorization": "Bearer right", "Host": "box.example"}
    assert ask(port, PHOTO, headers=headers)[0] == 200


def test_a_taken_port_and_a_missing_extra_name_their_cures(cli, start, monkeypatch):
    code, _, err = cli("serve", "--port", start())
    assert code == 1
    assert "--port" in err
    monkeypatch.setitem(sys.modules, "python_multipart", None)
    assert "[serve]" in cli("serve").err


def test_sigterm_lets_an_accepted_request_finish():
    command = [sys.executable, "-m", "multibox", "serve", "--port", "0"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        port = int(re.search(r"//127\.0\.0\.1:(\d+)", process.stdout.readline())[1])

        def body():
            yield PHOTO[:100]
            assert ask(port, path="/health")[0] == 200
            process.send_signal(signal.SIGTERM)
            with pytest.raises(ConnectionError):
                while True:
                    ask(port, path="/health")
            yield PHOTO[100:]

        status, answer = ask(port, body())
        assert status == 200
        assert "person" in [found["class"] for found in answer["detections"]]
        assert process.communicate(timeout=30) == ("", "")
        assert process.returncode == 0
    finally:
        process.kill()
