"""Finds fonts that have the letters of a class name."""

from functools import cache
from itertools import groupby

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def font_runs(text: str, size: int) -> list[tuple[str, Font]]:
    """Split the text into pieces, each with a font that has its letters.

    Pillow's own font serves plain text, so that most runs never load matplotlib. Other text stays
    whole where one font has all of it, which keeps its letters joined and in order. Some fonts
    have a single script and no digits, so failing that, each letter gets the first that has it.
    """
    file = None if text.isascii() else _font_file(text)
    if file or text.isascii():
        return [(text, _font(file, size))]
    pieces = groupby(text, lambda letter: None if letter.isascii() else _font_file(letter))
    return [("".join(letters), _font(file, size)) for file, letters in pieces]


@cache
def _font(file: str | None, size: int) -> Font:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)


@cache
def _font_file(text: str) -> str | None:
    """Find a font with all these letters: matplotlib's DejaVu Sans, or else an installed one."""
    from matplotlib import ft2font

    for file in _font_files():
        try:
            font = ft2font.FT2Font(file)
        except (OSError, RuntimeError):
            continue
        if font.scalable and all(font.get_char_index(ord(letter)) for letter in text):
            return file
    return None


@cache
def _font_files() -> list[str]:
    from matplotlib import font_manager

    installed = sorted(font_manager.findSystemFonts(), key=lambda f: ("sans" not in f.lower(), f))
    return [str(font_manager.findfont("DejaVu Sans")), *installed]
