"""What a run of `label` made."""

from dataclasses import dataclass
from pathlib import Path

from multibox.core.errors import MultiboxError
from multibox.core.thresholds import Thresholds
from multibox.labelling.proposals import ClassCounts, Proposal


@dataclass(frozen=True, eq=False)
class Draft:
    """A model-labelled data set. It can be passed to `train` as a path.

    Attributes:
        folder: where it is.
        format: the name of its label format.
        model: the labeller.
        thresholds: the scores that labels are over.
        classes: the number of `labels` and `doubts` of each class, by its name.
        pictures: the model's proposal for each picture that nobody has corrected.
        corrected: how many other pictures a person has confirmed, corrected or deleted.
        failures: the photos and folders that could not be read.
    """

    folder: Path
    format: str
    model: str
    thresholds: Thresholds
    classes: dict[str, ClassCounts]
    pictures: list[Proposal]
    corrected: int
    failures: list[MultiboxError]

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def labelled(self) -> list[Proposal]:
        """The pictures that are trained on with their boxes."""
        return [one for one in self.pictures if len(one.labels) and not one.unsure]

    @property
    def empty(self) -> list[Proposal]:
        """The pictures that are trained on as background."""
        return [one for one in self.pictures if not len(one.labels) and not one.unsure]

    @property
    def unsure(self) -> list[Proposal]:
        """The pictures that are not trained on until a person confirms them."""
        return [one for one in self.pictures if one.unsure]
