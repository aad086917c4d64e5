"""A network that learns: one step at a time, with all the state that a checkpoint needs."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from multibox.core.spec import Size
from multibox.model.frozen import LearnedLayers, frozen_backbone, without_frozen_backbone
from multibox.model.network import SSD
from multibox.training.batches.augment import augment
from multibox.training.batches.targets import Targets, to_device
from multibox.training.cpu import freeze, guard_convolutions
from multibox.training.distributed import ProcessGroup
from multibox.training.objectives import OBJECTIVES
from multibox.training.optimizers import build_optimizers
from multibox.training.recipes import Recipe


class Learner:
    """Trains `network` in place. `average` is the model to validate and to keep."""

    def __init__(self, network: SSD, recipe: Recipe, processes: ProcessGroup) -> None:
        self.recipe, self.processes = recipe, processes
        self.network = network.to(processes.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        freeze(network, recipe.frozen_stride)
        if processes.device.type == "cpu" and recipe.precision == "bfloat16":
            guard_convolutions(network)
        self._loss = OBJECTIVES[recipe.objective].load(recipe)
        self._parallel = processes.wrap(LearnedLayers(network) if recipe.views else network)
        self._optimizers = build_optimizers(network, recipe)
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._scaler = torch.GradScaler(
            processes.device.type, enabled=recipe.precision == "float16"
        )
        self._priors: dict[Size, Tensor] = {}
        self._currents, self._averages = (
            [x for x in without_frozen_backbone(model).values() if x.is_floating_point()]
            for model in (network, self.average)
        )

    def step(
        self, inputs: Tensor | list[Tensor], targets: Targets, number: int, progress: float
    ) -> dict[str, Tensor]:
        """Learn from one batch, and return the terms of its loss.

        `inputs` is pictures, which are augmented here, or else a frozen backbone's features.
        The random numbers depend on the seed and the step's `number` alone, so that a resumed
        run draws what an unbroken one would.
        """
        recipe, device = self.recipe, self.processes.device
        seeds = np.random.SeedSequence([recipe.seed, self.processes.rank, number])
        _seed(int(seeds.generate_state(1)[0]), device)
        size = recipe.size_at(progress, self.network.spec.size, number)
        if size not in self._priors:
            self._priors[size] = self.average.priors(size)
        if isinstance(inputs, list):
            inputs = [to_device(features, device) for features in inputs]
        else:
            pixels, antialias = to_device(inputs, device), self.network.spec.antialias
            inputs, targets = augment(pixels, targets, size, recipe.augmentation, antialias)
        mixed = None if recipe.precision == "float32" else getattr(torch, recipe.precision)
        with torch.autocast(device.type, mixed, enabled=mixed is not None):
            predictions = self._parallel(inputs)
        loss = self._loss(predictions, self._priors[size], targets.to(device), size)
        self._scaler.scale(torch.stack([*loss.terms.values()]).sum()).backward()
        self._update(recipe.lr_at(progress))
        torch._foreach_lerp_(self._averages, self._currents, 1 / (1 + recipe.averaging * number))
        return {name: term.detach() for name, term in loss.terms.items()}

    def weight_norm(self) -> float:
        """Return the L2 norm of all the filters that learn."""
        return float(torch.nn.utils.get_total_norm([w for w in self._weights if w.ndim > 1]))

    def state(self) -> dict[str, Tensor]:
        """Return every tensor that changes from step to step, under flat names."""
        tensors = self.network.state_dict(prefix="network.")
        tensors |= {f"average.{k}": v for k, v in without_frozen_backbone(self.average).items()}
        names = {weight: name for name, weight in self.network.named_parameters()}
        for optimizer in self._optimizers:
            for weight, slots in optimizer.state.items():
                tensors |= {f"optimizer.{names[weight]}/{k}": v for k, v in slots.items()}
        if self._scaler.is_enabled():
            tensors["loss_scale"] = torch.tensor(self._scaler.get_scale())
        return dict(tensors)

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """The inverse of `state`, except for the network, which is loaded before it is frozen."""
        self.average.load_state_dict(frozen_backbone(self.average) | part(tensors, "average."))
        names = {weight: name for name, weight in self.network.named_parameters()}
        for optimizer in self._optimizers:
            for weight in (w for group in optimizer.param_groups for w in group["params"]):
                for key, value in part(tensors, f"optimizer.{names[weight]}/").items():
                    # Fused optimisers need their state laid out in memory as the weight is.
                    like = torch.empty_like(weight if value.ndim else value, device=weight.device)
                    optimizer.state[weight][key] = like.copy_(value)
        if self._scaler.is_enabled() and "loss_scale" in tensors:
            scale = {"scale": float(tensors["loss_scale"])}
            self._scaler.load_state_dict(self._scaler.state_dict() | scale)

    def _update(self, lr: float) -> None:
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        overflowed = False
        if self.recipe.clip or self._scaler.is_enabled():
            norm = torch.nn.utils.clip_grad_norm_(self._weights, self.recipe.clip or math.inf)
            # Clipping spreads an overflow in float16 to every gradient, so no optimiser may step.
            overflowed = self._scaler.is_enabled() and not norm.isfinite()
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr * group["share"]
            if not overflowed:
                optimizer.step()
            optimizer.zero_grad()
        self._scaler.update()


def _seed(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` would also seed the GPUs that this run does not use."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        with torch.accelerator.device_index(device.index):
            torch.get_device_module(device).manual_seed(seed)


def part(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
