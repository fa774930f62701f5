"""This rank's place among the others, and how they all come to agree."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from sweeper.worker.failure import WorkerUnusable

T = TypeVar("T")

_NEVER = timedelta(days=20)  # the parent keeps the deadlines, as only it can tell who is late
_HANDSHAKE = timedelta(seconds=5)


@dataclass(frozen=True)
class Ranks:
    rank: int
    world_size: int
    device: torch.device
    sharing: int  # how many ranks use this device's memory
    group: dist.ProcessGroup
    cpu_group: dist.ProcessGroup
    control: dist.ProcessGroup  # the runner's own, which a backend's stray call cannot upset

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def gather(self, value: T) -> list[T]:
        """Every rank's value. No rank returns before all have called."""
        if self.world_size == 1:
            return [value]
        everyone: list[Any] = [None] * self.world_size
        dist.all_gather_object(everyone, value, group=self.control)
        return everyone

    def gather_numbers(self, *numbers: float) -> Sequence[Sequence[float]]:
        """For each number, every rank's value of it. Quicker than `gather`."""
        if self.world_size == 1:
            return [[number] for number in numbers]
        local = torch.tensor(numbers, dtype=torch.float64, device="cpu")
        everyone = [torch.empty_like(local) for _ in range(self.world_size)]
        dist.all_gather(everyone, local, group=self.control)
        return torch.stack(everyone, dim=1).tolist()

    def slowest(self, seconds: float) -> float:
        return max(self.gather_numbers(seconds)[0])

    def check_in_step(self) -> None:
        """A collective that only some ranks began would pair up with the next backend's.

        On NCCL it holds up `synchronize` by itself. On gloo, it spoils a collective made here.
        """
        if self.world_size == 1:
            return
        self.gather_numbers(0)
        for group in (self.cpu_group, *[self.group] * (not self.on_gpu)):
            count = torch.ones(1, device="cpu")
            with suppress(RuntimeError):
                dist.all_reduce(count, group=group, async_op=True).wait(_HANDSHAKE)
            if count.item() != self.world_size:
                raise WorkerUnusable("it began a collective on some ranks only")
        self.gather_numbers(0)


def join(device_type: str, local_rank: int, local_ranks: int, **rendezvous: Any) -> Ranks:
    """Take a device and make the groups. `rendezvous` goes to init_process_group."""
    device, sharing = torch.device("cpu"), local_ranks
    if device_type == "cuda":
        gpus = torch.cuda.device_count()
        device = torch.device("cuda", local_rank % gpus)
        sharing = -(-local_ranks // gpus)
        torch.cuda.set_device(device)
    backend = "nccl" if device_type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=_NEVER, **rendezvous)
    assert dist.group.WORLD is not None
    cpu_group, control = (dist.new_group(backend="gloo", timeout=_NEVER) for _ in range(2))
    rank, world_size = dist.get_rank(), dist.get_world_size()
    return Ranks(rank, world_size, device, sharing, dist.group.WORLD, cpu_group, control)
