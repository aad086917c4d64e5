"""SSD, the Single Shot MultiBox Detector. Names load when first used, so the import is instant."""

import os
from importlib import import_module
from itertools import chain
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multibox.core.errors import MultiboxError as MultiboxError
    from multibox.core.manifest import Manifest as Manifest
    from multibox.core.spec import ModelSpec as ModelSpec
    from multibox.core.spec import NMSSpec as NMSSpec
    from multibox.core.spec import PriorSpec as PriorSpec
    from multibox.data.convert import save_dataset as save_dataset
    from multibox.data.dataset import Dataset as Dataset
    from multibox.data.dataset import Problem as Problem
    from multibox.data.dataset import Sample as Sample
    from multibox.data.load import load_dataset as load_dataset
    from multibox.detections import Detection as Detection
    from multibox.detections import Detections as Detections
    from multibox.inference.detector import Detector as Detector
    from multibox.inference.result import Result as Result
    from multibox.inference.tracking.totals import Counts as Counts
    from multibox.inference.tracking.totals import Event as Event
    from multibox.inference.tracking.totals import Totals as Totals
    from multibox.labelling.draft import Draft as Draft
    from multibox.metrics.comparison import Comparison as Comparison
    from multibox.metrics.operating_points import OperatingPoints as OperatingPoints
    from multibox.metrics.scores import ClassScores as ClassScores
    from multibox.metrics.scores import Scores as Scores
    from multibox.metrics.suspects import Suspect as Suspect
    from multibox.model.designs import DESIGNS as DESIGNS
    from multibox.reviewing.session import Review as Review
    from multibox.workflows.check import Checked as Checked
    from multibox.workflows.check import check as check
    from multibox.workflows.detect import Summary as Summary
    from multibox.workflows.detect import detect as detect
    from multibox.workflows.evaluate import compare as compare
    from multibox.workflows.evaluate import evaluate as evaluate
    from multibox.workflows.explain import explain as explain
    from multibox.workflows.export import Exported as Exported
    from multibox.workflows.export import export as export
    from multibox.workflows.info import info as info
    from multibox.workflows.label import label as label
    from multibox.workflows.pick import pick_places as pick_places
    from multibox.workflows.review import review as review
    from multibox.workflows.serve import serve as serve
    from multibox.workflows.track import TrackSummary as TrackSummary
    from multibox.workflows.track import track as track
    from multibox.workflows.train import train as train

# Both report usage unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_EXPORTS = {
    "core.errors": ["MultiboxError"],
    "core.manifest": ["Manifest"],
    "core.spec": ["ModelSpec", "NMSSpec", "PriorSpec"],
    "data.convert": ["save_dataset"],
    "data.dataset": ["Dataset", "Problem", "Sample"],
    "data.load": ["load_dataset"],
    "detections": ["Detection", "Detections"],
    "inference.detector": ["Detector"],
    "inference.result": ["Result"],
    "inference.tracking.totals": ["Counts", "Event", "Totals"],
    "labelling.draft": ["Draft"],
    "metrics.comparison": ["Comparison"],
    "metrics.operating_points": ["OperatingPoints"],
    "metrics.scores": ["ClassScores", "Scores"],
    "metrics.suspects": ["Suspect"],
    "model.designs": ["DESIGNS"],
    "reviewing.session": ["Review"],
    "workflows.check": ["Checked", "check"],
    "workflows.detect": ["Summary", "detect"],
    "workflows.evaluate": ["compare", "evaluate"],
    "workflows.explain": ["explain"],
    "workflows.export": ["Exported", "export"],
    "workflows.info": ["info"],
    "workflows.label": ["label"],
    "workflows.review": ["review"],
    "workflows.pick": ["pick_places"],
    "workflows.serve": ["serve"],
    "workflows.track": ["TrackSummary", "track"],
    "workflows.train": ["train"],
}
"""The public names, by module. The imports above repeat them for type checkers and editors."""
__all__ = sorted(chain.from_iterable(_EXPORTS.values()))


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"multibox.{module}"), name)
    raise AttributeError(f"module 'multibox' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
