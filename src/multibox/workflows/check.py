"""`check`: what is in a data set, and what is wrong with it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multibox.core.class_names import missing_classes
from multibox.core.files import StrPath
from multibox.core.manifest import Manifest
from multibox.core.progress import log
from multibox.core.spec import Size, checked_size
from multibox.data.check import Check, check_dataset
from multibox.data.dataset import Dataset
from multibox.data.load import Data, as_dataset
from multibox.data.reading.inventory import UNREADABLE_FOLDER
from multibox.metrics.suspects import Suspect
from multibox.model.designs import DEFAULT_MODEL, DESIGNS
from multibox.model.weights.locate import is_untrained_name
from multibox.workflows.info import info

if TYPE_CHECKING:
    from multibox.inference.detector import Detector

PAGE, SUSPECTS = "check.html", "suspects.csv"


@dataclass(frozen=True)
class Checked(Check):
    """The outcome of `check`.

    Attributes:
        suspects: the labels that the model disagrees with, worst first, or `None` if no model ran.
    """

    suspects: list[Suspect] | None = None

    def to_json(self) -> dict[str, Any]:
        """Return what `multibox check --json` prints."""
        if self.suspects is None:
            return super().to_json()
        return super().to_json() | {"suspects": [each.to_json() for each in self.suspects]}


def check(
    data: Data,
    model: "Detector | StrPath | None" = None,
    *,
    size: int | Size | None = None,
    out: StrPath | None = None,
    images: StrPath | None = None,
    format: str | None = None,
) -> Checked:
    """Decode every picture, and report problems, leaks, small objects and suspect labels.

    Labels that cannot be read are listed among the problems, and make one of the `blockers`.

    Args:
        data: a data set, its folder or label file, or a list of these to join by class name.
        model: whose input size and default boxes to compare with. If it has weights, it also
            looks for wrong labels. Without it, the sizes are those of the default design.
        size: another input size to measure objects at, as a side or as a width and a height.
        out: a folder for the page `check.html`, and for `suspects.csv`.
        images: a folder of pictures that lie elsewhere.
        format: a name such as `voc`, `coco` or `yolo`, where a folder has several formats.
    """
    size = None if size is None else checked_size(size)
    if out and Path(out).is_dir():  # If this check stops, no earlier one may pass for its result.
        for name in (PAGE, SUSPECTS):
            Path(out, name).unlink(missing_ok=True)
    dataset = as_dataset(data, images, format=format, keep_errors=True)
    warnings: list[str] = []
    if model is None or (isinstance(model, str) and is_untrained_name(model)):
        spec, detector = DESIGNS[model or DEFAULT_MODEL], None
    else:
        manifest, detector = _opened(model, warnings)
        spec = manifest.spec
    spec = spec.replace(size=size or spec.size)
    facts = check_dataset(dataset, spec.size)
    suspects = _suspects(dataset, facts.dataset, detector, warnings) if detector else None
    for warning in warnings:
        log.warning("%s", warning)
    unlisted = [str(problem) for problem in dataset.problems if problem.kind == UNREADABLE_FOLDER]
    outcome = Checked(facts.dataset, facts.size, [*facts.blockers, *unlisted], suspects)
    if out:
        from multibox.report.dataset import write_dataset_page

        write_dataset_page(Path(out, PAGE), outcome, spec, suspects, warnings)
        log.info("Page: %s", Path(out, PAGE))
    if out and suspects is not None:
        from multibox.workflows.suspects import write_suspects

        write_suspects(Path(out, SUSPECTS), suspects)
        log.info("Suspects: %s", Path(out, SUSPECTS))
    return outcome


def _opened(model: "Detector | StrPath", warnings: list[str]) -> tuple[Manifest, "Detector | None"]:
    from multibox.inference.detector import Detector

    if isinstance(model, Detector):
        return model.manifest, model
    if (manifest := info(model)).raw:
        warnings.append(f"{model}: a raw graph has no NMS, so it cannot look for wrong labels")
    return manifest, None if manifest.raw else Detector(model)


def _suspects(
    loaded: Dataset, usable: Dataset, detector: "Detector", warnings: list[str]
) -> list[Suspect] | None:
    """Find suspects among the usable pictures, under the splits that their files give them."""
    from multibox.workflows.suspects import find_suspects

    if unknown := missing_classes(loaded.classes, detector.classes):
        warnings.append(
            f"{detector.name} cannot check the labels of classes that it does not know: "
            f"{', '.join(unknown)}. A model that is trained on this data can."
        )
    readable = {sample.image for sample in usable.samples if sample.image.exists()}
    if len(unknown) == len(loaded.classes) or not readable:
        return None
    splits = {
        split: [sample for sample in samples if sample.image in readable]
        for split, samples in loaded.splits.items()
    }
    return find_suspects(replace(loaded, splits=splits), detector)
