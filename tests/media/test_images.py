import io
import struct
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import exif, picture, python, write
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from multibox import Detector, MultiboxError
from multibox.media.images import read_header, read_picture, turn_boxes, upright_rgb
from multibox.media.images.resize import resize
from multibox.model.weights.locate import SAMPLE_PHOTO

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
    path = picture("a.jpg", exif=raw)
    assert read_picture(path).image.size == read_header(path).size == (100, 80)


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


@pytest.mark.parametrize(
    "size", [(640, 480), (201, 151), (10_000, 20), (70_000, 1), (1, 70_000), (1, 1)]
)
def test_stretching_agrees_with_pillow(size):
    image = PHOTO.resize(size)
    expected = np.asarray(image.resize((320, 288), Image.Resampling.BILINEAR), int)
    assert np.abs(resize(np.asarray(image), (320, 288)) - expected).mean() < 0.5


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(values, colour_type, chunk_length=1 << 20, after=b""):
    """Written by hand, since Pillow writes neither 16-bit colour nor chunks after the pixels."""
    height, width = values.shape[:2]
    rows = values.astype(values.dtype.newbyteorder(">")).reshape(height, -1)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    header = struct.pack(">IIBBBBB", width, height, 8 * values.itemsize, colour_type, 0, 0, 0)
    parts = (
        chunk(b"IDAT", data[at : at + chunk_length]) for at in range(0, len(data), chunk_length)
    )
    start = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header)
    return start + b"".join(parts) + after + chunk(b"IEND", b"")


def jpeg(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("chunk_length", [7, 100, 1000, 1 << 20])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_exif_after_the_pixels_of_a_png_counts(orientation, chunk_length):
    tags = Image.Exif()
    tags[0x0112] = orientation
    after = chunk(b"tEXt", b"a\0b") + chunk(b"eXIf", tags.tobytes()[6:])
    path = write("a.png", png(np.asarray(PHOTO.resize((40, 24))), 2, chunk_length, after))
    expected, upright = ImageOps.exif_transpose(Image.open(path)), read_picture(path)
    assert read_header(path)[:2] == (expected.size, orientation)
    assert upright.size == expected.size and upright.image.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("black", "white"), [(0, 1023), (0, 4095), (0, 65535), (51_000, 52_000)])
@pytest.mark.parametrize(
    "kind", ["rgb", "rgba", "grey-alpha", "grey", "ppm", "tiff", "packed-tiff"]
)
def test_deep_colour_is_scaled_as_deep_grey_is(kind, black, white):
    expected = np.random.default_rng(0).integers(0, 256, (12, 16, 3))
    expected[0, :2] = [[0], [255]]
    if kind.startswith("grey"):
        expected[:] = expected[..., :1]
    values = (black + expected * ((white - black) / 255)).round().astype(np.uint16)
    solid = np.dstack([values, np.full((12, 16), 65535, np.uint16)])
    layouts = {
        "rgb": (values, 2),
        "rgba": (solid, 6),
        "grey-alpha": (solid[..., 2:], 4),
        "grey": (values[..., 0], 0),
    }
    if kind in layouts:
        write("a.tif", png(*layouts[kind]))
    elif kind == "ppm":
        write("a.tif", b"P6 16 12 65535\n" + values.astype(">u2").tobytes())
    else:
        compression = [cv2.IMWRITE_TIFF_COMPRESSION, 1 if kind == "tiff" else 5]
        cv2.imwrite("a.tif", values[..., ::-1], compression)
    reports = []
    image = read_picture("a.tif", report=reports.append).image
    assert np.array_equal(image, expected) and read_header(Path("a.tif")).deep
    assert len(reports) == (black > 0) and all("51000 to 52000" in text for text in reports)


def test_a_flat_12_bit_value_keeps_its_brightness():
    image = read_picture(png(np.full((4, 4, 3), 4000, np.uint16), 2)).image
    assert image.getpixel((0, 0)) == (249, 249, 249)


JPEG_KINDS = pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("L", {}),
        ("CMYK", {}),
        ("RGB", {"restart_marker_rows": 1, "exif": exif(6)}),
    ],
)


@JPEG_KINDS
@pytest.mark.parametrize("lost", [1, 2, 300])
def test_a_jpeg_without_its_last_bytes_is_used_with_one_warning(
    mode, options, lost, tmp_path, caplog
):
    whole = jpeg(PHOTO.convert(mode), **options)
    path, expected = write(tmp_path / "cut.jpg", whole[:-lost]), read_picture(whole)
    assert gap(path, expected.image) < (0.01 if lost <= 2 else 3)
    assert read_picture(path, (32, 32)).size == expected.size
    [warning] = caplog.messages
    assert "cut.jpg" in warning and "last bytes" in warning


@JPEG_KINDS
def test_a_jpeg_that_lacks_much_is_refused(mode, options):
    whole = jpeg(PHOTO.convert(mode), **options)
    for share in np.random.default_rng(0).uniform(0.05, 0.8, 12):
        with pytest.raises(MultiboxError, match=r"cut\.jpg"):
            read_picture(whole[: int(share * len(whole))], name="cut.jpg")


def test_a_cut_progressive_jpeg_is_refused():
    with pytest.raises(MultiboxError, match=r"cut\.jpg: damaged picture .*truncated"):
        read_picture(jpeg(PHOTO, progressive=True)[:-300], name="cut.jpg")


def test_the_header_agrees_with_the_pixels_in_every_format():
    random = np.random.default_rng(0)
    kinds = [
        ("JPEG", "RGB", {}),
        ("JPEG", "L", {"progressive": True, "comment": "x" * 20_000}),
        ("JPEG", "RGB", {"xmp": b'<a tiff:Orientation="6"/>'}),
        ("JPEG", "RGB", {"xmp": b'<a tiff:Orientation="6"/>', "exif": exif(1)}),
        (
            "JPEG",
            "RGB",
            {"exif": b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 274, 3, 1, 8, 0)},
        ),
        (
            "JPEG",
            "RGB",
            {"exif": b"Exif\0\0MM\0*" + struct.pack(">IHHHIII", 8, 1, 274, 4, 1, 8, 0)},
        ),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGB", {"lossless": True}),
        ("WEBP", "RGBA", {}),
        ("WEBP", "RGB", {"xmp": b'<a tiff:Orientation="6"/>'}),
        *((format, "RGB", {}) for format in ("PNG", "BMP", "GIF", "TIFF", "PPM", "AVIF")),
    ]
    for format, mode, options in kinds * 2:
        Image.new(mode, tuple(random.integers(1, 300, 2).tolist())).save("a", format, **options)
        expected = ImageOps.exif_transpose(Image.open("a")).size
        assert read_header(Path("a")).size == read_picture("a").image.size == expected
        assert not read_header(Path("a")).deep


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "GIF"])
def test_any_damage_ends_in_a_picture_or_a_message(format):
    random = np.random.default_rng(0)
    PHOTO.resize((40, 24)).save(file := io.BytesIO(), format)
    for _ in range(60):
        content = np.frombuffer(file.getvalue(), np.uint8).copy()
        content[random.integers(0, 300, 2)] = random.integers(0, 4, 2)
        path = write("a", content[: random.integers(1, 2 * len(content))].tobytes())
        try:
            size, decoded = read_header(path).size, read_picture(path)
        except MultiboxError as error:
            assert str(error).startswith("a: ")
        else:
            assert size == decoded.size == decoded.image.size


def test_bytes_and_open_files_are_pictures_too():
    content, expected = SAMPLE_PHOTO.read_bytes(), read_picture(SAMPLE_PHOTO).image.tobytes()
    written = io.BytesIO()
    written.write(content)
    with SAMPLE_PHOTO.open("rb") as file:
        for source in (content, bytearray(content), memoryview(content), written, file):
            assert read_picture(source).image.tobytes() == expected
        assert not file.closed
    with SAMPLE_PHOTO.open() as text, pytest.raises(MultiboxError, match='"rb"'):
        read_picture(text)
    with pytest.raises(MultiboxError, match="the upload: not a picture"):
        read_picture(b"hello", name="the upload")


def test_a_picture_that_memory_cannot_hold_is_named(monkeypatch):
    def refuse(*arguments):
        raise MemoryError

    path = picture("a.png")
    monkeypatch.setattr(Image.core, "new", refuse)
    with pytest.raises(MultiboxError, match=r"a\.png: too large for the memory"):
        read_picture(path)


def test_the_host_program_is_left_as_it_was_and_may_fork():
    Image.new("1", (10_000, 10_000)).save("large.png")
    program = """
import multiprocessing, sys, warnings
from pathlib import Path
import av, numpy as np
from PIL import Image

warnings.simplefilter("error", Image.DecompressionBombWarning)
before = list(warnings.filters), Image.MAX_IMAGE_PIXELS
from multibox.media.images import read_header, read_picture
from multibox.media.images.resize import resize

assert read_header(Path("large.png")).size == (10_000, 10_000)
pixels = np.asarray(read_picture(sys.argv[1]).image)
assert (warnings.filters, Image.MAX_IMAGE_PIXELS) == before
assert "HEIF" not in Image.OPEN and ".heic" not in Image.EXTENSION
expected = resize(pixels, (320, 320))
if "fork" in multiprocessing.get_all_start_methods():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(resize, (pixels, (320, 320))).get(60) == expected).all()
"""
    outcome = python("-c", program, Path(__file__).parent / "sample.heic")
    assert outcome.returncode == 0, outcome.stderr


OVERREAD = """
import ctypes, mmap, numpy as np
from multibox.media.images.resize import resize

size, page = 375 * 500 * 3, mmap.PAGESIZE
end = -(-size // page) * page
memory = np.frombuffer(mmap.mmap(-1, end + page), np.uint8)
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), page, 0) == 0
print(resize(memory[end - size : end].reshape(375, 500, 3), (320, 320)).shape)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
def test_resizing_reads_nothing_past_the_pictures_last_byte():
    assert python("-c", OVERREAD).stdout == "(320, 320, 3)\n"


RAMP = np.tile(np.arange(256), (64, 1))


def grey_of(values, **options):
    Image.fromarray(values).save("a.tif", **options)
    return np.asarray(read_picture("a.tif").image)[..., 0]


@pytest.mark.parametrize(("low", "high"), [(-13, 4), (15, 34), (0.1, 1.04), (0, 1), (280, 9000)])
def test_measurements_keep_their_contrast(low, high):
    assert np.array_equal(grey_of(np.float32(low + RAMP * (high - low) / 255)), RAMP)


@pytest.mark.parametrize(
    ("mark", "tag"), [(np.nan, "nan"), (np.inf, ""), (-9999, ""), (-3.4e38, ""), (0, "0")]
)
def test_pixels_with_no_data_are_black_and_do_not_count(mark, tag):
    values = np.float32(290 + RAMP / 16)
    values[:40] = mark
    shown = grey_of(values, tiffinfo={42113: tag} if tag else {})
    assert np.array_equal(shown[40:], RAMP[40:]) and not shown[:40].any()


@pytest.mark.parametrize("stuck", [0, 20_000, 65_535])
@pytest.mark.parametrize("channels", [1, 3])
def test_stuck_pixels_and_rows_do_not_count(stuck, channels):
    values = np.dstack([np.uint16(29_000 + 2 * RAMP)] * channels)
    values[0] = values[2:4, 7:9] = stuck
    shown = np.asarray(read_picture(png(values, channels - 1)).image)
    assert np.array_equal(shown[4:, :, 0], RAMP[4:])


def test_a_small_warm_object_is_not_taken_for_stuck_pixels():
    values = np.uint16(29_000 + RAMP // 64)
    values[9:12, 9:12], values[30:33, 9:12] = 29_510, 29_170
    assert grey_of(values)[[10, 31], 10].tolist() == [255, 85]


def tiff(values, photometric, extra=(), planar=1):
    """Written by hand, since Pillow writes only the layouts that it names."""
    height, width, bands = values.shape
    tags = ImageFileDirectory_v2(b"II*\0\0\0\0\0")
    tags.update({256: width, 257: height, 258: (8 * values.itemsize,) * bands, 262: photometric})
    tags.update({273: (0,), 277: bands, 279: (values.nbytes,), 284: planar})
    tags.update({338: extra} if extra else {})
    tags.save(file := io.BytesIO())
    return file.getvalue() + values.tobytes()


@pytest.mark.parametrize(
    ("dtype", "photometric", "bands", "extra"),
    [
        ("u1", 2, 4, ()),
        ("u1", 2, 4, (2,)),
        ("u1", 2, 5, ()),
        ("u1", 1, 3, (0, 0)),
        ("<u2", 1, 3, (0, 0)),
        ("<u2", 1, 4, (0, 0, 0)),
        ("<u2", 2, 4, ()),
    ],
)
def test_the_first_three_bands_of_a_tiff_are_its_colours(dtype, photometric, bands, extra):
    values = np.random.default_rng(0).integers(0, 256, (12, 16, bands))
    stored = (values * (1 if dtype == "u1" else 4095 / 255)).round().astype(dtype)
    assert np.array_equal(read_picture(tiff(stored, photometric, extra)).image, values[..., :3])


def test_real_transparency_in_a_tiff_is_white():
    values = np.zeros((8, 8, 4), np.uint8)
    values[4:, :, 3] = 255
    assert np.asarray(read_picture(tiff(values, 2, (2,))).image)[[0, 7], 0, 0].tolist() == [255, 0]


@pytest.mark.parametrize(("bands", "planar"), [(8, 1), (3, 2)])
def test_a_tiff_that_cannot_be_decoded_is_described(bands, planar):
    with pytest.raises(MultiboxError, match=f"{bands} bands of 16 bits"):
        read_picture(tiff(np.zeros((4, 4, bands), "<u2"), 1, (0,) * (bands - 1), planar))


@pytest.mark.parametrize(("kind", "remarks"), [(0, 1), (1, 0)], ids=["page", "overview"])
def test_further_pages_are_mentioned_but_overviews_are_not(kind, remarks):
    second = Image.new("RGB", (4, 4))
    second.encoderinfo = {"tiffinfo": {254: kind}}
    Image.new("RGB", (8, 8), "red").save("a.tif", save_all=True, append_images=[second])
    said = []
    assert read_picture("a.tif", report=said.append).image.getpixel((7, 7)) == (255, 0, 0)
    assert len(said) == remarks
