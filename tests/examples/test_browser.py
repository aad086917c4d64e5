import json
import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from helpers import TINY_MODEL, exif, shapes_picture, write
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright

import multibox
from multibox.model.weights.locate import ASSETS, SAMPLE_PHOTO

EXAMPLE = Path(__file__).parents[2] / "examples/browser"
DIST = Path("node_modules/onnxruntime-web/dist")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    if not (EXAMPLE / DIST).is_dir():
        stop("onnxruntime-web is absent. Run npm install in examples/browser.")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        stop("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        no_lookups = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[no_lookups])


@pytest.fixture
def page(browser, tmp_path):
    """Serves the example from the test's folder. An error or a foreign request fails the test."""
    # Only the files that the README tells people to publish.
    library = re.findall(r"`(ort[\w.-]+)`", (EXAMPLE / "README.md").read_text())
    (tmp_path / DIST).mkdir(parents=True)
    for name in ("index.html", "detector.js", *(DIST / file for file in library)):
        (tmp_path / name).symlink_to(EXAMPLE / name)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, trouble = f"http://127.0.0.1:{server.server_port}/", []
        page = browser.new_page(base_url=address, viewport={"width": 390, "height": 800})
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.route(
            lambda url: not url.removeprefix("blob:").startswith(address),
            lambda route: (trouble.append(route.request.url), route.abort()),
        )
        yield page
        page.close()
        server.shutdown()
    assert trouble == []


def choose(page, file):
    expect(page.get_by_label("Picture")).to_be_enabled()
    page.get_by_label("Picture").set_input_files(file)
    expect(page.locator("#status")).to_contain_text(Path(file).name)


def assert_as_detect(page, file, pixels, score):
    choose(page, file)
    found = json.loads(page.locator("#json").text_content())
    expected = multibox.Detector("model.onnx")(file)
    assert [one["class"] for one in found] == expected.class_name.tolist() != []
    np.testing.assert_allclose([one["xyxy"] for one in found], expected.xyxy, atol=pixels)
    np.testing.assert_allclose([x["confidence"] for x in found], expected.confidence, atol=score)
    return expected


def test_the_page_finds_what_detect_finds(page):
    shutil.copy(ASSETS / "lite.onnx", "model.onnx")
    page.goto("/")
    photo = Image.open(SAMPLE_PHOTO)
    # With no resizing and no JPEG, both programs give the network the very same pixels.
    photo.resize(multibox.info("lite").spec.size).save("exact.png")
    assert_as_detect(page, "exact.png", pixels=0.01, score=1e-4)

    photo.rotate(90, expand=True).save("turned.jpg", exif=exif(6), quality=95)
    expected = assert_as_detect(page, "turned.jpg", pixels=2, score=0.02)
    canvas, box = page.locator("canvas").bounding_box(), page.locator(".box").first.bounding_box()
    x, y = box["x"] - canvas["x"], box["y"] - canvas["y"]
    corners = np.array([x, y, x + box["width"], y + box["height"]]) * photo.width / canvas["width"]
    np.testing.assert_allclose(corners, expected.xyxy[0], atol=3)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    choose(page, write("notes.png", "no picture"))
    expect(page.locator("#status")).to_contain_text("not a picture")
    expect(page.locator("#frame")).to_be_hidden()


def test_a_webp_is_turned_upright_and_labels_stay_in_the_picture(page):
    shutil.copy(ASSETS / "lite.onnx", "model.onnx")
    page.goto("/")
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (5, 7, 3), np.uint8))
    for orientation in range(1, 9):
        noise.save(name := f"{orientation}.webp", exif=exif(orientation), lossless=True)
        choose(page, name)
        with urlopen(page.locator("canvas").evaluate("canvas => canvas.toDataURL()")) as data:
            shown = Image.open(data).convert("RGB")
        np.testing.assert_array_equal(shown, ImageOps.exif_transpose(Image.open(name)))

    wide = Image.new("RGB", (800, 200), "white")
    wide.paste(Image.open(SAMPLE_PHOTO).resize((200, 200)).crop((0, 0, 150, 200)), (650, 0))
    wide.save("wide.png")
    choose(page, "wide.png")
    canvas, label = (page.locator(name).first.bounding_box() for name in ("canvas", ".box span"))
    assert label["x"] + label["width"] <= canvas["x"] + canvas["width"] + 1

    page.get_by_label("Least score").fill("0")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("holds at most")


def test_labels_of_boxes_with_one_corner_do_not_cover_each_other(page):
    shutil.copy(ASSETS / "lite.onnx", "model.onnx")
    page.goto("/")
    choose(page, SAMPLE_PHOTO)
    corner = '<div class="box" style="inset: 90% 0 0 10%"><span>person 0.90</span></div>'
    page.locator("#boxes").evaluate("(boxes, html) => { boxes.innerHTML = html; }", corner * 5)
    page.evaluate("onresize()")
    labels = [label.bounding_box() for label in page.locator(".box span").all()]
    tops, canvas = sorted(label["y"] for label in labels), page.locator("canvas").bounding_box()
    assert np.diff(tops).min() > labels[0]["height"] - 1
    assert tops[-1] + labels[0]["height"] <= canvas["y"] + canvas["height"] + 1


def test_the_size_and_the_thresholds_come_from_the_file(page):
    multibox.export(TINY_MODEL, "model.onnx", size=(112, 72), score={"red": 1, "blue": 0.05})
    page.goto("/")
    expect(page.locator("#status")).to_have_text("Ready: 2 classes at 112x72")
    shapes_picture(np.random.default_rng(1))[0].resize((112, 72)).save("shapes.png")
    assert set(assert_as_detect(page, "shapes.png", 0.01, 1e-4).class_name) == {"blue"}

    # The graph drops every red box by default, so these show that `min_score` reached it.
    expected = multibox.Detector("model.onnx")("shapes.png", score=0.05)
    assert "red" in expected.class_name
    for score, status in [(0.05, f": {len(expected)} found"), (1, ": 0 found"), (2, "0 to 1")]:
        page.get_by_label("Least score").fill(str(score))
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_contain_text(status)


def test_a_missing_or_foreign_model_is_explained(page):
    page.goto("/")
    expect(page.locator("#status")).to_contain_text("multibox export lite")
    shutil.copy(SAMPLE_PHOTO, "model.onnx")
    page.reload()
    expect(page.locator("#status")).to_contain_text("not an ONNX file from multibox")
