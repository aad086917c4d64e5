"""`Detector`: pictures in, boxes out."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self, overload

import numpy as np

from multibox.backends import open_runtime
from multibox.backends.base import Resizable, Runtime, by_size, runtime_for
from multibox.core.boxes import Floats, Pixels, corner_scale
from multibox.core.class_names import require_class_ids
from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath
from multibox.core.nms import kept_by_nms
from multibox.core.spec import Size, checked_size, size_for
from multibox.core.threads import batched, cores, map_ahead
from multibox.core.thresholds import Score, Thresholds
from multibox.detections import Detections, suppress
from multibox.inference.result import Result
from multibox.inference.sources import OnError, Source, find_sources
from multibox.inference.streaming import SizeCheck, stream_results
from multibox.inference.tiling import merge_tiles, tile_windows
from multibox.media.images.pixels import PictureLike, is_batch, to_pixels
from multibox.media.images.resize import resize
from multibox.media.video.pixels import FramePicture
from multibox.model.designs import DEFAULT_MODEL

TILE_ZOOM = 1.5
"""A default tile is this many inputs wide, about the size of the photos that models learn from."""
TILES_AT_ONCE = 8
MAX_THREADS = 1024
MAX_CANDIDATES = 100_000
"""How many of one picture's boxes may pass the threshold before NMS, whose time is quadratic."""


class Prepared(NamedTuple):
    """Pixels at the network's size (or whole, for tiling), and the picture's own size."""

    pixels: Pixels
    size: Size


class Detector:
    """Finds objects, with the fastest runtime that is installed. It can be pickled.

    Args:
        model: `lite`, a run folder, a model file, or `torchvision:ssd300_vgg16`.
        size: the input size, as `640` or `(640, 384)`, width first. A larger one finds smaller
            objects and takes longer. The default is the model's own, which for the bundled `lite`
            is a tall or a wide one of the same area where that suits a picture better.
        score: the minimum confidence to report, for all classes or by class: `0.5`, `{"cat": 0.2}`
            or `"0.5,cat=0.2"`. The default, also for classes that are not named, is the threshold
            that the model stores, or else 0.4.
        classes: report only these, as a list of names or as `"cat,dog"`.
        iou: NMS drops a box that overlaps a better one of its class by more than this. The default
            is the model's own.
        agnostic: let boxes of different classes suppress one another.
        tile: also look at overlapping tiles, to find small objects in large pictures. A number
            sets their side in pixels.
        device: `cpu`, `cuda` and so on. The default is a GPU if there is one.
        runtime: insist on `onnx`, `torch`, `litert` or `ncnn`.
        threads: how many CPU threads run the network, and how many decode pictures. The default
            follows the cores, the container's CPU quota and `OMP_NUM_THREADS`.

    Attributes:
        name: the model as it was named, for messages and reports.
        size: the input's width and height, but for pictures that `input_size` gives another.
        score: the threshold of every class that is not in `class_scores`.
        class_scores: thresholds by class name.
        iou: the threshold of NMS.
        batch: how many pictures `run` is best given at once.
    """

    def __init__(
        self,
        model: StrPath | Runtime = DEFAULT_MODEL,
        *,
        size: int | Size | None = None,
        score: Score | None = None,
        classes: Sequence[str] | str | None = None,
        iou: float | None = None,
        agnostic: bool = False,
        tile: bool | int = False,
        device: str | None = None,
        runtime: str | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(tile, bool) and tile < 64:
            raise MultiboxError("a tile must be 64 pixels or more")
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise MultiboxError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
        if iou is not None and not 0 <= iou <= 1:
            raise MultiboxError(f"iou must be from 0 to 1, not {iou}")
        asked = None if size is None else checked_size(size)
        if isinstance(model, str | os.PathLike):
            self.name, model = os.fspath(model), open_runtime(model, device, runtime, threads)
        else:
            self.name = model.manifest.spec.name
        self.manifest = model.manifest
        self._spec = spec = self.manifest.spec
        self.size = asked or spec.size
        self.runtime: Runtime = runtime_for(model, self.size)
        is_free = isinstance(self.runtime, Resizable) and self.runtime.takes_any_size
        self._other_sizes = self.manifest.other_sizes if is_free and not (asked or tile) else ()
        self.classes = spec.classes
        chosen = Thresholds.stored_in(self.manifest).changed(score, self.classes)
        self.score, self.class_scores = chosen.default, chosen.by_class
        self.threads = threads or cores()
        self.batch = 1 if tile else self.runtime.batch
        ids = None if classes is None else require_class_ids(classes, self.classes, "the model")
        self._wanted = None if ids is None else sorted(set(ids))
        self.iou = spec.nms.iou if iou is None else iou
        self._agnostic, self._keeps_other_classes = agnostic, False
        self._max_objects = 0
        usual = round(TILE_ZOOM * self.size[0]), round(TILE_ZOOM * self.size[1])
        self._tile = usual if tile is True else (tile, tile) if tile else None

    def __repr__(self) -> str:
        return (
            f"<Detector {self.name}: {len(self.reported_ids)} classes at {self.size[0]}x"
            f"{self.size[1]}, score over {self.thresholds}, {self.runtime.name}>"
        )

    @overload
    def __call__(self, source: PictureLike, *, score: Score | None = None) -> Detections: ...
    @overload
    def __call__(
        self, source: list[Any] | tuple[Any, ...], *, score: Score | None = None
    ) -> list[Detections]: ...
    def __call__(self, source: Any, *, score: Score | None = None) -> Detections | list[Detections]:
        """Detect in one picture or, given a list, in each.

        Args:
            source: a path, an http(s) URL, a file's bytes, an open binary file, a PIL image, a
                uint8 RGB array of `[height, width, 3]`, or a tensor of `[3, height, width]`.
            score: the minimum confidence, for all classes or by class, for this call alone.
        """
        if is_batch(source):
            return list(self.map(source, score=score))
        return self.run([self.prepare(source)], score)[0]

    def map(
        self, pictures: Iterable[PictureLike], *, score: Score | None = None
    ) -> Iterator[Detections]:
        """Detect in each picture lazily, in batches, and with decoding on other threads."""
        inputs = map_ahead(self.prepare, pictures, self.threads, self.ahead)
        return (found for rows in batched(inputs, self.batch) for found in self.run(rows, score))

    def stream(
        self,
        *sources: StrPath | Source,
        on_error: OnError | None = None,
        check: SizeCheck | None = None,
    ) -> Iterator[Result]:
        """Yield a result for each picture and frame of files, folders, globs, cameras and URLs.

        A file that cannot be read goes to `on_error`, and the rest go on. Without it, it raises.
        So does a video that `check` refuses, given its source and the size of its first frame.
        """
        settings, report, finder = self.settings, on_error or _raise, self
        if self._keeps_other_classes:
            finder = copy(self)
            finder._wanted = None
        for result in stream_results(finder, find_sources(sources, report), report, check):
            found, others = result.detections, None
            if finder is not self:
                is_wanted = np.isin(found.class_id, self.reported_ids)
                found, others = found[is_wanted], found[~is_wanted]
            yield replace(result, detections=found, other_classes=others, settings=settings)

    def for_tracking(self, scores: Sequence[float]) -> Self:
        """Return a copy that reports down to these scores, which go by class id.

        Its `stream` also gives the `other_classes`, unless those would suppress the chosen ones.
        """
        tracking = copy(self)
        tracking.class_scores = dict(zip(self.classes, scores, strict=True))
        tracking._keeps_other_classes = self._wanted is not None and not self._agnostic
        return tracking

    def for_scoring(self, max_objects: int = 0) -> Self:
        """Return a copy that reports down to the model's minimum score, as AP needs.

        `max_objects` is the largest number of labelled objects in one picture.
        """
        scoring = copy(self)
        scoring.score, scoring.class_scores = self._spec.nms.min_score, {}
        scoring._max_objects = max_objects
        return scoring

    @property
    def settings(self) -> dict[str, Any]:
        """What each saved result records: the model, the highest threshold, any chosen classes."""
        names = [self.classes[index] for index in self.reported_ids]
        settings = {"model": self.name, "threshold": max(self.thresholds.of(names))}
        return settings if self._wanted is None else settings | {"classes": names}

    @property
    def thresholds(self) -> Thresholds:
        """The thresholds of all classes, from `score` and `class_scores`."""
        return Thresholds(self.score, self.class_scores)

    @property
    def reported_ids(self) -> list[int]:
        """The indices of the classes that it reports, in order."""
        return list(range(len(self.classes))) if self._wanted is None else self._wanted

    @property
    def ahead(self) -> int:
        """How many prepared pictures should wait for `run`. Those for tiling may be huge."""
        return 1 if self._tile else max(self.batch, self.threads)

    def input_size(self, picture: Size) -> Size:
        """Return the size at which the network is given a picture of this width and height."""
        return size_for(picture, self.size, self._other_sizes)

    def prepare(self, picture: "PictureLike | FramePicture", name: str | None = None) -> Prepared:
        """Decode and resize a picture for `run`. `name` is for messages."""
        spec = self._spec
        may_shrink = spec.antialias and not self._tile
        if isinstance(picture, FramePicture):
            if may_shrink:
                return Prepared(picture.resized(self.input_size(picture.size)), picture.size)
            picture = picture.pixels
        pixels, size = to_pixels(picture, self.size if may_shrink else None, name)
        if not self._tile:
            pixels = resize(pixels, self.input_size(size), spec.antialias)
        return Prepared(pixels, size)

    def run(self, inputs: Sequence[Prepared], score: Score | None = None) -> list[Detections]:
        """Run the network and NMS on a batch from `prepare`, and keep the chosen classes."""
        thresholds = self.thresholds.changed(score, self.classes)
        min_scores = np.array(thresholds.of(self.classes), np.float32)
        if self._wanted is not None:
            min_scores[np.isin(range(len(min_scores)), self._wanted, invert=True)] = 1
        if tile := self._tile:
            results = [self._tiled(each, tile, min_scores) for each in inputs]
        else:
            results = self._network(inputs, min_scores)
        if self._agnostic:
            cell = max(tile) if tile else math.inf
            results = [suppress(each, self.iou, across_classes=True, cell=cell) for each in results]
        return results

    def _network(self, inputs: Sequence[Prepared], min_scores: Floats) -> list[Detections]:
        """Return each picture's boxes over `min_scores`, which has each class's threshold.

        A runtime's own NMS is the fastest, but its IoU and its limits are fixed. Where one of
        those could change a picture's result, NMS is done here instead. At the model's minimum
        score nearly every box passes, so there the limits stay, as is usual in scoring, unless
        the picture is crowded.
        """
        nms, lowest = self._spec.nms, float(min_scores.min())
        is_scoring = lowest <= float(np.float32(nms.min_score))
        if self.iou != nms.iou or (nms.candidates_per_class and not is_scoring):
            return self._with_own_nms(inputs, min_scores, is_scoring)
        padded = self.runtime.run([each.pixels for each in inputs], lowest)
        results = padded.unpad([each.size for each in inputs], self.classes)
        for row, found in enumerate(results):
            if is_scoring:
                needs_more = self._limit(found.confidence) > nms.max_detections
            else:
                needs_more = len(found) == nms.max_detections
            if needs_more:
                [results[row]] = self._with_own_nms(inputs[row : row + 1], min_scores, is_scoring)
        return [found[found.confidence > min_scores[found.class_id]] for found in results]

    def _limit(self, confidence: Floats) -> int:
        """Return how many boxes scoring keeps: the model's usual number, or two per object."""
        confident = int(np.count_nonzero(confidence > self.manifest.default_score))
        return max(self._spec.nms.max_detections, 2 * confident, 2 * self._max_objects)

    def _with_own_nms(
        self, inputs: Sequence[Prepared], min_scores: Floats, is_scoring: bool
    ) -> list[Detections]:
        pixels = [each.pixels for each in inputs]
        dense = by_size(lambda alike: zip(*self.runtime.dense(alike), strict=True), pixels)
        counted = np.maximum(min_scores, self.manifest.default_score) if is_scoring else min_scores
        results = []
        for each, (boxes, scores) in zip(inputs, dense, strict=True):
            if np.count_nonzero(scores > counted) > MAX_CANDIDATES:
                raise MultiboxError(
                    f"more boxes pass the score threshold than the limit of {MAX_CANDIDATES:,}. "
                    "Raise the score, or use tiles in place of a large input size."
                )
            kept = kept_by_nms(boxes, scores, self.iou, counted)
            if is_scoring:
                kept = kept_by_nms(boxes, scores, self.iou, min_scores, self._limit(scores[kept]))
            xyxy = boxes[kept[0]] * np.array(corner_scale(each.size), np.float32)
            results.append(Detections(xyxy, scores[kept], kept[1], self.classes))
        return results

    def _tiled(self, whole: Prepared, tile: Size, min_scores: Floats) -> Detections:
        def prepare(window: list[int]) -> Prepared:
            x0, y0, x1, y1 = window
            pixels = resize(whole.pixels[y0:y1, x0:x1], self.size, self._spec.antialias)
            return Prepared(pixels, (x1 - x0, y1 - y0))

        # Larger batches than the runtime asks for keep its threads from waiting for one another.
        windows, count = tile_windows(whole.size, tile), max(self.runtime.batch, TILES_AT_ONCE)
        batches = batched(map_ahead(prepare, windows.tolist(), 1, count), count)
        parts = [found for batch in batches for found in self._network(batch, min_scores)]
        return merge_tiles(parts, windows, self.iou)


def _raise(error: MultiboxError) -> None:
    raise error
