"""The paper's feature maps on a small backbone: two of its own, then a chain of extra layers."""

from collections import OrderedDict
from typing import Annotated

from msgspec import Meta, Struct
from torch import Tensor, nn

from multibox.model.backbones import tapped_backbone
from multibox.model.features import FeatureExtractor, conv_norm_relu

STRIDES = (16, 32)
"""Where the backbone is tapped. A small one's finer maps are too shallow to tell classes apart."""


class ChainSettings(Struct, frozen=True):
    """`width` is the channels of every map, and `extras` the number of maps past the backbone."""

    backbone: str
    width: Annotated[int, Meta(ge=2, le=4096)]
    extras: Annotated[int, Meta(ge=0, le=16)]


class Extractor(FeatureExtractor):
    """A backbone and a chain of extra layers. As in the paper, no map sees a coarser one.

    To keep the weights small, each 3x3 convolution of the paper is split into a depthwise 3x3 and
    a 1x1, as in SSDLite (Sandler et al., 2018). For the predictors, the depthwise half is
    `windows` and the 1x1 half is the heads.
    """

    Settings = ChainSettings
    head_kernel = 1
    summary = (
        "Boxes are predicted from its last two scales, and from the extra layers that follow, each "
        "of which halves the map before it."
    )

    def __init__(self, settings: ChainSettings, pretrained: bool) -> None:
        super().__init__()
        self.backbone, self.taps, tapped = tapped_backbone(settings.backbone, pretrained, STRIDES)
        self.names = [f"stride{stride}" for stride in STRIDES]
        self.names += [f"extra{number + 1}" for number in range(settings.extras)]
        width = settings.width
        self.channels = [width] * len(self.names)
        self.tapped = nn.ModuleList(_pointwise(channels, width) for channels in tapped)
        self.extras = nn.ModuleList(_extra(width) for _ in range(settings.extras))
        self.windows = nn.ModuleList(_depthwise(width) for _ in self.names)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Map `[batch, 3, height, width]` to one `[batch, channels, rows, columns]` per map."""
        stages = self.backbone(x)
        maps = [layer(stages[tap]) for layer, tap in zip(self.tapped, self.taps, strict=True)]
        for layer in self.extras:
            maps.append(layer(maps[-1]))
        return [window(source) for window, source in zip(self.windows, maps, strict=True)]


def _extra(width: int) -> nn.Sequential:
    half = width // 2
    return nn.Sequential(
        OrderedDict(
            reduce=_pointwise(width, half),
            depthwise=_depthwise(half, stride=2),
            pointwise=_pointwise(half, width),
        )
    )


def _pointwise(channels: int, width: int) -> nn.Sequential:
    return conv_norm_relu(nn.Conv2d(channels, width, 1, bias=False), width)


def _depthwise(width: int, stride: int = 1) -> nn.Sequential:
    return conv_norm_relu(nn.Conv2d(width, width, 3, stride, 1, groups=width, bias=False), width)
