"""A run on disk: its checkpoint, its models and its log."""

import csv
import io
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import astuple
from torch import Tensor

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath, free_path, is_free, numbered, safe_name, write_atomically
from multibox.core.locate import BEST
from multibox.core.manifest import FORMAT_VERSION, TrainingRecord
from multibox.core.spec import ModelSpec
from multibox.model.files import read_tensors, write_tensors
from multibox.training.recipe import Recipe


class LogRow(Struct):
    """A row of `metrics.csv`. The losses are means since the row before."""

    epoch: float
    seconds: float
    rate: float
    conf_loss: float
    loc_loss: float
    voc07_map: float | None = None
    voc_map: float | None = None


class RunState(Struct, kw_only=True):
    """All that a checkpoint holds besides tensors.

    Attributes:
        pictures: a digest of the training pictures' names, to tell that the data is the same.
        first_norm: the weights' length before training, to tell when they blow up.
        step: steps done.
        progress: from 0 to 1.
        seconds: time spent, over all sittings.
        validated_at: the step and progress of the last validation.
    """

    format_version: int = FORMAT_VERSION
    spec: ModelSpec
    recipe: Recipe
    record: TrainingRecord
    pictures: str
    first_norm: float = 0.0
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    validated_at: tuple[int, float] = (0, 0.0)
    log: list[LogRow] = field(default_factory=list)


@dataclass(frozen=True)
class RunFolder:
    """A run is finished once its checkpoint is gone."""

    path: Path

    @classmethod
    def choose(cls, out: StrPath | None, data_name: str, resume: bool) -> "RunFolder":
        """Never a folder that holds something else. By default, a new one under `runs`."""
        default = Path("runs", safe_name(data_name).replace(".", "_"))
        if out is None and resume:
            out = [default, *takewhile(lambda path: not is_free(path), numbered(default))][-1]
        run = cls(Path(out) if out is not None else free_path(default))
        if is_free(run.path) or (resume and (run.checkpoint.exists() or run.best.exists())):
            return run
        cure = "Add --resume to go on with it, or name" if run.checkpoint.exists() else "Name"
        raise MultiboxError(f"{run.path} already holds files. {cure} another folder with --out.")

    @property
    def checkpoint(self) -> Path:
        """Everything that `--resume` needs."""
        return self.path / "checkpoint.safetensors"

    @property
    def best(self) -> Path:
        """The model with the highest validation `voc_map`."""
        return self.path / BEST

    @property
    def last(self) -> Path:
        """The model at the latest validation."""
        return self.path / "last.safetensors"

    def save(self, tensors: dict[str, Tensor], state: RunState) -> None:
        """The checkpoint."""
        write_tensors(self.checkpoint, tensors, state)

    def load(self) -> tuple[dict[str, Tensor], RunState]:
        """The checkpoint."""
        return read_tensors(self.checkpoint, RunState)

    def write_log(self, rows: list[LogRow]) -> None:
        """`metrics.csv`, whole, so that a resumed run repeats no row."""
        text = io.StringIO()
        table = csv.writer(text)
        table.writerow(LogRow.__struct_fields__)
        table.writerows(["" if v is None else f"{v:.5g}" for v in astuple(row)] for row in rows)
        write_atomically(self.path / "metrics.csv", text.getvalue().encode())
