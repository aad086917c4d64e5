"""Arguments that several commands share, and the parser of sizes."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multibox.backends import BACKENDS
from multibox.core.errors import MultiboxError
from multibox.core.spec import Size
from multibox.model.weights.locate import NAMES

MODEL_HELP = f"A run folder, a model file, or a name: {', '.join(NAMES)}."

Data = Annotated[Path, Argument(help="A folder or a label file. Its format is recognised.")]
SeveralData = Annotated[
    list[Path], Argument(help="Folders or label files, in any formats. Classes are joined by name.")
]
Images = Annotated[
    Path | None, Option(metavar="DIR", help="A folder of pictures that lie elsewhere.")
]
LabelFormatOption = Annotated[
    str | None,
    Option(
        help="The label format to read, where DATA holds several: voc, coco, yolo, labelme, cvat, "
        "csv, camtrap, retinanet, kitti, via, label-studio, createml or hugging-face."
    ),
]
Model = Annotated[str, Option("--model", "-m", help=MODEL_HELP)]
ModelArgument = Annotated[str, Argument(help=MODEL_HELP)]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Blur = Annotated[bool, Option("--blur", help="Hide the objects in everything that is saved.")]
Classes = Annotated[str | None, Option(help="Keep only these, as cat,dog.")]
Threads = Annotated[int | None, Option(help="CPU threads. Default: one per core.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1... The default is a GPU if any.")]
Runtime = Annotated[str | None, Option(help=f"{', '.join(BACKENDS)}. Default: the fastest.")]
InputSize = Annotated[str | None, Option(help="The input size: 320, or 480x288 (width first).")]
RunSize = Annotated[
    str | None,
    Option(help="Input size, as 640 or 640x384. A larger one finds smaller objects."),
]


def parse_size(text: str | None) -> Size | None:
    """Parse a size such as `320` or `480x288`."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", text.strip())):
        raise MultiboxError(f"--size {text}: write it as 320 or 480x288")
    return int(match[1]), int(match[2] or match[1])
