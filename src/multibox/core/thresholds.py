"""Score thresholds: one for all classes, or one for each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Self

from multibox.core.class_names import require_class_ids
from multibox.core.errors import MultiboxError
from multibox.core.manifest import Manifest

Score = float | str | Mapping[str, float]
"""`0.4`, `{"cat": 0.2}`, or text as `--score` takes it: `0.4`, `cat=0.2,dog=0.5`, `0.4,cat=0.2`."""

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(?:,|\Z)"
_FOR_ALL, _FOR_CLASS = re.compile(_NUMBER), re.compile(f"(.+?)={_NUMBER}")


@dataclass(frozen=True)
class Thresholds:
    """A box must score above its class's entry in `by_class`, or else above `default`."""

    default: float
    by_class: dict[str, float] = field(default_factory=dict)

    @classmethod
    def stored_in(cls, manifest: Manifest) -> Self:
        """Return the thresholds that a model's manifest stores."""
        return cls(manifest.default_score, dict(manifest.class_thresholds))

    def changed(self, score: Score | None, classes: Sequence[str]) -> "Thresholds":
        """Apply a user's `score`. A number replaces all thresholds, and a class only its own."""
        default: float | None
        if score is None:
            return self
        if isinstance(score, str):
            default, named = _parse(score)
        elif isinstance(score, Mapping):
            default, named = None, list(score.items())
        else:
            default, named = score, []
        ids = require_class_ids([name for name, _ in named], classes, "the model")
        own = {classes[i]: _checked(value) for i, (_, value) in zip(ids, named, strict=True)}
        if len(own) < len(named):
            raise MultiboxError(f"--score {score}: give each class one threshold")
        if default is None:
            return Thresholds(self.default, self.by_class | own)
        return Thresholds(_checked(default), own)

    def of(self, classes: Sequence[str]) -> list[float]:
        """Return the threshold of each of these classes."""
        return [self.by_class.get(name, self.default) for name in classes]

    def __str__(self) -> str:
        own = {name: value for name, value in self.by_class.items() if value != self.default}
        return f"{self.default:g} ({score_option(own)})" if own else f"{self.default:g}"


def score_option(by_class: Mapping[str, float]) -> str:
    """Write thresholds as `--score` takes them."""
    return ",".join(f"{name}={value:g}" for name, value in by_class.items())


def _parse(text: str) -> tuple[float | None, list[tuple[str, float]]]:
    """Parse `--score`. An item ends at the comma after its number, so names may hold commas."""
    first = _FOR_ALL.match(text)
    place, named = first.end() if first else 0, []
    while item := _FOR_CLASS.match(text, place):
        place = item.end()
        named.append((item[1], float(item[2])))
    if not text or place < len(text):
        raise MultiboxError(f"--score {text}: write it as 0.4, or by class as cat=0.2,dog=0.5")
    return float(first[1]) if first else None, named


def _checked(score: object) -> float:
    if not (isinstance(score, Real) and 0 <= float(score) <= 1):
        raise MultiboxError(f"the score must be from 0 to 1, not {score}")
    return float(score)
