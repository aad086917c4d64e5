import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import kinds, picture, voc_xml, write
from PIL import Image

from multibox import MultiboxError, check, load_dataset

ROW = "0 0.3 0.5 0.4 0.5\n"


def labelled(*names, box=(11, 21, 50, 60)):
    for name in names:
        picture(f"data/{name}.jpg")
        write(f"data/{name}.xml", voc_xml(("cat", *box)))


def test_check_finds_damage_and_leaks(cli):
    labelled("train/a", "train/b", "train/half", "train/empty", "val/c", "val/copy")
    write("data/train/half.jpg", Path("data/train/half.jpg").read_bytes()[:900])
    write("data/train/empty.jpg", "")
    shutil.copy("data/train/a.jpg", "data/val/copy.jpg")
    assert kinds(check("data").dataset) == [
        ("copy.jpg", "also in the training split: a leak"),
        ("empty.jpg", "unreadable picture, left out"),
        ("half.jpg", "unreadable picture, left out"),
    ]
    code, out, _ = cli("check", "data", "--json")
    assert code == 0
    assert json.loads(out)["splits"] == {
        "train": {"pictures": 2, "boxes": {"cat": 2}},
        "val": {"pictures": 1, "boxes": {"cat": 1}},
    }
    assert "half.jpg" in cli("check", "data").out


def test_check_names_a_size_that_would_do(cli):
    for name in "ab":
        picture(f"data/{name}.jpg", (1000, 800))
        write(f"data/{name}.xml", voc_xml(("cat", 101, 101, 120, 500), size=(1000, 800)))
    assert (
        "100% of the objects are under 12 px across at 320x320; --size 608x608"
        in cli("check", "data").out
    )
    assert check("data", size=(608, 608)).size_advice is None


def test_check_fails_where_training_could_not_go_on(cli):
    labelled("a", "b", box=(5, 5, 5, 5))
    code, _, err = cli("check", "data")
    assert code == 1 and "no boxes" in err


def test_a_size_may_be_one_side():
    labelled("a", "b", box=(11, 21, 12, 60))
    assert "at 320x320" in check("data", size=320).size_advice
    with pytest.raises(MultiboxError, match="each side"):
        check("data", size=0)


def test_every_fault_of_every_file_is_listed_in_one_pass(cli):
    write("data/classes.txt", "cat")
    for n in range(15):
        picture(f"data/{n}.jpg")
        write(f"data/{n}.txt", f"{ROW}4 0.5 0.5 0.1 0.1\n0 30 40 40 40\n0 0.3 0.5 0 0.5")
    write("checked/check.html", "0 problems")
    code, out, err = cli("check", "data", "--out", "checked")
    page = Path("checked/check.html").read_text()
    assert code == 1 and "cannot be read: 15" in err and "no width or height, dropped (15)" in out
    for text in (out, page):
        assert all(f"{n}.txt:2: class 4" in text and f"{n}.txt:3: these" in text for n in range(15))
    with pytest.raises(MultiboxError, match=r"and 20 more\. multibox check"):
        load_dataset("data")


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.xml", voc_xml(("cat", 1, 2, 30, 40))[:-5], [None]),
        ("a.xml", voc_xml(("cat", "x", 2, 30, 40), ("cat", 1, "y", 30, 40)), [3, 4]),
        ("l.csv", "file,class,x1,y1,x2,y2\na.jpg,cat,x,2,3,4\n,cat,1,2,3,4", [2, 3]),
        ("l.json", '{"images": [{"id": 1,', [None]),
    ],
)
def test_a_page_is_written_though_nothing_can_be_read(name, content, lines):
    picture("data/a.jpg")
    write(f"data/{name}", content)
    outcome = check("data", out="checked")
    errors = [p for p in outcome.dataset.problems if p.kind == "label that cannot be read"]
    assert [(p.file.name, p.line) for p in errors] == [(name, line) for line in lines]
    assert outcome.blockers[0] in Path("checked/check.html").read_text()


def test_no_old_page_stays_when_the_check_stops():
    labelled("a", "b")
    check("data", out="checked")
    with pytest.raises(MultiboxError, match="no such file"):
        check("gone", out="checked")
    assert not Path("checked/check.html").exists()


def test_every_picture_without_a_yolo_label_file_is_named():
    write("data/classes.txt", "cat")
    for name, content in {"a": ROW, "b": ROW, "empty": "", "lost": None, "lost2": None}.items():
        picture(f"data/{name}.jpg")
        if content is not None:
            write(f"data/{name}.txt", content)
    outcome = check("data")
    assert [name for name, _ in kinds(outcome.dataset)] == ["lost.jpg", "lost2.jpg"]
    assert (len(outcome.dataset.samples), outcome.blockers) == (5, [])


def test_a_folder_that_cannot_be_read_is_named_and_makes_no_background(cli, monkeypatch):
    write("data/classes.txt", "cat")
    for name in ("a", "b", "shut/c"):
        picture(f"data/images/{Path(name).name}.jpg")
        write(f"data/labels/{name}.txt", ROW)
    scandir = os.scandir

    def shut(path):  # File modes would not stop a test that runs as root.
        if str(path).endswith("shut"):
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", shut)
    code, out, _ = cli("check", "data")
    assert code == 1 and f"{Path('data/labels/shut')}: Permission denied" in out
    assert [sample.name for sample in load_dataset("data").samples] == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize(
    ("common", "rare", "slip"),
    [
        ("raccoon", "racoon", True),
        ("RBC", "RCB", True),
        ("hard hat", "hard_hat", True),
        ("car", "cat", False),
        ("helmet", "no-helmet", False),
        ("class1", "class2", False),
    ],
)
def test_a_rare_class_leads_to_all_its_pictures(common, rare, slip):
    for n in range(6):
        picture(f"data/{n}.jpg")
        write(f"data/{n}.xml", voc_xml((rare if n < 2 else common, 11, 21, 50, 60)))
    named = [name for name, kind in kinds(check("data").dataset) if "mistyped" in kind]
    assert named == ["0.jpg", "1.jpg"] * slip


def test_the_page_tells_pictures_of_one_name_apart():
    labelled("train/a", "train/b", "val/a")
    check("data", out="checked")
    page = Path("checked/check.html").read_text()
    for name in ("train/a.jpg", "val/a.jpg"):
        assert f"<b>{Path(name)}</b>" in page and f"<li>{Path('data', name)}</li>" in page


def test_the_page_says_which_classes_a_model_cannot_check():
    for name in "ab":
        picture(f"data/{name}.jpg")
        write(f"data/{name}.xml", voc_xml(("platelet", 11, 21, 50, 60)))
    check("data", "lite", out="checked")
    assert "does not know: platelet" in Path("checked/check.html").read_text()


def test_one_object_with_two_classes_is_reported():
    labelled("a", "b")
    # Against the cat, the dog's IoU is 39/40, and the person's is 35/40.
    boxes = ("cat", 11, 21, 50, 60), ("dog", 12, 21, 50, 60), ("person", 11, 21, 45, 60)
    write("data/a.xml", voc_xml(*boxes))
    [problem] = check("data").dataset.problems
    assert (problem.file.name, problem.detail) == ("a.jpg", "'cat' and 'dog' at 10, 20, 50, 60")


def test_a_resized_copy_of_a_training_picture_is_reported():
    labelled("train/a", "train/b", "val/other")
    scene = Image.linear_gradient("L").rotate(30).resize((100, 80))
    scene.save("data/train/a.jpg")
    for name, box in {"copy": (21, 41, 100, 120), "moved": (61, 41, 140, 120)}.items():
        scene.resize((200, 160)).save(f"data/val/{name}.jpg", quality=40)
        write(f"data/val/{name}.xml", voc_xml(("cat", *box), size=(200, 160)))
    [problem] = check("data").dataset.problems
    assert (problem.file.name, problem.detail) == (
        "copy.jpg",
        f"in val, like {Path('data/train/a.jpg')}",
    )
