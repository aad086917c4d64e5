"""Scores a model on the validation pictures, and keeps the best and the latest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import torch

from multibox.backends.torch import TorchRuntime
from multibox.core.errors import MultiboxError
from multibox.core.manifest import TrainingRecord
from multibox.core.spec import ModelSpec
from multibox.core.threads import batched
from multibox.data.dataset import Sample
from multibox.detections import Detections, PaddedDetections
from multibox.metrics.calibration import fit_calibration, outcomes
from multibox.metrics.voc import best_f1, curves, mean_average_precision
from multibox.model.decoding import scored_boxes
from multibox.model.files import Model, describe
from multibox.model.frozen import LearnedLayers
from multibox.model.network import SSD
from multibox.model.nms import non_max_suppression
from multibox.training.batches.feature_cache import FeatureCache, View
from multibox.training.batches.loader import Loader
from multibox.training.distributed import ProcessGroup

CPU_BATCH = 4


class Validation(NamedTuple):
    """One pass over the validation pictures.

    Attributes:
        model: the network, with the calibration, threshold and scores of this pass in its manifest.
        samples: the pictures that could be read.
        found: the detections in each, with calibrated scores.
    """

    model: Model
    samples: list[Sample]
    found: list[Detections]
    voc07_map: float
    voc_map: float


class Validator:
    """Scores a network. Every picture counts once, however many processes share them."""

    def __init__(
        self,
        samples: Sequence[Sample],
        spec: ModelSpec,
        processes: ProcessGroup,
        cache_bytes: int,
        features: FeatureCache | None = None,
    ) -> None:
        self.samples, self._spec = samples, spec
        self._processes, self._features = processes, features
        # As in `eval`, a crowded picture may keep two boxes for each of its objects.
        crowd = 2 * max(len(sample.xyxy) for sample in samples)
        self._nms = spec.nms.replace(max_detections=max(spec.nms.max_detections, crowd))
        mine = processes.shard(samples)
        self._loader = Loader(mine, spec.size, cache_bytes, spec.antialias, processes.threads)

    def validate(self, network: SSD, record: TrainingRecord) -> Validation:
        """Score and calibrate a network. Every process must call this, and gets the same result."""
        detected = zip(self.samples, self._detect(network), strict=True)
        pairs = [(sample, each) for sample, each in detected if each is not None]
        if not pairs:
            raise MultiboxError("No validation picture can be read. Restore them, then --resume.")
        samples, found = [sample for sample, _ in pairs], [each for _, each in pairs]
        calibration = fit_calibration(*outcomes(samples, found))
        found = [replace(each, confidence=calibration(each.confidence)) for each in found]
        by_class = curves(samples, found)
        voc07_map, voc_map = mean_average_precision(by_class)
        threshold, f1 = best_f1(by_class)
        scores = {"voc07_map": voc07_map, "voc_map": voc_map}
        manifest = msgspec.structs.replace(
            describe(network).manifest,
            spec=self._spec.with_calibration(calibration),
            training=msgspec.structs.replace(record, scores=scores),
            score_threshold=threshold if f1 else None,
        )
        return Validation(Model(network, manifest), samples, found, voc07_map, voc_map)

    def _detect(self, network: SSD) -> list[Detections | None]:
        self._processes.copy_buffers(network)
        cache = self._features
        mine = self._from_features(network, cache) if cache else self._from_pictures(network)
        shards, size = self._processes.gather(mine), self._processes.size
        return [shards[i % size][i // size] for i in range(len(self.samples))]

    def _from_pictures(self, network: SSD) -> list[Detections | None]:
        loader, spec = self._loader, self._spec
        manifest = msgspec.structs.replace(
            describe(network).manifest, spec=spec.replace(nms=self._nms)
        )
        runtime = TorchRuntime(Model(network, manifest), self._processes.device)
        mine, batch = range(len(loader.samples)), max(runtime.batch, CPU_BATCH)
        found: list[Detections] = []
        for pixels, indices in loader.batches(mine[i : i + batch] for i in mine[::batch]):
            padded = runtime.run(pixels.permute(0, 2, 3, 1).numpy(), spec.nms.min_score)
            found += padded.unpad([loader.samples[i].size for i in indices], spec.classes)
        return [None if i in loader.unreadable else each for i, each in enumerate(found)]

    @torch.no_grad()
    def _from_features(self, network: SSD, cache: FeatureCache) -> list[Detections | None]:
        spec, priors = self._spec, network.priors()
        views = [View(sample) for sample in self._loader.samples]
        batches = list(batched((view for view in cache.fill(views) if view in cache), CPU_BATCH))
        found: dict[View, Detections] = {}
        for batch, (features, _) in zip(batches, cache.batches(batches), strict=True):
            predictions = LearnedLayers(network)([each.to(priors.device) for each in features])
            kept = non_max_suppression(*scored_boxes(predictions, priors, spec), self._nms)
            padded = PaddedDetections(*(field.cpu().numpy() for field in kept))
            sizes = [view.sample.size for view in batch]
            found |= zip(batch, padded.unpad(sizes, spec.classes), strict=True)
        return [found.get(view) for view in views]
