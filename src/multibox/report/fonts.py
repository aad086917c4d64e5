"""Finds a font that has the letters of a class name."""

from functools import cache

from PIL import ImageFont


@cache
def font_file(text: str) -> str:
    """matplotlib's DejaVu Sans or, where that lacks a letter, an installed font with all."""
    from matplotlib import font_manager, ft2font

    usual = font_manager.findfont("DejaVu Sans")
    installed = sorted(font_manager.findSystemFonts(), key=lambda f: ("sans" not in f.lower(), f))
    for file in (usual, *installed):
        try:
            font = ft2font.FT2Font(file)
        except (OSError, RuntimeError):
            continue
        if font.scalable and all(font.get_char_index(ord(letter)) for letter in text):
            return str(file)
    return str(usual)


@cache
def label_font(name: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font serves plain names, so that most runs never load matplotlib."""
    return (
        ImageFont.load_default(size)
        if name.isascii()
        else ImageFont.truetype(font_file(name), size)
    )
