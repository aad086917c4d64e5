"""The named designs. Each is data alone, and none needs torch until it is built."""

from typing import Any

from multibox.core.spec import ModelSpec, NMSSpec, PriorSpec
from multibox.model.priors import paper_scales

DEFAULT_MODEL = "lite"
EXPLAINED_MODEL = "classic"
"""The model that `explain` follows unless another is named."""
BUNDLED = ("lite", "base", "classic")
"""The designs whose trained weights come with the package."""
DINOV2 = "vit_small_patch14_dinov2.lvd142m"

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


def paper_design(name: str, features: dict[str, Any], priors: PriorSpec) -> ModelSpec:
    """The paper's method: several default boxes in a cell, and one softmax with background."""
    side = priors.reference or 300
    return ModelSpec(
        name, VOC_CLASSES, (side, side), IMAGENET_MEAN, IMAGENET_STD, features, priors, "softmax"
    )


def modern_design(name: str, features: dict[str, Any], side: int) -> ModelSpec:
    """One square default box in a cell, four strides wide, and a sigmoid for each class.

    Task-aligned matching follows the predicted boxes, so more default shapes would gain nothing.
    """
    priors = PriorSpec((32, 64, 128, 256, 512), (1, 1, 1, 1), steps=(8, 16, 32, 64))
    nms = NMSSpec(iou=0.5, candidates_per_class=None, max_detections=300)
    return ModelSpec(
        name,
        VOC_CLASSES,
        (side, side),
        IMAGENET_MEAN,
        IMAGENET_STD,
        features,
        priors,
        "sigmoid",
        nms,
    )


def _pyramid(backbone: str, width: int, separable: bool) -> dict[str, Any]:
    return {"type": "pyramid", "backbone": backbone, "width": width, "separable": separable}


def _vgg(*extras: dict[str, int], pool: bool = False) -> dict[str, Any]:
    return {"type": "vgg", "extras": list(extras), "pool": pool, "backbone": "vgg16.tv_in1k"}


_CONV8 = {"width": 512, "stride": 2, "pad": 1, "kernel": 3}
_HALVING = {"width": 256, "stride": 2, "pad": 1, "kernel": 3}
_UNPADDED = {"width": 256, "stride": 1, "pad": 0, "kernel": 3}
_CONV12 = {"width": 256, "stride": 1, "pad": 1, "kernel": 4}

# The authors' released models apply equation 4 in whole per cent, from fc7 on, and give conv4_3 a
# smaller scale of its own. For SSD300 that is 10%, and then 20% to 105% in steps of 17. For SSD512
# it is 7%, and then 15% to 105% in steps of 15.
_SSD300_PRIORS = PriorSpec(
    sizes=(30, 60, 111, 162, 213, 264, 315),
    boxes_per_cell=(4, 6, 6, 6, 4, 4),
    steps=(8, 16, 32, 64, 100, 300),
    reference=300,
)
_SSD512_PRIORS = PriorSpec(
    sizes=(35.84, 76.8, 153.6, 230.4, 307.2, 384, 460.8, 537.6),
    boxes_per_cell=(4, 6, 6, 6, 6, 4, 4),
    steps=(8, 16, 32, 64, 128, 256, 512),
    reference=512,
)
# The paper's first version ends in a global pool, and uses equation 4 as it stands.
_POOL6_PRIORS = PriorSpec(
    sizes=tuple(300 * scale for scale in paper_scales(6)),
    boxes_per_cell=(4, 6, 6, 6, 6, 6),
    reference=300,
    clip="corners",
)
# Equation 4 from 15%, as in SSD512, since the first map has to find the small objects too.
_CLASSIC_PRIORS = PriorSpec(
    sizes=tuple(round(320 * scale, 2) for scale in paper_scales(6, s_min=0.15)),
    boxes_per_cell=(6, 6, 6, 6, 6, 6),
    reference=320,
)

_MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"
_CHAIN = {"type": "chain", "backbone": _MOBILENET, "width": 256, "extras": 4}

DESIGNS = {
    spec.name: spec
    for spec in (
        modern_design("lite", _pyramid(_MOBILENET, 96, True), 320),
        modern_design("base", {"type": "transformer", "backbone": DINOV2, "width": 128}, 384),
        modern_design("wide", _pyramid("resnet50.a1_in1k", 192, False), 512),
        paper_design("classic", _CHAIN, _CLASSIC_PRIORS),
        paper_design("ssd300", _vgg(_CONV8, _HALVING, _UNPADDED, _UNPADDED), _SSD300_PRIORS),
        paper_design("ssd512", _vgg(_CONV8, _HALVING, _HALVING, _HALVING, _CONV12), _SSD512_PRIORS),
        paper_design("ssd300-pool6", _vgg(_CONV8, _HALVING, _HALVING, pool=True), _POOL6_PRIORS),
    )
}
