"""Feature maps from a frozen vision transformer, with the pyramid as the only part that learns."""

from typing import Annotated

import torch
from msgspec import Meta, Struct
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from multibox.core.errors import MultiboxError
from multibox.model.backbones import create_backbone
from multibox.model.features import FrozenBackbone, conv_norm_relu
from multibox.model.features.pyramid import Pyramid

STRIDE = 16
"""The input pixels that one patch covers, whatever its size inside the transformer."""
TAPPED_DEPTHS = (1 / 2, 3 / 4, 1)
"""The last block knows best what a thing is, and earlier ones where its edges are."""
DROPOUT = 0.1
PIXEL_GAIN = 4
"""Spreads normalised pixels over the range of the other frozen features."""
DETAIL_WIDTH = 32


class TransformerSettings(Struct, frozen=True):
    """`width` is the channels of every map."""

    backbone: str
    width: Annotated[int, Meta(ge=2, le=4096)]


class Extractor(FrozenBackbone, Pyramid):
    """A transformer has one scale, so the pyramid's three are made from it.

    The finest also gets a few convolutions over the picture itself, since a patch is too coarse to
    show exactly where an edge lies.
    """

    Settings = TransformerSettings
    summary = (
        "It is a frozen transformer with one feature vector for each patch of the picture. Trained "
        "layers enlarge and shrink that grid, and mix the scales into four maps."
    )
    backbone: VisionTransformer

    def __init__(self, settings: TransformerSettings, pretrained: bool) -> None:
        super().__init__()
        backbone = create_backbone(settings.backbone, pretrained, num_classes=0)
        if not isinstance(backbone, VisionTransformer) or backbone.pos_embed is None:
            raise MultiboxError(f"{settings.backbone} is not a plain vision transformer")
        self.backbone = backbone.requires_grad_(False)
        self.taps = [round(share * len(backbone.blocks)) - 1 for share in TAPPED_DEPTHS]
        width = settings.width
        self.reduce = _block(len(self.taps) * backbone.embed_dim, 2 * width, 1, 1)
        self.enlarge = nn.Conv2d(2 * width, 4 * (width // 2), 1, bias=False)
        self.detail = nn.Sequential(
            _block(3, DETAIL_WIDTH // 2, 4, 2), _block(DETAIL_WIDTH // 2, DETAIL_WIDTH, 4, 2)
        )
        self.add_pyramid([width // 2 + DETAIL_WIDTH, 2 * width, 2 * width], width, separable=True)

    @torch.no_grad()
    def frozen_features(self, x: Tensor) -> list[Tensor]:
        """Return the tapped blocks' outputs side by side, and the image at half size."""
        height, width = x.shape[2:]
        x = functional.pad(
            x, (0, (STRIDE - width % STRIDE) % STRIDE, 0, (STRIDE - height % STRIDE) % STRIDE)
        )
        embed = self.backbone.patch_embed
        zoom = embed.patch_size[0] / STRIDE
        patches = embed.proj(functional.interpolate(x, scale_factor=zoom, mode="bilinear"))
        rows, columns = patches.shape[2:]
        tokens, tapped = self._tokens(patches), []
        for number, block in enumerate(self.backbone.blocks):
            tokens = block(tokens)
            for _ in range(self.taps.count(number)):
                tapped.append(functional.layer_norm(tokens, embed.proj.weight.shape[:1]))
        joined = torch.cat(tapped, dim=2)[:, self.backbone.num_prefix_tokens :]
        channels = len(self.taps) * self.backbone.embed_dim
        grid = joined.reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)
        return [grid, PIXEL_GAIN * functional.avg_pool2d(x, 2)]

    def learned_maps(self, features: list[Tensor]) -> list[Tensor]:
        """Compute the four feature maps from the output of `frozen_features`."""
        grid, pixels = features
        middle = self.reduce(functional.dropout2d(grid, DROPOUT, self.training))
        fine = torch.cat(
            [functional.pixel_shuffle(self.enlarge(middle), 2), self.detail(pixels)], 1
        )
        return self.mix([fine, middle, functional.max_pool2d(middle, 3, 2, 1)])

    def _tokens(self, patches: Tensor) -> Tensor:
        """Return the class and register tokens and the patches, with resized positions."""
        backbone, count = self.backbone, self.backbone.num_prefix_tokens
        assert backbone.pos_embed is not None
        rows, columns = backbone.patch_embed.grid_size
        placed = 0 if backbone.no_embed_class else count
        positions = backbone.pos_embed[:, placed:].reshape(1, rows, columns, -1).permute(0, 3, 1, 2)
        positions = functional.interpolate(positions, patches.shape[2:], mode="bicubic")
        tokens = backbone.patch_embed.norm(patches.flatten(2).transpose(1, 2))
        tokens = tokens + positions.flatten(2).transpose(1, 2)
        if count:
            prefix = torch.cat(
                [t for t in (backbone.cls_token, backbone.reg_token) if t is not None], 1
            )
            prefix = prefix + backbone.pos_embed[:, :placed] if placed else prefix
            tokens = torch.cat([prefix.expand(tokens.shape[0], -1, -1), tokens], dim=1)
        normalised: Tensor = backbone.norm_pre(tokens)
        return normalised


def _block(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride) // 2, bias=False)
    return conv_norm_relu(conv, outputs)
