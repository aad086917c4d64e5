"""A frozen backbone's features on disk, so that each is computed once.

There is one small file for each view of a picture. The system keeps as many of them in memory as it
can spare, so the process itself stays small however many there are.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, tee
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from onnxruntime import InferenceSession
from safetensors.numpy import load, save
from torch import Tensor

from multibox.backends.onnx.int8.products import frozen_graph
from multibox.backends.onnx.session import open_session
from multibox.core.errors import MultiboxError
from multibox.core.files import write_atomically
from multibox.core.progress import log
from multibox.core.threads import map_ahead
from multibox.data.dataset import Sample
from multibox.detections import Array
from multibox.media.images import read_picture
from multibox.media.images.resize import resize
from multibox.model.features import FrozenBackbone
from multibox.model.network import SSD
from multibox.training.batches.augment import augment
from multibox.training.batches.loader import DETAIL
from multibox.training.batches.sampling import repeat_factors
from multibox.training.batches.targets import Targets, pad_targets
from multibox.training.recipes import Recipe


class View(NamedTuple):
    """Number 0 is the whole picture as it is, and each other number is one augmentation of it."""

    sample: Sample
    number: int = 0

    def digest(self) -> str:
        """Return a key that changes with the picture's file and with its labels."""
        sample, file = self.sample, self.sample.image.stat()
        facts = sample.name, self.number, file.st_size, file.st_mtime_ns, sample.unlabelled
        labels = (field.tobytes() for field in (sample.xyxy, sample.class_id, sample.crowd))
        return hashlib.sha256(repr((facts, *labels)).encode()).hexdigest()[:32]


def plan_views(samples: Sequence[Sample], each: int, rare_share: float, seed: int) -> list[View]:
    """One view of every picture, then a second of every picture, and so on.

    A timed run may get through only a part of this list. So the pictures come in a random order in
    which those of rare classes and of small data sets tend to be early (Efraimidis and Spirakis,
    "Weighted random sampling with a reservoir", 2006).
    """
    weights = repeat_factors(samples, rare_share) ** 2 / repeat_factors(samples, 0)
    order = np.argsort(np.random.default_rng(seed).exponential(size=len(samples)) / weights)
    return [View(samples[i], number) for number in range(each) for i in order.tolist()]


STEP = 1 / 12
"""Features are stored as int8 in these steps."""
FREE_SPACE_SHARE = 0.5
VIEWS_AHEAD = 32


class FeatureCache:
    """Computes, stores and loads views. Files are named by content, so processes can share them."""

    def __init__(self, folder: Path, network: SSD, recipe: Recipe, threads: int) -> None:
        self.folder, self._network, self._recipe, self._threads = folder, network, recipe, threads
        self._files: dict[View, Path] = {}

    @cached_property
    def view_bytes(self) -> int:
        """The size of one view's features."""
        width, height = self._network.spec.size
        blank = self._network.mean.new_zeros(1, 3, height, width)
        features = cast(FrozenBackbone, self._network.features).frozen_features(blank)
        return sum(each.numel() for each in features)

    def budget(self) -> int:
        """The bytes that it may take: a share of what would be free without it."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        stored = sum(1 for _ in self.folder.glob("*")) * self.view_bytes
        return int(FREE_SPACE_SHARE * (shutil.disk_usage(self.folder.parent).free + stored))

    def __contains__(self, view: View) -> bool:
        return view in self._files

    def fill(self, views: Iterable[View]) -> Iterator[View]:
        """Store the views that are missing, and yield each view once it is dealt with.

        A picture that can no longer be read is named in a warning, and is not `in` the cache.
        """
        return map_ahead(self._store, map(self._prepare, views), self._threads, 2 * self._threads)

    def batches(
        self, batches: Iterable[Sequence[View]], dtype: torch.dtype = torch.float32
    ) -> Iterator[tuple[list[Tensor], Targets]]:
        """For each list of stored views, what `frozen_features` gave and the objects in them."""
        batches, upcoming = tee(batches)
        loaded = map_ahead(self._load, chain.from_iterable(upcoming), self._threads, VIEWS_AHEAD)
        for batch in batches:
            features, samples = zip(*islice(loaded, len(batch)), strict=True)
            stacks = (torch.from_numpy(np.stack(each)) for each in zip(*features, strict=True))
            yield (
                [stack.to(dtype).mul_(STEP).permute(0, 3, 1, 2) for stack in stacks],
                pad_targets(samples, len(self._network.spec.classes)),
            )

    def remove(self) -> None:
        """Delete the cached features."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self._files.clear()

    @cached_property
    def _session(self) -> InferenceSession:
        """One thread for each picture is faster than all threads on one."""
        return open_session(frozen_graph(self._network), self.folder, threads=1)

    def _prepare(self, view: View) -> tuple[View, Path | None, tuple[Tensor, Targets] | None]:
        """The view, its file, and its picture if that is still to be stored. It runs on one thread,
        since augmentation draws on torch's global random numbers."""
        try:
            digest = view.digest()
            path = self.folder / digest
            shown = None if path.exists() else self._shown(view, int(digest[:15], 16))
        except (OSError, MultiboxError):
            log.warning("%s can no longer be read, and is left out.", view.sample.image)
            return view, None, None
        if shown:
            self._session  # noqa: B018  # Opened here, before several threads would each open one.
        return view, path, shown

    def _shown(self, view: View, seed: int) -> tuple[Tensor, Targets]:
        spec = self._network.spec
        zoom = DETAIL if view.number else 1
        size = round(zoom * spec.size[0]), round(zoom * spec.size[1])
        picture = read_picture(view.sample.image, size if spec.antialias else None)
        pixels = torch.tensor(resize(np.asarray(picture.image), size, spec.antialias))
        images, targets = (
            pixels.permute(2, 0, 1)[None],
            pad_targets([view.sample], len(spec.classes)),
        )
        if not view.number:
            return images.float(), targets
        torch.default_generator.manual_seed(seed ^ self._recipe.seed)
        return augment(images, targets, spec.size, self._recipe.augmentation, spec.antialias)

    def _store(self, job: tuple[View, Path | None, tuple[Tensor, Targets] | None]) -> View:
        view, path, shown = job
        if path and shown:
            images, targets = shown
            features = self._session.run(None, {"images": images.contiguous().numpy()})
            content = {
                f"features{number}": np.rint(each[0] / STEP).clip(-127, 127).astype(np.int8)
                for number, each in enumerate(features)
            }
            used = (targets.valid | targets.crowd)[0]
            for name in ("boxes", "class_id", "crowd"):
                content[name] = getattr(targets, name)[0][used].numpy()
            write_atomically(path, save(content))
        if path:
            self._files[view] = path
        return view

    def _load(self, view: View) -> tuple[list[Array], Sample]:
        try:
            content = load(self._files[view].read_bytes())
        except OSError as error:
            raise MultiboxError(
                f"{self.folder}: cached features cannot be read ({error.strerror}). "
                "Add --resume to compute them again."
            ) from error
        xyxy, class_id, crowd = (content.pop(name) for name in ("boxes", "class_id", "crowd"))
        shown = replace(view.sample, size=(1, 1), xyxy=xyxy, class_id=class_id, crowd=crowd)
        return [content[name] for name in sorted(content)], shown
