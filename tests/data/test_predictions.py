"""Other tools' detections come through the label readers, with their scores."""

from pathlib import Path

import pytest
from helpers import voc_xml, write

from multibox import MultiboxError
from multibox.data.reading.selection import read_predictions

PIXELS, FRACTIONS = (10, 20, 50, 60), (0.1, 0.25, 0.5, 0.75)
CENTRED = {"x": 30, "y": 40, "width": 40, "height": 40}


@pytest.mark.parametrize(
    ("name", "content", "corners"),
    [
        ("a.txt", "1 0.3 0.5 0.4 0.5 0.75", FRACTIONS),
        ("a.txt", "1 0.3 0.5 0.4 0.5 0.75 12", FRACTIONS),
        ("a.txt", "1 0.1 0.25 0.5 0.3 0.3 0.75 0.75", FRACTIONS),
        ("a.txt", "cat 0 0 0 10 20 50 60 0 0 0 0 0 0 0 0.75", PIXELS),
        ("l.csv", "file;class;x1;y1;x2;y2;Conf\na.jpg;cat;10;20;50;60;0,75", PIXELS),
        ("a.xml", voc_xml(("cat", *PIXELS, "<confidence>0.75</confidence>")), PIXELS),
        (
            "a.json",
            {"shapes": [{"label": "cat", "points": [[10, 20], [50, 60]], "score": 0.75}]},
            PIXELS,
        ),
        (
            "l.json",
            [
                {
                    "image": "a.jpg",
                    "annotations": [{"label": "cat", "coordinates": CENTRED, "confidence": 0.75}],
                }
            ],
            PIXELS,
        ),
    ],
)
def test_a_score_comes_with_its_box(name, content, corners):
    file = write(f"found/{name}", content)
    write("found/classes.txt", "dog\ncat")
    for source in (file.parent, file)[: 1 if name == "a.txt" else 2]:
        [record] = read_predictions(source).records
        [box] = record.boxes
        assert (box.name, box.corners, box.score) == ("cat", pytest.approx(corners), 0.75)


def test_yolo_predictions_keep_empty_files_and_unknown_indices():
    write("found/a.txt", "7 0.3 0.5 0.4 0.5 0.75")
    write("found/b.txt", "")
    records = read_predictions(Path("found")).records
    assert [[box.name for box in record.boxes] for record in records] == [["7"], []]
    write("found/b.txt", "0 0.9 10 20 50 60")
    with pytest.raises(MultiboxError, match=r"b\.txt:1: .*fractions"):
        read_predictions(Path("found"))
