"""SSD300 checkpoints of torchvision, amdegroot/ssd.pytorch and lufficc/SSD.

Each has one function that renames its weights. No checkpoint stores its default boxes, so they are
inferred from the project and the number of classes.
"""

import argparse
import warnings
from pathlib import Path

import torch
from msgspec.structs import replace
from torch import Tensor
from torchvision.models.detection import SSD300_VGG16_Weights

from multibox.core.errors import MultiboxError, first_line
from multibox.core.spec import Clip, ModelSpec
from multibox.model.designs import DESIGNS, VOC_CLASSES
from multibox.model.features.vgg import TRUNK_CONVS
from multibox.model.network import SSD
from multibox.model.weights.locate import TORCHVISION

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
_WEIGHTS_KEYS = ("model", "state_dict", "model_state_dict")


def import_checkpoint(path: Path) -> SSD:
    """Import another project's checkpoint. A pickle's code is refused, and never run."""
    try:
        # torchvision's training script stores its arguments, which are plain attributes.
        plain = torch.serialization.safe_globals([argparse.Namespace])
        with warnings.catch_warnings(action="ignore"), plain:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        raise MultiboxError(
            f"{path}: not a model file, or a checkpoint that is damaged or holds more than "
            "tensors. Nothing in it was run. If it is an export, name the run instead."
        ) from error
    content = content if isinstance(content, dict) else {}
    content = next((content[k] for k in _WEIGHTS_KEYS if isinstance(content.get(k), dict)), content)
    weights = {
        str(key).removeprefix("module."): value
        for key, value in content.items()
        if isinstance(value, torch.Tensor)
    }
    # Each project has its own name for conv4_3's learned scale.
    importers = {
        "backbone.scale_weight": from_torchvision,
        "L2Norm.weight": from_amdegroot,
        "backbone.l2_norm.weight": from_lufficc,
    }
    for key, importer in importers.items():
        if key in weights:
            try:
                return importer(weights)
            except (KeyError, RuntimeError, TypeError, ValueError) as error:
                raise MultiboxError(f"{path}: not a whole SSD300 ({first_line(error)})") from error
    raise MultiboxError(f"{path}: not an SSD300 from torchvision, amdegroot or lufficc")


def fetch_torchvision() -> SSD:
    """Import torchvision's COCO weights, which it downloads, checks and caches."""
    try:
        weights = SSD300_VGG16_Weights.COCO_V1.get_state_dict(check_hash=True, weights_only=True)
    except Exception as error:  # A download that breaks off can raise errors of many kinds.
        raise MultiboxError(
            f"{TORCHVISION}: the download failed ({first_line(error)}). "
            f"Fetch {SSD300_VGG16_Weights.COCO_V1.url} and pass the file to -m."
        ) from error
    return from_torchvision(dict(weights))


def from_torchvision(theirs: Weights) -> SSD:
    """Import torchvision's weights. Of COCO's 91 slots, the ten unused ones move to the end."""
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
    weights = _renamed(theirs, "backbone.scale_weight", layers)
    if _slots(weights) == len(COCO_SLOTS):
        order = sorted(range(len(COCO_SLOTS)), key=lambda slot: COCO_SLOTS[slot] == "N/A")
        for key in [key for key in weights if key.startswith("conf.")]:
            weights[key] = weights[key].unflatten(0, (-1, len(order)))[:, order].flatten(0, 1)
    return _build(weights, coco_sizes=True, clip="size")


def from_amdegroot(theirs: Weights) -> SSD:
    """Import ssd.pytorch's weights. It has VOC's box sizes for 21 outputs, or else COCO's."""
    weights = _caffe_style(theirs, "vgg", "L2Norm", "extras", "loc", "conf")
    return _build(weights, coco_sizes=_slots(weights) != 21, clip="centre-and-size")


def from_lufficc(theirs: Weights) -> SSD:
    """Import lufficc's weights. It has COCO's box sizes for 81 outputs, or else VOC's."""
    heads = (f"box_head.predictor.{kind}_headers" for kind in ("reg", "cls"))
    weights = _caffe_style(theirs, "backbone.vgg", "backbone.l2_norm", "backbone.extras", *heads)
    return _build(weights, coco_sizes=_slots(weights) == 81, clip="centre-and-size")


def _caffe_style(theirs: Weights, vgg: str, norm: str, extras: str, *heads: str) -> Weights:
    if f"{extras}.8.weight" in theirs:
        raise ValueError("it has more extra layers than SSD300")
    layers = [
        *(f"{vgg}.{i}" for i in VGG_INDICES),
        *(f"{extras}.{i}" for i in range(8)),
        *(f"{head}.{i}" for head in heads for i in range(6)),
    ]
    return _renamed(theirs, f"{norm}.weight", layers)


def _renamed(theirs: Weights, norm: str, layers: list[str]) -> Weights:
    """Give their weights our names. `layers` names their convolutions in the network's order."""
    return {"features.norm.weight": theirs[norm]} | {
        f"{ours}.{part}": theirs[f"{layer}.{part}"]
        for ours, layer in zip(_OUR_LAYERS, layers, strict=True)
        for part in ("weight", "bias")
    }


def _slots(weights: Weights) -> int:
    """Count the scores that the weights give each default box."""
    return len(weights["conf.0.bias"]) // 4


def _build(weights: Weights, coco_sizes: bool, clip: Clip) -> SSD:
    """Build a network from weights that have our names."""
    return SSD.with_weights(_spec(_slots(weights), coco_sizes, clip), weights)


def _spec(slots: int, coco_sizes: bool, clip: Clip) -> ModelSpec:
    """Describe a checkpoint that has this many scores for each default box."""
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


PUBLISHED_SPEC = _spec(len(COCO_SLOTS), coco_sizes=True, clip="size")
"""The description of the weights that `fetch_torchvision` downloads."""
