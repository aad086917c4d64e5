"""What every imported SSD300 needs. No checkpoint stores its default boxes or input scaling."""

from msgspec.structs import replace
from torch import Tensor
from torchvision.models.detection import SSD300_VGG16_Weights

from multibox.core.spec import Clip, ModelSpec
from multibox.model.designs import DESIGNS, VOC_CLASSES
from multibox.model.features.vgg import TRUNK_CONVS
from multibox.model.network import SSD

Weights = dict[str, Tensor]

COCO_SIZES = (21, 45, 99, 153, 207, 261, 315)
COCO_SLOTS: list[str] = SSD300_VGG16_Weights.COCO_V1.meta["categories"]
_COCO_CLASSES = tuple(name for name in COCO_SLOTS[1:] if name != "N/A")
VGG_INDICES = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28, 31, 33)
_OUR_LAYERS = (
    *(f"features.backbone.{name}" for name in (*TRUNK_CONVS, "fc6", "fc7")),
    *(f"features.extras.conv{n}.{part}" for n in range(8, 12) for part in ("reduce", "conv")),
    *(f"{head}.{level}" for head in ("loc", "conf") for level in range(6)),
)


def renamed(theirs: Weights, norm: str, layers: list[str]) -> Weights:
    """Their weights under our names. `layers` names their convolutions in the network's order."""
    return {"features.norm.weight": theirs[norm]} | {
        f"{ours}.{part}": theirs[f"{layer}.{part}"]
        for ours, layer in zip(_OUR_LAYERS, layers, strict=True)
        for part in ("weight", "bias")
    }


def slots_of(weights: Weights) -> int:
    """The number of scores for each default box."""
    return len(weights["conf.0.bias"]) // 4


def build(weights: Weights, coco_sizes: bool, clip: Clip) -> SSD:
    """A network with these weights, which have our names."""
    return SSD.with_weights(imported_spec(slots_of(weights), coco_sizes, clip), weights)


def imported_spec(slots: int, coco_sizes: bool, clip: Clip) -> ModelSpec:
    """The description of a checkpoint that has this many scores for each default box."""
    design = DESIGNS["ssd300"]
    if slots < 2:
        raise ValueError("it has no classes")
    known = {21: VOC_CLASSES, 81: _COCO_CLASSES, 91: _COCO_CLASSES}
    classes = known.get(slots) or tuple(f"class_{slot}" for slot in range(1, slots))
    sizes = COCO_SIZES if coco_sizes else design.priors.sizes
    return replace(
        design,
        classes=classes,
        spare_slots=slots - 1 - len(classes),
        mean=(123.0, 117.0, 104.0),
        std=(1.0, 1.0, 1.0),
        antialias=False,
        priors=replace(design.priors, sizes=sizes, clip=clip),
    )
