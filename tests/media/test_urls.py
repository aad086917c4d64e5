import base64
import threading

import pytest

from multibox import MultiboxError
from multibox.media import urls
from multibox.media.images import is_picture_url, read_picture
from multibox.model.weights.locate import SAMPLE_PHOTO

PHOTO = SAMPLE_PHOTO.read_bytes()


def test_a_picture_is_read_through_a_redirect_and_a_password(serve):
    def answer(request):
        if request.path == "/caf%C3%A9%20a.jpg?x=%2F":
            request.reply(b"", 302, Location="/photo")
        elif request.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode():
            request.reply(PHOTO)
        else:
            request.reply(b"", 401, WWW_Authenticate='Basic realm="camera"')

    url = serve(answer).replace("//", "//me:p%40ss@") + "/café a.jpg?x=%2F"
    assert read_picture(url).image.tobytes() == read_picture(SAMPLE_PHOTO).image.tobytes()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {"status": 404}, "404"),
        (b"<html>", {}, "not a picture"),
        (b"x" * 500, {"Content_Length": 600}, "broke off"),
        (b"", {"Content_Length": 1001}, "limit of 0.001 MB"),
        (b"x" * 1001, {"Content_Length": None}, "limit of 0.001 MB"),
    ],
    ids=["missing", "page", "broken", "stated", "unstated"],
)
def test_a_failed_download_names_its_cause_and_no_secret(
    serve, monkeypatch, content, options, message
):
    monkeypatch.setattr(urls, "MAX_DOWNLOAD_BYTES", 1000)
    root = serve(lambda request: request.reply(content, **options))
    with pytest.raises(MultiboxError, match=message) as caught:
        read_picture(root.replace("//", "//me:secret@") + "/a.jpg?token=secret")
    assert str(caught.value).startswith(f"{root}/a.jpg: ") and "secret" not in str(caught.value)


@pytest.mark.parametrize("trickle", [b"", b"x"])
def test_a_server_that_stalls_or_trickles_is_given_up(serve, monkeypatch, trickle):
    monkeypatch.setattr(urls, "DOWNLOAD_SECONDS", 0.1)
    done = threading.Event()

    def answer(request):
        request.reply(b"", Content_Length=None)
        while not done.wait(0.02):
            request.wfile.write(trickle)

    with pytest.raises(MultiboxError, match=r"timed out|takes more than"):
        urls.download(serve(answer))
    done.set()


@pytest.mark.parametrize(
    ("path", "content", "kind", "expected"),
    [
        ("/a.JPG?size=2", b"", "text/html", True),
        ("/live.ts", PHOTO, "image/jpeg", False),
        ("/snapshot", PHOTO, "image/jpeg", True),
        ("/blob", PHOTO, "application/octet-stream", True),
        ("/clip", b"\0\0\0\x20ftypisom\0\0\0\0", "video/mp4", False),
        ("/live", b"--frame\r\n", "multipart/x-mixed-replace", False),
    ],
    ids=["suffix", "video suffix", "type", "bytes", "video", "stream"],
)
def test_pictures_are_told_from_videos(serve, path, content, kind, expected):
    root = serve(lambda request: request.reply(content, Content_Type=kind))
    assert is_picture_url(root + path) is expected


@pytest.mark.parametrize("login", ["", "token@", "me:p@ss@", "me@home:a/b?c@"])
def test_passwords_stay_out_of_results(login):
    url = f"rtsp://{login}camera.invalid/1?token=x"
    assert urls.without_secrets(url) == "rtsp://camera.invalid/1"


@pytest.mark.parametrize("login", ["", "me:secret@", "me:se/cret@", "me:s@c@ret@"])
@pytest.mark.parametrize("host", ["site.invalid", "cdn:8080", "[::1]:80"])
def test_an_at_sign_in_a_name_is_no_password(login, host):
    url = f"http://{login}{host}/img/icon@2x.png?for=a@b"
    assert urls.without_secrets(url) == f"http://{host}/img/icon@2x.png"


@pytest.mark.parametrize("password", ["123/abc", "12?x"])
def test_a_cameras_password_may_look_like_a_port(password):
    assert urls.without_secrets(f"rtsp://me:{password}@camera/1") == "rtsp://camera/1"


@pytest.mark.parametrize("sign", "&_;")
def test_a_password_in_the_path_is_left_out(sign):
    path = "/user=me{0}password={1}{0}channel=2.sdp"
    url = "rtsp://camera.invalid" + path.format(sign, "s3_c/r&t")
    assert urls.without_secrets(url) == "rtsp://camera.invalid" + path.format(sign, "")
