"""SSD, the Single Shot MultiBox Detector. Names load when first used, so the import is instant."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multibox.core.errors import MultiboxError as MultiboxError
    from multibox.core.manifest import Manifest as Manifest
    from multibox.core.spec import ModelSpec as ModelSpec
    from multibox.core.spec import NMSSpec as NMSSpec
    from multibox.core.spec import PriorSpec as PriorSpec
    from multibox.data.convert import save_dataset as save_dataset
    from multibox.data.dataset import Dataset as Dataset
    from multibox.data.load import load_dataset as load_dataset
    from multibox.detections import Detection as Detection
    from multibox.detections import Detections as Detections
    from multibox.inference.detector import Detector as Detector
    from multibox.model.designs import DESIGNS as DESIGNS
    from multibox.workflows.check import check as check
    from multibox.workflows.detect import detect as detect
    from multibox.workflows.evaluate import compare as compare
    from multibox.workflows.evaluate import evaluate as evaluate
    from multibox.workflows.explain import explain as explain
    from multibox.workflows.export import export as export
    from multibox.workflows.info import info as info
    from multibox.workflows.label import label as label
    from multibox.workflows.serve import serve as serve
    from multibox.workflows.track import track as track
    from multibox.workflows.train import train as train

# Both report usage unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_HOMES = {
    "DESIGNS": "model.designs",
    "Manifest": "core.manifest",
    "ModelSpec": "core.spec",
    "NMSSpec": "core.spec",
    "PriorSpec": "core.spec",
    "Dataset": "data.dataset",
    "Detection": "detections",
    "Detections": "detections",
    "Detector": "inference.detector",
    "MultiboxError": "core.errors",
    "compare": "workflows.evaluate",
    "label": "workflows.label",
    "load_dataset": "data.load",
    "save_dataset": "data.convert",
    **{
        name: f"workflows.{name}"
        for name in (
            "check",
            "detect",
            "evaluate",
            "explain",
            "export",
            "info",
            "serve",
            "track",
            "train",
        )
    },
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'multibox' has no attribute {name!r}")
    return getattr(import_module(f"multibox.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
