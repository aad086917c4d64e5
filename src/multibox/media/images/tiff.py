"""Reads the TIFF files of mapping and science software, whose bands are often mislabelled."""

from contextlib import suppress

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

_GREY, _RGB = 1, 2
_BAND, _ALPHA = 0, 2
_GDAL_NO_DATA = 42113
_OVERVIEW_OR_MASK = 0b101


class UnsupportedTiffError(Exception):
    """A sound TIFF whose samples cannot be decoded. The message describes them."""


class TiffFile(TiffImagePlugin.TiffImageFile):
    """Takes the first three of several bands for red, green and blue."""

    def _setup(self) -> None:
        tags = self.tag_v2
        bands, bits = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.BitsPerSample, (1,))[0]
        kind = tags.get(Tag.PhotometricInterpretation)
        if kind == _GREY and bands >= 3:
            tags[Tag.PhotometricInterpretation] = _RGB
            has_alpha = bands == 4 and tags.get(Tag.ExtraSamples, (_BAND,))[-1] == _ALPHA
            tags.pop(Tag.ExtraSamples, None)
            if bands > 3:
                tags[Tag.ExtraSamples] = (_ALPHA,) if has_alpha else (_BAND,) * (bands - 3)
        elif kind == _RGB and bands > 4 and Tag.ExtraSamples not in tags:
            tags[Tag.ExtraSamples] = (_BAND,) * (bands - 3)
        unsupported = UnsupportedTiffError(f"{bands} band{'s' if bands > 1 else ''} of {bits} bits")
        # Pillow opens these, but decodes them wrongly.
        is_planar = bands > 1 and tags.get(Tag.PlanarConfiguration) == 2
        is_swapped = tags.prefix == b"MM" and tags.get(Tag.Compression, 1) != 1
        is_unsigned = tags.get(Tag.SampleFormat, (1,))[0] == 1
        if bits > 8 and (is_planar or (is_swapped and not is_unsigned)):
            raise unsupported
        try:
            super()._setup()
        except (SyntaxError, IndexError):
            raise unsupported from None
        self.info.pop("no_data", None)
        with suppress(KeyError, ValueError, TypeError):
            self.info["no_data"] = float(tags[_GDAL_NO_DATA])

    @property
    def is_page(self) -> bool:
        """Whether the current frame is a page, and not a page's mask or smaller copy."""
        return not self.tag_v2.get(Tag.NewSubfileType, 0) & _OVERVIEW_OR_MASK


def without_fourth_band(image: Image.Image) -> Image.Image:
    """Drop near infrared that is marked as alpha. Real alpha, mostly clear or solid, stays."""
    if image.mode == "RGBA":
        counts = image.getchannel("A").histogram()
        if counts[0] + counts[255] < sum(counts) / 2:
            return image.convert("RGB")
    return image
