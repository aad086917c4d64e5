"""The bundled `lite` takes a tall or a wide input for a picture of that shape."""

import numpy as np
import pytest
from PIL import Image

import multibox
from multibox import Detector
from multibox.model.weights.locate import SAMPLE_PHOTO

INPUTS = {
    (1080, 1920): (320, 544),
    (10, 900): (320, 544),
    (333, 500): (352, 480),
    (375, 500): (352, 480),
    (512, 512): (416, 416),
    (640, 480): (416, 416),
    (500, 333): (416, 416),
    (1280, 720): (480, 352),
    (900, 10): (480, 352),
}


def photo(size):
    return Image.open(SAMPLE_PHOTO).resize(size)


def assert_same(found, expected, tolerance=1e-3):
    assert found.class_id.tolist() == expected.class_id.tolist()
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=tolerance)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=500 * tolerance)


@pytest.mark.parametrize("model", ["lite", "lite-int8"])
def test_the_input_follows_the_pictures_shape(model):
    detector = Detector(model)
    for picture, (width, height) in INPUTS.items():
        assert detector.prepare(photo(picture)).pixels.shape == (height, width, 3)


@pytest.mark.parametrize("options", [{"size": 416}, {"tile": True}])
def test_a_given_size_and_tiles_keep_one_shape(options):
    detector = Detector(**options)
    assert {detector.input_size(picture) for picture in INPUTS} == {(416, 416)}


@pytest.mark.parametrize("iou", [None, 0.3])
@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_a_batch_of_mixed_shapes_gives_what_each_gives_alone(runtime, iou):
    sizes = [(375, 500), (640, 480), (1280, 720), (333, 500)]
    options = {"device": "cpu", "iou": iou, "threads": 2}
    detector = Detector(runtime=runtime, **options)
    together = detector.run([detector.prepare(photo(size)) for size in sizes])
    for size, found in zip(sizes, together, strict=True):
        assert "person" in [each.class_name for each in found]
        assert_same(found, Detector(size=INPUTS[size], **options)(photo(size)))


def test_only_an_export_that_takes_any_size_keeps_the_shapes():
    tall = photo((375, 500))
    assert_same(Detector(multibox.export("lite", "any.onnx").path)(tall), Detector()(tall))
    for name, options in (("raw.onnx", {"raw": True}), ("sized.onnx", {"size": 416})):
        assert multibox.info(multibox.export("lite", name, **options).path).other_sizes == ()


def test_info_names_the_shapes(cli):
    assert "416x416, or by the picture's shape 320x544, 352x480, 480x352" in cli("info")[1]
