"""Everything that the page may ask of one draft. It knows nothing of HTTP."""

import hashlib
import io
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import msgspec

from multibox.core.errors import MultiboxError, shell_words
from multibox.labelling.editing import DraftBox, DraftEditor, DraftPicture
from multibox.labelling.label_file import CONFIRMED_STATES
from multibox.media.drawing import class_colour
from multibox.media.images import PICTURE_SUFFIXES, read_picture

if TYPE_CHECKING:
    from multibox.reviewing.hints import Adviser, Hint

REORDER_AFTER = 50
"""In confirmations. An order already allows for the pictures at its start being confirmed."""
MAX_SIDE = 8192
"""Of a picture as it is sent. Browsers draw larger ones slowly, or not at all."""
MAX_MATCHES = 20


@dataclass(frozen=True)
class Review:
    """Where a draft stands. It can be passed to `train` as a path.

    Attributes:
        folder: the draft's.
        confirmed: how many pictures a person has confirmed or marked as empty.
        model_labelled: how many others are trained on, with a model's labels.
        waiting: how many are not trained on yet.
    """

    folder: Path
    confirmed: int
    model_labelled: int
    waiting: int

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def pictures(self) -> int:
        """How many there are in all."""
        return self.confirmed + self.model_labelled + self.waiting

    @property
    def next_command(self) -> str:
        """While most photos lack labels, it trains `base`, which learns most from a few."""
        if not (self.confirmed or self.model_labelled):
            return shell_words("multibox", "review", self.folder)
        model = ("-m", "base") if self.waiting > self.model_labelled else ()
        return shell_words("multibox", "train", self.folder, *model)


class Session:
    """One draft, and perhaps a model that advises. It keeps nothing that a restart would lose.

    Attributes:
        id: tells this draft from another one that is later served at the same port.
    """

    def __init__(self, editor: DraftEditor, adviser: "Adviser | None" = None) -> None:
        self._editor, self._adviser = editor, adviser
        self.id = hashlib.sha256(os.fsencode(editor.folder.resolve())).hexdigest()[:16]
        self._unreadable: dict[str, str] = {}
        self._order: list[str] = []
        self._ordered_at: int | None = None
        self._ordering = threading.Lock()

    def standing(self) -> Review:
        """The pictures that could not be read are not counted."""
        counts = Counter(self._states().values())
        confirmed = sum(counts[state] for state in CONFIRMED_STATES)
        waiting = counts.total() - confirmed - counts["model"]
        return Review(self._editor.folder, confirmed, counts["model"], waiting)

    def summary(self) -> dict[str, Any]:
        """What the page shows beside every picture."""
        standing, classes = self.standing(), enumerate(self._editor.classes)
        return {
            "id": self.id,
            "name": self._editor.folder.resolve().name,
            "classes": [{"name": name, "colour": class_colour(index)} for index, name in classes],
            "model": self._adviser is not None,
            "pictures": standing.pictures,
            "confirmed": standing.confirmed,
            "command": standing.next_command,
            "failures": [*self._editor.failures, *self._unreadable.values()],
        }

    def next(self, seen: set[str]) -> dict[str, str | None]:
        """The picture that is most worth a look, of those not `seen`. Confirmed ones come last."""
        with self._ordering:
            confirmed = self.standing().confirmed
            if self._ordered_at is None or confirmed - self._ordered_at >= REORDER_AFTER:
                self._order, self._ordered_at = self._editor.order(), confirmed
        states = self._states()
        ordered = (name for name in chain(self._order, states) if name in states)
        names = chain((name for name in ordered if states[name] not in CONFIRMED_STATES), states)
        return {"name": next((name for name in names if name not in seen), None)}

    def find(self, text: str) -> list[str]:
        """The pictures with this text in their names, the closest first."""
        path = PurePath(text.casefold())  # A name has no folder or suffix, unless it needs them.
        wanted = path.stem if path.suffix in PICTURE_SUFFIXES else text.casefold()
        names = [name for name in self._editor.states() if wanted in name.casefold()]
        return sorted(names, key=lambda name: (name != text, len(name)))[:MAX_MATCHES]

    def read(self, name: str) -> DraftPicture:
        """A picture with no labels yet has the model's, which are not saved until it is edited."""
        with self._noting_failure(name):
            picture = self._editor.read(name)
            if self._adviser and picture.state == "new":
                return msgspec.structs.replace(picture, boxes=self._adviser.suggest(name))
        return picture

    def image(self, name: str) -> bytes:
        """A JPEG of the pixels that training sees, since a browser may decode a file otherwise."""
        with self._noting_failure(name):
            image = read_picture(self._editor.image(name)).image
        image.thumbnail((MAX_SIDE, MAX_SIDE))
        image.info, jpeg = {}, io.BytesIO()
        image.save(jpeg, "JPEG", quality=92, subsampling=0)
        return jpeg.getvalue()

    def hints(self, name: str) -> "list[Hint]":
        """The model's disagreements with the saved labels."""
        picture = self._editor.read(name)
        if not self._adviser or picture.state == "new":
            return []
        return self._adviser.hints(picture)

    def save(self, name: str, boxes: list[DraftBox], confirmed: bool, version: str) -> DraftPicture:
        """Raises `StaleError` if the picture's file is no longer that `version`."""
        picture = self._editor.save(name, boxes, confirmed=confirmed, version=version)
        self._unreadable.pop(name, None)
        return picture

    def add_class(self, name: str) -> dict[str, str]:
        """Gives the name as the draft spells it, since it may have that class already."""
        return {"name": self._editor.add_class(name)}

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        """A picture that cannot be read is listed on the page, and is not offered again."""
        try:
            yield
        except MultiboxError as error:
            if name in self._editor.states():
                self._unreadable[name] = str(error)
            raise

    def _states(self) -> dict[str, str]:
        states = self._editor.states().items()
        return {name: state for name, state in states if name not in self._unreadable}
