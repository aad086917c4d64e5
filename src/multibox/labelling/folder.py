"""A draft on disk, which later runs bring up to date without touching what a person has changed.

Its record holds a digest of every file that was written. A file with any other content is a
correction, and so is one that was added or deleted.
"""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from multibox.core.class_names import class_key
from multibox.core.errors import MultiboxError
from multibox.core.files import walk
from multibox.data.convert import copy_pictures, writer_for
from multibox.data.dataset import Dataset, Sample
from multibox.data.formats import FORMATS
from multibox.data.provenance import save_provenance
from multibox.data.reading.labels import UNSURE
from multibox.labelling.label_file import LabelFile
from multibox.labelling.proposals import Proposal
from multibox.labelling.record import (
    Identity,
    Photo,
    addresser,
    digest_of,
    read_record,
    stem_of,
    upgrade,
)
from multibox.labelling.summaries import read_summaries
from multibox.media.images import PICTURE_SUFFIXES

ABSENT = ""
SCRATCH = ".partial-"
REGION_FORMATS = ("labelme", "coco", "csv")
"""These can mark a region that training leaves out. In others, a doubt makes its picture unsure."""


class DraftFolder:
    """A new folder or an earlier draft. Pictures are known by their keys in its record.

    Args:
        path: where it is, or is to be.
        format: the format to write. The default is its own.
        classes: those that the user has named, if any.
        default_classes: those that a new draft has otherwise.

    Attributes:
        copies: the pictures that it has, and that nobody has altered, moved or deleted.
        corrected: the pictures whose own files a person has changed in any way.
    """

    def __init__(
        self, path: Path, format: str | None, classes: Sequence[str], default_classes: Sequence[str]
    ) -> None:
        self.path, self._record = path, read_record(path)
        self.format = format or self._record.format
        self._writer = writer_for(self.format)
        self._unsure_folder = self._writer.proposals or UNSURE
        self._address = addresser(path)
        self._met: dict[str, Identity] = {}
        upgrade(self._record, path)
        self.classes = list(classes or self._record.classes or default_classes)
        same = set(map(class_key, self.classes)) == set(map(class_key, self._record.classes))
        if same and self.format == "labelme":
            self.classes = self._record.classes  # Its files have names, and no order of classes.
        self._scan()

    def with_waiting(self, photos: Sequence[Photo]) -> list[Photo]:
        """Put the photos that `review` has listed first, and leave out the draft's own copies."""
        waiting = self._record.waiting(self.path).items()
        first = {
            self._address(file): Photo(file, Path(stem + file.suffix)) for stem, file in waiting
        }
        copies = set(self._record.names.values())
        addresses = ((self._address(photo.file), photo) for photo in photos)
        rest = [
            photo
            for address, photo in addresses
            if address not in first and (address.startswith("../") or photo.file.name not in copies)
        ]
        return [*first.values(), *rest]

    def identify(self, file: Path) -> Identity:
        """Find out which picture a photo is. Threads may call this at once."""
        return self._record.identify(file)

    def admit(self, file: Path, identity: Identity) -> str:
        """Note a photo, and return its key. Photos with the same pixels share one."""
        if identity.key not in self._record.names:
            identity = identity._replace(key=self._record.pixels.get(identity.pixels, identity.key))
        self._record.remember(identity)
        self._met[self._address(file)] = identity
        return identity.key

    def wants(self, key: str) -> bool:
        """Tell whether a picture is to be labelled. One that was thrown out is not."""
        return key in self.copies or key not in self._record.names

    def update(
        self, proposals: Mapping[str, Proposal], labeller: str, failures: Sequence[MultiboxError]
    ) -> dict[str, Proposal]:
        """Write the draft. Returns the proposals that it now follows, with their copies' paths."""
        if self.format not in REGION_FORMATS:
            doubtful = {k: replace(p, unsure=True) for k, p in proposals.items() if len(p.doubts)}
            proposals = {**proposals, **doubtful}
        self.path.mkdir(parents=True, exist_ok=True)
        for left_by_killed_run in self.path.glob(f"{SCRATCH}*/"):
            shutil.rmtree(left_by_killed_run, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=self.path) as scratch:
            new = self._copy_new(proposals, Path(scratch, "pictures"))
            # A person may have been correcting while the model ran.
            self._record = record = read_record(self.path)
            self._scan()
            new = {key: file for key, file in new.items() if key not in record.names}
            files = {key: file for key, file in (self.copies | new).items() if key in proposals}
            places = {key: self._place(key, proposals[key], file) for key, file in files.items()}
            plan = self._write_labels(proposals, places, labeller, Path(scratch, "labels"))
            plan |= {places[key]: file for key, file in files.items()}
            record.names |= {key: file.name for key, file in new.items()}
            self._note_photos(failures)
            settled = files.keys() - self.corrected
            self._carry_out(plan, record.names.keys() - settled)
        written = {
            key: replace(proposal, file=self.path / places[key], name=places[key])
            for key, proposal in proposals.items()
            if key in settled
        }
        if self.format == "labelme":  # This fills their cache, so that `review` opens at once.
            read_summaries(self.path, (str(p.file.with_suffix(".json")) for p in written.values()))
        unmarked = [] if self.format == "labelme" else written.values()
        save_provenance(
            (one.sample() for one in unmarked if not one.unsure), self.classes, self.path
        )
        return written

    def _note_photos(self, failures: Sequence[MultiboxError]) -> None:
        record = self._record
        record.failures = [str(each).encode(errors="replace").decode() for each in failures]
        for address, identity in self._met.items():
            if identity.key in record.names:
                record.remember(identity)
                record.originals[address] = stem_of(record.names[identity.key])

    def _scan(self) -> None:
        """Find the corrections, and refuse a change that they could not survive."""
        record = self._record
        found = {file.relative_to(self.path).as_posix(): file for file in walk(self.path)}
        self._digests = {name: digest_of(file) for name, file in found.items()}
        self._changed = {
            name
            for name in self._digests.keys() | record.files.keys()
            if self._digests.get(name, ABSENT) not in record.files.get(name, [ABSENT])
        }
        if self._changed and (record.format, record.classes) != (self.format, self.classes):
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

    def _copy_new(self, proposals: Mapping[str, Proposal], folder: Path) -> dict[str, Path]:
        stems = {
            stem_of(name).casefold() for name in (*self._record.names.values(), *self._changed)
        }
        new = [key for key in proposals if key not in self._record.names]
        copies = copy_pictures([proposals[key].sample() for key in new], folder, stems)
        return {key: copy.image for key, copy in zip(new, copies, strict=True)}

    def _place(self, key: str, proposal: Proposal, file: Path) -> str:
        """The relative path where a picture belongs. One with corrections stays where it is."""
        if key in self.corrected:
            return file.relative_to(self.path).as_posix()
        sure_folder = self._writer.pictures.format(split="train")
        return f"{self._unsure_folder if proposal.unsure else sure_folder}/{file.name}"

    def _write_labels(
        self,
        proposals: Mapping[str, Proposal],
        places: Mapping[str, str],
        labeller: str,
        root: Path,
    ) -> dict[str, Path]:
        """The label files of a whole new draft under `root`, by their relative paths."""
        splits: dict[str, list[Sample]] = {"train": [], UNSURE: []}
        root.mkdir()
        for key, place in sorted(places.items(), key=lambda item: item[1]):
            image, proposal = root / place, proposals[key]
            image.parent.mkdir(parents=True, exist_ok=True)
            unsure = place.startswith(f"{UNSURE}/") if key in self.corrected else proposal.unsure
            if self.format == "labelme":
                # The name alone, since drafts get passed around.
                labels = LabelFile.new(image.name, proposal.size, Path(labeller).name)
                labels = labels.with_boxes(proposal.boxes(), "unsure" if unsure else "model")
                image.with_suffix(".json").write_bytes(labels.encoded())
            else:
                sample = replace(proposal.sample(), image=image, name=image.name)
                splits[UNSURE if unsure else "train"].append(sample)
        if not self._writer.proposals:
            del splits[UNSURE]
        self._writer.write(Dataset(root, self.format, self.classes, splits), root)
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
        record.format, record.classes = self.format, self.classes
        record.files |= {name: [self._digests.get(name, ABSENT), wanted[name]] for name in steps}
        record.save(self.path)
        # Labels move before their pictures, and what is left over goes last.
        for name in sorted(steps, key=lambda name: (name not in plan, _is_picture(name))):
            target = self.path / name
            if (digest_of(target) if target.exists() else ABSENT) not in record.files[name]:
                raise MultiboxError(f"{target} was changed just now. Run the command again.")
            self._put(plan.get(name), target)
        record.files |= {name: [digest] for name, digest in wanted.items()}
        record.files = {name: ours for name, ours in record.files.items() if ours != [ABSENT]}
        record.save(self.path)

    def _put(self, file: Path | None, target: Path) -> None:
        """Move a file to `target` or, with no file, delete `target`."""
        if file is None:
            target.unlink(missing_ok=True)
            with suppress(OSError):  # Only folders that are empty go.
                os.removedirs(target.parent)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)


def _is_picture(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in PICTURE_SUFFIXES
