"""Feature extractors: from normalised pictures to the maps that the heads read.

Each other module in this package is one extractor. A spec names it under `features["type"]`, and it
defines `Extractor`, a subclass of `FeatureExtractor`.
"""

from abc import ABC, abstractmethod
from collections import OrderedDict
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, ClassVar

import msgspec
from torch import Tensor, nn

from multibox.core.errors import MultiboxError


class FeatureExtractor(nn.Module, ABC):
    """The interface of a feature extractor.

    It is made as `Extractor(settings, pretrained)`, where `pretrained` asks for the backbone's
    ImageNet weights.

    Attributes:
        Settings: the type that the spec's `features` are checked against and converted to.
        head_kernel: the side of the heads' filters.
        shares_heads: whether one pair of heads reads every map. The maps then need one width.
        takes_empty_batch: whether the maps' sizes can be found without computing anything.
        backbone: the pretrained part. It learns at a lower rate, and may be partly frozen.
        names: each map's name, from the finest to the coarsest.
        channels: each map's width.
        summary: a sentence on where the maps come from, for the page of `explain`.
    """

    Settings: ClassVar[type[msgspec.Struct]]
    head_kernel: ClassVar[int] = 3
    shares_heads: ClassVar[bool] = False
    takes_empty_batch: ClassVar[bool] = False
    summary: ClassVar[str] = ""
    backbone: nn.Module
    names: list[str]
    channels: list[int]

    @abstractmethod
    def forward(self, x: Tensor) -> list[Tensor]:
        """Map `[batch, 3, height, width]` to one `[batch, channels, rows, columns]` per map."""


class FrozenBackbone(FeatureExtractor):
    """An extractor whose backbone never learns, so that training can compute its features once."""

    @abstractmethod
    def frozen_features(self, x: Tensor) -> list[Tensor]:
        """Compute the trained layers' inputs, `[batch, channels, rows, columns]` within ±10."""

    @abstractmethod
    def learned_maps(self, features: list[Tensor]) -> list[Tensor]:
        """Compute the feature maps from the output of `frozen_features`."""

    def forward(self, x: Tensor) -> list[Tensor]:
        """Run the frozen layers and then the trained ones."""
        return self.learned_maps(self.frozen_features(x))


def conv_norm_relu(conv: nn.Module, channels: int) -> nn.Sequential:
    """Follow a convolution of so many output channels with batch normalisation and a ReLU."""
    norm, relu = nn.BatchNorm2d(channels), nn.ReLU(inplace=True)
    return nn.Sequential(OrderedDict(conv=conv, norm=norm, relu=relu))


def build_features(features: dict[str, Any], pretrained: bool) -> FeatureExtractor:
    """Build the extractor that a spec's `features` describe."""
    name = features["type"]
    if name not in {module.name for module in iter_modules(__path__)}:
        raise MultiboxError(f"there is no feature extractor named {name!r}")
    extractor = import_module(f"{__name__}.{name}").Extractor
    if unknown := features.keys() - {"type", "backbone", *extractor.Settings.__struct_fields__}:
        raise MultiboxError(f"{name} features have no setting named {min(unknown)!r}")
    try:
        settings = msgspec.convert(features, extractor.Settings)
    except msgspec.ValidationError as error:
        raise MultiboxError(f"the settings of the {name} features are wrong: {error}") from error
    built: FeatureExtractor = extractor(settings, pretrained)
    return built
