"""The two halves of a network whose backbone is frozen, as modules and as weights."""

from typing import cast

from torch import Tensor, nn

from multibox.model.features import FrozenBackbone
from multibox.model.network import SSD, Predictions

BACKBONE = "features.backbone."
"""How the names of a backbone's tensors begin."""


class FrozenLayers(nn.Module):
    """The frozen half of a network, from RGB of 0 to 255 to features with channels last."""

    def __init__(self, network: SSD) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map `[batch, 3, height, width]` to several `[batch, rows, columns, channels]`."""
        network = self.network
        extractor = cast(FrozenBackbone, network.features)
        features = extractor.frozen_features((images - network.mean) / network.std)
        return [each.permute(0, 2, 3, 1) for each in features]


class LearnedLayers(nn.Module):
    """The trained half of a network, from the frozen features to the predictions."""

    def __init__(self, network: SSD) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: list[Tensor]) -> Predictions:
        """Predict from frozen features, each of `[batch, channels, rows, columns]`."""
        extractor = cast(FrozenBackbone, self.network.features)
        return self.network.predict(extractor.learned_maps(features))


def frozen_backbone(network: SSD) -> dict[str, Tensor]:
    """Return the tensors of the network's backbone if that is frozen, and otherwise none."""
    frozen = isinstance(network.features, FrozenBackbone)
    return network.features.backbone.state_dict(prefix=BACKBONE) if frozen else {}


def without_frozen_backbone(network: SSD) -> dict[str, Tensor]:
    """Return all the network's tensors but those of a frozen backbone."""
    frozen = frozen_backbone(network)
    return {name: tensor for name, tensor in network.state_dict().items() if name not in frozen}
