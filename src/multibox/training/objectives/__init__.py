"""The table of training objectives. It needs no torch, so that options can be checked at once."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from multibox.core.spec import ModelSpec, Scores, Size

if TYPE_CHECKING:
    from torch import Tensor

    from multibox.model.network import Predictions
    from multibox.training.batches.targets import Targets
    from multibox.training.objectives.base import Loss
    from multibox.training.recipes import Recipe

LossFunction = Callable[["Predictions", "Tensor", "Targets", Size], "Loss"]
"""Takes the network's output, the `[boxes, 8]` priors, the objects and the input size."""


class Objective(NamedTuple):
    """One way to train.

    Attributes:
        module: the module of this package whose function `loss` is a `LossFunction`.
        scores: the type of score that it trains.
        single_box_becomes: the default boxes that it needs in a cell which has only one.
        settings: the fields of the recipe that its `loss` takes as keyword arguments.
    """

    module: str
    scores: Scores
    single_box_becomes: int = 1
    settings: tuple[str, ...] = ()

    def load(self, recipe: "Recipe | None" = None) -> LossFunction:
        """The loss function, with the recipe's settings or else its defaults."""
        settings = {name: getattr(recipe, name) for name in self.settings} if recipe else {}
        return partial(import_module(f"{__name__}.{self.module}").loss, **settings)

    def suited(self, spec: ModelSpec) -> ModelSpec:
        """The model, changed as little as this objective needs."""
        boxes = tuple(self.single_box_becomes if n == 1 else n for n in spec.priors.boxes_per_cell)
        return replace(spec, scores=self.scores, priors=replace(spec.priors, boxes_per_cell=boxes))


MULTIBOX_SETTINGS = ("match_iou", "negatives", "hard_negatives")
OBJECTIVES = {
    "multibox": Objective("multibox", "softmax", single_box_becomes=6, settings=MULTIBOX_SETTINGS),
    "aligned": Objective("task_aligned", "sigmoid"),
}


def usual_objective(spec: ModelSpec) -> str:
    """The first in the table that trains this model's type of score."""
    return next(name for name, objective in OBJECTIVES.items() if objective.scores == spec.scores)
