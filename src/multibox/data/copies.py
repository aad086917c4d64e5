"""Which pictures are copies of training pictures, and so would flatter a model's scores."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from multibox.core.boxes import Floats, corner_scale
from multibox.core.errors import MultiboxError
from multibox.core.progress import track
from multibox.core.spec import Size
from multibox.core.threads import cores, map_ahead
from multibox.data.dataset import Dataset, Problem, Sample, unreadable
from multibox.media.images import read_picture

END_BYTES = 256


def fingerprints(
    files: Sequence[Path], threads: int | None = None
) -> tuple[dict[Path, bytes | Problem], dict[Path, bytes]]:
    """Decode the pictures, and return their digests (or why they are unreadable) and thumbnails."""
    threads = threads or cores()
    decoded = map_ahead(_decode, files, threads, 4 * threads)
    digests, thumbnails = {}, {}
    for file, outcome in zip(files, track(decoded, "Checking pictures", len(files)), strict=True):
        digests[file], thumbnails[file] = outcome
    return digests, thumbnails


def _decode(file: Path) -> tuple[bytes | Problem, bytes]:
    """Return the picture's digest, and its grey levels at 16x16."""
    try:
        image = read_picture(file, for_size=(64, 64)).image
    except MultiboxError as error:
        return unreadable(file, error), b""
    image = image.reduce(1 + min(image.size) // 256)
    thumbnail = image.convert("L").resize((16, 16), Image.Resampling.BOX)
    return hashlib.sha1(image.tobytes()).digest(), thumbnail.tobytes()


def copies_among(samples: Sequence[Sample], train: Sequence[Sample]) -> dict[Sample, Path]:
    """The training picture that each copy repeats, without decoding a whole training split.

    A file that was copied ends as its original does, and one that was saved again keeps its boxes.
    Only pictures that share one of those marks are decoded.
    """
    sizes = {sample.size for sample in samples} & {sample.size for sample in train}
    own, others = ({s: _marks(s) for s in each if s.size in sizes} for each in (samples, train))
    shared = set().union(*own.values()) & set().union(*others.values())
    samples, train = ([s for s in marks if marks[s] & shared] for marks in (own, others))
    digests, _ = fingerprints(list(dict.fromkeys(s.image for s in [*samples, *train])))
    originals = {d: s.image for s in train if not isinstance(d := digests[s.image], Problem)}
    return {s: originals[d] for s in samples if (d := digests[s.image]) in originals}


def _marks(sample: Sample) -> set[tuple[Size, bytes]]:
    """Its boxes and the end of its file, each with its size. A file that is absent has none."""
    with suppress(OSError), sample.image.open("rb", buffering=0) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - END_BYTES, 0))
        boxes = np.sort(sample.xyxy.round(), axis=0).astype(np.int32).tobytes()
        return {(sample.size, boxes), (sample.size, file.read())}
    return set()


def near_copies(
    dataset: Dataset, digests: dict[Path, bytes | Problem], thumbnails: dict[Path, bytes]
) -> Iterator[Problem]:
    """Report scored pictures that look like a training picture and have its boxes, within 1%.

    The boxes tell a resized or re-encoded copy from another scene before the same fixed camera.
    """

    def fractions(sample: Sample) -> Floats:
        return np.sort(sample.xyxy / corner_scale(sample.size), axis=0)

    def grey(sample: Sample) -> Floats:
        return np.frombuffer(thumbnails[sample.image], np.uint8).astype(np.float64)

    def objects(sample: Sample) -> tuple[int, ...]:
        return tuple(sorted(sample.class_id.tolist()))

    train: dict[tuple[int, ...], list[Sample]] = {}
    for sample in dataset.splits.get("train", ()):
        train.setdefault(objects(sample), []).append(sample)
    train.pop((), None)
    boxes = cache(lambda key: np.stack([fractions(sample) for sample in train[key]]))
    for split in ("val", "test"):
        for sample in (s for s in dataset.splits.get(split, ()) if objects(s) in train):
            apart = abs(boxes(key := objects(sample)) - fractions(sample)).max(axis=(1, 2))
            alike = (train[key][i] for i in np.flatnonzero(apart <= 0.01))
            twin = next((s for s in alike if abs(grey(s) - grey(sample)).mean() <= 4), None)
            if twin and digests[twin.image] != digests[sample.image]:
                kind = "nearly the same as a training picture, which flatters the scores"
                yield Problem(sample.image, kind, f"in {split}, like {twin.image}")
