"""The checkpoints of torchvision's `ssd300_vgg16`, and the download of its COCO weights."""

from torchvision.models.detection import SSD300_VGG16_Weights

from multibox.core.errors import MultiboxError, first_line
from multibox.model.importers.ssd300 import (
    COCO_SLOTS,
    VGG_INDICES,
    Weights,
    build,
    imported_spec,
    renamed,
    slots_of,
)
from multibox.model.locate import TORCHVISION
from multibox.model.network import SSD

PUBLISHED_SPEC = imported_spec(len(COCO_SLOTS), coco_sizes=True, clip="size")
"""The description of the weights that `fetch_torchvision` downloads."""


def from_torchvision(theirs: Weights) -> SSD:
    """Its COCO model has 91 slots. The ten that name nothing move to the end."""
    layers = [
        *(f"backbone.features.{i}" for i in VGG_INDICES[:10]),
        *(f"backbone.extra.0.{i}" for i in ("1", "3", "5", "7.1", "7.3")),
        *(f"backbone.extra.{block}.{i}" for block in range(1, 5) for i in (0, 2)),
        *(
            f"head.{h}_head.module_list.{i}"
            for h in ("regression", "classification")
            for i in range(6)
        ),
    ]
    weights = renamed(theirs, "backbone.scale_weight", layers)
    if slots_of(weights) == len(COCO_SLOTS):
        order = sorted(range(len(COCO_SLOTS)), key=lambda slot: COCO_SLOTS[slot] == "N/A")
        for key in [key for key in weights if key.startswith("conf.")]:
            weights[key] = weights[key].unflatten(0, (-1, len(order)))[:, order].flatten(0, 1)
    return build(weights, coco_sizes=True, clip="size")


def fetch_torchvision() -> SSD:
    """torchvision downloads its COCO weights, checks their hash and caches them."""
    try:
        weights = SSD300_VGG16_Weights.COCO_V1.get_state_dict(check_hash=True, weights_only=True)
    except Exception as error:  # A download that breaks off can raise errors of many kinds.
        raise MultiboxError(
            f"{TORCHVISION}: the download failed ({first_line(error)}). "
            f"Fetch {SSD300_VGG16_Weights.COCO_V1.url} and pass the file to -m."
        ) from error
    return from_torchvision(dict(weights))
