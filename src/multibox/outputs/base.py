"""The interface of every output."""

from dataclasses import dataclass
from pathlib import Path

from multibox.inference.result import Result
from multibox.outputs.folder import OutputFolder


@dataclass(frozen=True)
class Job:
    """What a sink may need to know of its run.

    Attributes:
        folder: where files go.
        classes: the names of the classes that the detector reports, by their ids.
        label_format: the format to save labels in.
        blur: whether objects are hidden, so that no original may be copied.
        every: the seconds in an interval of counts.
    """

    folder: OutputFolder
    classes: dict[int, str]
    label_format: str = "coco"
    blur: bool = False
    every: float = 60


class Sink:
    """Takes a run's results in order, on one thread. Those of live sources take turns.

    An exception costs only this sink's output for that source, unless it is an `OutputError`.
    For a live source it costs a minute of that output.

    Attributes:
        paints: whether it changes `result.image`, which sinks share. If so, it comes last.
        is_small: whether it writes so little that it goes on when the disk is nearly full.
    """

    paints = False
    is_small = False

    def __init__(self, job: Job) -> None:
        self.job = job

    def add(self, result: Result) -> None:
        """Write one picture's or frame's result."""
        raise NotImplementedError

    def end_source(self, last: Result) -> None:
        """The picture or video that this result came from has no more."""

    def close(self) -> None:
        """The run is over, or it was interrupted."""


def picture_name(result: Result) -> Path:
    """A relative path for the picture, or for the frame as a picture of its own."""
    name = result.source.name
    return name.with_name(f"{name.stem}_{result.frame.number:06}.jpg") if result.frame else name
