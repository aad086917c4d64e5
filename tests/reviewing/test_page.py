"""The editor in Chromium. What it saves is read back from the files."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ODD_NAMES, TINY_MODEL, boxes_of, picture, shapes_picture, snapshot, write
from playwright.sync_api import expect

import multibox
from multibox.labelling.editing import DraftBox, open_draft

expect.set_options(timeout=30_000)
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import multibox.__main__"


class Tab:
    """Points are in the pixels of the picture on show."""

    def __init__(self, page, url):
        self.page = page
        page.goto(url)
        self.settle()

    def settle(self):
        expect(self.page.locator("#stage")).to_have_attribute("aria-busy", "false")

    def shows(self, selector, text):
        expect(self.page.locator(selector)).to_have_text(text)

    @property
    def name(self):
        self.settle()
        return self.page.inner_text("#name")

    def on_screen(self, x, y):
        frame = self.page.locator("#picture").bounding_box()
        scale = frame["width"] / self.page.evaluate("picture.naturalWidth")
        return frame["x"] + x * scale, frame["y"] + y * scale

    def click(self, x, y):
        self.page.mouse.click(*self.on_screen(x, y))

    def drag(self, x0, y0, x1, y1, button="left"):
        start, end = self.on_screen(x0, y0), self.on_screen(x1, y1)
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end)
        self.page.mouse.up(button=button)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def type(self, key, text):
        self.page.keyboard.press(key)
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")

    def go_to(self, name):
        self.type("/", name)
        self.shows("#name", name)
        self.settle()

    def saved(self, name=None):
        self.shows("#saving", "Saved")
        return on_disk(name or self.name)


def on_disk(name):
    """Rows of a class and whole corners. A doubt's class ends in `?`."""
    shapes = json.loads(Path(f"draft/train/{name}.json").read_text())["shapes"]
    return [
        (one["label"] + "?" * ("doubt" in one["flags"]), *np.round(one["points"]).ravel().tolist())
        for one in shapes
    ]


def prepare(photos, classes, **boxes):
    editor = open_draft(photos, classes)
    for name, rows in boxes.items():
        editor.save(name, [DraftBox(*row) for row in rows], confirmed=False, version="new")


@pytest.fixture
def tab(browser):
    """Opens a tab. A script's error, or a request to any other server, fails the test."""
    context, trouble = browser.new_context(viewport={"width": 1200, "height": 740}), []
    context.on("weberror", lambda error: trouble.append(str(error.error)))
    context.on("dialog", lambda dialog: dialog.accept())
    own = re.compile(r"(blob:)?http://127\.0\.0\.1:|data:")
    context.on("request", lambda request: own.match(request.url) or trouble.append(request.url))
    yield lambda url: Tab(context.new_page(), url)
    context.close()
    assert trouble == []


def test_drawing_moving_resizing_renaming_deleting_and_undoing(start, tab, photos):
    originals = snapshot(photos)
    one = tab(start(photos, "cat,dog"))
    one.drag(150, 120, 50, 40)
    steps = [one.saved()]
    assert steps[-1] == [("cat", 50, 40, 150, 120)]
    for act, wanted in (
        (lambda: one.drag(100, 80, 120, 0), [("cat", 70, 0, 170, 80)]),  # It stops at the border.
        (lambda: one.drag(170, 80, 200, 100), [("cat", 70, 0, 200, 100)]),
        (lambda: one.drag(70, 50, 60, 70), [("cat", 60, 0, 200, 100)]),
        (lambda: one.press("2"), [("dog", 60, 0, 200, 100)]),
        (lambda: one.press("ArrowDown", "ArrowDown"), [("dog", 60, 2, 200, 102)]),
        (lambda: one.press("Shift+ArrowLeft"), [("dog", 60, 2, 199, 102)]),
        (  # A box may begin inside another one.
            lambda: (one.press("Escape"), one.drag(100, 50, 405, 150)),
            [("dog", 60, 2, 199, 102), ("dog", 100, 50, 400, 150)],
        ),
        (lambda: (one.click(70, 20), one.press("Delete")), [("dog", 100, 50, 400, 150)]),
    ):
        act()
        assert one.saved() == wanted
        steps.append(wanted)
    for wanted in [*steps[-2::-1], []]:
        one.press("Control+z")
        assert one.saved() == wanted
    one.press("Control+Shift+z", "Shift+U")
    assert one.saved() == steps[1]
    assert snapshot(photos) == originals


def test_confirming_makes_a_data_set_and_can_be_undone(start, tab, photos):
    one = tab(start(photos, "cat"))
    first = one.name
    one.drag(10, 10, 60, 60)
    one.press("Enter")
    passed = one.name
    one.press("n")
    last = one.name
    one.drag(10, 10, 60, 60)
    one.press("e")
    assert one.name == passed and one.saved(last) == []
    one.press("u")
    assert one.name == last and one.saved() == [("cat", 10, 10, 60, 60)]
    one.shows("#count", "1 of 3 pictures confirmed")

    one.page.reload()
    assert one.name == last
    one.shows(".box", ["cat"])
    one.press("p", "p")
    assert one.name == first
    one.shows("#state", "Confirmed")
    one.press("n", "e")
    one.page.get_by_role("button", name="Confirm").click()
    expect(one.page.locator("#done")).to_be_visible()
    one.shows("#command", "multibox train draft")
    box = ("cat", 10, 10, 60, 60)
    labels = {Path(k).stem: v for k, v in boxes_of(multibox.load_dataset("draft")).items()}
    assert {k: [(c, *map(round, xyxy)) for c, *xyxy in v] for k, v in labels.items()} == {
        first: [box], passed: [], last: [box]
    }  # fmt: skip


def test_doubts_are_accepted_rejected_or_dropped(start, tab, photos):
    rows = [("cat", (50 * i, 50, 50 * i + 40, 90), 0.4 - i / 10, True) for i in range(3)]
    prepare(photos, "cat", a=[*rows, ("cat", (10, 200, 90, 280), 0.9)])
    one = tab(start("draft"))
    one.go_to("a")
    one.shows(".doubt", ["cat? 0.40", "cat? 0.30", "cat? 0.20"])
    one.press("j", "a", "x")
    label, accepted = ("cat", 10, 200, 90, 280), ("cat", 0, 50, 40, 90)
    assert one.saved() == [accepted, ("cat?", 100, 50, 140, 90), label]
    one.press("Enter")
    assert one.saved("a") == [accepted, label]
    one.press("u", "u", "Shift+A")
    assert [row[0] for row in one.saved("a")] == ["cat"] * 4


def test_a_small_object_is_drawn_exactly_when_zoomed_and_panned(start, tab, photos):
    one = tab(start(photos, "cat"))
    spot = one.on_screen(300, 200)
    one.page.mouse.move(*spot)
    one.page.mouse.wheel(0, -800)
    expect(one.page.locator("#zoom")).to_have_text(re.compile(r"1\d\d\d%"))
    assert one.on_screen(300, 200) == pytest.approx(spot, abs=8)
    one.drag(300, 200, 290, 195, button="right")
    assert one.on_screen(310, 205) == pytest.approx(spot, abs=8)
    one.drag(300, 200, 303, 202)
    assert one.saved() == [("cat", 300, 200, 303, 202)]
    one.press("f", "b")
    assert len(one.saved()) == 2 and one.on_screen(300, 200) == pytest.approx(spot, abs=1)


def test_names_stay_text_and_a_class_can_be_added(start, tab):
    picture("photos/a&amp; #1%20?.png", (400, 300))
    one = tab(start("photos", ODD_NAMES))
    assert "a&amp; #1%20" in one.name
    one.drag(10, 50, 200, 200)
    one.shows(".box", [ODD_NAMES[0]])
    one.press("2")
    one.type("c", "<SCR")  # The rest is filled in.
    one.shows(".box", [ODD_NAMES[0]])
    one.type("c", "<img src=x>")
    one.shows("#classes span", [*ODD_NAMES, "<img src=x>"])
    one.shows(".box", ["<img src=x>"])
    assert one.saved()[0][0] == "<img src=x>"
    assert one.page.locator("img, script").count() == 2


def test_two_tabs_overwrite_nothing_unasked(start, tab, photos):
    url = start(photos, "cat")
    one, two = tab(url), tab(url)
    one.drag(10, 10, 60, 60)
    two.shows(".box", ["cat"])  # It follows by itself.
    two.page.route("**/api/read", lambda route: None)  # From here on, it is too late to.
    one.press("Escape")

    for choice, row in (("Take the other", 100), ("Keep mine", 200)):
        one.drag(100, row, 150, row + 50)
        theirs = one.saved()
        two.drag(300, row, 350, row + 50)
        two.shows("#saving", "Conflict")
        assert on_disk(one.name) == theirs
        two.page.get_by_role("button", name=choice).click()
        if choice == "Take the other":
            assert two.saved() == theirs
            expect(two.page.locator(".box")).to_have_count(2)
    assert two.saved() == [*theirs[:2], ("cat", 300, 200, 350, 250)]
    expect(one.page.locator("#note")).to_contain_text("changed in another tab")
    expect(one.page.get_by_role("button", name="Undo")).to_be_disabled()


def test_a_save_whose_answer_is_lost_is_no_conflict(start, tab, photos):
    one = tab(start(photos, "cat"))
    one.page.route("**/api/save", lambda route: (route.fetch(), route.abort()), times=1)
    with one.page.expect_event("requestfailed"):
        one.drag(10, 10, 60, 60)
    one.drag(100, 100, 160, 160)
    assert len(one.saved()) == 2


def test_kill_9_loses_nothing_even_if_the_tab_is_closed(tab, photos, request):
    def run(port):
        command = [sys.executable, "-c", WITHOUT_TORCH, "review", photos, "--classes", "cat"]
        server = subprocess.Popen([*command, "--port", port], stdout=subprocess.PIPE, text=True)
        request.addfinalizer(server.kill)
        return server, re.search(r"http://[\d.]+:\d+", server.stdout.readline())[0]

    server, url = run("0")
    one = tab(url)
    name = one.name
    for count, closes in ((1, False), (2, True)):
        server.kill()
        server.wait()
        one.drag(100 * count, 10, 100 * count + 50, 60)
        one.shows("#saving", "1 picture not saved")
        if closes:
            one.page.close()
        server, _ = run(url.rpartition(":")[2])
        one = tab(url) if closes else one
        assert len(one.saved(name)) == count
    one.go_to(name)
    one.press("Enter")
    one.shows("#count", "1 of 3 pictures confirmed")
    server.send_signal(signal.SIGINT)
    assert server.communicate()[0].endswith("Next: multibox train draft -m base\n")
    assert server.returncode == 0


def test_a_model_labels_new_photos_and_questions_old_labels(start, tab):
    Path("photos").mkdir()
    truth = {}
    for name, seed in (("new", 8), ("old", 6)):  # The tiny model is sure of these.
        image, rows = shapes_picture(np.random.default_rng(seed))
        image.save(f"photos/{name}.png")
        truth[name] = [(("red", "blue")[class_id], xyxy) for class_id, *xyxy in rows]
    label, xyxy = truth["old"][0]
    prepare(
        "photos", "red,blue", old=[("red" if label == "blue" else "blue", tuple(map(int, xyxy)))]
    )
    one = tab(start("draft", model=TINY_MODEL.with_suffix(".onnx")))

    def is_true(name):
        rows = sorted(one.saved(name), key=lambda row: row[1])
        assert [row[0] for row in rows] == [label for label, _ in truth[name]]
        return np.allclose([row[1:] for row in rows], [xyxy for _, xyxy in truth[name]], atol=12)

    one.go_to("new")
    assert not Path("draft/train/new.json").exists()
    one.press("Enter")
    assert is_true("new") and one.name == "old"
    one.shows(".hint", [re.compile(f"but looks like {label}"), re.compile("has no label")])
    assert len(one.saved()) == 1
    one.press("j", "a", "a", "Enter")
    assert is_true("old") and one.saved()[0] == (label, *xyxy)


def test_no_key_reaches_the_picture_on_show_while_another_is_looked_for(start, tab):
    for name in ("a", "b"):
        picture(f"photos/{name}.png")
    one = tab(start("photos", "cat"))
    first = one.name
    wanted = "b" if first == "a" else "a"
    one.page.route("**/api/find", lambda route: None)  # It waits until `unroute`.
    with one.page.expect_request("**/api/find"):
        one.type("/", wanted)
    one.page.keyboard.press("e")
    expect(one.page.locator("#stage")).to_have_attribute("aria-busy", "true")
    one.page.unroute("**/api/find")
    one.shows("#name", wanted)
    one.shows("#saving", "Saved")
    assert not Path(f"draft/train/{first}.json").exists()


def test_a_labelme_polygon_outlives_renaming_and_an_undone_deletion(start, tab):
    points = [[10, 10], [90, 30], [40, 80]]
    shape = {"label": "cat", "points": points, "shape_type": "polygon", "description": "asleep"}
    picture("set/a.png", (400, 300))
    file = write("set/a.json", {"shapes": [shape], "imagePath": "a.png", "imageData": None})
    one = tab(start("set", "dog"))
    one.press("j", "x")
    one.shows("#saving", "Saved")
    one.press("u", "1")
    one.shows("#saving", "Saved")
    [saved] = json.loads(file.read_text())["shapes"]
    assert saved.items() >= (shape | {"label": "dog"}).items()
