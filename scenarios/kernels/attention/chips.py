"""The device that a plan is made for."""

import functools
from dataclasses import dataclass

import torch
import triton

from ..launch import INTERPRETED


@dataclass(frozen=True)
class Chip:
    """What the configuration rules know of a device."""

    processors: int
    shared_bytes: int  # the most that one program can have
    l2_bytes: int
    hopper: bool
    fp8: bool = True  # whether Triton can convert e4m3 there
    warp_size: int = 32


@functools.cache
def chip_of(device: torch.device) -> Chip:
    if INTERPRETED:  # a made-up chip, on which tiny inputs are split as large ones are on a GPU
        return Chip(processors=4, shared_bytes=64 << 10, l2_bytes=1 << 18, hopper=False)
    gpu = torch.cuda.get_device_properties(device)
    limits = triton.runtime.driver.active.utils.get_device_properties(device.index)
    hopper = torch.version.hip is None and gpu.major == 9
    fp8 = torch.version.hip is not None or (gpu.major, gpu.minor) >= (8, 9)
    sizes = gpu.multi_processor_count, limits["max_shared_mem"], gpu.L2_cache_size
    return Chip(*sizes, hopper, fp8, limits["warpSize"])
