"""The paper's feature maps: VGG16, atrous fc6 and fc7, and the extra layers (sections 2.1, 3)."""

from collections import OrderedDict
from typing import Annotated

import torch
from msgspec import Meta, Struct
from torch import Tensor, nn
from torch.nn import functional

from multibox.core.errors import MultiboxError
from multibox.model.backbones import create_backbone
from multibox.model.features import FeatureExtractor

BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
"""The width and the number of convolutions of each of VGG16's blocks."""

TRUNK_CONVS = tuple(
    f"conv{block}_{i + 1}" for block, (_, count) in enumerate(BLOCKS, 1) for i in range(count)
)


class ExtraBlock(Struct, frozen=True):
    """A 1x1 convolution to half of `width`, and then a larger one to `width`."""

    width: Annotated[int, Meta(ge=2, le=4096)]
    stride: Annotated[int, Meta(ge=1, le=4)]
    pad: Annotated[int, Meta(ge=0, le=4)]
    kernel: Annotated[int, Meta(ge=1, le=7)] = 3


class VGGSettings(Struct, frozen=True):
    """The maps are conv4_3, fc7, one for each extra block, and perhaps a global `pool`."""

    backbone: str
    extras: Annotated[tuple[ExtraBlock, ...], Meta(max_length=16)]
    pool: bool = False


class L2Norm(nn.Module):
    """Gives each cell's features unit length, then a learned scale per channel."""

    def __init__(self, channels: int, scale: float = 20.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), scale))

    def forward(self, x: Tensor) -> Tensor:
        """Normalise in float32, since the sum of squares overflows half precision."""
        unit = functional.normalize(x.float(), dim=1)
        return (unit * self.weight[:, None, None]).to(x.dtype)


class Extractor(FeatureExtractor):
    """VGG16 and the extra layers, under the names that the paper gives them."""

    Settings = VGGSettings
    takes_empty_batch = True
    summary = (
        "Boxes are predicted from conv4_3 (after L2 normalisation), from fc7, and from the extra "
        "layers that follow."
    )

    def __init__(self, settings: VGGSettings, pretrained: bool) -> None:
        super().__init__()
        if settings.backbone.partition(".")[0] != "vgg16":
            raise MultiboxError("this design is built on VGG16. Use --backbone with lite or base.")
        self.backbone = _trunk()
        self.norm = L2Norm(512)
        self.extras = nn.ModuleDict()
        self.channels = [512, 1024]
        self.names = ["conv4_3", "fc7"]
        for number, block in enumerate(settings.extras, 8):
            self.extras[f"conv{number}"] = _extra(self.channels[-1], block)
            self.channels.append(block.width)
            self.names.append(f"conv{number}_2")
        if settings.pool:
            self.extras["pool6"] = nn.AdaptiveAvgPool2d(1)
            self.channels.append(self.channels[-1])
            self.names.append("pool6")
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        if pretrained:
            classifier = create_backbone(settings.backbone, pretrained=True)
            self.backbone.load_state_dict(subsample_classifier(classifier.state_dict()))

    def forward(self, x: Tensor) -> list[Tensor]:
        """Map `[batch, 3, height, width]` to one `[batch, channels, rows, columns]` per map."""
        maps = []
        for name, layer in self.backbone.named_children():
            x = layer(x)
            if name == "relu4_3":
                maps.append(self.norm(x))
        maps.append(x)
        for layer in self.extras.values():
            maps.append(layer(maps[-1]))
        return maps


def subsample_classifier(vgg16: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert timm's VGG16, keeping every 4th unit of fc6 and fc7 and every 3rd tap of fc6."""
    convs = [key.removesuffix(".weight") for key in vgg16 if "features" in key and "weight" in key]
    weights = {
        f"{ours}.{part}": vgg16[f"{theirs}.{part}"]
        for ours, theirs in zip(TRUNK_CONVS, convs, strict=True)
        for part in ("weight", "bias")
    }
    return weights | {
        "fc6.weight": vgg16["pre_logits.fc1.weight"][::4, :, ::3, ::3],
        "fc6.bias": vgg16["pre_logits.fc1.bias"][::4],
        "fc7.weight": vgg16["pre_logits.fc2.weight"][::4, ::4],
        "fc7.bias": vgg16["pre_logits.fc2.bias"][::4],
    }


def _trunk() -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = 3
    for block, (width, count) in enumerate(BLOCKS, 1):
        for i in range(1, count + 1):
            layers[f"conv{block}_{i}"] = nn.Conv2d(channels, width, 3, padding=1)
            layers[f"relu{block}_{i}"] = nn.ReLU(inplace=True)
            channels = width
        layers[f"pool{block}"] = (
            nn.MaxPool2d(2, ceil_mode=block == 3) if block < 5 else nn.MaxPool2d(3, 1, padding=1)
        )
    layers["fc6"] = nn.Conv2d(channels, 1024, 3, padding=6, dilation=6)
    layers["relu6"] = nn.ReLU(inplace=True)
    layers["fc7"] = nn.Conv2d(1024, 1024, 1)
    layers["relu7"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)


def _extra(channels: int, block: ExtraBlock) -> nn.Sequential:
    half = block.width // 2
    return nn.Sequential(
        OrderedDict(
            reduce=nn.Conv2d(channels, half, 1),
            relu1=nn.ReLU(inplace=True),
            conv=nn.Conv2d(half, block.width, block.kernel, block.stride, block.pad),
            relu2=nn.ReLU(inplace=True),
        )
    )
