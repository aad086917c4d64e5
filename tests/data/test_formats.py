"""Each tool's own export of one cat at (10, 20, 50, 60), in a picture of 100x80."""

import json
import math

import numpy as np
import pytest
from helpers import boxes_of, exif, kinds, picture, voc_xml, write
from PIL import Image, ImageDraw

from multibox import MultiboxError, load_dataset
from multibox.cli import options
from multibox.data.formats import FORMATS, READABLE
from multibox.data.reading.inventory import Format
from multibox.data.reading.labels import Box, Labels, Record

CAT = ("cat", 10, 20, 50, 60)
SIZE = {"original_width": 100, "original_height": 80}
PERCENT = {"x": 10, "y": 25, "width": 40, "height": 50}
RECT = {"name": "rect", "x": 10, "y": 20, "width": 40, "height": 40}
KITTI = "cat 0.00 0 -1.5 10 20 50 60 1.5 1.6 3.9 2.1 1.4 20.3 -1.1"


@pytest.fixture(autouse=True)
def _picture(_own_folder):
    picture("data/a.jpg")


def load(name, content):
    write(f"data/{name}", content)
    return load_dataset("data")


def result(value, **more):
    return {"from_name": "label", **SIZE, "value": value, **more}


def task(*results, url="/data/upload/3/0a1b2c3d-a.jpg", **more):
    return {"annotations": [{"result": results}], "data": {"image": url}, **more}


def via(shape=RECT, attributes=None):
    region = {"shape_attributes": shape, "region_attributes": attributes or {"animal": "cat"}}
    return {"a.jpg77": {"filename": "a.jpg", "regions": [region], "file_attributes": {}}}


def coco(bbox, size=(100, 80), info=None, **more):
    return {
        "info": info,
        "images": [{"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}],
        "annotations": [{"id": 7, "image_id": 1, "category_id": 1, "bbox": bbox, **more}],
        "categories": [{"id": 1, "name": "cat"}],
    }


def voc(shape):
    return f"<annotation><object><name>cat</name>{shape}</object></annotation>"


def line(objects):
    return json.dumps({"file_name": "a.jpg", "objects": objects})


LS_CAT = result(PERCENT | {"rectanglelabels": ["cat"]})
LS_DOG = result(PERCENT | {"rectanglelabels": ["dog"]})
EXPORTS = [
    ("label-studio", "p.json", [task(LS_CAT, predictions=[{"result": [LS_DOG]}])]),
    ("label-studio", "p.json", [task(LS_CAT, url="/data/local-files/?d=my%20set/a.jpg")]),
    ("label-studio", "p.json", [task(LS_CAT, url="s3://bucket/a.jpg?signature=x/b.jpg")]),
    ("label-studio", "p.json", [task(LS_CAT, result({"choices": ["night"]}))]),
    ("label-studio", "p.json", [{"image": "a.jpg", "label": [LS_CAT["value"] | SIZE]}]),
    ("label-studio", "9.json", {"result": [LS_CAT], "task": {"data": {"photo": "a.jpg"}}}),
    (
        "label-studio",
        "p.json",
        [task(result(PERCENT, id="r"), result(PERCENT | {"labels": ["cat"]}, id="r"))],
    ),
    (
        "label-studio",
        "p.json",
        [task(result({"points": [[10, 30], [50, 25], [30, 75]], "polygonlabels": ["cat"]}))],
    ),
    (
        "label-studio",
        "p.json",
        [task(result({"x": 30, "y": 50, "radiusX": 20, "radiusY": 25, "ellipselabels": ["cat"]}))],
    ),
    *(
        (
            "createml",
            "a.json",
            [{name: "a.jpg", key: [{"label": "cat", "coordinates": {"y": 40, "x": 30} | size}]}],
        )
        for name, key in (("image", "annotations"), ("imagefilename", "annotation"))
        for size in [{"width": 40, "height": 40}]
    ),
    ("via", "v.json", via()),
    ("via", "v.json", via({"name": "circle", "cx": 30, "cy": 40, "r": 20})),
    ("via", "v.json", via(attributes={"quality": "good", "Label": {"cat": True, "dog": False}})),
    (
        "via",
        "v.json",
        via({"name": "polygon", "all_points_x": [10, 50, 30], "all_points_y": [30, 20, 60]}),
    ),
    (
        "via",
        "project.json",
        {
            "_via_img_metadata": via(attributes={"kind": "2"}),
            "_via_attributes": {"region": {"kind": {"options": {"1": "dog", "2": "cat"}}}},
        },
    ),
    (
        "via",
        "v.csv",
        '#filename,region_shape_attributes,region_attributes\na.jpg,"{}","{{""a"":""cat""}}"'.format(
            json.dumps(RECT).replace('"', '""')
        ),
    ),
    ("kitti", "a.txt", KITTI),
    ("kitti", "a.txt", f"\r\n{KITTI} 0.9\r\n"),
    ("hugging-face", "metadata.jsonl", line({"bbox": [[10, 20, 40, 40]], "categories": ["cat"]})),
    ("hugging-face", "metadata.jsonl", line([{"bbox": [10, 20, 40, 40], "label": "cat"}])),
    ("retinanet", "l.csv", "/home/x/a.jpg,10,20,50,60,cat\n"),
    ("retinanet", "l.csv", "sep=;\r\na.jpg;10,0;20;50;60;cat\r\n"),
    *(
        ("csv", "l.csv", f'image_id,width,height,bbox,label\na,100,80,"{cell}",cat')
        for cell in (
            "[10.0, 20.0, 40.0, 40.0]",
            "[[10 20 40 40]]",
            "[{'y': 20, 'x': 10, 'width': 40, 'height': 40}]",
        )
    ),
    ("coco", "l.json", coco([10, 20, 40, 40], original_width=100, shapes=1)),
    ("coco", "l.json", coco({"x": 10, "y": 20, "w": 40, "h": 40})),
    ("coco", "l.json", coco([10, 20, 40, 40], info={"description": "long " * 5000})),
    (
        "voc",
        "a.xml",
        voc("<polygon><pt><x>11</x><y>60</y></pt><pt><x>50</x><y>21</y></pt></polygon>"),
    ),
    ("voc", "a.xml", voc("<polygon><x1>11</x1><y1>60</y1><x2>50</x2><y2>21</y2></polygon>")),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(("format", "name", "content"), EXPORTS)
def test_exports_are_recognised_and_read(format, name, content, encoding):
    text = content if isinstance(content, str) else json.dumps(content)
    dataset = load(name, text.encode(encoding))
    assert (dataset.format, boxes_of(dataset), dataset.problems) == (format, {"a.jpg": [CAT]}, [])


@pytest.mark.parametrize("degrees", [30, 90, 200])
def test_rotated_boxes_enclose_what_pillow_draws(degrees):
    def drawn(centre):
        image = Image.new("1", (1000, 800))
        ImageDraw.Draw(image).rectangle((400, 350, 699, 449), 1)
        return np.array(image.rotate(-degrees, center=centre).getbbox()) / 10

    shape = f"<cx>55</cx><cy>40</cy><w>30</w><h>10</h><angle>{math.radians(degrees)}</angle>"
    turned = {"x": 40, "y": 43.75, "width": 30, "height": 12.5, "rotation": degrees}
    for name, content, centre in (
        ("a.xml", voc(f"<robndbox>{shape}</robndbox>"), (550, 400)),
        ("l.json", coco([40, 35, 30, 10], attributes={"rotation": degrees}), (550, 400)),
        ("l.json", [task(result(turned))], (400, 350)),
    ):
        [sample] = load_dataset(write(f"data/{name}", content)).samples
        np.testing.assert_allclose(sample.xyxy[0], drawn(centre), atol=0.2)


def test_label_studio_uses_one_submitted_annotation():
    picture("data/b.jpg")
    given = [{"result": [LS_DOG]}, {"result": [LS_CAT]}, {"result": [], "was_cancelled": True}]
    dataset = load("p.json", [task(annotations=given), task(url="b.jpg", annotations=[])])
    assert boxes_of(dataset) == {"a.jpg": [CAT]}
    assert [name for name, _ in kinds(dataset)] == ["p.json", "p.json"]
    assert "b.jpg" in [problem.detail for problem in dataset.problems]


@pytest.mark.parametrize(
    ("bbox", "info"), [([10, 20, 40, 40], {"contributor": "Label Studio"}), ([10, 20, 40, 75], {})]
)
def test_upright_boxes_under_a_stored_size_are_not_turned(bbox, info):
    picture("data/a.jpg", exif=exif(6))
    dataset = load("l.json", coco(bbox, info=info))
    assert boxes_of(dataset) == {"a.jpg": [("cat", 10, 20, 50, 20 + bbox[3])]}


def test_pieces_of_one_object_are_joined_but_grouped_rectangles_are_not():
    pieces = [[[10, 20], [15, 20], [15, 60]], [[45, 20], [50, 20], [50, 60]]]
    shapes = [{"label": "cat", "points": points, "group_id": 0} for points in pieces]
    whole = {"label": "cat", "shape_type": "rectangle", "points": [[10, 20], [50, 60]]}
    dataset = load("a.json", {"shapes": [*shapes, *[whole | {"group_id": 1}] * 2]})
    assert boxes_of(dataset) == {"a.jpg": [CAT] * 3}
    polygons = "".join(
        f'<polygon label="cat" group_id="4" points="{";".join(f"{x},{y}" for x, y in points)}"/>'
        for points in pieces
    )
    names = "".join(f"<label><name>{name}</name></label>" for name in ("cat", "day", "dog"))
    text = f'<annotations><meta><labels>{names}</labels></meta><image name="a.jpg">{polygons}'
    dataset = load_dataset(write("data/l.xml", text + '<tag label="day"/></image></annotations>'))
    assert (boxes_of(dataset), dataset.classes) == ({"a.jpg": [CAT]}, ["cat", "dog"])


def test_voc_objects_with_several_boxes_or_none():
    text = voc_xml(("cat", 11, 21, 50, 60))
    box = text[text.index("<bndbox>") : text.index("</object>")]
    dataset = load("a.xml", voc(f"{box}{box}</object><object><name>dog</name>"))
    assert boxes_of(dataset) == {"a.jpg": [CAT] * 2}
    assert kinds(dataset) == [
        ("a.xml", "object with no box or polygon, left out"),
        ("a.xml", "the same box twice, both kept"),
    ]


def test_kittis_own_download():
    for folder in ("training/image_2", "training/image_3", "testing/image_2"):
        picture(f"kitti/{folder}/000001.png")
    write("kitti/training/label_2/000001.txt", f"{KITTI}\n{KITTI.replace('cat', 'DontCare')}")
    for name in ("train", "test"):
        write(f"kitti/ImageSets/{name}.txt", "000001\n")
    dataset = load_dataset("kitti")
    assert [s.image.as_posix() for s in dataset.samples] == ["kitti/training/image_2/000001.png"]
    assert (boxes_of(dataset, "train"), dataset.classes) == ({"000001.png": [CAT, CAT]}, ["cat"])
    assert dataset.samples[0].crowd.tolist() == [False, True]


def test_retinanets_background_rows_and_class_list():
    picture("data/b.jpg")
    write("data/classes.csv", "cat,1\nleft,0\n")
    dataset = load("l.csv", "b.jpg,,,,,\na.jpg,10,20,50,60,cat\n")
    assert boxes_of(dataset) == {"a.jpg": [CAT], "b.jpg": []}
    assert (dataset.classes, dataset.problems) == (["left", "cat"], [])


@pytest.mark.parametrize(
    ("extra", "reported"),
    [
        ("0", False),
        ("40 120 1 7 2", True),
        ("1 0", True),
        (".2 .3 2 .4 .5 1", False),
    ],
)
def test_yolo_values_after_the_box(extra, reported):
    write("data/classes.txt", "cat")
    dataset = load("a.txt", f"0 0.3 0.5 0.4 0.5 {extra}")
    assert boxes_of(dataset) == {"a.jpg": [CAT]}
    assert kinds(dataset) == [("a.txt", "extra values after the box, ignored")] * reported


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "0 1 0.3 0.5 0.4 0.5", ":1: an extra whole number"),
        ("a.txt", "0 0.3 0.5 0.4 0.5 -0.7", ":1: the extra value -0.7 .* angle"),
        ("l.json", coco([10, 20, 40, 40, 35]), "annotation 7: the bbox .* angle"),
        ("l.json", coco([10, 20]), r"annotation 7: the bbox \[10, 20\] is not"),
        ("l.json", {"images": [{"id": 1}]}, "not laid out as COCO"),
        ("l.json", [{"weather": "fine"}], "is none of these"),
        ("l.json", '[{"weather": ', "broken JSON"),
        ("v.json", via(attributes={"fur": "long", "animal": "cat"}), "animal, fur could be"),
        ("m.jsonl", line({"bbox": [[1, 2, 3, 4]], "category": []}), ":1: .*same length"),
        ("l.csv", "image,bbox\n" + 'a,"[50,40,90,70]"\n' * 2, "probably a corner"),
        ("l.csv", 'image,bbox\na,"[0.3,0.5,0.4,0.5]"', "probably fractions"),
        ("a.txt", "imagesource:x\n10 20 50 20 50 60 10 60 cat 0", "DOTA"),
        ("a.txt", "10.5 20 50 20 50 60 10 60 small-cat 0", "DOTA"),
        ("a.txt", "10,20,40,40,1,4,0,1,\r\n", "VisDrone"),
        ("gt.txt", "1,-1,10.5,20,40,40,1,-1,-1,-1", "MOT"),
        ("gt.txt", "9--Press/a.jpg\n1\n10 20 40 40 0 0 0 0 0 0 \n", "WIDER FACE"),
        ("train.txt", "b.jpg\na.jpg 10,20,50,60,0", "Keras-YOLO"),
        ("l.csv", "cat,10,20,40,40,a.jpg,100,80", "makesense.*first row"),
        ("l.json", {"categories": {"label": {}}, "items": [{"annotations": []}]}, "Datumaro"),
        ("x-asset.json", {"asset": {"format": "jpg"}, "regions": []}, "VoTT"),
    ],
)
def test_what_cannot_be_read_is_named(name, content, message):
    with pytest.raises(MultiboxError, match=f"(?s){name}.*{message}"):
        load(name, content)


def test_makesenses_advice_works():
    text = "cat,10,20,40,40,a.jpg,100,80"
    header = FORMATS["makesense"].advice.split()[-1]
    assert boxes_of(load("l.csv", f"{header}\n{text}")) == {"a.jpg": [CAT]}


def test_a_narrow_16_bit_picture_is_reported():
    for name, top in (("narrow", 30_500), ("wide", 65_000)):
        values = np.linspace(30_000, top, 8000).reshape(80, 100).astype(np.uint16)
        Image.fromarray(values).save(write(f"deep/{name}.png", b""))
        write(f"deep/{name}.xml", voc_xml(CAT))
    assert kinds(load_dataset("deep")) == [("narrow.png", "16-bit picture of low contrast")]


def test_a_new_format_is_one_reader_and_one_line(monkeypatch):
    def read(files, inventory):
        _, name, *corners = files[0].read_text().split()
        return Labels([Record(files[0], ("a",), [Box(name, tuple(map(float, corners)))])])

    monkeypatch.setitem(FORMATS, "mine", Format("Mine", {".boxes": r"\Amine "}, read))
    dataset = load("l.boxes", "mine cat 10 20 50 60")
    assert (dataset.format, boxes_of(dataset)) == ("mine", {"a.jpg": [CAT]})


def test_the_help_lists_every_readable_format():
    listed = options.LabelFormatOption.__metadata__[0].help
    assert set(READABLE) <= set(listed.replace(",", " ")[:-1].split())
