"""The detector network: feature maps and two heads. It returns offsets and logits alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from multibox.core.errors import MultiboxError, first_line
from multibox.core.spec import ModelSpec, Size
from multibox.model.features import build_features
from multibox.model.heads import Head
from multibox.model.priors import prior_boxes

RARE = -4.6
"""The logit of 1%, which is where each class's score starts."""


class Predictions(NamedTuple):
    """A network's output: `offsets` `[batch, boxes, 4]` and `logits` `[batch, boxes, slots]`."""

    offsets: Tensor
    logits: Tensor


def size_of(images: Tensor) -> Size:
    """Return the width and height of `[batch, channels, height, width]`, which can be traced."""
    return images.shape[3], images.shape[2]


class SSD(nn.Module):
    """Feature maps of several sizes, and on each a localisation head and a confidence head.

    Args:
        spec: what to build.
        pretrained: download the backbone's ImageNet weights. All others start at random.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.features = build_features(spec.features, pretrained)
        if (maps := len(self.features.channels)) != len(spec.priors.boxes_per_cell):
            raise MultiboxError(
                f"{spec.name} has {maps} feature maps, and needs default boxes for each"
            )
        self.loc, self.conf = (
            Head(
                self.features.channels,
                spec.priors.boxes_per_cell,
                values,
                self.features.head_kernel,
                self.features.shares_heads,
            )
            for values in (4, spec.slots)
        )
        self.loc.start_at(torch.zeros(4))
        self.conf.start_at(RARE * (torch.arange(spec.slots) >= spec.first_class))
        self.register_buffer("mean", torch.tensor(spec.mean)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(spec.std)[:, None, None], persistent=False)
        self._maps: dict[Size, list[Size]] = {}

    @classmethod
    def with_weights(cls, spec: ModelSpec, weights: dict[str, Tensor]) -> Self:
        """Build a network in evaluation mode. torch's random numbers are left as they were.

        Raises:
            ValueError: the weights do not fit the spec. That is found before memory is spent on it.
        """
        with torch.random.fork_rng(devices=[]):
            with torch.device("meta"):
                wanted = {name: x.shape for name, x in cls(spec).state_dict().items()}
            given = {name: x.shape for name, x in weights.items()}
            if misfits := sorted(name for name, _ in wanted.items() ^ given.items()):
                raise ValueError(f"its tensors do not fit its description, as at {misfits[0]}")
            network = cls(spec)
        network.load_state_dict(weights)
        return network.eval()

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """Compute the feature maps of `[batch, 3, height, width]` RGB from 0 to 255."""
        maps: list[Tensor] = self.features((images - self.mean) / self.std)
        return maps

    def forward(self, images: Tensor) -> Predictions:
        """Predict every default box's offsets and logits, in one pass over the images."""
        return self.predict(self.feature_maps(images))

    def predict(self, maps: list[Tensor]) -> Predictions:
        """Apply the two heads to the feature maps."""
        return Predictions(self.loc(maps), self.conf(maps))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch to evaluation mode, and afterwards restore each layer's own mode."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def map_sizes(self, size: Size | None = None) -> list[Size]:
        """Find each feature map's width and height at an input size, by running the network."""
        width, height = size = size or self.spec.size
        if size not in self._maps:
            batch = 0 if self.features.takes_empty_batch else 1
            try:
                with torch.no_grad(), self.evaluating():
                    maps = self.feature_maps(self.mean.new_zeros(batch, 3, height, width))
            except (RuntimeError, AssertionError, ValueError) as error:
                raise MultiboxError(
                    f"{self.spec.name} cannot take an input of {width}x{height}; choose a larger "
                    f"or another size ({first_line(error)})"
                ) from error
            self._maps[size] = [size_of(x) for x in maps]
        return self._maps[size]

    def priors_by_map(self, size: Size | None = None) -> list[Tensor]:
        """Return each feature map's prior boxes, as `[height, width, boxes, 8]`."""
        levels = zip(self.spec.levels(size), self.map_sizes(size), strict=True)
        return [
            torch.tensor(prior_boxes(branch.priors, level, branch.size, (w, h))).view(h, w, -1, 8)
            for (branch, level), (w, h) in levels
        ]

    def priors(self, size: Size | None = None) -> Tensor:
        """Return the `[boxes, 8]` priors on the network's device, in the order of its output."""
        flat = [level.flatten(0, 2) for level in self.priors_by_map(size)]
        return torch.cat(flat).to(self.mean.device)
