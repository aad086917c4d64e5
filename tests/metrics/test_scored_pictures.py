"""Which pictures `eval` scores a model on."""

import shutil
from pathlib import Path

import pytest
from helpers import TINY_MODEL, picture, shapes_dataset, write
from msgspec.structs import replace
from PIL import Image

import multibox
from multibox.data.splits import holdouts_of, with_validation
from multibox.media import images
from multibox.training.run.folder import record_run_data
from multibox.workflows.scoring import score_all

MODEL = TINY_MODEL.with_suffix(".onnx")


def trained_on(*sets):
    """A detector in `run` with the records that training leaves, and what it held back."""
    given = multibox.load_dataset(sets)
    data = with_validation(given)
    Path("run").mkdir()
    record_run_data(data, Path("run"))
    detector = multibox.Detector(shutil.copy(MODEL, "run"))
    record = replace(detector.manifest.training, data=data.name, held_back=holdouts_of(given, data))
    detector.manifest = replace(detector.manifest, training=record)
    return detector, [sample.own_name for sample in data.splits["val"]]


def scored(data, detector, split=None):
    outcome = score_all(data, [detector], [], split=split, classes=None, target=None, images=None)
    return [sample.name for sample in outcome.dataset.samples], " ".join(outcome.scores[0].warnings)


def test_the_holdout_outlasts_changes_to_the_data():
    detector, held = trained_on(shapes_dataset(Path("cells"), train=20))
    for i in range(40):
        picture(f"cells/images/train/new{i}.png")
        write(f"cells/labels/train/new{i}.txt", "0 0.5 0.5 0.2 0.2")
    assert scored("cells", detector) == (held, "")
    Path("cells/images/train", held[0]).unlink()
    assert scored(shutil.copytree("cells", "renamed"), detector)[0] == held[1:]
    names, warning = scored("cells", detector, "train")
    assert len(names) == 57 and "was trained on cells" in warning

    Path("run/data.json").unlink()
    with pytest.raises(multibox.MultiboxError, match="Name its run folder"):
        scored("cells", detector)


def test_a_later_split_does_not_pass_training_pictures_off_as_new():
    detector, held = trained_on(shapes_dataset(Path("cells"), train=20))
    write(
        "cells/data.yaml",
        {"names": ["red", "blue"], "train": "images/train", "test": "images/test"},
    )
    for file in [*Path("cells").glob("*/train/*")]:
        if file.stem + ".png" in (held[0], *(f"train{i}.png" for i in range(6))):
            write(file.parent.with_name("test") / file.name, file.read_bytes())
            file.unlink()
    names, warning = scored("cells", detector)
    assert sorted(names) == sorted(held) and "was split after" in warning


def test_each_of_several_sets_keeps_its_own_holdout():
    sets = shapes_dataset(Path("a"), train=30), shapes_dataset(Path("b"), train=8)
    detector, held = trained_on(*sets)
    assert scored("a", detector)[0] + scored("b", detector)[0] == held


def test_new_data_needs_no_split():
    detector, _ = trained_on(shapes_dataset(Path("cells"), train=40))
    assert len(scored(shapes_dataset(Path("new"), train=2), detector)[0]) == 2


def test_copies_of_training_pictures_are_reported():
    detector, _ = trained_on(shapes_dataset(Path("cells"), train=3, val=2, test=2))
    for split in ("val", "test"):
        shutil.copy("cells/images/train/train1.png", f"cells/images/{split}/{split}0.png")
    names, warning = scored("cells", detector)
    assert len(names) == 2 and "1 of the 2 test pictures are copies" in warning
    assert scored("cells", detector, "val")[0] == ["val1.png"]


def test_a_copy_is_found_though_it_was_saved_again_or_labelled_anew():
    detector, _ = trained_on(shapes_dataset(Path("cells"), train=3, test=3))
    pictures, labels = Path("cells/images"), Path("cells/labels")
    Image.open(pictures / "train/train0.png").save(pictures / "test/test0.png", compress_level=0)
    shutil.copy(labels / "train/train0.txt", labels / "test/test0.txt")
    for split, comment in (("train", "one"), ("test", "another, longer one")):
        Image.open(pictures / "train/train1.png").save(pictures / split / "a.jpg", comment=comment)
        write(labels / split / "a.txt", f"0 0.5 0.5 0.{len(split)} 0.2")
    assert "2 of the 4 test pictures are copies" in scored("cells", detector)[1]


def test_only_the_scored_pictures_are_decoded_and_each_once(monkeypatch):
    detector, _ = trained_on(shapes_dataset(Path("cells"), train=5, val=1, test=3))
    decoded, decode = [], images._decode
    monkeypatch.setattr(images, "_decode", lambda *args: decoded.append(1) or decode(*args))
    assert len(scored("cells", detector)[0]) == len(decoded) == 3


def test_a_cut_picture_is_left_out_and_named(cli):
    shapes_dataset(Path("cells"), val=3)
    cut = picture("cells/images/val/cut.jpg", (400, 400))
    write(cut, cut.read_bytes()[: cut.stat().st_size // 3])
    write("cells/labels/val/cut.txt", "0 0.5 0.5 0.2 0.2")
    code, out, err = cli("eval", "cells", "-m", MODEL)
    assert code == 0 and "3 pictures in" in out and "cut.jpg: unreadable" in err
    code, out, err = cli("eval", "cells", "-m", MODEL, "-m", TINY_MODEL, "--out", "both")
    assert code == 0 and err.count("cut.jpg") == 1 and "covers only" not in err
    for file in Path("cells/images/val").glob("*.png"):
        file.unlink()
    code, _, err = cli("eval", "cells", "-m", MODEL)
    assert code == 1 and "No picture to be scored can be read" in err
