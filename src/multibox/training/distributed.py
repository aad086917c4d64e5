"""The processes of one run: one alone, or several that `torchrun` started."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import distributed, nn
from torch.backends import cudnn

from multibox.core.errors import MultiboxError
from multibox.core.progress import log
from multibox.core.threads import available_cores, cores
from multibox.training.recipes import Precision

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """The processes of a run, and this one's rank. With `size` 1, every method is trivial."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this process prints and writes files."""
        return self.rank == 0

    @property
    def machine_threads(self) -> int:
        """The threads for work that one process does for all."""
        # torchrun sets OMP_NUM_THREADS to 1, which would leave most cores of a GPU machine idle.
        return cores() if self.size == 1 else available_cores()

    @property
    def threads(self) -> int:
        """This process's share of the machine's threads, for decoding pictures."""
        return max(self.machine_threads // self.local_size, 1)

    @property
    def local_size(self) -> int:
        """How many of the processes are on this machine."""
        return int(os.environ.get("LOCAL_WORLD_SIZE", self.size)) if self.size > 1 else 1

    def precision(self, cpu_bfloat16: bool) -> Precision:
        """The fastest precision of the device, given whether a CPU's bfloat16 suits the network."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return "bfloat16" if native else "float16"
        native = self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return "bfloat16" if cpu_bfloat16 and native else "float32"

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """Return this process's part of the items. No item is repeated to even out the parts."""
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Collect every process's value, in the order of their ranks."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """Give every process the main process's value."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, src=0)
        return values[0]

    def on_main(self, work: Callable[[], T]) -> T:
        """Do the work in the main process alone. All get its result, or its `MultiboxError`."""
        outcome: Any = None
        if self.is_main:
            try:
                outcome = work()
            except MultiboxError as error:
                outcome = error
        if isinstance(outcome := self.broadcast(outcome), MultiboxError):
            raise outcome
        return cast(T, outcome)

    def copy_buffers(self, module: nn.Module) -> None:
        """Give every process the main process's batch-norm statistics."""
        if self.size > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, 0)

    def wrap(self, module: nn.Module) -> nn.Module:
        """Wrap a module so that its gradients are averaged over the processes."""
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module)


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Join the other processes, if `torchrun` started any. Only the main one logs meanwhile.

    Training seeds torch's random numbers and lets cuDNN time its kernels. Both are undone after.
    """
    with ExitStack() as stack:
        gpus, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
        stack.enter_context(torch.random.fork_rng(gpus, device_type=kind))
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = True
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            yield ProcessGroup(device)
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        stack.callback(distributed.destroy_process_group)
        processes = ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
        if not processes.is_main:
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        yield processes
