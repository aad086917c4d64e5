import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import boxes_of, exif, snapshot, write
from labelling.colours import LEFT, RIGHT, photo
from msgspec.structs import replace
from PIL import Image, PngImagePlugin

import multibox
from multibox import MultiboxError, load_dataset
from multibox.labelling import editing, summaries
from multibox.labelling.editing import DraftBox, StaleError, open_draft
from multibox.labelling.order import appearance, choose
from multibox.labelling.record import digest_of

CLASSES = "red,green"


def save(editor, name, *boxes, confirmed=True):
    return editor.save(name, boxes, confirmed=confirmed, version=editor.read(name).version)


def rate(file):
    """As a photo manager does: other bytes, the same pixels."""
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Rating", "5")
    Image.open(file).copy().save(file, pnginfo=notes)


def test_photos_are_only_listed_until_they_are_saved(model):
    photo("phone/a.png", (LEFT, 0, 0.8), exif=exif(6))
    before = snapshot("photos")
    editor = open_draft("photos", CLASSES)
    assert set(editor.states().values()) == {"new"} and not list(Path("draft").rglob("*.png"))
    assert editor.read("phone_a").size == (80, 100)
    save(editor, "phone_a", DraftBox("red", (20, 10, 60, 400)))
    save(editor, "empty")
    save(editor, "b", DraftBox("red", LEFT), confirmed=False)
    assert boxes_of(load_dataset("draft")) == {
        "phone_a.jpg": [("red", 20, 10, 60, 100)],
        "empty.png": [],
    }
    again = open_draft("photos")
    assert (again.folder, again.classes) == (Path("draft"), ["red", "green"])
    states = {"phone_a": "confirmed", "empty": "empty", "b": "unsure", "a": "new", "c": "new"}
    assert again.states() == states | {"faint": "new"}
    assert sorted(again.order()) == ["a", "b", "c", "faint"] and snapshot("photos") == before


def test_a_stale_version_and_a_wrong_box_change_nothing(model):
    first, second = open_draft("photos", CLASSES), open_draft("draft")
    version = second.read("a").version
    save(first, "a", DraftBox("red", LEFT))
    before = snapshot("draft")
    with pytest.raises(StaleError):
        second.save("a", [], confirmed=True, version=version)
    for box in (
        DraftBox("blue", LEFT),
        DraftBox("red", (200, 0, 300, 9)),
        DraftBox("red", LEFT, 7),
    ):
        with pytest.raises(MultiboxError):
            save(second, "a", box)
    with pytest.raises(MultiboxError, match="has no picture"):
        second.read("../photos/a")
    assert snapshot("draft") == before


@pytest.mark.parametrize("source", ["photos", "draft"])
def test_label_fills_in_the_rest_of_the_same_draft(model, source):
    editor = open_draft("photos", CLASSES)
    save(editor, "a", DraftBox("green", RIGHT))
    draft = multibox.label(source)
    assert (draft.folder, draft.corrected, model.calls) == (Path("draft"), 1, 5)
    # An editor that was open all the while follows the pictures.
    assert (editor.read("faint").state, editor.read("b").boxes[0].score) == ("unsure", 0.902)
    by_model = {s.name: s.model_labelled for s in load_dataset("draft").samples}
    assert by_model == {"a.png": False, "b.png": True, "c.png": True, "empty.png": True}
    assert save(editor, "faint", DraftBox("red", RIGHT)).state == "confirmed"
    assert len(open_draft("photos").states()) == 5


def test_a_doubt_is_left_out_of_training_until_it_is_accepted(model):
    def crowds():
        [sample] = [s for s in load_dataset("draft").samples if s.name == "b.png"]
        return sample.crowd.tolist(), sample.model_labelled

    multibox.label("photos", CLASSES, score=0.5)
    editor = open_draft("draft")
    label, doubt = editor.read("b").boxes
    assert (doubt.doubt, doubt.shape, crowds()) == (True, None, ([False, True], True))
    assert save(editor, "b", label, doubt).boxes == [label, doubt]
    assert crowds() == ([False, True], False)
    assert save(editor, "b", label, doubt, confirmed=False).state == "model"
    in_labelme = json.loads(Path("draft/train/b.json").read_text())
    save(editor, "b", label, replace(doubt, doubt=False))
    assert crowds() == ([False, False], False)
    write("draft/train/b.json", in_labelme | {"flags": {"confirmed": True}})
    assert crowds() == ([False, False], False) and not editor.read("b").boxes[1].doubt


def test_what_labelme_users_drew_is_kept(model):
    triangle = {"label": "Red", "points": [[5, 5], [30, 5], [9, 40]], "shape_type": "polygon"}
    point = {"label": "nose", "points": [[7, 7]], "shape_type": "point"}
    shapes = [triangle | {"flags": {"difficult": True}}, point]
    write("photos/a.json", {"shapes": shapes, "imageData": None, "flags": {"night": True}})
    editor = open_draft("photos")
    [box] = editor.read("a").boxes
    save(editor, "a")
    save(editor, "a", box)  # An undo sends a box of an earlier version.
    content = json.loads(Path("photos/a.json").read_text())
    assert [shape["points"] for shape in content["shapes"]] == [triangle["points"], [[7, 7]]]
    assert content["flags"]["night"] and editor.classes == ["Red"]
    [moved] = save(editor, "a", replace(box, xyxy=LEFT)).boxes
    assert (moved.xyxy, moved.shape["flags"]) == (LEFT, {"difficult": True})


def test_a_picture_is_known_by_its_pixels(model):
    multibox.label("photos", CLASSES)
    save(open_draft("draft"), "b", DraftBox("red", LEFT))
    for suffix in ("png", "json"):
        Path(f"draft/train/c.{suffix}").unlink()
    before = boxes_of(load_dataset("draft"))
    for file in Path("photos").iterdir():
        rate(file)
    Path("photos").rename("moved")
    assert open_draft("moved").states().keys() == {"a", "b", "faint", "empty"}
    assert multibox.label("moved", CLASSES, score=0.15).folder == Path("draft")
    assert (boxes_of(load_dataset("draft")), model.calls) == (before, 5)


def test_a_draft_of_the_first_version_opens_with_its_corrections(model):
    files, names = {}, {}
    for stem, folder in (("a", "train"), ("b", "train"), ("faint", "unsure")):
        shapes = [{"label": "red", "points": [[1, 2], [30, 40]], "shape_type": "rectangle"}]
        flags = {"unsure": True} if folder == "unsure" else {}
        write(f"draft/{folder}/{stem}.json", {"flags": flags, "shapes": shapes, "imageData": None})
        shutil.copy(f"photos/{stem}.png", f"draft/{folder}")
        names[digest_of(Path(f"photos/{stem}.png"))] = f"{stem}.png"
    for file in Path("draft").rglob("*.*"):
        files[file.relative_to("draft").as_posix()] = [digest_of(file)]
    record = {"format": "labelme", "classes": ["red", "green"], "names": names, "files": files}
    write("draft/.multibox-draft.json", record)
    for name in ("train/b", "unsure/faint"):
        file = Path(f"draft/{name}.json")
        file.write_text(file.read_text().replace("30", "35"))
    rate("photos/b.png")
    assert open_draft("draft").states() == {"a": "model", "b": "confirmed", "faint": "unsure"}
    assert multibox.label("photos", CLASSES).corrected == 2
    boxes = boxes_of(load_dataset("draft"))
    assert boxes.keys() == {"a.png", "b.png", "c.png", "empty.png"}
    assert (boxes["a.png"], boxes["b.png"]) == ([("red", *LEFT)], [("red", 1, 2, 35, 40)])
    assert "faint" in open_draft("draft").order()


def test_the_next_run_removes_what_a_killed_one_left(model):
    write("draft/.partial-x1/pictures/a.png", "a copy")
    multibox.label("photos", CLASSES)
    assert not list(Path("draft").glob(".partial*"))


def test_what_cannot_be_read_is_named_there_too(model, cli, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    photo("locked/d.png")
    monkeypatch.setattr(os, "scandir", scandir)
    code, _, err = cli("label", "photos", "--classes", CLASSES)
    assert code == 1 and "locked: cannot read this folder" in err
    write("photos/broken.jpg", "no picture")
    multibox.label("photos", CLASSES)
    write("draft/train/a.json", "{")
    editor = open_draft("draft")
    named = ("locked", "broken.jpg", "a.json")
    assert [name in line for name, line in zip(named, editor.failures, strict=True)] == [True] * 3


def test_other_formats_are_refused_with_the_command_that_converts(model):
    multibox.label("photos", CLASSES, to="voc")
    multibox.save_dataset(load_dataset("draft"), "data", "coco")
    for folder in ("draft", "data"):
        with pytest.raises(
            MultiboxError, match=f"multibox convert {folder} {folder}-labelme --to labelme"
        ):
            open_draft(folder)
    multibox.save_dataset(load_dataset("data"), "editable", "labelme")
    assert set(open_draft("editable").states().values()) == {"model"}


def test_a_further_class_is_kept(model):
    editor = open_draft("photos", CLASSES)
    assert (editor.add_class(" RED"), editor.add_class("sky  blue")) == ("red", "sky blue")
    assert open_draft("draft").classes == ["red", "green", "sky blue"]


def test_the_order_prefers_doubt_rare_classes_and_other_scenes():
    dark, light = (appearance(Image.new("RGB", (9, 9), name)) for name in ("black", "white"))
    labels = np.array([100.0, 0.0])
    mistakes = np.array([[0, 0], [2, 0], [0, 2.0]])
    assert choose(mistakes, labels, [dark] * 3, [], 3) == [2, 1, 0]
    scenes = [dark, dark, light, light]
    assert choose(np.ones((4, 2)), labels, scenes, [dark], 1) == [2]
    assert choose(np.zeros((4, 2)), labels, scenes, [], 2) == [0, 2]


def test_the_order_decodes_only_a_few_of_many_photos(model, monkeypatch):
    monkeypatch.setattr(editing, "MAX_DECODED", 2)
    decoded, read = [], editing.read_picture
    monkeypatch.setattr(editing, "read_picture", lambda *a: (decoded.append(a), read(*a))[1])
    assert (len(open_draft("photos", CLASSES).order()), len(decoded)) == (5, 2)


def test_opening_reads_only_the_label_files_that_have_changed(model, monkeypatch):
    monkeypatch.setattr(summaries, "MIN_CACHED", 2)
    multibox.label("photos", CLASSES)
    save(open_draft("draft"), "a")
    read, summarise = [], summaries.summarise
    monkeypatch.setattr(summaries, "summarise", lambda f: (read.append(f), summarise(f))[1])
    states = open_draft("draft").states()
    assert (states["a"], states["b"], states["faint"], len(read)) == ("empty", "model", "unsure", 1)
