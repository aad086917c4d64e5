"""The optimisers that a recipe names."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from multibox.model.frozen import BACKBONE
from multibox.model.network import SSD
from multibox.training.recipes import Recipe


class Muon(Optimizer):
    """Momentum whose update has all its singular values near 1 (Jordan et al., 2024).

    torch's own takes no convolution filters and works in bfloat16, which most CPUs emulate slowly.
    Updates are scaled to AdamW's usual size, so that one learning rate serves both.
    """

    MOMENTUM = 0.9

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update all the weights of a group at once, which a GPU does in few kernels."""
        for group in self.param_groups:
            if not (weights := [w for w in group["params"] if w.grad is not None]):
                continue
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - self.MOMENTUM)
            nesterov = torch._foreach_lerp(gradients, momenta, self.MOMENTUM)
            updates = orthogonalise([each.flatten(1) for each in nesterov])
            torch._foreach_mul_(updates, [0.2 * max(each.shape) ** 0.5 for each in updates])
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            shaped = [each.view_as(w) for each, w in zip(updates, weights, strict=True)]
            torch._foreach_sub_(weights, shaped, alpha=group["lr"])


def orthogonalise(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Push each matrix's singular values towards 1, with five Newton-Schulz steps.

    A step multiplies `x` by a polynomial in its Gram matrix `x @ x.T`. So all five can be worked
    out on the Gram matrices, which are smaller, and those of one size make a batch.
    """
    grams = [x @ x.T if x.shape[0] <= x.shape[1] else x.T @ x for x in matrices]
    factors: dict[int, Tensor] = {}
    for side in {len(gram) for gram in grams}:
        batch = [index for index, gram in enumerate(grams) if len(gram) == side]
        factors |= zip(batch, _newton_schulz(torch.stack([grams[i] for i in batch])), strict=True)
    return [
        factors[index] @ x if x.shape[0] <= x.shape[1] else x @ factors[index]
        for index, x in enumerate(matrices)
    ]


def _newton_schulz(grams: Tensor) -> Tensor:
    """For `[batch, n, n]` Gram matrices, the factors that orthogonalise their matrices."""
    identity = torch.eye(grams.shape[1], device=grams.device)
    norms = grams.diagonal(dim1=1, dim2=2).sum(dim=1).sqrt()[:, None, None] + 1e-7
    factor, grams = identity / norms, grams / norms.square()
    for step in range(5):
        polynomial = grams.baddbmm(grams, grams, beta=-4.775, alpha=2.0315)
        polynomial.add_(identity, alpha=3.4445)
        factor = polynomial.bmm(factor)
        if step < 4:
            grams = polynomial.bmm(grams).bmm(polynomial)
    return factor


def build_optimizers(network: SSD, recipe: Recipe) -> list[Optimizer]:
    """Each parameter group has a `share`, which the loop multiplies by the learning rate."""
    matrices = {
        layer.weight
        for part in (recipe.muon_layers if recipe.optimizer == "muon" else ())
        for layer in network.get_submodule(part).modules()
        if isinstance(layer, nn.Conv2d) and layer.groups == 1
    }

    def groups(for_muon: bool) -> list[dict[str, Any]]:
        table: dict[tuple[float, float], list[Tensor]] = {}
        for name, weight in network.named_parameters():
            if weight.requires_grad and (weight in matrices) == for_muon:
                share = _share(name, recipe)
                decay = recipe.weight_decay if weight.ndim > 1 else 0.0
                table.setdefault((share, decay), []).append(weight)
        return [{"params": v, "share": k[0], "weight_decay": k[1]} for k, v in table.items()]

    if recipe.optimizer == "sgd":
        return [SGD(groups(False), momentum=0.9)]
    adamw = AdamW(groups(False), betas=(0.9, 0.99), fused=True)
    return [adamw, Muon(groups(True))] if matrices else [adamw]


def _share(name: str, recipe: Recipe) -> float:
    if name.startswith(BACKBONE):
        return recipe.backbone_lr_scale
    return recipe.class_lr_scale if name.startswith("conf.") else 1.0
