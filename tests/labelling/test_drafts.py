import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import boxes_of, exif, film, kinds, snapshot, write
from labelling.colours import LEFT, RIGHT, photo
from lxml import etree

import multibox
from multibox import MultiboxError, load_dataset
from multibox.data.formats import WRITERS
from multibox.labelling.folder import DraftFolder
from multibox.labelling.labellers import Answer
from multibox.labelling.proposals import propose

CLASSES = "red,green"
SURE = {
    "a.png": [("red", *LEFT)],
    "b.png": [("red", *LEFT), ("green", *RIGHT)],
    "c.png": [("green", *LEFT)],
    "empty.png": [],
}


def label(classes=CLASSES, **options):
    return multibox.label("photos", classes, **{"out": "draft", **options})


def visible(folder):
    files = snapshot(folder).items()
    return {p.relative_to(folder): data for p, data in files if not p.name.startswith(".")}


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    write(path, content)


@pytest.mark.parametrize("format", WRITERS)
def test_a_draft_loads_without_its_unsure_pictures(model, format):
    before = snapshot("photos")
    draft = label(to=format)
    dataset = load_dataset(draft)
    assert (dataset.format, boxes_of(dataset, "train")) == (format, SURE)
    assert dataset.problems and all("faint" in str(problem) for problem in dataset.problems)
    assert [Path(one.name).name for one in draft.unsure] == ["faint.png"]
    assert snapshot("photos") == before


@pytest.mark.parametrize("seed", range(4))
def test_an_updated_draft_is_the_same_as_a_new_one_and_needs_no_model(model, seed):
    rng = np.random.default_rng(seed)
    for step in range(5):
        options = {"to": rng.choice(list(WRITERS)).item(), "score": rng.choice([0.05, 0.15, 0.5])}
        assert label(**options).corrected == 0
        label(out=f"new{step}", **options)
        assert visible("draft") == visible(f"new{step}")
    assert model.calls == 5


def test_corrections_outlast_other_thresholds_and_new_photos(model):
    label()
    edit("draft/train/b.json", lambda d: d["shapes"].pop())
    edit("draft/unsure/faint.json", lambda d: d["flags"].update(unsure=False))
    Path("draft/train/c.png").unlink()
    Path("draft/train/c.json").unlink()
    Path("photos/a.png").unlink()
    photo("a.png", (RIGHT, 1, 0.9))
    photo("d.png", (LEFT, 1, 0.9))
    for score in (0.5, 0.05):
        assert label(score=score).corrected == 3
        assert boxes_of(load_dataset("draft")) == {
            "train/a.png": SURE["a.png"],
            "train/a-2.png": [("green", *RIGHT)],
            "train/b.png": [("red", *LEFT)],
            "train/d.png": [("green", *LEFT)],
            "train/empty.png": [],
            "unsure/faint.png": [("red", *RIGHT)],
        }


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_a_corrected_picture_stays_in_training(model, format):
    label(to=format)
    [file] = Path("draft").rglob("b.[xt][mx][lt]")
    write(file, file.read_text() + "\n")
    assert label(score=0.5).corrected == 1
    assert boxes_of(load_dataset("draft"))["b.png"] == SURE["b.png"]


def test_a_correction_made_while_the_model_runs_is_kept(model):
    label()
    photo("d.png", (RIGHT, 0, 0.9))
    model.before_call = lambda: edit("draft/train/a.json", lambda d: d["shapes"].clear())
    label()
    assert boxes_of(load_dataset("draft"))["a.png"] == []


def test_what_would_undo_corrections_is_refused(model):
    label(to="label-studio")
    edit("draft/tasks.json", lambda tasks: tasks[0]["annotations"][0]["result"].clear())
    label()
    assert boxes_of(load_dataset("draft"))["a.png"] == []
    before = snapshot("draft")
    for options in ({"score": 0.05}, {"to": "yolo"}, {"classes": "green,red"}):
        with pytest.raises(MultiboxError, match=r"tasks\.json was changed"):
            label(**options)
        assert snapshot("draft") == before


def test_label_studio_gets_predictions_that_count_once_submitted(model):
    label(to="label-studio")
    view = etree.parse("draft/labelling-interface.txt")
    assert view.xpath("//Label/@value") == ["red", "green"]
    tasks = json.loads(Path("draft/tasks.json").read_text())
    assert all(Path("draft", task["data"]["image"].partition("?d=")[2]).exists() for task in tasks)
    [region] = tasks[-1]["predictions"][0]["result"]
    assert [region["value"][key] for key in ("x", "y", "width", "height")] == [60, 12.5, 30, 50]
    assert view.xpath("//RectangleLabels/@*") == [region["from_name"], region["to_name"]]
    edit("draft/tasks.json", lambda tasks: tasks[-1].update(annotations=[{"result": [region]}]))
    assert boxes_of(load_dataset("draft"))["faint.png"] == [("red", *RIGHT)]


def test_a_stopped_run_goes_on(model, cli):
    def stop():
        if model.calls == 3:
            raise KeyboardInterrupt

    model.before_call = stop
    code, _, err = cli("label", "photos", "--classes", CLASSES)
    assert code == 130 and "run the same command" in err
    model.before_call = lambda: None
    code, out, err = cli("label", "photos", "--classes", CLASSES)
    assert (code, model.calls) == (0, 5) and "2 to label, 3 already answered" in err
    assert "3 labelled, 1 empty, 1 unsure" in out and "model-labelled" in out
    assert "multibox review draft" in out and boxes_of(load_dataset("draft")) == SURE


@pytest.mark.parametrize("steps", [0, 3, 6, 8])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_run_that_dies_while_writing_is_no_correction(model, monkeypatch, steps, earlier):
    if earlier:
        label(to="yolo", score=0.05)
    put, allowed = DraftFolder._put, iter(range(steps))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(DraftFolder, "_put", lambda *given: (next(allowed), put(*given)))
        label(to="labelme")
    assert label().corrected == 0
    label(out="new")
    assert visible("draft") == visible("new")


def test_nothing_is_background_where_a_word_is_not_understood(model, caplog):
    draft = label("red,green,flange")
    assert "unsure about 'flange'" in caplog.text and "twenty pictures" in caplog.text
    assert boxes_of(load_dataset(draft)).keys() == {"a.png", "b.png", "c.png"}
    assert ("empty.json", "flagged as unsure, left out") in kinds(load_dataset(draft))


def proposal_of(rows, thresholds, calibrated=False):
    found = Answer((100, 80), rows).detections(["a", "b"])
    return propose(Path(), "", (100, 80), found, thresholds, calibrated)


def test_each_object_gets_one_box_and_only_other_objects_raise_doubt():
    def proposal(*rows):
        return proposal_of([(-5, 10, 50, 50, 0.5, 0), *rows], [0.2, 0.4])

    same_object, part, group = (
        (1, 10, 50, 50, 0.45, 1),
        (5, 15, 20, 30, 0.15, 0),
        (0, 0, 99, 79, 0.15, 0),
    )
    sure = proposal(same_object, part, group, (60, 10, 90, 50, 0.05, 0), (100, 0, 120, 9, 0.9, 0))
    assert (sure.labels.xyxy.tolist(), len(sure.doubts)) == ([[0, 10, 50, 50]], 0)
    assert len(proposal((60, 10, 90, 50, 0.3, 0)).labels) == 2
    doubtful = proposal((60, 10, 90, 50, 0.3, 1))
    assert (doubtful.unsure, doubtful.sample().crowd.tolist()) == (False, [False, True])


@pytest.mark.parametrize(
    ("score", "calibrated", "unsure"),
    [(0.011, False, False), (0.03, False, True), (0.03, True, False)],
)
def test_a_faint_trace_keeps_a_picture_from_being_background(score, calibrated, unsure):
    proposal = proposal_of([(*LEFT, score, 0)], [0.2, 0.2], calibrated)
    assert (proposal.unsure, len(proposal.sample().xyxy)) == (unsure, 0)


def test_odd_files_among_the_photos(model, cli):
    photo("phone/a.png", (LEFT, 0, 0.8), exif=exif(3))
    shutil.copy("photos/c.png", "photos/same.png")
    write("photos/broken.jpg", "no picture")
    film("photos/clip.mp4")
    for sources in (["photos"], ["photos"], ["photos", "photos/draft"]):
        code, out, err = cli("label", *sources, "--classes", CLASSES, "--out", "photos/draft")
        assert code == 1 and "broken.jpg" in err and "Videos" in err and "copy of" in err
        assert "4 labelled, 1 empty" in out
    assert boxes_of(load_dataset("photos/draft"))["phone_a.jpg"] == [("red", 60, 20, 90, 60)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--classes", " ,"], "name what to look for"),
        (["--classes", "cat,Cat"], "named twice"),
        (["--classes", "background"], "cannot be a class"),
        (["--score", "0"], "at least"),
        (["--score", "dog=0.3"], "no class 'dog'"),
        (["--to", "pdf"], "cannot write 'pdf'"),
        (["--out", "photos"], "already holds files"),
        (["--out", "photos/a.png"], "already holds files"),
    ],
)
def test_mistakes_are_refused_before_any_work(model, cli, arguments, message):
    before = snapshot(".")
    code, _, err = cli("label", "photos", "--classes", CLASSES, *arguments)
    assert code == 1 and message in err
    assert (model.calls, snapshot(".")) == (0, before)


def test_the_missing_extra_is_named(cli, monkeypatch):
    photo("a.png")
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.delitem(sys.modules, "multibox.labelling.zero_shot", raising=False)
    assert "[label]" in cli("label", "photos", "--classes", "cat").err
