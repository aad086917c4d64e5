"""What a checkpoint holds besides the learner's tensors."""

from typing import Any

from msgspec import Struct, field

from multibox.core.manifest import FORMAT_VERSION, Manifest, TrainingRecord, upgrade_record
from multibox.core.spec import ModelSpec
from multibox.training.history import LogRow
from multibox.training.recipe import Recipe


class RunState(Struct, kw_only=True):
    """Where a run stands.

    Attributes:
        spec: the branch that learns.
        pictures: a digest of the training pictures' names.
        kept: the frozen branches that are saved beside it.
        background: the folder of pictures without objects.
        first_norm: the weights' length before training, to tell when they blow up.
        first_loss: the loss of the first step, for the same purpose.
        cached_views: how many training views a timed run had time to compute features for.
        step: steps done.
        progress: from 0 to 1.
        seconds: time spent, over all sittings.
        validated_at: the step and progress of the last validation.
        best_score: the validation `voc_map` of the best model so far.
    """

    format_version: int = FORMAT_VERSION
    spec: ModelSpec
    recipe: Recipe
    record: TrainingRecord
    pictures: str
    kept: tuple[Manifest, ...] = ()
    background: str | None = None
    first_norm: float = 0.0
    first_loss: float | None = None
    cached_views: int = 0
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    validated_at: tuple[int, float] = (0, 0.0)
    best_score: float = 0.0
    log: list[LogRow] = field(default_factory=list)

    @staticmethod
    def upgrade(content: dict[str, Any]) -> None:
        """In format 1 the model's type implied part of the recipe, and the loss had two terms."""
        spec, recipe = content["spec"], content["recipe"]
        upgrade_record(content["record"])
        recipe["objective"] = "multibox" if spec["scores"] == "softmax" else "aligned"
        if spec["features"]["type"] == "vgg":
            recipe |= {"muon_layers": ["loc", "conf"], "cpu_bfloat16": True}
        for row in content["log"]:
            row["losses"] = {"conf": row.pop("conf_loss"), "loc": row.pop("loc_loss")}
        content["best_score"] = max((row["voc_map"] or 0 for row in content["log"]), default=0)
