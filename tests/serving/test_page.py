import io
import itertools
import os
import shutil

import numpy as np
import pytest
from helpers import exif
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from multibox.model.weights.locate import SAMPLE_PHOTO
from multibox.serving.access import Access

DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its webcam shows the sample photo."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    film = tmp_path_factory.mktemp("webcam") / "film.mjpeg"
    Image.open(SAMPLE_PHOTO).resize((320, 240)).save(film, "JPEG")
    fakes = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={film}"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=fakes)


@pytest.fixture
def page(browser, start):
    """A phone's screen. A script's error, or a request to any other server, fails the test."""
    context = browser.new_context(viewport={"width": 390, "height": 800}, permissions=["camera"])
    page, trouble = context.new_page(), []
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.route(
        lambda url: not url.removeprefix("blob:").startswith("http://127.0.0.1:"),
        lambda route: (trouble.append(route.request.url), route.abort()),
    )
    yield page
    context.close()
    assert trouble == []


def test_a_dropped_picture_gets_its_boxes_in_the_right_places(page, start, detector):
    page.goto(f"http://127.0.0.1:{start()}")
    page.evaluate(DROP, ["notes.txt", list(b"no picture")])
    expect(page.locator("#status")).to_contain_text("not a picture")

    turned = Image.open(SAMPLE_PHOTO).resize((300, 200)).rotate(90, expand=True)
    turned.save("turned.jpg", exif=exif(6))
    with open("turned.jpg", "rb") as file:
        page.evaluate(DROP, ["turned.jpg", list(file.read())])
    expect(page.locator("#status")).to_contain_text("person")
    picture, box = page.locator("#picture").bounding_box(), page.locator(".box").last.bounding_box()
    x, y = box["x"] - picture["x"], box["y"] - picture["y"]
    corners = [v * 300 / picture["width"] for v in (x, y, x + box["width"], y + box["height"])]
    assert corners == pytest.approx(detector("turned.jpg").xyxy[0], abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    with page.expect_request("**/detect?*score=0.99"):
        page.get_by_role("slider").fill("0.99")


def test_the_webcam_gets_boxes_once_the_token_is_given(page, start):
    page.goto(f"http://127.0.0.1:{start(Access(token='right'))}")
    for token, status in [("wrong", "That is not the server's token."), ("right", "")]:
        page.get_by_label("token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_have_text(status)
    page.get_by_text("Turn on the webcam").click()
    expect(page.locator("#labels")).to_contain_text("person")
    with page.expect_request("**/detect*"):
        stream = page.evaluate_handle("document.querySelector('video').srcObject")
    page.get_by_text("Turn off the webcam").click()
    expect(page.locator("#frame")).to_be_hidden()
    assert not stream.evaluate("stream => stream.active")


@pytest.mark.parametrize("kind", ["WEBP", "TIFF"])
def test_the_picture_is_shown_as_the_server_decoded_it(page, start, kind):
    upright = Image.new("RGB", (60, 40), "blue")
    upright.paste("red", (0, 0, 30, 20))
    upright.rotate(90, expand=True).save(file := io.BytesIO(), kind, exif=exif(6))
    page.goto(f"http://127.0.0.1:{start()}")
    page.evaluate(DROP, ["turned", list(file.getvalue())])
    expect(page.locator("#status")).to_contain_text("Found")
    shown = Image.open(io.BytesIO(page.locator("#picture").screenshot())).convert("RGB")
    assert shown.width / shown.height == pytest.approx(1.5, abs=0.02)
    quarters = [np.asarray(each.resize((2, 2), Image.NEAREST), int) for each in (shown, upright)]
    np.testing.assert_allclose(*quarters, atol=20)


def test_labels_stay_whole_and_apart(page, start):
    corners = [[0, 0, 90, 90], [2, 2, 92, 92], [4, 3, 90, 95], [97, 96, 100, 100]]
    found = [{"class": "traffic light", "confidence": 0.5, "xyxy": xyxy} for xyxy in corners]
    made_up = {"width": 100, "height": 100, "detections": found + found[:1] * 9}
    page.route("**/detect*", lambda route: route.fulfill(json=route.fetch().json() | made_up))
    page.goto(f"http://127.0.0.1:{start()}")
    page.wait_for_selector("#model:not(:empty)")
    page.evaluate(DROP, ["a.jpg", list(SAMPLE_PHOTO.read_bytes())])
    expect(page.locator("#status")).to_contain_text("13 traffic light")
    frame = page.locator("#frame").bounding_box()
    labels = [label.bounding_box() for label in page.locator(".label:visible").all()]
    assert len(labels) >= 4
    sides = [("x", "width"), ("y", "height")]
    for label, (at, size) in itertools.product(labels, sides):
        assert frame[at] <= label[at] <= frame[at] + frame[size] - label[size] + 1
    for a, b in itertools.combinations(labels, 2):
        assert any(abs(a[at] - b[at]) >= a[size] - 1 for at, size in sides)


def test_the_page_follows_a_server_that_was_restarted(page, start):
    page.clock.install()
    page.goto(f"http://127.0.0.1:{start()}")
    expect(page.locator("#model")).to_contain_text("lite")
    health = {"status": "ok", "model": "lite", "name": "cells", "classes": ["a"], "score": 0.3}
    page.route("**/health", lambda route: route.fulfill(json=health))
    page.clock.fast_forward(3000)
    expect(page.locator("#model")).to_have_text("cells: a.")
    health = {"status": "ok"}
    page.clock.fast_forward(3000)
    expect(page.get_by_label("token")).to_be_visible()
    expect(page.locator("#model")).to_be_empty()


def test_a_hung_server_or_an_unplugged_webcam_leaves_no_boxes(page, start):
    page.goto(f"http://127.0.0.1:{start()}")
    page.get_by_text("Turn on the webcam").click()
    expect(page.locator("#labels")).to_contain_text("person")
    page.route("**/detect*", lambda route: None)
    expect(page.locator("#status")).to_contain_text("Waiting for the server")
    expect(page.locator(".box, .label")).to_have_count(0)
    page.evaluate("video.srcObject.getTracks()[0].dispatchEvent(new Event('ended'))")
    expect(page.locator("#status")).to_contain_text("disconnected")
    expect(page.locator("#frame")).to_be_hidden()


def test_the_api_docs_need_no_other_site(page, start):
    page.goto(f"http://127.0.0.1:{start()}/docs")
    expect(page.get_by_text("/detect")).to_be_visible()
