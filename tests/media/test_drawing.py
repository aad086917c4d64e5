from colorsys import rgb_to_hsv

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image, ImageColor

from multibox.media.drawing import class_colour, draw_boxes, fonts
from multibox.media.drawing.canvas import Canvas
from multibox.media.drawing.labels import LabelPlacer


@pytest.fixture
def one_letter_font(monkeypatch):
    """Like Droid Sans Fallback, it has no Latin letter or digit. Its only letter is a square."""
    pen = TTGlyphPen(None)
    pen.moveTo((100, 0))
    for corner in (100, 800), (900, 800), (900, 0):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "cat"])
    builder.setupCharacterMap({ord("猫"): "cat"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "cat": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "cat": (1000, 100)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.save("cat.ttf")
    monkeypatch.setattr(fonts, "_font_files", lambda: ["cat.ttf"])
    fonts._font_file.cache_clear()
    yield
    fonts._font_file.cache_clear()


def drawn(name, size=(840, 840), box=(0, 100, 800, 800)):
    image = Image.new("RGB", size)
    draw_boxes(Canvas(image), np.array([box], float), np.array([0]), [name], np.array([0.87]))
    return np.asarray(image)


@pytest.mark.parametrize("rest", ["", " cat"])
def test_latin_letters_and_the_score_are_legible_beside_another_script(one_letter_font, rest):
    # Letters are 20 px here, after 4 px of padding.
    mixed, plain = drawn("猫" + rest)[75:100], drawn(rest)[75:100]
    assert np.array_equal(mixed[:, 24:220], plain[:, 4:200])
    assert not mixed[8:18, 8:20].any()


@pytest.mark.parametrize("size", [(70_000, 1), (1, 70_000), (1, 1)])
def test_a_box_is_drawn_on_a_picture_of_any_shape(size):
    assert drawn("cat", size, (0, 0, *size))[-1, -1].any()


def test_labels_in_a_crowd_cover_neither_each_other_nor_much_of_a_person():
    corners = np.random.default_rng(0).integers(0, 560, (60, 2))
    xyxy = np.hstack([corners, np.add(corners, (24, 60))]).astype(float)
    placer, cover = LabelPlacer(xyxy, (640, 640), 2), np.zeros((640, 640), int)
    places = [corner for row in range(60) if (corner := placer.place(row, (80, 20)))]
    for x, y in places:
        cover[y : y + 20, x : x + 80] += 1
    assert len(places) > 20
    assert (cover.max(), cover.sum()) == (1, 80 * 20 * len(places))
    assert max(cover[y : y + 60, x : x + 24].mean() for x, y in corners) <= 0.3


@pytest.mark.parametrize(("person", "car"), [(0, 2), (14, 6)], ids=["COCO", "VOC"])
def test_person_and_car_differ_in_hue(person, car):
    hues = [rgb_to_hsv(*ImageColor.getrgb(class_colour(i)))[0] for i in (person, car)]
    assert 1 / 6 < abs(hues[0] - hues[1]) < 5 / 6
