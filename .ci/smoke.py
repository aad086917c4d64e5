"""Uses an installed multibox as a user would, on inputs that it makes. `.ci/installs` runs it."""

import json
import multiprocessing
import re
import subprocess
import sys
from contextlib import chdir, closing
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
from PIL import Image

from multibox import Detector
from multibox.model.weights.locate import SAMPLE_PHOTO

MULTIBOX = [sys.executable, "-m", "multibox"]
FRAMES = 4
ASTRONAUT = "0 0.37 0.51 0.70 0.97\n"
"""The person in the sample photo, as a YOLO label."""


def run(*arguments: str) -> str:
    """The standard output of a command that must succeed."""
    return subprocess.check_output([*MULTIBOX, *arguments], text=True, timeout=600)


def has_person(result: dict[str, Any]) -> bool:
    """Whether one line of `detect --json` holds a person."""
    return any(found["class"] == "person" for found in result["detections"])


def plain() -> None:
    """Detect in a picture, a video and a forked process, score, and write a report."""
    assert not find_spec("torch")
    photo = Image.open(SAMPLE_PHOTO)
    for folder in ("images", "labels"):
        Path("data", folder, "val").mkdir(parents=True)
    photo.save("data/images/val/a.jpg")
    Path("data/labels/val/a.txt").write_text(ASTRONAUT)
    Path("data/data.yaml").write_text("val: images/val\nnames: [person]\n")
    with av.open("clip.mp4", "w") as clip:
        stream = clip.add_stream("libx264", rate=10, width=photo.width, height=photo.height)
        for frame in [*(av.VideoFrame.from_image(photo) for _ in range(FRAMES)), None]:
            clip.mux(stream.encode(frame))

    lines = run("detect", "data/images/val/a.jpg", "clip.mp4", "--json", "--out", "found")
    assert [has_person(json.loads(line)) for line in lines.splitlines()] == [True] * (1 + FRAMES)
    with av.open(next(Path("found").rglob("*.mp4"))) as drawn:
        assert len(list(drawn.decode(video=0))) == FRAMES

    detector = Detector()
    found = detector(photo)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(detector, [photo]).get(60).to_records() == found.to_records()

    scores = json.loads(run("eval", "data", "-m", "lite", "--json", "--out", "report"))
    assert scores["voc07_map"] > 0.9, scores
    assert "person" in next(Path("report").glob("*.html")).read_text(encoding="utf-8")

    command = [*MULTIBOX, "detect", "data/images/val/a.jpg", "-m", "base", "--json"]
    base = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if "cannot download" in base.stderr:
        print(f"SKIPPED base, since its backbone is out of reach:\n{base.stderr}")
    else:
        assert base.returncode == 0 and has_person(json.loads(base.stdout)), base.stderr


def serve() -> None:
    """Ask the server good and bad questions."""
    photo = SAMPLE_PHOTO.read_bytes()
    head = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'
    with subprocess.Popen([*MULTIBOX, "serve", "--port", "0"], stdout=subprocess.PIPE) as server:
        try:
            port = int(re.search(rb"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])

            def ask(path: str, form: bytes | None = None) -> tuple[int, bytes]:
                headers = {"Content-Type": "multipart/form-data; boundary=cut"}
                with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                    connection.request("POST" if form else "GET", path, form, headers)
                    response = connection.getresponse()
                    return response.status, response.read()

            status, answer = ask("/detect?preview=true", head + photo + b"\r\n--cut--\r\n")
            assert status == 200 and has_person(json.loads(answer)), answer
            assert ask("/detect", b"no form")[0] == 400
            for path in ("/", "/health", "/docs", "/openapi.json"):
                assert ask(path)[0] == 200, path
        finally:
            server.terminate()
    assert server.returncode == 0


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        {"plain": plain, "serve": serve}[sys.argv[1]]()
    print(f"  {sys.argv[1]}: passed")
