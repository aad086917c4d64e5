"""The one rule for when two names mean the same class."""

from collections.abc import Sequence

import numpy as np

from multibox.core.boxes import Ints
from multibox.core.errors import MultiboxError

COCO_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
"""The six classes that VOC and COCO spell differently."""


def class_key(name: str) -> str:
    """Return a key that all spellings of a class share, such as `Sofa`, `sofa` and `couch`."""
    folded = name.casefold()
    return COCO_SPELLINGS.get(folded, folded)


def class_ids_in(names: Sequence[str], classes: Sequence[str]) -> Ints:
    """Return each name's index in `classes`, or -1 where it has none.

    Letter case makes no difference, nor does VOC's or COCO's spelling. Where either list holds
    both spellings, its author meant two classes, and each matches only its own spelling.
    """
    exact = {name.casefold(): i for i, name in enumerate(classes)}
    asked = {name.casefold() for name in names}
    alike = {class_key(name): i for name, i in exact.items() if name not in asked}
    ids = [exact.get(name.casefold(), alike.get(class_key(name), -1)) for name in names]
    return np.array(ids, np.int64)


def missing_classes(names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Return those of `names` that are not among `classes`, in any spelling."""
    return [name for name, i in zip(names, class_ids_in(names, classes), strict=True) if i < 0]


def require_class_ids(names: Sequence[str] | str, classes: Sequence[str], owner: str) -> list[int]:
    """Return the indices of the classes that a user names, in a list or as `cat,dog`.

    `owner` says whose classes they are, for the message that refuses an unknown name.
    """
    ids = []
    for name in names.split(",") if isinstance(names, str) else names:
        [index] = class_ids_in([name.strip()], classes).tolist()
        if index < 0:
            raise MultiboxError(f"{owner} has no class {name!r}. It has: {', '.join(classes)}.")
        ids.append(index)
    return ids
