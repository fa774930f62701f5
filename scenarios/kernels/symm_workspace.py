"""The memory through which the ranks of one node exchange their messages."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
import triton
from torch import Tensor

from . import NotSupported
from .launch import INTERPRETED, Launch
from .peer_atomics import why_no_atomics

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
ALIGNMENT = 256  # bytes

T = TypeVar("T")


@dataclass(frozen=True)
class Workspace:
    """One rank's view of it. All ranks must make the same calls on it, one after another.

    Each rank has two staging buffers, which calls use in turn, and flags that its peers write.
    """

    rank: int
    staging: tuple[Tensor, ...]  # every rank's, uint8 [2, capacity]
    flags: tuple[Tensor, ...]  # every rank's, int64 [programs, ranks]: the last call staged
    calls: Tensor  # int64 [programs], private: each entry counts the calls made so far

    @classmethod
    def create(cls, group: dist.ProcessGroup, max_bytes: int, device: torch.device) -> "Workspace":
        """Allocate symmetric memory for messages of up to `max_bytes`. All ranks must call it."""
        ranks, rank = group.size(), group.rank()
        if ranks == 1:
            return cls.over([torch.zeros(size_of(0, 1, 1), dtype=torch.uint8, device=device)], 0, 1)
        if device.type != "cuda":
            raise NotSupported("symmetric memory needs GPUs")
        gpus, processors = _gather_gpus(group, device)
        if reason := why_no_atomics(gpus):
            raise NotSupported(reason)
        # A program waits for its peers, so all must be resident at once: one for each processor.
        programs = min(processors)
        size = size_of(max_bytes, ranks, programs)
        mine = symm_mem.empty(size, dtype=torch.uint8, device=device).zero_()
        handle = symm_mem.rendezvous(mine, group)
        handle.barrier()  # no flag may be raised before its owner has cleared it
        torch.cuda.synchronize(device)
        peers = [handle.get_buffer(peer, (size,), torch.uint8) for peer in range(ranks)]
        peers[rank] = mine  # the views from get_buffer do not keep the allocation alive
        return cls.over(peers, rank, programs)

    @classmethod
    def over(cls, memory: list[Tensor], rank: int, programs: int) -> "Workspace":
        """Use one zeroed uint8 tensor of `size_of` bytes for each rank, which all can reach."""
        ranks = len(memory)
        start = size_of(0, ranks, programs)
        return cls(
            rank,
            staging=tuple(peer[start:].unflatten(0, (2, -1)) for peer in memory),
            flags=tuple(
                peer[:start].view(torch.int64)[: programs * ranks].view(programs, ranks)
                for peer in memory
            ),
            calls=torch.zeros(programs, dtype=torch.int64, device=memory[rank].device),
        )

    def grid(self, tiles: int) -> tuple[int, int, int]:
        """One rank waits for nobody, and so may have more programs than are resident."""
        return (tiles if len(self.staging) == 1 else min(tiles, len(self.calls)), 1, 1)

    def arguments(self, x: Tensor) -> dict[str, object]:
        """What a kernel needs to exchange `x`, or NotSupported."""
        if x.dtype not in DTYPES:
            raise NotSupported(f"needs fp16, bf16 or fp32, not {x.dtype}")
        if not (x.is_cuda or INTERPRETED):
            raise NotSupported("needs a GPU, or TRITON_INTERPRET=1 for tiny CPU inputs")
        if not x.is_contiguous() or x.numel() == 0 or x.device != self.calls.device:
            raise NotSupported(f"x must be contiguous, not empty, and on {self.calls.device}")
        ranks, capacity = len(self.staging), self.staging[0].shape[1]
        if ranks > 1 and x.nbytes > capacity:
            raise NotSupported(f"{x.nbytes} bytes do not fit in a workspace for {capacity}")
        return {
            # One rank has no peer to stage for, and reads x where it is.
            "staging": tuple(peer.view(x.dtype) for peer in self.staging) if ranks > 1 else (x,),
            "flags": self.flags,
            "calls": self.calls,
            "capacity": capacity // x.element_size(),
            "rank": self.rank,
            "PROGRAMS": len(self.calls),
            "PADDED_PROGRAMS": triton.next_power_of_2(len(self.calls)),
            "PADDED_RANKS": triton.next_power_of_2(ranks),
        }


@dataclass(frozen=True)
class Call(Generic[T]):
    """One launch, which leaves its result in `out`: a tensor, or several."""

    launch: Launch
    out: T

    def __call__(self) -> T:
        self.launch()
        return self.out


def _gather_gpus(group: dist.ProcessGroup, device: torch.device) -> list[list[int]]:
    """Every rank's device index, and every rank's number of processors."""
    index = torch.cuda.current_device() if device.index is None else device.index
    table = torch.zeros(2, group.size(), dtype=torch.int64, device=device)
    table[0, group.rank()] = index
    table[1, group.rank()] = torch.cuda.get_device_properties(index).multi_processor_count
    dist.all_reduce(table, group=group)
    return table.tolist()


def size_of(max_bytes: int, ranks: int, programs: int) -> int:
    """The bytes that each rank contributes to a workspace."""
    flags, capacity = (-(-size // ALIGNMENT) for size in (8 * programs * ranks, max_bytes))
    return (flags + 2 * capacity) * ALIGNMENT
