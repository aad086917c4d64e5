"""What a user may ask of a training run, from the command line and from Python alike."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Literal, cast, get_args

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.spec import MAX_SIDE, MIN_SIDE, ModelSpec, Size
from multibox.model.designs import DEFAULT_MODEL
from multibox.training.objectives import OBJECTIVES

MAX_SEED = 2**63 - 1
Init = Literal["imagenet", "random"]
Callback = Callable[[dict[str, float]], object]
"""Takes a row of `metrics.csv` by the names of its columns, without those that are empty."""


@dataclass(frozen=True)
class TrainOptions:
    """The arguments of `train`, which describes them, checked and in one piece."""

    model: StrPath | ModelSpec = DEFAULT_MODEL
    _: KW_ONLY
    out: StrPath | None = None
    keep: Sequence[str] | str | None = None
    background: StrPath | None = None
    resume: bool = False
    epochs: float | None = None
    seconds: float | None = None
    stage: tuple[int, int] = (1, 1)
    size: int | Size | None = None
    batch: int | None = None
    rate: float | None = None
    backbone: str | None = None
    objective: str | None = None
    ratios: Sequence[float] | None = None
    match_iou: float | None = None
    negatives: float | None = None
    hard_negatives: bool = True
    init: Init | None = None
    paper: bool = False
    mirror: bool = True
    colour: bool = True
    zoom_out: bool = True
    patches: bool = True
    seed: int = 0
    device: str | None = None
    cache_gb: float | None = None

    def __post_init__(self) -> None:
        if self.epochs is not None and self.seconds is not None:
            raise MultiboxError("give --epochs or --time, not both")
        for name, value, limit in (
            ("epochs", self.epochs, 1e12),
            ("time", self.seconds, 1e12),
            ("rate", self.rate, 1e12),
            ("negatives", self.negatives, math.inf),
        ):
            if value is not None and not (_within(value, Real, 0, limit) and value):
                raise MultiboxError(f"--{name} must be a number above 0")
        if self.match_iou is not None and not _within(self.match_iou, Real, 1e-6, 1):
            raise MultiboxError("--match-iou must be a number above 0, and at most 1")
        if not _pair_within(self.stage, 1, 1000) or self.stage[0] > self.stage[1]:
            raise MultiboxError("--stage must be a stage's number and their count, such as 2/5")
        if self.batch is not None and not _within(self.batch, Integral, 1, math.inf):
            raise MultiboxError("--batch must be a whole number above 0")
        sides = self.size if isinstance(self.size, tuple | list) else (self.size, self.size)
        if self.size is not None and not _pair_within(sides, MIN_SIDE, MAX_SIDE):
            raise MultiboxError(f"each side of --size must be from {MIN_SIDE} to {MAX_SIDE}")
        if not _within(self.seed, Integral, 0, MAX_SEED):
            raise MultiboxError(f"--seed must be a whole number from 0 to {MAX_SEED}")
        if self.cache_gb is not None and not _within(self.cache_gb, Real, 0, 1e6):
            raise MultiboxError("--cache-gb must be a number from 0 to a million")
        _require_choice("objective", self.objective, OBJECTIVES)
        _require_choice("init", self.init, get_args(Init))
        if self.keep is not None and not self.kept_names:
            raise MultiboxError("--keep takes the names of classes, such as person,dog")
        if self.keep is not None and (self.init or self.backbone):
            raise MultiboxError(
                "--keep needs a trained detector to start from, so it goes with neither --init "
                "nor --backbone."
            )

    @property
    def kept_names(self) -> list[str]:
        """The classes of `keep` as a list."""
        names = self.keep.split(",") if isinstance(self.keep, str) else self.keep
        given = names if isinstance(names, Iterable) else ()
        return [text for name in given if (text := str(name).strip())]

    @property
    def input_size(self) -> Size | None:
        """The input size that was asked for, as width and height."""
        if self.size is None:
            return None
        width, height = self.size if isinstance(self.size, tuple | list) else (self.size, self.size)
        return int(width), int(height)


def _within(value: float | None, kind: type, least: float, most: float) -> bool:
    return isinstance(value, kind) and value is not None and least <= value <= most


def _pair_within(pair: object, low: int, high: int) -> bool:
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    return is_pair and all(_within(n, Integral, low, high) for n in cast(Size, pair))


def _require_choice(name: str, value: str | None, choices: Iterable[str]) -> None:
    if value is not None and value not in choices:
        raise MultiboxError(f"--{name} is {value!r}. Choose from: {', '.join(choices)}.")
