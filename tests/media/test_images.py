import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import exif, picture, write
from PIL import Image, ImageOps

from multibox import Detector, MultiboxError
from multibox.core.locate import SAMPLE_PHOTO
from multibox.media.images import read_header, read_picture, turn_boxes, upright_rgb
from multibox.media.resize import stretch

PHOTO = Image.open(SAMPLE_PHOTO).crop((0, 0, 480, 400))


def gap(path, expected):
    return np.abs(
        np.asarray(read_picture(Path(path)).image, int) - np.asarray(expected.convert("RGB"))
    ).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_turns_pixels_and_boxes_alike(orientation, suffix):
    image, path = Image.new("RGB", (64, 32)), Path(f"a.{suffix}")
    image.paste("white", (8, 0, 24, 8))
    image.save(path, exif=exif(orientation))
    upright, header = read_picture(path), read_header(path)
    assert (
        upright.size
        == upright.image.size
        == header.size
        == ((32, 64) if orientation > 4 else (64, 32))
    )
    assert gap(path, ImageOps.exif_transpose(Image.open(path))) == 0
    white = upright.image.convert("L").point(lambda value: 255 * (value > 127)).getbbox()
    assert turn_boxes(np.array([[8.0, 0, 24, 8]]), header).tolist() == [list(white)]
    assert upright_rgb(upright.image).tobytes() == upright.image.tobytes()
    assert upright_rgb(Image.open(path)).tobytes() == upright.image.tobytes()


@pytest.mark.parametrize("orientation", [0, 9, 65537])
def test_an_invalid_orientation_means_none(orientation):
    raw = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x0112, 4, 1, orientation, 0)
    assert read_picture(picture("a.jpg", exif=raw)).image.size == (100, 80)


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("L", "PNG"),
        ("LA", "PNG"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("CMYK", "JPEG"),
        ("RGB", "WEBP"),
        ("1", "BMP"),
    ],
)
def test_every_mode_is_rgb_whatever_the_file_is_called(mode, format):
    image = PHOTO.convert(mode)
    image.save("a.jpg", format, quality=98)
    assert gap("a.jpg", image) < 2


def test_heic():
    # The sample photo at 64x48, encoded with pillow-heif.
    path = Path(__file__).parent / "sample.heic"
    assert gap(path, Image.open(SAMPLE_PHOTO).resize((64, 48))) < 6


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("white", [65535, 4095])
def test_deep_pictures_are_scaled(name, white):
    grey = PHOTO.convert("L")
    Image.fromarray((np.asarray(grey) * (white / 255)).round().astype(np.uint16)).save(name)
    assert gap(name, grey) == 0


def test_damaged_files_are_named_but_trailing_bytes_are_not_damage():
    whole = SAMPLE_PHOTO.read_bytes()
    assert read_picture(write("more.jpg", whole + b"extra")).size == (512, 512)
    for name, content in {
        "half.jpg": whole[: len(whole) // 2],
        "empty.jpg": b"",
        "text.jpg": b"hello",
    }.items():
        with pytest.raises(MultiboxError, match=name):
            read_picture(write(name, content), (64, 64))


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = bytearray(picture("a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(MultiboxError, match="150 million pixels"):
        read_picture(write("a.png", bytes(content)))


def test_a_large_jpeg_is_decoded_small_but_boxes_are_in_its_own_pixels():
    Image.open(SAMPLE_PHOTO).resize((8192, 6144), Image.Resampling.BILINEAR).save("big.jpg")
    assert read_picture(Path("big.jpg"), (320, 320)).image.size == (1024, 768)
    detector = Detector()
    np.testing.assert_allclose(
        detector("big.jpg").xyxy[0] / (16, 12, 16, 12), detector(SAMPLE_PHOTO).xyxy[0], atol=15
    )


@pytest.mark.parametrize("size", [(640, 480), (201, 151), (10_000, 20), (1, 1)])
def test_stretching_agrees_with_pillow(size):
    image = PHOTO.resize(size)
    expected = np.asarray(image.resize((320, 288), Image.Resampling.BILINEAR), int)
    assert np.abs(stretch(np.asarray(image), (320, 288)) - expected).mean() < 0.5
