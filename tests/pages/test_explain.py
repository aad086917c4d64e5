import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ODD_NAMES, TINY_MODEL, shapes_dataset
from msgspec.structs import replace
from PIL import Image
from playwright.sync_api import expect
from torchvision.ops import batched_nms, box_convert, box_iou

import multibox
from multibox.media.images.resize import resize
from multibox.model.decoding import scored_boxes
from multibox.model.designs import DESIGNS, EXPLAINED_MODEL
from multibox.model.files import Model, describe, load_model, save_model
from multibox.model.network import SSD
from multibox.model.weights.locate import SAMPLE_PHOTO


@pytest.fixture(scope="module")
def sample_page(tmp_path_factory):
    return multibox.explain(out=tmp_path_factory.mktemp("explained"))


@pytest.fixture(scope="module")
@torch.no_grad()
def outputs():
    """The default model on the sample photo: its network, offsets, boxes and scores."""
    network = load_model(EXPLAINED_MODEL).network
    spec = network.spec
    pixels = resize(np.asarray(Image.open(SAMPLE_PHOTO)), spec.size, spec.antialias)
    raw = network(torch.tensor(pixels).permute(2, 0, 1)[None].float())
    boxes, scores = scored_boxes(raw, network.priors(), spec)
    return network, raw.offsets[0], boxes[0], scores[0]


def table(page, name, columns, only=""):
    rows = page.locator(f"#{name} tr{only}").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    return np.array([row[columns] for row in rows], float)


def tap(page, name, x, y):
    area = page.locator(name).bounding_box()
    page.locator(name).tap(position={"x": area["width"] * x, "y": area["height"] * y})


@pytest.mark.parametrize("design", ["lite", "classic", "ssd300"])
def test_priors_and_matches_are_the_models_own(cli, show, odd_data, design):
    torch.manual_seed(0)
    size = (272, 288) if design == "ssd300" else (192, 128)
    network = SSD(replace(DESIGNS[design], classes=ODD_NAMES, size=size)).eval()
    save_model(describe(network), "odd.safetensors")
    picture = odd_data / "images/val/val0.png"
    assert cli("explain", picture, "-m", "odd.safetensors", "--labels", odd_data).code == 0
    page = show("runs/explain/val0.html")
    assert page.locator("#stand-in").count() == 0
    assert "does not say how it was trained" in page.inner_text("#whose-settings")
    assert {text[3:] for text in page.locator("#object option").all_inner_texts()[1:]} <= set(
        ODD_NAMES
    )

    page.select_option("#priors-map", "1")
    priors = network.priors_by_map()[1]
    tap(page, "#priors", *priors[1, 3, 0, :2].tolist())
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#priors-cell") == "row 2, column 3"
    assert table(page, "priors-table", slice(1, 5)) == pytest.approx(
        priors[2, 3, :, :4].numpy(), abs=6e-4
    )
    page.fill("#hardest", "3")
    assert page.locator("#negatives circle").count() == 3
    if design == "lite":
        return

    assert table(page, "logits-table", 2).sum() == pytest.approx(1, abs=2e-3)
    [sample] = [
        each for each in multibox.load_dataset(odd_data).samples if each.name == picture.name
    ]
    objects = torch.tensor(sample.xyxy / (sample.size * 2))
    overlaps = box_iou(objects, box_convert(network.priors()[:, :4], "cxcywh", "xyxy"))
    positive = (overlaps >= 0.5).any(dim=0).index_fill(0, overlaps.argmax(dim=1), True)
    page.select_option("#object", "")
    expected = sorted(overlaps.amax(dim=0)[positive].tolist(), reverse=True)
    assert table(page, "matches-table", 4) == pytest.approx(expected, abs=1e-3)
    assert f"kept, 3 for each positive: {3 * len(expected)} here" in page.inner_text("main")


def test_the_kept_boxes_are_those_of_detect(show, sample_page):
    page, found = (
        show(sample_page),
        multibox.Detector(EXPLAINED_MODEL, runtime="torch")(SAMPLE_PHOTO),
    )
    assert table(page, "kept-table", slice(2, 6)) == pytest.approx(found.xyxy, abs=0.1)
    assert table(page, "kept-table", 1) == pytest.approx(found.confidence, abs=1e-3)
    assert "own detections" in page.inner_text("#stand-in")
    assert "person" in page.inner_text("#object")


def test_the_thresholds_give_torchvisions_nms(show, sample_page, outputs):
    page, (_, _, boxes, scores), counts = show(sample_page), outputs, []
    box, class_id = (scores > 0.02).nonzero(as_tuple=True)
    page.fill("#threshold", "0.02")
    for overlap in (0.1, 0.5, 0.8):
        page.fill("#overlap", f"{overlap - 0.01:.2f}")
        page.press("#overlap", "ArrowRight")
        kept = batched_nms(boxes[box], scores[box, class_id], class_id, overlap)
        expected = boxes[box[kept]].numpy() * (Image.open(SAMPLE_PHOTO).size * 2)
        assert table(page, "kept-table", slice(2, 6)) == pytest.approx(expected, abs=0.1)
        assert table(page, "kept-table", 6).sum() == len(box) - len(kept)
        counts.append(page.locator("#after .kept").count())
    assert counts[0] < counts[2] == len(kept)


def test_a_kept_box_is_followed_back_to_its_prior(show, sample_page, outputs):
    page, (network, offsets, boxes, _) = show(sample_page), outputs
    page.fill("#threshold", "0.01")
    page.press("#after", "ArrowRight")
    expect(page.locator("#kept-table input").nth(1)).to_be_checked()
    story = page.inner_text("#trace-steps")
    index = int(re.search(r"row (\d+) of the network", story)[1])
    corners = boxes[index].numpy() * (Image.open(SAMPLE_PHOTO).size * 2)
    assert table(page, "kept-table", slice(2, 6))[1] == pytest.approx(corners, abs=0.1)
    printed = re.search(r"dx (.*), dy (.*), dw (.*), dh (.*)", story).groups()
    assert np.array(printed, float) == pytest.approx(offsets[index].numpy(), abs=1e-3)
    decoded = torch.tensor([float(value) for value in re.findall(r"= (\S+)\n", story)])
    assert box_convert(decoded, "cxcywh", "xyxy").clamp(0, 1) == pytest.approx(
        boxes[index], abs=2e-3
    )

    page.press("#show-cell", "Enter")
    expect(page.locator("#priors")).to_be_focused()
    assert f"Its cell is {page.inner_text('#priors-cell')}." in story
    chosen = table(page, "priors-table", slice(1, 5), ":has(:checked)")
    assert chosen[0] == pytest.approx(network.priors()[index, :4].numpy(), abs=6e-4)


def test_a_chosen_cell_stays_and_no_key_is_lost_at_an_edge(show, sample_page):
    page = show(sample_page)
    page.select_option("#priors-map", "0")
    tap(page, "#priors", 0.015, 0.015)
    area = page.locator("#priors").bounding_box()
    page.mouse.move(area["x"] + 100, area["y"] + 100)
    page.mouse.wheel(0, 50)
    for key in ("ArrowLeft", "ArrowLeft", "ArrowUp", "ArrowRight"):
        page.keyboard.press(key)
    assert page.inner_text("#priors-cell") == page.inner_text("#scores-cell") == "row 0, column 1"


def test_after_back_the_sliders_agree_with_the_page(show, sample_page):
    page = show(sample_page)
    page.fill("#overlap", "0.9")
    page.goto("about:blank")
    page.go_back()
    assert float(page.input_value("#overlap")) == float(page.inner_text("#overlap-value"))


def test_without_scripts_there_is_a_notice(browser, sample_page):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(sample_page.as_uri())
        assert "need JavaScript" in page.inner_text("main")


def test_labels_of_other_classes_are_named_and_out_can_be_a_file(cli, show):
    data = shapes_dataset(Path("data"), names=("kite", "kite runner"), val=1)
    arguments = "-m", TINY_MODEL, "--labels", data, "--out", "my.html"
    code, _, err = cli("explain", data / "images/val/val0.png", *arguments)
    assert code == 0
    assert "lacks the classes kite" in err
    page = show("my.html")
    assert "kite" in page.inner_text("#unknown")
    assert "no object to match" in page.inner_text("#matches-count")


@pytest.mark.parametrize(
    ("views", "words", "all_alike"),
    [(0, "this model's own settings", True), (1, "learned from unchanged pictures", False)],
)
def test_the_page_says_whose_augmentation_it_shows(show, views, words, all_alike):
    """Mirroring alone keeps a grey picture as it is, and the paper's colour shifts do not."""
    network, manifest = load_model(TINY_MODEL)
    only_mirror = {"patch_ious": [], "zoom_out": 1, "colour": False}
    record = load_model("lite").manifest.training
    record = replace(record, recipe=record.recipe | {"views": views, "augmentation": only_mirror})
    save_model(Model(network, replace(manifest, training=record)), "model.safetensors")
    Image.new("RGB", (64, 64), "grey").save("grey.png")
    page = show(multibox.explain("grey.png", "model.safetensors"))
    assert words in page.inner_text("#whose-settings")
    shown = page.locator("section:has(#whose-settings) :is(img, image)").evaluate_all(
        "pictures => pictures.map(each => each.getAttribute('src') ?? each.getAttribute('href'))"
    )
    assert len(shown) > 1
    assert (len(set(shown)) == 1) == all_alike


def test_the_page_opens_on_the_best_box_of_a_map_with_a_real_grid(show, sample_page, outputs):
    page, (network, _, _, scores) = show(sample_page), outputs
    fine = sum(level[..., 0].numel() for level in network.priors_by_map() if len(level) >= 3)
    assert fine < len(scores)
    best = network.priors()[scores[:fine].amax(dim=1).argmax()]
    chosen = table(page, "priors-table", slice(1, 5), ":has(:checked)")
    assert chosen[0] == pytest.approx(best[:4].numpy(), abs=6e-4)
