import io
import json
import os
import shlex
import sys
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from helpers import exif, picture, shapes_dataset, snapshot, write
from PIL import Image

from multibox.reviewing.session import Review
from multibox.serving.server import listen

BOX = {"label": "cat", "xyxy": [10, 20, 110, 120]}


def send(url, path, body=None, **headers):
    """Returns the status, and the answer as JSON where it is that."""
    connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, content, headers)
    with connection.getresponse() as response:
        is_json = response.headers.get_content_type() == "application/json"
        return response.status, json.load(response) if is_json else response.read()


def ask(url, action, **question):
    status, answer = send(url, f"/api/{action}", question)
    assert status == 200, answer
    return answer


def confirm(url, name, boxes=(BOX,)):
    version = ask(url, "read", name=name)["version"]
    return ask(url, "save", name=name, boxes=list(boxes), confirmed=True, version=version)


def test_other_sites_and_other_files_are_refused(start, photos):
    secret = picture("secret.png").resolve()
    url = start(photos, "cat")
    before = snapshot(".")
    assert url.startswith("http://127.0.0.1:")
    edit = {"name": "a", "boxes": [BOX], "confirmed": True, "version": "new"}
    assert send(url, "/api/save", edit, Origin="http://other.example")[0] == 403
    assert send(url, "/api/image", {"name": "a"}, Origin="null")[0] == 403
    assert send(url, "/", Host="other.example")[0] == 403
    assert send(url, "/api/image?name=a")[0] == send(url, "/../app.py")[0] == 404
    for name in (str(secret), "../secret.png", "../secret", ".multibox-draft.json"):
        assert send(url, "/api/image", {"name": name})[0] == 422
        assert send(url, "/api/save", edit | {"name": name})[0] == 422
    assert send(url, "/api/save", edit | {"draft": "another"})[0] == 410
    assert snapshot(".") == before


def test_a_malformed_save_changes_nothing(start, photos):
    url = start(photos, "cat")
    edit = {"name": "a", "confirmed": True, "version": confirm(url, "a")["version"]}
    before = snapshot(".")
    for body in (b"{", b"[]", edit, edit | {"boxes": [{"label": "cat", "xyxy": [1, 2]}]}):
        assert send(url, "/api/save", body)[0] == 400
    for change in ({"label": "dog"}, {"xyxy": [5, 5, 5, 9]}, {"xyxy": [float("nan"), 5, 9, 9]}):
        assert send(url, "/api/save", edit | {"boxes": [BOX | change]})[0] == 422
    assert snapshot(".") == before


def test_a_picture_is_sent_upright_and_without_its_metadata(start):
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[:16, :16] = 255
    Path("photos").mkdir()
    Image.fromarray(pixels).save("photos/turned.jpg", exif=exif(6), comment="private")
    url = start("photos", "cat")
    content = ask(url, "image", name="turned")
    image = Image.open(io.BytesIO(content))
    assert list(image.size) == ask(url, "read", name="turned")["size"] == [40, 80]
    assert image.getpixel((35, 4))[0] > 200 > image.getpixel((4, 4))[0]
    assert not image.getexif() and b"private" not in content


def test_confirmed_pictures_come_last_and_unreadable_ones_are_listed(start, photos):
    write("photos/broken.jpg", "no picture")
    url = start(photos, "cat")
    assert send(url, "/api/read", {"name": "broken"})[0] == 422
    confirm(url, first := ask(url, "next")["name"])
    seen = []
    while (name := ask(url, "next", seen=seen)["name"]) is not None:
        seen.append(name)
    assert sorted(seen) == ["a", "b", "c"] and seen[-1] == first
    assert ask(url, "find", name="draft/train/B.PNG") == ["b", "broken"]
    summary = ask(url, "summary")
    assert (summary["confirmed"], summary["pictures"]) == (1, 3)
    assert "broken.jpg" in summary["failures"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_unicode(start):
    os.rename(picture("photos/x.png"), b"photos/caf\xe9.png")
    url = start("photos", "cat")
    assert confirm(url, ask(url, "next")["name"])["state"] == "confirmed"


def test_another_format_is_told_how_to_become_editable(cli, start):
    code, _, err = cli("review", shapes_dataset(Path("cells"), train=3), "--port", 0)
    assert code == 1
    assert cli(*shlex.split(err.partition("multibox ")[2])).code == 0
    summary = ask(start("cells-labelme"), "summary")
    assert summary["confirmed"] == summary["pictures"] == 3


def test_mistakes_are_named_and_leave_no_draft(cli, photos):
    with listen("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        assert "another --port." in cli("review", photos, "--classes", "a", "--port", port).err
    assert "--classes" in cli("review", photos, "--port", 0).err
    assert "nowhere" in cli("review", "nowhere", "--classes", "a", "--port", 0).err
    assert "no-model" in cli("review", photos, "-m", "no-model", "--port", 0).err
    assert not Path("draft").exists()


@pytest.mark.parametrize(
    ("counts", "command"),
    [
        ((0, 0, 9), "review 'my draft'"),
        ((20, 0, 80), "train 'my draft' -m base"),
        ((20, 75, 5), "train 'my draft'"),
        ((100, 0, 0), "train 'my draft'"),
    ],
)
def test_the_next_command(counts, command):
    assert Review(Path("my draft"), *counts).next_command == f"multibox {command}"
