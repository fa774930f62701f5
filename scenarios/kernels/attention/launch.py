"""The device that a plan is made for, and the launch that carries it out."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor

INTERPRETED: bool = triton.knobs.runtime.interpret


@dataclass(frozen=True)
class Chip:
    """What the configuration rules know of a device."""

    processors: int
    shared_bytes: int  # the most that one program can have
    l2_bytes: int
    hopper: bool


@functools.cache
def chip_of(device: torch.device) -> Chip:
    if INTERPRETED:  # a made-up chip, on which tiny inputs are split as large ones are on a GPU
        return Chip(processors=4, shared_bytes=64 << 10, l2_bytes=1 << 16, hopper=False)
    gpu = torch.cuda.get_device_properties(device)
    limits = triton.runtime.driver.active.utils.get_device_properties(device.index)
    hopper = torch.version.hip is None and gpu.major == 9
    return Chip(gpu.multi_processor_count, limits["max_shared_mem"], gpu.L2_cache_size, hopper)


class Launch:
    """A kernel with its grid, and its arguments and compiler options by name.

    A call starts it on the current stream, and returns the argument `out`.
    """

    def __init__(self, kernel: Any, grid: tuple[int, int, int], **arguments: Any) -> None:
        self.kernel, self.grid, self.arguments = kernel, grid, arguments
        self._again: Callable[[], None] | None = None

    def __call__(self) -> Tensor:
        out: Tensor = self.arguments["out"]
        with torch.cuda.device_of(out):
            if self._again is not None:
                self._again()
            elif compiled := self.kernel[self.grid](**self.arguments):  # None if interpreted
                # The arguments never change, so later calls skip Triton's dispatch.
                values = (self.arguments[name] for name in self.kernel.arg_names)
                self._again = functools.partial(compiled[self.grid], *values)
        return out
