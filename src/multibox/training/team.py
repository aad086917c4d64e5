"""The processes of one run: one alone, or several that `torchrun` started."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """This process's place. With `size` 1, every method is trivial."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this process prints and writes files."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This process's part. The parts do not overlap, and nothing is repeated to even them."""
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def agree(self, value: T) -> T:
        """The leader's value."""
        return self.gather(value)[0]

    def copy_buffers(self, module: nn.Module) -> None:
        """Give every process the leader's batch-norm statistics."""
        if self.size > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, 0)

    def wrap(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the team."""
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module)


@contextmanager
def join_team(device: torch.device) -> Iterator[Team]:
    """Under `torchrun`, join the other processes and take this one's own GPU."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
