"""The modern feature maps: a timm backbone, mixed top-down and bottom-up, then a shared tower."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct
from torch import Tensor, nn
from torch.nn import functional

from multibox.model.backbones import tapped_backbone
from multibox.model.features import FeatureExtractor, conv_norm_relu

STRIDES = (8, 16, 32, 64)
TAPPED = STRIDES[:3]
"""The strides at which the backbone is read."""
TOWER_DEPTH = 2


class PyramidSettings(Struct, frozen=True):
    """`width` is the channels of every map. `separable` makes the convolutions depthwise."""

    backbone: str
    width: Annotated[int, Meta(ge=2, le=4096)]
    separable: bool


class Pyramid(FeatureExtractor):
    """Mixes three maps, at strides 8, 16 and 32, into four of one width.

    The tower and the heads use the same filters on every map, so that what a class looks like is
    learned once for all sizes. That matters most where there are few pictures.
    """

    head_kernel = 1
    shares_heads = True

    def add_pyramid(self, tapped: Sequence[int], width: int, separable: bool) -> None:
        """Make the layers. `tapped` is the channels of the three maps."""
        self.channels = [width] * len(STRIDES)
        self.names = [f"stride{stride}" for stride in STRIDES]

        def conv(kernel: int, stride: int = 1) -> nn.Module:
            if not separable:
                return nn.Conv2d(width, width, 3, stride, 1, bias=False)
            spatial = nn.Conv2d(width, width, kernel, stride, kernel // 2, groups=width, bias=False)
            mix = nn.Conv2d(width, width, 1, bias=False)
            return nn.Sequential(OrderedDict(depthwise=spatial, pointwise=mix))

        def block(kernel: int, stride: int = 1) -> nn.Module:
            return conv_norm_relu(conv(kernel, stride), width)

        self.lateral = nn.ModuleList(
            nn.Sequential(
                OrderedDict(conv=nn.Conv2d(c, width, 1, bias=False), norm=nn.BatchNorm2d(width))
            )
            for c in tapped
        )
        self.context = nn.Conv2d(tapped[-1], width, 1)
        # A 5x5 filter at stride 8 would cost more than all the others together.
        self.top_down = nn.ModuleList(block(kernel) for kernel in (3, 5, 5))
        self.shrink = nn.ModuleList(block(kernel, 2) for kernel in (3, 3, 5))
        self.bottom_up = nn.ModuleList(block(5) for _ in STRIDES[1:])
        self.tower = nn.ModuleList(conv(3) for _ in range(TOWER_DEPTH))
        self.tower_norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in STRIDES * TOWER_DEPTH)

    def mix(self, stages: Sequence[Tensor]) -> list[Tensor]:
        """Mix the backbone's three maps into the four that the heads read."""
        maps = [lateral(x) for lateral, x in zip(self.lateral, stages, strict=True)]
        above = self.context(functional.adaptive_avg_pool2d(stages[-1], 1))
        for level in reversed(range(len(maps))):
            enlarged = functional.interpolate(above, maps[level].shape[2:])
            above = maps[level] = self.top_down[level](maps[level] + enlarged)
        for level, (shrink, mix) in enumerate(zip(self.shrink, self.bottom_up, strict=True), 1):
            below = shrink(maps[level - 1])
            if level < len(maps):
                maps[level] = maps[level] + mix(maps[level] + below)
            else:
                maps.append(below + mix(below))
        norms = iter(self.tower_norms)
        for layer in self.tower:
            maps = [functional.relu(next(norms)(layer(x)), inplace=True) for x in maps]
        return maps


class Extractor(Pyramid):
    """The pyramid over a convolutional backbone."""

    Settings = PyramidSettings
    summary = (
        "Its last three scales are mixed, from coarse to fine and back again, so that each of four "
        "maps has both detail and meaning."
    )

    def __init__(self, settings: PyramidSettings, pretrained: bool) -> None:
        super().__init__()
        self.backbone, self.taps, tapped = tapped_backbone(settings.backbone, pretrained, TAPPED)
        self.add_pyramid(tapped, settings.width, settings.separable)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Map `[batch, 3, height, width]` to one `[batch, channels, rows, columns]` per map."""
        stages = self.backbone(x)
        return self.mix([stages[tap] for tap in self.taps])
