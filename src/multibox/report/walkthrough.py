"""One picture's real tensors at each step of the method, from the code that training calls."""

from dataclasses import dataclass
from functools import partial

import msgspec
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from multibox.core.boxes import Floats, Pixels
from multibox.core.progress import log
from multibox.core.spec import ModelSpec
from multibox.data.dataset import Sample
from multibox.media.images.resize import resize
from multibox.model.boxes import iou
from multibox.model.decoding import class_scores, scored_boxes
from multibox.model.files import Model
from multibox.model.network import SSD, Predictions
from multibox.model.nms import candidates, non_max_suppression
from multibox.model.offsets import prior_corners
from multibox.model.weights.surgery import branches_of
from multibox.training.batches.augment import Example, augmented_examples
from multibox.training.batches.targets import pad_targets
from multibox.training.objectives import OBJECTIVES, usual_objective
from multibox.training.objectives.multibox import mine_hard_negatives
from multibox.training.recipes import MATCH_IOU, NEGATIVES, Augmentation, Recipe

CANDIDATES_SHOWN = 3000
CLASSES_SHOWN = 3
NEGATIVES_SHOWN = 300
EXAMPLES = 8
CLASSES_NAMED = 3


@dataclass(frozen=True)
class Forward:
    """The tensors of one forward pass and its NMS. Boxes are fractions of the picture.

    Attributes:
        layers: each of the backbone's stages, with the shape of its output.
        maps: `[channels, rows, columns]` for each source map.
        columns: by name, arrays with a row for each default box. See `_columns`.
        candidates: rows of default box index, class, logit and score, the best first, before NMS.
        candidate_count: how many there were before that list was cut.
        kept: rows of corners, class and score, after NMS.
    """

    layers: list[tuple[str, tuple[int, ...]]]
    maps: list[Floats]
    predictions: Predictions
    columns: dict[str, Floats]
    candidates: Floats
    candidate_count: int
    kept: Floats


@dataclass(frozen=True)
class TrainingStep:
    """What one training step would make of the picture.

    Attributes:
        matches: rows of default box index, object index, and the IoU between the two.
        negatives: rows of default box index and confidence loss, the hardest first.
        negative_count: how many boxes were taught as background.
        hardest_share: the part of all unmatched boxes' confidence loss that lies in the hardest
            ones, as many as the paper would mine.
        terms: those of the loss, by name.
        own_augmentation: whether the examples show how the model was trained. If it learned from
            unchanged pictures, or does not say, they show the paper's augmentation.
        match_iou, negatives_per_positive, hard_negatives: the model's settings of the paper's loss.
    """

    matches: Floats
    negatives: Floats
    negative_count: int
    hardest_share: float
    terms: dict[str, float]
    examples: list[Example]
    own_augmentation: bool
    match_iou: float
    negatives_per_positive: float
    hard_negatives: bool


@torch.no_grad()
def busiest_branch(model: Model, picture: Pixels) -> Model:
    """Return the branch with the highest score in this picture, since a page follows only one."""
    if not model.manifest.spec.branches:
        return model

    def best_score(branch: Model) -> float:
        spec = branch.manifest.spec
        images = torch.tensor(resize(picture, spec.size, spec.antialias)).permute(2, 0, 1)[None]
        return float(class_scores(branch.network(images.float()).logits, spec).max())

    network, manifest = max(branches_of(model), key=best_score)
    classes = manifest.spec.classes
    more = f" and {len(classes) - CLASSES_NAMED} more" if len(classes) > CLASSES_NAMED else ""
    name = f"the branch for {', '.join(classes[:CLASSES_NAMED])}{more}"
    log.info("The page follows %s, which has the highest score in this picture", name)
    return Model(network, replace(manifest, spec=replace(manifest.spec, name=name)))


@torch.no_grad()
def run_forward(network: SSD, pixels: Pixels) -> Forward:
    """Run the network and NMS on pixels of its input size, and keep each step's tensors."""
    spec, priors = network.spec, network.priors()
    layers: list[tuple[str, tuple[int, ...]]] = []

    def record(name: str, layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            layers.append((name, tuple(output.shape[1:])))

    stages = _stages(network.features.backbone)
    hooks = [layer.register_forward_hook(partial(record, name)) for name, layer in stages]
    maps = network.feature_maps(torch.tensor(pixels).permute(2, 0, 1)[None].float())
    for hook in hooks:
        hook.remove()
    predictions = network.predict(maps)
    boxes, scores = scored_boxes(predictions, priors, spec)
    columns = {"prior": priors, "decoded": boxes[0], **_columns(predictions, scores[0], spec)}

    box, class_id = candidates(scores, spec.nms)[0].nonzero(as_tuple=True)
    logit = predictions.logits[0, box, spec.first_class + class_id]
    before = _best_first(torch.column_stack([box, class_id, logit, scores[0, box, class_id]]))
    kept = non_max_suppression(boxes, scores, spec.nms)
    after = torch.column_stack([kept.boxes[0], kept.class_ids[0], kept.scores[0]])[: kept.counts[0]]
    return Forward(
        layers=layers,
        maps=[x[0].numpy() for x in maps],
        predictions=predictions,
        columns={name: column.float().numpy() for name, column in columns.items()},
        candidates=before[:CANDIDATES_SHOWN].numpy(),
        candidate_count=len(before),
        kept=after.numpy(),
    )


def _columns(predictions: Predictions, scores: Tensor, spec: ModelSpec) -> dict[str, Tensor]:
    """Gather each box's offsets, likeliest classes with their logits, and best score.

    A softmax also has the background's logit, and the log of the sum that it divides by.
    """
    logits = predictions.logits[0]
    top = logits[:, spec.class_slots].topk(min(CLASSES_SHOWN, len(spec.classes)))
    columns = {
        "offsets": predictions.offsets[0],
        "classes": top.indices,
        "logits": top.values,
        "score": scores.amax(dim=1),
    }
    if spec.scores == "softmax":
        columns |= {"background": logits[:, 0], "logTotal": logits.logsumexp(dim=1)}
    return columns


@torch.no_grad()
def run_training_step(model: Model, predictions: Predictions, sample: Sample) -> TrainingStep:
    """Match boxes and compute the loss as in training. The class ids must be the model's."""
    spec, priors, record = model.manifest.spec, model.network.priors(), model.manifest.training
    recipe = msgspec.convert(record.recipe, Recipe) if record and record.recipe else None
    stated = record and OBJECTIVES.get(record.recipe.get("objective", ""))
    objective = stated or OBJECTIVES[usual_objective(spec)]
    targets = pad_targets([sample], len(spec.classes))
    loss = objective.load(recipe)(predictions, priors, targets, spec.size)
    box = (loss.matched[0] >= 0).nonzero()[:, 0]
    owner = loss.matched[0, box]
    overlap = iou(prior_corners(priors[box]), targets.boxes[0, owner])
    negative = loss.negative[0].nonzero()[:, 0]
    own = recipe.applied_augmentation if recipe and recipe.applied_augmentation.kinds else None
    negatives = recipe.negatives if recipe else NEGATIVES
    hardest_first = _best_first(torch.column_stack([negative, loss.box_conf[0, negative]]))
    positive = loss.matched >= 0
    hardest = mine_hard_negatives(loss.box_conf, positive, ~positive, negatives)
    share = loss.box_conf[hardest].sum() / loss.box_conf[~positive].sum().clamp(min=1e-30)
    return TrainingStep(
        matches=_best_first(torch.column_stack([box, owner, overlap])).numpy(),
        negatives=hardest_first[:NEGATIVES_SHOWN].numpy(),
        negative_count=len(negative),
        hardest_share=float(share),
        terms={name: float(term) for name, term in loss.terms.items()},
        examples=augmented_examples([sample] * EXAMPLES, spec.size, own or Augmentation()),
        own_augmentation=own is not None,
        match_iou=recipe.match_iou if recipe else MATCH_IOU,
        negatives_per_positive=negatives,
        hard_negatives=not recipe or recipe.hard_negatives,
    )


def _best_first(rows: Tensor) -> Tensor:
    return rows[rows[:, -1].argsort(descending=True)]


def _stages(backbone: nn.Module) -> list[tuple[str, nn.Module]]:
    """List the backbone's layers and timm's blocks, without activations and norms."""
    stages = []
    for name, child in backbone.named_children():
        if name == "blocks":
            stages += [(f"blocks.{number}", block) for number, block in child.named_children()]
        elif not name.startswith(("relu", "act", "bn", "norm")):
            stages.append((name, child))
    return stages
