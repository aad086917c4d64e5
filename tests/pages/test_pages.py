import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import ODD_NAMES as NAMES
from helpers import TINY_MODEL, log_of, picture, shapes_dataset, voc_xml, write
from PIL import Image
from playwright.sync_api import expect

import multibox
from multibox.core.boxes import box_area, pairwise_intersection
from multibox.data.dataset import Sample
from multibox.detections import Detections
from multibox.metrics.scores import score
from multibox.report.evaluation import write_evaluation


def test_the_evaluation_report(show, odd_data):
    lines = []
    for sample in multibox.load_dataset(odd_data).splits["val"]:
        right = {
            "class": NAMES[sample.class_id[0]],
            "confidence": 0.9,
            "xyxy": sample.xyxy[0].tolist(),
        }
        stray = {"class": NAMES[0], "confidence": 0.95, "xyxy": [0, 0, 4, 4]}
        lines.append(json.dumps({"source": str(sample.image), "detections": [right, stray]}))
    multibox.evaluate(odd_data, detections=write("found.jsonl", "\n".join(lines)), out="out")
    page = show("out/report.html")
    names = page.locator("#classes tbody td:first-child")
    assert names.all_inner_texts() == list(NAMES)
    page.locator("#classes").get_by_role("button", name="class").dblclick()
    assert names.all_inner_texts() == list(NAMES[::-1])
    assert page.locator("#mistakes td:nth-child(2)").all_inner_texts() == ["0", "0", "0", "6", "6"]
    assert page.locator(".mark.found:visible").count() == 12
    page.select_option("[data-filter=kind]", "background")
    assert page.locator(".mark.found:visible").count() == 6
    page.uncheck("[data-layer=found]")
    assert (
        page.locator(".mark.found:visible").count()
        == 0
        < page.locator(".mark.truth:visible").count()
    )


def test_no_detections_still_give_a_report(show, odd_data):
    multibox.evaluate(odd_data, detections=write("none.json", []), out="out")
    text = show("out/report.html").inner_text("main")
    assert "no detections at all" in text
    assert "F1 is best" not in text


def test_a_report_on_5000_pictures_stays_small():
    rng, classes = np.random.default_rng(0), tuple(f"class {i}" for i in range(80))
    Image.fromarray(rng.integers(0, 256, (900, 900, 3), np.uint8)).save("noise.jpg")

    def boxes():
        return np.sort(rng.uniform(0, 900, (4, 2, 2)), axis=1).reshape(4, 4), rng.integers(0, 80, 4)

    samples = [
        Sample.from_boxes(Path("noise.jpg"), f"{i}.jpg", (900, 900), *boxes()) for i in range(5000)
    ]
    found = [Detections(s.xyxy, rng.random(4), boxes()[1], classes) for s in samples]
    dataset = multibox.Dataset(Path(), "made up", list(classes), {"val": samples})
    write_evaluation(Path("r.html"), score(samples, found, classes), dataset, samples, found, None)
    assert Path("r.html").stat().st_size < 10e6


def test_the_data_page(cli, show, odd_data):
    assert cli("check", odd_data, "--out", "out").code == 0
    page, dataset = show("out/check.html"), multibox.load_dataset(odd_data)
    assert page.locator("#classes tbody td:first-child").all_inner_texts() == list(NAMES)
    page.select_option("[data-filter]", label="猫")
    assert page.locator(".mark:visible").count() == sum(s.class_id.sum() for s in dataset.samples)
    assert set(page.locator(".mark:visible span").all_inner_texts()) == {"猫"}
    page.uncheck("[data-layer=labels]")
    assert page.locator(".mark span:visible").count() == 0


def test_the_suspects_on_the_data_page(show):
    data = shapes_dataset(Path("swapped"), names=("blue", "red"), train=4)
    suspects = multibox.check(data, TINY_MODEL.with_suffix(".onnx"), out="out").suspects
    page = show("out/check.html")
    titles = page.locator("#suspects figcaption b").all_inner_texts()
    assert titles == [f"{rank}. train/{each.sample.name}" for rank, each in enumerate(suspects, 1)]
    page.select_option("#suspects [data-filter]", "wrong-class")
    wrong = sum(each.kind == "wrong class" for each in suspects)
    assert page.locator("#suspects .mark:visible").count() == 2 * wrong > 0


def test_the_comparison_page(show):
    data = multibox.load_dataset(shapes_dataset(Path("odd"), names=NAMES, val=16))
    for name, count in (("<b>half.jsonl", 1), ("all.jsonl", 2)):
        lines = []
        for sample in data.samples:
            pairs = zip(sample.class_id[:count], sample.xyxy.tolist(), strict=False)
            boxes = [{"class": NAMES[i], "confidence": 0.9, "xyxy": box} for i, box in pairs]
            lines.append(json.dumps({"source": str(sample.image), "detections": boxes}))
        write(name, "\n".join(lines))
    multibox.compare(data, detections=["<b>half.jsonl", "all.jsonl"], recall=0.9, out="out")
    page = show("out/report.html")
    assert page.locator(".model > code").all_inner_texts()[:2] == ["<b>half.jsonl", "all.jsonl"]
    assert "best_threshold" in page.inner_text("#overall")
    assert page.inner_text(".differences .total .verdict") == "better"
    assert set(page.locator(".differences td:first-child").all_inner_texts()) == {"mean", *NAMES}
    assert page.locator(".thresholds .verdict").all_inner_texts() == ["out of reach"] * 2 + [""] * 2
    assert NAMES[0] in page.locator(".option").last.inner_text()


def column(page, selector):
    return [text.split()[0] for text in page.locator(selector).all_inner_texts()]


def voc_set(**pictures):
    """Each keyword is a picture of 400x300, with its objects."""
    for name, objects in pictures.items():
        picture(f"data/{name}.jpg", (400, 300))
        write(f"data/{name}.xml", voc_xml(*objects, size=(400, 300)))
    return "data"


@pytest.fixture
def mistakes(show):
    """In `a`, a cat is right and also called a dog, one is only called a dog, and one has a poor
    box. In `b`, a dog is missed."""
    cats = [("cat", 1 + x, 1, 100 + x, 100) for x in (0, 150, 300)]
    voc_set(a=cats, b=[("dog", 1, 1, 100, 100)])
    write("data/ImageSets/Main/val.txt", "a\nb\n")
    picture("data/unlabelled.jpg")
    rows = ("cat", 0, 100), ("dog", 0, 100), ("dog", 150, 100), ("cat", 300, 30)
    boxes = [{"class": name, "confidence": 0.9, "xyxy": [x, 0, x + 100, y]} for name, x, y in rows]
    found = write("found.jsonl", {"source": "data/a.jpg", "detections": boxes})
    write(found, found.read_text() + '\n{"source": "data/b.jpg", "detections": []}')
    multibox.evaluate("data", detections=found, out="out")
    return show("out/report.html")


def test_errors_by_class_and_the_matrix_add_up(mistakes):
    assert column(mistakes, "#class-errors td") == "cat 1 0 1 0 1 0 0 dog 0 1 0 2 0 0 0".split()
    text = mistakes.inner_text("#confusion")
    assert "wrong class (2) are off the diagonal (1)" in text
    assert "not found (2) were missed (1), or had only a poor box (1)" in text
    assert "unlabelled.jpg" in mistakes.inner_text("#problems")


def test_a_class_leads_to_its_pictures_by_keyboard(mistakes):
    mistakes.locator("#class-errors").get_by_role("button", name="cat", exact=True).press("Enter")
    expect(mistakes.locator("[data-filter=class]")).to_be_focused()
    assert column(mistakes, "#worst figure:visible b") == ["a.jpg"]
    mistakes.select_option("[data-filter=kind]", "missed")
    assert mistakes.inner_text(".matches") == "No picture on this page matches."
    mistakes.locator("[data-filter=class]").press("ArrowDown")
    assert column(mistakes, "#worst figure:visible b") == ["b.jpg"]


def test_after_back_the_controls_agree_with_the_page(mistakes):
    mistakes.select_option("[data-filter=kind]", "missed")
    mistakes.uncheck("[data-layer=truth]")
    mistakes.goto("about:blank")
    mistakes.go_back()
    filtered = bool(mistakes.input_value("[data-filter=kind]"))
    assert mistakes.locator("#worst figure:visible").count() == (1 if filtered else 2)
    labels_show = mistakes.locator(".mark.truth:visible").count() > 0
    assert labels_show == mistakes.is_checked("[data-layer=truth]")


def test_a_wide_table_says_so_and_keeps_its_first_column(mistakes):
    area = mistakes.locator(".scroll:has(#classes)")
    expect(mistakes.locator(".cue:has(+ .scroll #classes)")).to_be_visible()
    area.press("ArrowRight")
    mistakes.wait_for_function("area => area.scrollLeft > 0", arg=area.element_handle())
    assert area.locator("td").first.bounding_box()["x"] == pytest.approx(
        area.bounding_box()["x"], abs=1
    )
    mistakes.set_viewport_size({"width": 1200, "height": 800})
    expect(mistakes.locator(".cue:visible")).to_have_count(0)


def test_the_page_gives_its_name_its_warnings_and_whole_bars(show):
    cat, hard = ("cat", 1, 1, 100, 100), ("cat", 201, 1, 300, 100, "<difficult>1</difficult>")
    voc_set(a=[cat, hard], b=[cat], c=[cat])
    write("data/ImageSets/Main/test.txt", "a\nb\n")
    write("data/ImageSets/Main/val.txt", "c\n")
    write("runs/mine.csv", "file,class,score,xmin,ymin,xmax,ymax\na.jpg,cat,0.01,0,0,100,100\n")
    multibox.evaluate("data", detections=Path("runs/mine.csv").resolve(), recall=0.5, out="out")
    page = show("out/report.html")
    assert page.title() == "runs/mine.csv on data"
    text = page.inner_text("main")
    for words in (
        "fitted to the test split",
        "only 2 objects",
        "1 not counted",
        "1 of the 2 pictures with",
    ):
        assert words in text
    area, track, bar = (
        page.locator(name).bounding_box()
        for name in (".scroll:has(#classes)", "#classes .track", "#classes .bar")
    )
    assert track["x"] + track["width"] <= area["x"] + area["width"]
    assert bar["width"] / track["width"] == pytest.approx(6 / 11, abs=0.01)


def test_a_class_that_the_model_lacks_is_explained(show):
    data = shapes_dataset(Path("data"), names=("red", "green"), val=4)
    multibox.evaluate(data, TINY_MODEL.with_suffix(".onnx"), out="out")
    page = show("out/report.html")
    assert "green" in page.inner_text("#unknown")
    assert page.locator("#classes td:has(small)").all_inner_texts() == ["green\nnot in the model"]


def test_check_hides_no_problem(cli, show):
    cat = "cat", 1, 1, 100, 100
    wrong_case = {
        f"upper{i}": [("Cat", *cat[1:]), ("cat", 9, 9, 99, 99), ("cat", 5, 5, 50, 50)]
        for i in range(4)
    }
    voc_set(**wrong_case, z=[cat, ("cat", 9, 9, 2, 9), ("dog", 7, 7, 8, 8)])
    for index in range(250):
        picture(f"data/{index}.png", (8, 8))
    text = cli("check", "data", "--out", "out").out
    assert "z.xml:4" in text
    assert "and 245 more" in text
    page = show("out/check.html")
    listed = page.locator("#problems li").all_text_contents()
    assert len(listed) == len(multibox.load_dataset("data").problems) > 250
    assert "z.xml" in listed[0]
    assert sum("'Cat' and 'cat'" in line for line in listed) == 4
    page.locator("#problems summary", has_text="(250)").press("Enter")
    assert page.locator("#problems li:visible").count() == len(listed)
    assert "Few objects are under 12 px across at 320x320: 1 of 14" in page.inner_text("main")
    assert page.locator("#tiny li").all_text_contents() == ["data/z.jpg: 1.6 x 2.1 px"]
    assert re.search(r"no box in (train|val): dog", text)[0] in page.inner_text("main")


def test_every_box_of_a_crowd_is_drawn_or_counted(show):
    def crowd(count):
        corners = (divmod(10 * i, 400) for i in range(count))
        return [("cat", x + 1, 10 * y + 1, x + 8, 10 * y + 8) for y, x in corners]

    multibox.check(voc_set(some=crowd(324), many=crowd(1100)), out="out")
    page = show("out/check.html")
    assert page.locator("figure:has-text('some.jpg') .mark").count() == 324
    assert "Only 1,000 of its 1,100 boxes" in page.inner_text("figure:has-text('many.jpg')")


@pytest.fixture
def awkward(show):
    """A figure with a box under a larger one, boxes at the edges, small ones, and a long name."""
    name = "a_very_long_file_name_" * 5
    boxes = [
        ("under", 151, 101, 250, 200),
        ("over", 101, 51, 300, 250),
        ("top right corner", 381, 1, 400, 20),
        ("small", 11, 281, 20, 290),
        ("above the small one", 11, 261, 20, 270),
    ]
    multibox.check(voc_set(**{name: boxes}), out="out")
    figure = show("out/check.html").locator("#samples figure")
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".mark span[style]")).to_have_count(5)
    return figure


def test_names_stay_in_the_picture_and_off_each_other_and_small_boxes(awkward):
    def corners(selector):
        boxes = [each.bounding_box() for each in awkward.locator(selector).all()]
        return np.array(
            [[b["x"], b["y"], b["x"] + b["width"], b["y"] + b["height"]] for b in boxes]
        )

    tags = corners(".mark span:visible")
    assert len(tags) == 5
    assert pairwise_intersection(tags, corners(".frame"))[:, 0] == pytest.approx(
        box_area(tags), rel=0.01
    )
    assert np.triu(pairwise_intersection(tags, tags), 1).max() < 2
    assert (
        pairwise_intersection(tags, corners(".mark")).sum(0) < box_area(corners(".mark")) / 3
    ).all()
    assert awkward.locator("b").evaluate("name => name.scrollWidth <= name.clientWidth")


def test_every_box_can_be_reached_by_keyboard_and_by_tapping(awkward):
    frame, chosen = awkward.locator(".frame"), awkward.locator(".active span:visible")
    awkward.page.uncheck("[data-layer=labels]")
    awkward.page.locator("[data-filter=class]").press("Tab")
    expect(frame).to_be_focused()
    reached = {frame.press("ArrowRight") or chosen.inner_text() for _ in range(5)}
    assert len(reached) == 5
    frame.blur()
    assert [frame.tap() or chosen.inner_text() for _ in range(2)] == ["under", "over"]


def test_a_runs_report_says_how_training_went(show, shapes_run, cli):
    page = show(shapes_run / "report.html")
    assert re.fullmatch(r"Run shapes, \d{4}-\d\d-\d\d \d\d:\d\d", page.title())
    rows = [row for row in log_of(shapes_run) if row["voc_map"]]
    scores = [float(row["voc_map"]) for row in rows]
    shown = page.locator("#validations td:nth-child(4)").all_text_contents()
    assert list(map(float, shown)) == pytest.approx(scores, abs=6e-4)
    best, best_epoch, epochs, _ = column(page, "#progress b")
    kept = multibox.info(shapes_run).training.scores["voc_map"]
    assert (float(best), epochs) == (pytest.approx(kept, abs=6e-4), "20")
    assert float(best_epoch) == pytest.approx(multibox.info(shapes_run).training.epochs, abs=0.06)
    assert (
        page.locator("#training img").evaluate_all("all => all.map(i => i.naturalWidth > 0)")
        == [True] * 2
    )
    assert page.inner_text("#verdict h2") in ("Still improving", "Levelled off")
    assert "lite at 160x96" in page.inner_text(".settings")
    assert cli(*shlex.split(page.locator(".command").last.inner_text())[1:]).code == 0
