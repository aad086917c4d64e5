"""Draws boxes and their labels on pictures."""

from functools import lru_cache
from itertools import accumulate

from PIL import Image, ImageColor, ImageDraw

from multibox.core.boxes import Floats, Ints
from multibox.core.spec import Size
from multibox.media.drawing.canvas import Canvas
from multibox.media.drawing.fonts import font_runs
from multibox.media.drawing.labels import LabelPlacer

PALETTE = (
    "#ffb000", "#00c2ff", "#ff4f8b", "#a1e44d", "#b388ff", "#ff6d2e", "#00e0c6", "#e6ee3c",
    "#5b8cff", "#ff9ce6", "#c6c6ff", "#3ddc84", "#7fe3ff", "#d9a066", "#ff5252", "#ffd98e",
    "#ff00ff", "#00ff00", "#779977", "#ff22bb", "#ccffbb", "#889933", "#bb8899", "#00aa11",
    "#ff77ff", "#00ff77", "#2299aa", "#dd7766", "#aaff00", "#bbffee", "#33aa77", "#aa8811",
    "#eeff88", "#eebbaa", "#aa88cc", "#6699dd", "#ff99aa", "#55aa44", "#cc55ff", "#55dd11",
    "#ffccee", "#ff9955", "#aaaa00", "#aabb77", "#aaff99", "#77aa11", "#cc66cc", "#ffffcc",
    "#44aa99", "#66ffff", "#77aacc", "#669955", "#ccbb55", "#aa8866", "#cc77aa", "#88ff77",
    "#88ffcc", "#88cc99", "#ddff00", "#99cc66", "#ff44ee", "#eebbff", "#eedd55", "#00ffbb",
    "#aa9955", "#88cccc", "#bb66ee", "#cc7744", "#00cc55", "#aaaaff", "#aacc11", "#00ccdd",
    "#ff7755", "#ffffaa", "#ffaa88", "#00ff99", "#ddcc99", "#ee55cc", "#ee99ff", "#66cc44",
)  # fmt: skip
"""One for each of COCO's classes, and all light enough for black text.

Person and car are far apart in COCO's order (0 and 2) and in VOC's (14 and 6). Each colour after
the sixteenth is the one farthest in CIELAB from all before it.
"""


def class_colour(class_id: int) -> str:
    """Return a class's colour, as CSS writes it."""
    return PALETTE[class_id % len(PALETTE)]


def draw_boxes(
    canvas: Canvas,
    xyxy: Floats,
    class_id: Ints,
    names: list[str],
    confidence: Floats | None = None,
) -> None:
    """Draw boxes and their labels. Lines and letters grow with the picture.

    The last boxes have the first claim on room for a label. In a crowd a label loses its score,
    and then is left out, unless it is the first of its colour.
    """
    line, letters = pen_sizes(canvas.size)
    for box, index in zip(xyxy.tolist(), class_id.tolist(), strict=True):
        canvas.rectangle(box, class_colour(index), line)
    placer, named = LabelPlacer(xyxy, canvas.size, line), set()
    for row in reversed(range(len(names))):
        colour = class_colour(int(class_id[row]))
        for score in ("",) if confidence is None else (f" {confidence[row]:.2f}", ""):
            tag = tag_image(names[row], score, colour, letters)
            if corner := placer.place(row, tag.size, insist=colour not in named):
                canvas.paste(tag, corner)
                named.add(colour)
                break


def pen_sizes(size: Size) -> tuple[int, int]:
    """Return the width of lines and the height of letters for a picture of this size."""
    scale = (size[0] * size[1]) ** 0.5
    return max(round(scale / 280), 1), max(round(scale / 42), 10)


@lru_cache(maxsize=512)
def tag_image(name: str, score: str, colour: str, letters: int) -> Image.Image:
    """Render a label as black text on a colour. The image is cached, so do not change it."""
    runs, pad = font_runs(name[:60], letters) + font_runs(score, letters), max(letters // 5, 2)
    starts = list(accumulate((font.getlength(text) for text, font in runs), initial=pad))
    size = round(starts[-1]) + pad, letters + 2 * pad
    tag = Image.new("RGB", size, ImageColor.getrgb(colour))
    pen, baseline = ImageDraw.Draw(tag), pad + round(0.85 * letters)
    for (text, font), start in zip(runs, starts, strict=False):
        pen.text((start, baseline), text, "black", font, anchor="ls")
    return tag
