"""A draft as a person corrects it, one picture at a time."""

import os
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from multibox.core.boxes import Floats, corner_scale
from multibox.core.class_names import class_key
from multibox.core.errors import MultiboxError, shell_words
from multibox.core.files import StrPath, numbered, safe_name, walk, write_atomically
from multibox.core.spec import Size
from multibox.core.threads import cores, map_ahead
from multibox.data.convert import copy_picture
from multibox.data.formats import FORMATS
from multibox.data.reading.inventory import Inventory
from multibox.data.reading.repair import NOT_CLASSES
from multibox.labelling.label_file import CONFIRMED_STATES, DraftBox, LabelFile, State
from multibox.labelling.order import appearance, choose, worth
from multibox.labelling.record import (
    DraftRecord,
    Photo,
    addresser,
    class_names,
    default_draft,
    digest_of,
    find_photos,
    is_draft,
    read_record,
    stem_of,
    upgrade,
)
from multibox.labelling.summaries import Summary, read_summaries, summarise
from multibox.media.images import PICTURE_SUFFIXES, read_header, read_picture

__all__ = ["DraftBox", "DraftEditor", "DraftPicture", "StaleError", "is_draft", "open_draft"]

MAX_CHOSEN = 100
"""This many pictures are put in order by `choose`. The rest follow by their worth alone."""
MAX_COMPARED = 1000
MAX_DECODED = 64
"""How many pictures one call of `order` may decode, where their appearance is not yet known."""
NO_FILE = "new"
"""The version of a picture that has no label file."""


class StaleError(MultiboxError):
    """A picture's labels have changed since they were read."""


class DraftPicture(Struct):
    """One picture's labels, as they are on disk.

    Attributes:
        size: its upright width and height.
        version: changes whenever the file does. `save` takes it.
        labeller: the model that proposed the boxes that have scores.
    """

    name: str
    size: Size
    boxes: list[DraftBox]
    state: State
    version: str
    labeller: str | None = None


class DraftEditor:
    """Reads and saves the pictures of a draft, or of any folder in LabelMe's format.

    Threads may share it. `open_draft` makes one.

    Attributes:
        classes: the draft's own, and any others that its files use.
        failures: a sentence on each photo, label file or folder that could not be read.
    """

    def __init__(self, folder: Path, record: DraftRecord, failures: list[MultiboxError]) -> None:
        self.folder, self.classes = folder, list(record.classes)
        self._ids = {class_key(name): index for index, name in enumerate(self.classes)}
        self._lock = threading.RLock()
        self._appearances = {
            stem_of(record.names[key]): each
            for key, each in record.appearances.items()
            if key in record.names
        }
        self._waiting = record.waiting(folder)
        self._files = self._list_pictures(failures)
        self._summaries = dict.fromkeys([*self._files, *self._waiting], Summary("new"))
        files = {os.path.splitext(file)[0] + ".json": name for name, file in self._files.items()}
        for file, summary in read_summaries(folder, files).items():
            if isinstance(summary, MultiboxError):
                failures.append(summary)
                del self._summaries[files[file]]
            else:
                self._note(files[file], summary)
        self.failures = list(dict.fromkeys([*record.failures, *map(str, failures)]))

    def states(self) -> dict[str, State]:
        """Return each picture's state by its name, as it was when last read or saved."""
        with self._lock:
            return {name: summary.state for name, summary in self._summaries.items()}

    def image(self, name: str) -> Path:
        """Return a picture's file. That of a new picture is the original."""
        with self._lock:
            if name not in self._summaries:
                raise MultiboxError(f"{self.folder} has no picture {name!r}")
            # `label` may have copied or moved it meanwhile.
            old = self._files.get(name)
            if old is None or not old.exists():
                names = [old.name] if old else [name + suffix for suffix in self._suffixes(name)]
                places = (self.folder / part / n for part in ("train", "unsure") for n in names)
                if moved := next(filter(os.path.isfile, places), None):
                    self._files[name] = moved
            return self._files.get(name) or self._waiting[name]

    def read(self, name: str) -> DraftPicture:
        """Read a picture's labels from disk."""
        with self._lock:
            return self._read(name)[0]

    def save(
        self, name: str, boxes: Sequence[DraftBox], *, confirmed: bool, version: str
    ) -> DraftPicture:
        """Replace a picture's boxes atomically, and return what is then on disk.

        Raises:
            StaleError: the file is no longer that `version`.
        """
        with self._lock:
            picture, labels = self._read(name)
            if picture.version != version:
                raise StaleError(f"{name} was changed elsewhere, so this change was not saved.")
            checked = [self._checked(box, picture.size) for box in boxes]
            if name in self._waiting:
                self._copy_in(name)
            if picture.state == "new":
                labels = LabelFile.new(self._files[name].name, picture.size)
            # Without a confirmation, only a model's labels are trained on: a person may be halfway.
            undone = picture.state in CONFIRMED_STATES and picture.labeller is not None
            by_model = picture.state == "model" or (
                undone and any(box.score and not box.doubt for box in checked)
            )
            state: State = "confirmed" if confirmed else "model" if by_model else "unsure"
            write_atomically(self._label_file(name), labels.with_boxes(checked, state).encoded())
            return self._read(name)[0]

    def add_class(self, name: str) -> str:
        """Give the draft a further class, unless it has it, and return its spelling there."""
        [name] = class_names([name])
        with self._lock:
            if self._ids.setdefault(class_key(name), len(self.classes)) == len(self.classes):
                self.classes.append(name)
                if is_draft(self.folder):
                    record = read_record(self.folder)
                    record.classes = list(self.classes)
                    record.save(self.folder)
            return self._spelling(name)

    def order(self, count: int | None = None) -> list[str]:
        """List the pictures that are not confirmed, those most worth a look first."""
        with self._lock:
            summaries, ids = dict(self._summaries), dict(self._ids)
        done = [name for name, each in summaries.items() if each.state in CONFIRMED_STATES]
        # Shuffled, so that where nothing else decides, neighbours in time do not come together.
        rest = sorted(summaries.keys() - set(done))
        rest = [rest[i] for i in np.random.default_rng(0).permutation(len(rest))]
        labels = _table([summaries[name] for name in done], ids).sum(axis=0)
        mistakes = _table([summaries[name] for name in rest], ids)
        # A picture that is left out of training may well hide an object of any class.
        mistakes[[summaries[name].state != "model" for name in rest]] += 1 / max(len(ids), 1)
        ranked = np.argsort(-worth(mistakes, labels), kind="stable").tolist()
        self._describe([rest[i] for i in ranked[:MAX_COMPARED]])
        self._describe(done)
        known = self._appearances
        pool = [i for i in ranked[:MAX_COMPARED] if known.get(rest[i])]
        seen = [known[name] for name in done[-MAX_COMPARED:] if known.get(name)]
        steps = min(count or MAX_CHOSEN, MAX_CHOSEN)
        first = choose(mistakes[pool], labels, [known[rest[i]] for i in pool], seen, steps)
        return [rest[i] for i in dict.fromkeys([*(pool[j] for j in first), *ranked])][:count]

    def _list_pictures(self, failures: list[MultiboxError]) -> dict[str, Path]:
        """A picture is named by its stem or, if another has that, by its relative path."""
        files: dict[str, Path] = {}
        for file in walk(self.folder, on_error=failures.append):
            if file.suffix.lower() in PICTURE_SUFFIXES:
                taken = file.stem in files
                files[file.relative_to(self.folder).as_posix() if taken else file.stem] = file
        return files

    def _suffixes(self, name: str) -> list[str]:
        return [self._waiting[name].suffix, ".jpg", ".png"]

    def _label_file(self, name: str) -> Path:
        return self._files[name].with_suffix(".json")

    def _read(self, name: str) -> tuple[DraftPicture, LabelFile]:
        image = self.image(name)
        size = read_header(image).size
        if name not in self._files or not (file := self._label_file(name)).exists():
            self._summaries[name] = Summary("new")
            return DraftPicture(name, size, [], "new", NO_FILE), LabelFile.new(image.name, size)
        # The version comes first, so that a change between the two readings makes it stale.
        version, labels = digest_of(file), LabelFile.read(file)
        if labels.size not in (size, (0, 0)):
            command = _convert_command(self.folder)
            raise MultiboxError(
                f"{file} states another size than {image.name} has. Mend that with: {command}"
            )
        self._note(name, summarise(labels))
        boxes = [replace(box, label=self._spelling(box.label)) for box in labels.boxes]
        return DraftPicture(name, size, boxes, labels.state, version, labels.labeller), labels

    def _spelling(self, label: str) -> str:
        index = self._ids.get(class_key(label))
        return label if index is None else self.classes[index]

    def _note(self, name: str, summary: Summary) -> None:
        """Keep a picture's summary, and any class that is new."""
        self._summaries[name] = summary
        for label in summary.counts:
            if (key := class_key(label)) not in self._ids and key not in NOT_CLASSES:
                self._ids[key] = len(self.classes)
                self.classes.append(label)

    def _checked(self, box: DraftBox, size: Size) -> DraftBox:
        if class_key(box.label) not in self._ids:
            raise MultiboxError(
                f"{self.folder} has no class {box.label!r}. It has: {', '.join(self.classes)}."
            )
        x0, y0, x1, y1 = np.clip(box.xyxy, 0, corner_scale(size)).tolist()
        if not (x0 < x1 and y0 < y1):
            raise MultiboxError(f"the box {list(box.xyxy)} has no area within the picture")
        if box.score is not None and not 0 <= box.score <= 1:
            raise MultiboxError(f"a score must be from 0 to 1, not {box.score}")
        return replace(box, xyxy=(x0, y0, x1, y1))

    def _copy_in(self, name: str) -> None:
        """Give a waiting photo its copy, and note that in the record as it now is on disk."""
        original, record = self._waiting[name], read_record(self.folder)
        if name not in map(stem_of, record.names.values()):
            identity = record.identify(original)
            with tempfile.TemporaryDirectory() as scratch:
                copy = copy_picture(original, name + original.suffix, Path(scratch), set())
                file = self.folder / "train" / (name + copy.suffix)
                write_atomically(file, copy.read_bytes())
            record.remember(identity)
            if identity.key not in record.names:  # Else it is a second copy of one picture.
                record.names[identity.key] = file.name
                record.files[f"train/{file.name}"] = [digest_of(file)]
            record.save(self.folder)
            self._files[name], self._appearances[name] = file, identity.appearance
        if name not in self._files:
            raise StaleError(f"{name} has been deleted from {self.folder}.")
        del self._waiting[name]

    def _describe(self, names: Iterable[str]) -> None:
        """Find the appearance of the first few that lack one. That of a damaged one is empty."""

        def describe(name: str) -> bytes:
            with suppress(MultiboxError):
                return appearance(read_picture(self.image(name), (32, 32)).image)
            return b""

        lacking = [name for name in names if name not in self._appearances][:MAX_DECODED]
        found = map_ahead(describe, lacking, cores(), MAX_DECODED)
        self._appearances.update(zip(lacking, found, strict=True))


def _table(summaries: Sequence[Summary], ids: Mapping[str, int]) -> Floats:
    """The counts as `[pictures, classes]`."""
    table = np.zeros((len(summaries), len(ids)))
    for row, summary in enumerate(summaries):
        for label, amount in summary.counts.items():
            if (key := class_key(label)) in ids:
                table[row, ids[key]] += amount
    return table


def open_draft(
    photos: StrPath | Sequence[StrPath],
    classes: str | Sequence[str] | None = None,
    *,
    out: StrPath | None = None,
) -> DraftEditor:
    """Open a draft or a folder in LabelMe's format, or make a draft of photos.

    Photos are only listed. Each is copied into the draft when it is first saved.

    Args:
        photos: a draft, or else folders, pictures or globs.
        classes: those of a new draft, or further ones for an earlier draft.
        out: where the draft of photos belongs. The default is their earlier draft, if there is one.
    """
    given = [photos] if isinstance(photos, str | os.PathLike) else list(photos)
    names = [] if classes is None else class_names(classes)
    failures: list[MultiboxError] = []
    originals: list[Photo] = []
    if len(given) == 1 and is_draft(given[0]):
        folder = Path(given[0])
    elif len(given) == 1 and (format := _label_format(Path(given[0]))):
        _require_labelme(Path(given[0]), format)
        return DraftEditor(Path(given[0]), DraftRecord(format, names), failures)
    else:
        originals = find_photos(given, failures)
        folder = Path(out) if out else default_draft(originals, "labelme", names)
    record = read_record(folder)
    _require_labelme(folder, record.format)
    upgrade(record, folder)
    own = set(map(class_key, record.classes))
    if added := [name for name in names if class_key(name) not in own]:
        record.classes += added
    if not record.classes:
        raise MultiboxError('name what is to be labelled, as in --classes "raccoon,hard hat"')
    if _add_photos(record, folder, originals) or added:
        (folder / "train").mkdir(parents=True, exist_ok=True)
        record.save(folder)
    return DraftEditor(folder, record, failures)


def _label_format(path: Path) -> str | None:
    """The format of the first label file in a folder, or of this file."""
    if not os.path.exists(path):
        return None
    inventory = Inventory(path, None, FORMATS)
    # A draft may lie among its photos.
    files = (f for f in inventory.others if not is_draft(f.parent.parent) or f.parent == path)
    return next(filter(None, map(inventory.format_of, files)), None)


def _require_labelme(path: Path, format: str) -> None:
    if format != "labelme" or os.path.isfile(path):
        raise MultiboxError(
            f"{path} holds {FORMATS[format].title} labels, and only a folder of LabelMe files can "
            f"be edited. Make one with: {_convert_command(path)}"
        )


def _convert_command(path: Path) -> str:
    out = f"{path.resolve().stem}-labelme"
    return shell_words("multibox", "convert", path, out, "--to", "labelme")


def _add_photos(record: DraftRecord, folder: Path, photos: Sequence[Photo]) -> bool:
    """Give each photo that is new to the draft a stem. Returns whether there were any."""
    address = addresser(folder)
    new = {at: photo for photo in photos if (at := address(photo.file)) not in record.originals}
    if not new:
        return False
    copied = {file.stem.casefold() for file in walk(folder)}
    copied |= {stem_of(name).casefold() for name in record.names.values()}
    taken = copied | {stem.casefold() for stem in record.waiting(folder)}
    for at, photo in new.items():
        wanted = Path(safe_name(photo.name.with_suffix("").as_posix()) + ".jpg")
        if wanted.stem.casefold() in copied:  # It may be the same picture, from another place.
            with suppress(MultiboxError, KeyError):
                record.originals[at] = stem_of(record.names[record.identify(photo.file).key])
                continue
        stem = next(each.stem for each in numbered(wanted) if each.stem.casefold() not in taken)
        record.originals[at] = stem
        taken.add(stem.casefold())
    return True
