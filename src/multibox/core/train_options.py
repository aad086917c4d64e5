"""What a user may ask of a training run."""

from dataclasses import dataclass
from typing import Literal

from multibox.core.catalog import DEFAULT_MODEL
from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.spec import MAX_SIDE, MIN_SIDE, Size

CACHE_GB = 1.0
Objective = Literal["multibox", "aligned"]
Init = Literal["imagenet", "random"]


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The arguments of `multibox.train`, which documents them. `None` means: choose for me."""

    model: StrPath = DEFAULT_MODEL
    epochs: float | None = None
    seconds: float | None = None
    size: Size | None = None
    batch: int | None = None
    rate: float | None = None
    backbone: str | None = None
    objective: Objective | None = None
    init: Init | None = None
    paper: bool = False
    mirror: bool = True
    colour: bool = True
    zoom_out: bool = True
    patches: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        if self.epochs is not None and self.seconds is not None:
            raise MultiboxError("give --epochs or --time, not both")
        amounts = {
            "epochs": self.epochs,
            "time": self.seconds,
            "batch": self.batch,
            "rate": self.rate,
        }
        for name, value in amounts.items():
            if value is not None and not 0 < value < float("inf"):
                raise MultiboxError(f"--{name} must be above 0")
        if self.size and not all(MIN_SIDE <= side <= MAX_SIDE for side in self.size):
            raise MultiboxError(f"each side of --size must be from {MIN_SIDE} to {MAX_SIDE}")
        if self.seed < 0:
            raise MultiboxError("--seed must be 0 or more")
