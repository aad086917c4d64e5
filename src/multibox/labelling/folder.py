"""A draft on disk, which later runs bring up to date without touching what a person has changed.

A hidden record holds a digest of every file that was written. A file with any other content is a
correction, and so is one that was added or deleted.
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import msgspec

from multibox.core.errors import MultiboxError
from multibox.core.files import DRAFT_RECORD, is_free, walk, write_atomically
from multibox.data.convert import copy_pictures, writer_for
from multibox.data.dataset import Dataset, Sample
from multibox.data.formats import FORMATS
from multibox.data.reading.labels import UNSURE
from multibox.labelling import DEFAULT_FORMAT
from multibox.labelling.answers import digest_of
from multibox.labelling.draft import PAGE
from multibox.labelling.judging import Verdict
from multibox.media.images import PICTURE_SUFFIXES

ABSENT = ""


class _Record(msgspec.Struct):
    """What has been written.

    Attributes:
        names: the name of each picture's copy, by the digest of its original.
        files: by relative path, the digests that are not a person's work. While an update lasts
            there are two, so that a killed run leaves nothing that looks like a correction.
    """

    format: str
    classes: list[str]
    names: dict[str, str] = {}
    files: dict[str, list[str]] = {}


class DraftFolder:
    """A new folder or an earlier draft. Pictures are known by the digests of their originals.

    Attributes:
        copies: the pictures that it has, and that nobody has altered, moved or deleted.
        corrected: the pictures whose own files a person has changed in any way.
    """

    def __init__(self, path: Path, format: str | None, classes: Sequence[str]) -> None:
        self.path, self._classes = path, list(classes)
        self._record = _read_record(path) or _Record(DEFAULT_FORMAT, self._classes)
        self.format = format or self._record.format
        self._writer = writer_for(self.format)
        self._unsure_folder = self._writer.proposals or UNSURE
        self._scan()

    def wants(self, digest: str, file: Path) -> bool:
        """Whether a photo is to be labelled: it is no copy of ours, nor one that was thrown out."""
        inside = file.resolve().is_relative_to(self.path.resolve())
        if inside and file.name in self._record.names.values():
            return False
        return digest in self.copies or digest not in self._record.names

    def update(self, verdicts: Mapping[str, Verdict]) -> dict[str, Verdict]:
        """Write the draft. Returns the verdicts that it now follows, with their copies' paths."""
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.path) as scratch:
            new = self._copy_new(verdicts, Path(scratch, "pictures"))
            self._scan()  # A person may have been correcting while the model ran.
            files = {key: file for key, file in (self.copies | new).items() if key in verdicts}
            places = {key: self._place(key, verdicts[key], file) for key, file in files.items()}
            plan = self._write_labels(verdicts, places, Path(scratch, "labels"))
            plan |= {places[key]: file for key, file in files.items()}
            self._record.names |= {key: file.name for key, file in new.items()}
            settled = files.keys() - self.corrected
            self._carry_out(plan, self._record.names.keys() - settled)
        return {
            key: replace(verdict, file=self.path / places[key], name=places[key])
            for key, verdict in verdicts.items()
            if key in settled
        }

    def _scan(self) -> None:
        """Find the corrections, and refuse a change that they could not survive."""
        record = self._record
        found = {file.relative_to(self.path).as_posix(): file for file in walk(self.path)}
        self._digests = {name: digest_of(file) for name, file in found.items() if name != PAGE}
        self._changed = {
            name
            for name in self._digests.keys() | record.files.keys()
            if self._digests.get(name, ABSENT) not in record.files.get(name, [ABSENT])
        }
        if self._changed and (record.format, record.classes) != (self.format, self._classes):
            raise MultiboxError(
                f"{self.path / min(self._changed)} was changed, so this draft must keep its format "
                f"({record.format}) and classes ({', '.join(record.classes)}).\n"
                "Name a new --out, or change the format with multibox convert."
            )
        self.corrected = set(self._owners(self._changed).values())
        intact = {found[name].name: found[name] for name in self._digests.keys() - self._changed}
        self.copies = {key: intact[name] for key, name in record.names.items() if name in intact}
        # A run that was killed may have named pictures that it never put in place.
        known = self.copies.keys() | self.corrected
        record.names = {key: name for key, name in record.names.items() if key in known}

    def _owners(self, names: set[str]) -> dict[str, str]:
        """For each file that is one picture or its own label file, that picture's digest."""
        by_stem = {PurePosixPath(name).stem: key for key, name in self._record.names.items()}
        suffixes = {*PICTURE_SUFFIXES, FORMATS[self._record.format].per_picture}
        paths = (path for path in map(PurePosixPath, names) if path.suffix.lower() in suffixes)
        return {str(path): by_stem[path.stem] for path in paths if path.stem in by_stem}

    def _copy_new(self, verdicts: Mapping[str, Verdict], folder: Path) -> dict[str, Path]:
        taken = (*self._record.names.values(), *self._changed)
        stems = {PurePosixPath(name).stem.casefold() for name in taken}
        new = [key for key in verdicts if key not in self._record.names]
        copies = copy_pictures([verdicts[key].sample() for key in new], folder, stems)
        return {key: copy.image for key, copy in zip(new, copies, strict=True)}

    def _place(self, key: str, verdict: Verdict, file: Path) -> str:
        """The relative path where a picture belongs. One with corrections stays where it is."""
        if key in self.corrected:
            return file.relative_to(self.path).as_posix()
        sure_folder = self._writer.pictures.format(split="train")
        return f"{self._unsure_folder if verdict.unsure else sure_folder}/{file.name}"

    def _write_labels(
        self, verdicts: Mapping[str, Verdict], places: Mapping[str, str], root: Path
    ) -> dict[str, Path]:
        """The label files of a whole new draft under `root`, by their relative paths."""
        splits: dict[str, list[Sample]] = {"train": [], UNSURE: []}
        root.mkdir()
        for key, place in sorted(places.items(), key=lambda item: item[1]):
            image, verdict = root / place, verdicts[key]
            image.parent.mkdir(parents=True, exist_ok=True)
            unsure = place.startswith(f"{UNSURE}/") if key in self.corrected else verdict.unsure
            sample = replace(verdict.sample(), image=image, name=image.name)
            splits[UNSURE if unsure else "train"].append(sample)
        if not self._writer.proposals:
            del splits[UNSURE]
        self._writer.write(Dataset(root, self.format, self._classes, splits), root)
        return {file.relative_to(root).as_posix(): file for file in walk(root)}

    def _carry_out(self, plan: Mapping[str, Path], frozen: set[str]) -> None:
        """Move each planned file to its relative path, but leave the `frozen` pictures' files."""
        record = self._record
        names = plan.keys() | record.files.keys()
        spared = {name for name, key in self._owners(names).items() if key in frozen}
        wanted = {name: ABSENT for name in record.files if name not in spared}
        for name, file in plan.items():
            if name not in spared:
                in_place = file == self.path / name
                wanted[name] = self._digests[name] if in_place else digest_of(file)
        for name in sorted(wanted.keys() & self._changed):
            if wanted.pop(name) not in record.files.get(name, ()):
                raise MultiboxError(
                    f"{self.path / name} was changed, and this run would have to replace it. Name "
                    "a new --out: the model's answers are cached, so that is quick."
                )
        steps = [name for name, new in wanted.items() if new != self._digests.get(name, ABSENT)]
        record.format, record.classes = self.format, self._classes
        record.files |= {name: [self._digests.get(name, ABSENT), wanted[name]] for name in steps}
        self._save_record()
        # Labels move before their pictures, and what is left over goes last.
        for name in sorted(steps, key=lambda name: (name not in plan, _is_picture(name))):
            self._put(plan.get(name), self.path / name)
        record.files |= {name: [digest] for name, digest in wanted.items()}
        record.files = {name: ours for name, ours in record.files.items() if ours != [ABSENT]}
        self._save_record()

    def _put(self, file: Path | None, target: Path) -> None:
        """Move a file to `target` or, with no file, delete `target`."""
        if file is None:
            target.unlink(missing_ok=True)
            with suppress(OSError):  # Only folders that are empty go.
                os.removedirs(target.parent)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)

    def _save_record(self) -> None:
        write_atomically(self.path / DRAFT_RECORD, msgspec.json.encode(self._record))


def _is_picture(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in PICTURE_SUFFIXES


def _read_record(path: Path) -> _Record | None:
    """That of an earlier draft. A folder that has been emptied starts afresh."""
    if is_free(path):
        return None
    try:
        return msgspec.json.decode((path / DRAFT_RECORD).read_bytes(), type=_Record)
    except (OSError, msgspec.DecodeError):
        raise MultiboxError(
            f"{path} already holds files, and is not a draft that label can go on with. "
            "Name a new folder with --out."
        ) from None
