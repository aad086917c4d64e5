"""The table of export formats."""

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol

from multibox.core.boxes import Pixels

if TYPE_CHECKING:
    from multibox.model.files import Model

Content = bytes | dict[str, bytes]
"""One file, or the files of a folder by name."""


class Exporter(Protocol):
    """Turns a model on the CPU into a file or a folder that describes itself."""

    def __call__(
        self, model: "Model", *, raw: bool, half: bool, calibration: Iterable[Pixels] | None
    ) -> Content:
        """Export the model, or raise `MultiboxError` if the result does not agree with torch.

        Args:
            model: what to export.
            raw: leave NMS out, and take one picture as floats.
            half: store the filters as float16.
            calibration: pictures at the input size. With them, the model is quantised to int8.
                Each is read only when it is asked for.
        """


class Format(NamedTuple):
    """What is known of a format before torch is imported.

    Attributes:
        exporter: its `Exporter`, as `module:function`.
        extra: the extra that installs all that the exporter needs.
        has_int8: whether the exporter takes calibration pictures.
    """

    exporter: str
    extra: str
    has_int8: bool = False

    def load(self) -> Exporter:
        """Import the exporter."""
        module, _, function = self.exporter.partition(":")
        exporter: Exporter = getattr(import_module(module), function)
        return exporter


FORMATS = {
    "onnx": Format("multibox.exporters.onnx:to_onnx", "train", has_int8=True),
    "ncnn": Format("multibox.exporters.ncnn:to_ncnn", "ncnn"),
}
"""A format's name is also the suffix of its file or folder."""
