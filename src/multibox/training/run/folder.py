"""A run's folder: its files, its lock, and its note of where the data came from."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath, is_free, numbered, parse_json, safe_name, write_atomically
from multibox.data.dataset import Dataset
from multibox.data.join import join_datasets
from multibox.data.load import load_dataset
from multibox.data.reading.text import read_text
from multibox.model.weights.locate import BEST


@dataclass(frozen=True)
class RunFolder:
    """The paths of a run's files. A run is finished once its checkpoint is gone."""

    path: Path

    @property
    def checkpoint(self) -> Path:
        """The file with everything that `--resume` needs."""
        return self.path / "checkpoint.safetensors"

    @property
    def best(self) -> Path:
        """The latest model whose validation `voc_map` is within chance of the highest."""
        return self.path / BEST

    @property
    def last(self) -> Path:
        """The model at the latest validation."""
        return self.path / "last.safetensors"

    @property
    def features(self) -> Path:
        """The cache of a frozen backbone's features, while the run is unfinished."""
        return self.path / "features"

    @property
    def metrics(self) -> Path:
        """The log of losses and scores."""
        return self.path / "metrics.csv"


@contextmanager
def claim_run_folder(out: StrPath | None, data_name: str, resume: bool) -> Iterator[RunFolder]:
    """A folder that no other process trains in, and that holds nothing but the run to resume.

    The default is the first free one under `runs`, or the latest there when resuming. The system
    releases the lock however the process ends. A folder that stays empty is removed again.
    """
    default = Path("runs", safe_name(data_name).replace(".", "_"))
    if out is None and resume:
        out = [default, *takewhile(lambda path: not is_free(path), numbered(default))][-1]
    for path in numbered(default) if out is None else [Path(out)]:
        run = RunFolder(path)
        if not (is_free(path) or run.checkpoint.exists() or (resume and run.best.exists())):
            continue
        with _locked(path) as ours:
            if ours and (resume or is_free(path)):
                yield run
                return
        if out is not None and not ours:
            raise MultiboxError(f"{path} is in use by a run that is still going. Wait, or stop it.")
    cure = "Add --resume to go on with it, or name" if run.checkpoint.exists() else "Name"
    raise MultiboxError(f"{run.path} already holds files. {cure} another folder with --out.")


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Lock the folder, and yield whether this process got it."""
    made = list(takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        yield False
        return
    except OSError as error:
        raise MultiboxError(f"{folder}: cannot write there ({error.strerror})") from error
    try:
        yield True
    finally:
        with suppress(OSError):
            if not RunFolder(folder).checkpoint.exists():
                Path(lock.lock_file).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


FILE_NAME = "data.json"


class DataSource(msgspec.Struct):
    """The arguments of `load_dataset` for one data set."""

    data: str
    images: str | None
    format: str


class RunData(DataSource):
    """The first data set, the names of the validation pictures, and any further data sets."""

    validation: list[str]
    others: list[DataSource] = []


def record_run_data(dataset: Dataset, run: Path) -> None:
    """Note in the run folder where the data lies, and which pictures are its validation split."""
    first, *others = (
        DataSource(str(p.source.resolve()), str(p.images.resolve()) if p.images else None, p.format)
        for p in dataset.parts or (dataset,)
    )
    names = [sample.name for sample in dataset.splits["val"]]
    stored = RunData(first.data, first.images, first.format, names, others)
    write_atomically(run / FILE_NAME, json.dumps(msgspec.to_builtins(stored), indent=1).encode())


def load_run_data(run: Path) -> Dataset | None:
    """The data that a run was trained on, if `run` is a run folder."""
    if (stored := _read(run)) is None:
        return None
    sources = (stored, *stored.others)
    return join_datasets([load_dataset(s.data, s.images, format=s.format) for s in sources])


def validation_names(run: Path) -> set[str] | None:
    """The names of the pictures that validate a run, once it has recorded them."""
    stored = _read(run)
    return set(stored.validation) if stored else None


def _read(run: Path) -> RunData | None:
    file = run / FILE_NAME
    if not file.is_file():
        return None
    try:
        return msgspec.convert(parse_json(read_text(file), file), RunData)
    except msgspec.ValidationError as error:
        raise MultiboxError(f"{file}: damaged ({error})") from error
