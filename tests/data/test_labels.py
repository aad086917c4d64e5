import codecs
import random

import pytest
from helpers import boxes_of, exif, kinds, picture, voc_xml, write

from multibox import MultiboxError, load_dataset

CAT = ("cat", 10, 20, 50, 60)
GOOD = ("cat", 11, 21, 50, 60)
TWICE = "the same box twice, both kept"
HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


@pytest.fixture(autouse=True)
def _picture(_own_folder):
    picture("data/a.jpg")


def load(name, content):
    write(f"data/{name}", content)
    return load_dataset("data")


def rows(dataset):
    return boxes_of(dataset)["a.jpg"]


@pytest.mark.parametrize(
    ("box", "expected", "problem"),
    [
        ((80, 21, 20, 60), (19, 20, 80, 60), "corners reordered"),
        ((20, 21, 20, 60), None, "box with no width or height, dropped"),
        ((200, 21, 220, 60), None, "box outside the picture, dropped"),
        (("NaN", 21, 50, 60), None, "box with a missing number, dropped"),
        (("", 21, "inf", 60), None, "box with a missing number, dropped"),
        ((0, 0, 101, 81), (0, 0, 100, 80), None),
        ((51, 21, 190, 60), (50, 20, 100, 60), "box clipped"),
        ((" 45.7 ", "21,5", "\n50.0\n", 60), (44.7, 20.5, 50, 60), None),
    ],
)
def test_boxes_are_mended(box, expected, problem):
    dataset = load("a.xml", voc_xml(GOOD, ("cat", *box)))
    assert (
        rows(dataset) == [CAT] + [("cat", *expected)] * bool(expected)
        if expected
        else rows(dataset) == [CAT]
    )
    assert [(p.file.name, p.line, p.kind) for p in dataset.problems] == [
        ("a.xml", 4, problem)
    ] * bool(problem)


def test_mostly_reversed_boxes_are_widths_and_heights():
    with pytest.raises(MultiboxError, match=r"l\.csv.*probably a width and a height"):
        load("l.csv", HEADER + "a.jpg,cat,50,50,20,20\n" * 3 + "a.jpg,cat,1,1,20,20\n")


@pytest.mark.parametrize("size", [None, (0, 0)])
def test_a_missing_size_comes_from_the_picture(size):
    dataset = load("a.xml", voc_xml(GOOD, size=size))
    assert (dataset.samples[0].size, rows(dataset), dataset.problems) == ((100, 80), [CAT], [])


def test_a_stated_size_that_differs_is_never_silent():
    dataset = load("a.xml", voc_xml(("cat", 21, 41, 100, 120), size=(200, 160)))
    assert (rows(dataset), kinds(dataset)) == (
        [CAT],
        [("a.xml", "stated size differs, boxes scaled")],
    )
    with pytest.raises(MultiboxError, match=r"a\.xml: stated size is wrong.*80x100.*100x80"):
        load("a.xml", voc_xml(GOOD, size=(80, 100)))


@pytest.mark.parametrize(
    ("stated", "expected"), [((100, 80), (20, 10, 60, 50)), ((80, 100), CAT[1:])]
)
def test_labels_on_the_stored_pixels_turn_with_the_picture(stated, expected):
    picture("data/a.jpg", exif=exif(6))
    dataset = load("a.xml", voc_xml(GOOD, size=stated))
    assert (dataset.samples[0].size, rows(dataset)) == ((80, 100), [("cat", *expected)])


def test_parts_are_not_objects():
    part = "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"  # noqa: E501
    text = voc_xml((*GOOD, part, "<difficult>1</difficult>")).replace(
        "</object>", part + "</object>"
    )
    dataset = load("a.xml", text)
    assert (rows(dataset), dataset.samples[0].difficult.tolist()) == ([CAT], [True])


def test_class_names_are_tidied():
    dataset = load("a.xml", voc_xml(*[(name, *GOOD[1:]) for name in ("cat", "cat ", "Cat", "cat")]))
    assert (dataset.classes, rows(dataset)) == (["cat"], [CAT] * 4)
    assert kinds(dataset) == [
        ("a.xml", "names differ only in case, joined"),
        *[("a.xml", TWICE)] * 3,
    ]


def test_only_a_box_of_the_same_class_in_the_same_picture_is_a_repeat():
    picture("data/b.jpg")
    write("data/b.xml", voc_xml(GOOD))
    others = ("dog", *GOOD[1:]), ("cat", 11, 21, 50, 61)
    [problem] = load("a.xml", voc_xml(GOOD, *others, GOOD)).problems
    assert (problem.file.name, problem.line, problem.kind) == ("a.xml", 6, TWICE)


@pytest.mark.parametrize("encoding", ["GB2312", "UTF-16", "UTF-8"])
def test_xml_in_its_declared_encoding(encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>\r\n' + voc_xml(("猫", *GOOD[1:]))
    bom = codecs.BOM_UTF8 if encoding == "UTF-8" else b""
    assert load("a.xml", bom + text.encode(encoding)).classes == ["猫"]


@pytest.mark.parametrize(
    "entities",
    [
        '<!ENTITY e SYSTEM "secret.txt">',
        '<!ENTITY e0 "ha">'
        + "".join(f'<!ENTITY e{i + 1 if i < 9 else ""} "{f"&e{i};" * 10}">' for i in range(10)),
    ],
    ids=["external", "expanding"],
)
def test_entities_are_refused(entities):
    write("data/secret.txt", "secret")
    with pytest.raises(MultiboxError, match=r"a\.xml.*(entit|broken XML)"):
        load("a.xml", f"<!DOCTYPE annotation [{entities}]>" + voc_xml(("&e;", *GOOD[1:])))


def test_every_broken_file_is_named(cli):
    write("data/a.xml", voc_xml(GOOD)[:-5])
    write("data/b.xml", "")
    code, _, err = cli("train", "data")
    assert code == 1 and err.count("\n") == 2
    assert "a.xml: broken XML" in err and "b.xml: broken XML" in err


def test_a_file_past_the_limit_is_refused_unread():
    with write("data/l.csv", HEADER).open("r+b") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(MultiboxError, match="limit of 1 GiB"):
        load_dataset("data")


def coco(categories, *annotations):
    image = {"id": 0, "file_name": "a.jpg"}
    boxes = [{"id": 0, "image_id": 0, "bbox": [10, 20, 40, 40], **more} for more in annotations]
    return {"images": [image], "categories": categories, "annotations": boxes}


def test_roboflows_parent_is_dropped_but_a_used_id_0_is_kept():
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 4, "name": "cat", "supercategory": "pets"},
    ]
    dataset = load("l.json", coco(categories, {"category_id": 4, "iscrowd": 1, "area": 7}))
    assert (dataset.classes, dataset.class_source_ids) == (["cat"], {"cat": 4})
    assert (dataset.samples[0].crowd.tolist(), dataset.samples[0].area.tolist()) == ([True], [7])
    assert load("l.json", coco(categories, {"category_id": 0})).classes == ["pets", "cat"]


def test_background_is_no_class():
    assert load(
        "l.json", coco([{"id": 0, "name": "__background__"}, {"id": 1, "name": "cat"}])
    ).classes == ["cat"]


@pytest.mark.parametrize(
    "text",
    [
        "1 0.3 0.5 0.4 0.5",
        "\ufeff1 0.3 0.5 0.4 0.5\r\n\r\n",
        "1\t0,3\t0,5\t0,4\t0,5",
        "1,0.3,0.5,0.4,0.5",
        "1.0 0.3 0.5 0.4 0.5 0",
        "1 0.1 0.25 0.5 0.3 0.3 0.75",
    ],
)
def test_yolo_rows(text):
    write("data/classes.txt", "\ufeffdog\r\ncat\r\n\r\n")
    dataset = load("a.txt", text)
    assert (dataset.classes, rows(dataset)) == (["dog", "cat"], [CAT])


def test_yolo_polygons_among_boxes_and_names_that_look_like_values():
    write("data/data.yaml", "names: [no, 007]")
    dataset = load("a.txt", "0 0.5 0.5 1.0004 1\n1 0.1 0.25 0.5 0.3 0.3 0.75\n")
    assert (rows(dataset), dataset.problems) == ([("no", 0, 0, 100, 80), ("007", *CAT[1:])], [])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 30 40 40 40", "pixels"),
        ("1 0.5 0.5 0.1 0.1", "class 1"),
        ("0 0.5 0.5", "4 numbers"),
        ("0 0.5 0.5 0.4 0.1 0.785", "angle"),
        ("0 0.5 0.5 0.4 0.1 30", "angle"),
        ("My labels", "not a number"),
    ],
)
def test_yolo_errors_name_file_and_line(row, message):
    write("data/classes.txt", "cat")
    with pytest.raises(MultiboxError, match=rf"a\.txt:2: .*{message}"):
        load("a.txt", f"0 0.5 0.5 0.1 0.1\n{row}")


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,80,cat,10,20,50,60",
        "YMAX,Label,XMin,Image,yMin,x_max\n60,cat,10,a.jpg,20,50",
        "\ufeff" + HEADER.replace("\n", "\r\n") + "\r\n,,,,,\r\na.jpg, cat ,10,20,50,60\r\n",
        "My labels,,,,,\nExported in May\n\n" + HEADER + "a.jpg,cat,10,20,50,60",
        "sep=;\n" + HEADER.replace(",", ";") + "a.jpg;cat;10,0;20;50,00;60",
        HEADER.replace(",", "\t") + "a.jpg\tcat\t10\t20\t50\t60",
        'ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,"0,1","0,5","0,25","0,75"',
        "image,label,x_center,y_center,width,height\na.jpg,cat,30,40,40,40",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,10,20,40,40,a.jpg",
    ],
)
def test_csv_as_people_save_it(text):
    assert rows(load("l.csv", text)) == [CAT]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("filename,class,x,y,width,height\na.jpg,cat,30,40,40,40", "ambiguous"),
        ("a.jpg,cat,10,20,50,60", "no header"),
        ("photo,class,xmin,ymin,xmax,ymax\na,cat,10,20,50,60", "none for the file"),
        (HEADER + 'a.jpg,cat,10,20,"1,024",60', ":2: 1,024 is ambiguous"),
        (HEADER.replace(",", ";") + "a.jpg;cat;10;20;1.024;60", ":2: 1.024 is ambiguous"),
        (HEADER + "a.jpg,cat,10,5,20,50,60", ":2: 7 cells"),
        (HEADER + "a.jpg,cat,ten,20,50,60", ":2: 'ten' is not a number"),
        ((HEADER + "a.jpg,café,10,20,50,60").encode("cp1252"), "not UTF-8"),
    ],
)
def test_csv_that_would_need_a_guess(content, message):
    with pytest.raises(MultiboxError, match=rf"l\.csv.*{message}"):
        load("l.csv", content)


def test_open_images_codes_become_names():
    write("data/class-descriptions-boxable.csv", "/m/01yrx,cat\n")
    dataset = load(
        "boxes.csv",
        "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,/m/01yrx,0.1,0.5,0.25,0.75,1",
    )
    assert (rows(dataset), dataset.samples[0].crowd.tolist()) == ([CAT], [True])


LABELME = {
    "shapes": [
        {"label": "cat", "shape_type": kind, "points": points}
        for kind, points in {
            "rectangle": [[50, 60], [10, 20]],
            "polygon": [[10, 30], [50, 20], [30, 60]],
            "circle": [[30, 40], [42, 56]],
            "point": [[1, 1]],
            "line": [[1, 1], [9, 9]],
        }.items()
    ]
}
CVAT = """<annotations><image name="a.jpg" width="100" height="80">
<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60" rotation="90"/>
<polygon label="cat" points="10,30;50,20;30,60"/><ellipse label="cat" cx="30" cy="40" rx="20" ry="20"/>
<points label="cat" points="1,1"/><polyline label="cat" points="1,1;9,9"/><tag label="day"/>
</image></annotations>"""  # noqa: E501


@pytest.mark.parametrize(("name", "content"), [("a.json", LABELME), ("annotations.xml", CVAT)])
def test_shapes_become_the_boxes_around_them(name, content):
    dataset = load(name, content)
    assert rows(dataset) == [CAT] * 3
    assert kinds(dataset) == [(name, "point or line, left out")] * 2 + [(name, TWICE)] * 2


SEEDS = {
    "a.xml": voc_xml(GOOD, filename="a.jpg"),
    "annotations.xml": CVAT,
    "a.json": LABELME,
    "l.json": coco([{"id": 1, "name": "cat"}], {"category_id": 1, "area": 5, "iscrowd": 0}),
    "a.txt": "0 0.3 0.5 0.4 0.5\n0 0.1 0.25 0.5 0.3 0.3 0.75\n",
    "data.yaml": "path: .\ntrain: .\nnc: 1\nnames: [cat]\n",
    "l.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,80,cat,10,20,50,60\n",
}
SPLICES = [
    b"",
    b"-",
    b"1e999",
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b'""',
    b'"',
    b",",
    b"\n",
    b"\0",
    b"\xff",
    b"9" * 400,
    b"<",
    b"/",
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SEEDS)
def test_damaged_files_give_sound_boxes_or_a_message(name):
    rng = random.Random(0)
    if name == "data.yaml":
        write("data/a.txt", SEEDS["a.txt"])
    clean, loaded = write(f"data/{name}", SEEDS[name]).read_bytes(), 0
    for _ in range(400):
        start = rng.randrange(len(clean))
        try:
            dataset = load(
                name, clean[:start] + rng.choice(SPLICES) + clean[start + rng.randrange(5) :]
            )
        except MultiboxError as error:
            assert "data" in str(error)
            continue
        loaded += 1
        for sample in dataset.samples:
            assert (sample.xyxy[:, 2:] > sample.xyxy[:, :2]).all()
            assert (sample.xyxy >= 0).all() and (sample.xyxy[:, 2:] <= sample.size).all()
    assert loaded


def test_coco_as_a_data_frame_saves_it():
    joined = "\u0645\u06cc\u200c\u0632"
    boxes = [{"image_id": 7.0, "category_id": i, "bbox": [10, 20, 40, 40]} for i in (1.0, 2)]
    boxes.append({"image_id": 7, "category_id": 1, "bbox": [float("nan"), 2, 4, 4]})
    content = {
        "info": {"description": 'the word NaN, and a " too'},
        "images": [{"id": 7, "file_name": "a.jpg"}],
        "annotations": boxes,
        "categories": [{"id": 1, "name": joined}, {"id": 2.0, "name": None}],
    }
    data = load("labels.json", content)
    assert boxes_of(data) == {"a.jpg": [(joined, *CAT[1:])]}
    assert [kind for _, kind in kinds(data)] == [
        "box with a missing number, dropped",
        "box with no class name, or named background, dropped",
    ]


def test_pictures_without_labels_get_a_next_step():
    with pytest.raises(MultiboxError, match=r"found no labels.*\n.*--images data.*label data"):
        load_dataset("data")


@pytest.mark.parametrize(
    ("row", "unlabelled"),
    [
        ("dog,1,,30,40", ["dog"]),
        ("Dog,1,nan,30,40", ["dog"]),
        ("dog,,,,", ["dog"]),
        (",1,2,30,40", ["cat", "dog"]),
        ("none,,,,", []),
        (",0,0,0,0", []),
        ("background,1,2,30,40", []),
        ("dog,5,5,5,5", []),
    ],
)
def test_an_object_that_lost_its_box_is_not_taught_as_absent(row, unlabelled):
    picture("data/b.jpg")
    others = "b.jpg,dog,1,2,30,40\nb.jpg,dog,40,2,70,40\na.jpg,cat,10,20,50,60\n"
    dataset = load("l.csv", f"{HEADER}{others}a.jpg,{row}")
    found = {s.name: [dataset.classes[i] for i in s.unlabelled] for s in dataset.samples}
    assert (found, rows(dataset)) == ({"a.jpg": unlabelled, "b.jpg": []}, [CAT])
    assert dataset.problems or not unlabelled


def test_an_object_that_is_only_a_point_is_not_taught_as_absent():
    picture("data/b.jpg")
    write("data/b.json", {"shapes": LABELME["shapes"][3:]})
    assert [s.unlabelled for s in load("a.json", LABELME).samples] == [(), (0,)]


def test_saved_predictions_beside_the_labels_are_no_error():
    write("data/classes.txt", "cat")
    write("data/predict/labels/a.txt", "0 0.5 0.5 0.1 0.1 0.87")
    assert rows(load("a.txt", "0 0.3 0.5 0.4 0.5")) == [CAT]


@pytest.mark.parametrize("named", ["data", "data/datapackage.json", "data/observations.csv"])
def test_a_camtrap_package(named):
    media = "".join(f"{n},https://example.org/{n}00,{n}.jpg\n" for n in "abc")
    write("data/media.csv", f"mediaID,filePath,fileName\n{media}")
    write("data/datapackage.json", {"resources": []})
    picture("data/b.jpg"), picture("data/c.jpg")
    write(
        "data/observations.csv",
        "observationID,mediaID,observationType,scientificName,bboxX,bboxY,bboxWidth,bboxHeight\n"
        "1,,animal,Lynx lynx,,,,\n2,a,animal,Felis catus,0.1,0.25,0.4,0.5\n3,b,blank,,,,,\n"
        "4,c,animal,Felis catus,,,,\n",
    )
    dataset = load_dataset(named)
    assert boxes_of(dataset) == {"a.jpg": [("Felis catus", *CAT[1:])], "b.jpg": []}
    assert (dataset.problems[0].line, dataset.problems[0].kind[:18]) == (5, "object with no box")


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "0 0.3 0.5 0.4 0.5"), ("l.csv", "file,class_id,x1,y1,x2,y2\na.jpg,0,1,2,30,40")],
)
def test_sets_without_class_names_are_not_joined(name, content):
    for folder in ("one", "two"):
        picture(f"{folder}/a.jpg")
        write(f"{folder}/{name}", content)
    with pytest.raises(MultiboxError, match=r"one has no class names.*class 0.*two"):
        load_dataset(["one", "two"])
    write("data/a.xml", voc_xml(GOOD))
    assert load_dataset(["one", "data"]).classes == ["0", "cat"]


def test_a_set_under_a_folder_called_runs_is_read():
    content = coco([{"id": 1, "name": "cat"}], {"category_id": 1})
    assert rows(load("runs/monday/data.json", content)) == [CAT]
