"""Whether GPUs can make atomic operations on each other's memory, which a barrier's flags need.

NVLink carries them. Over PCIe a GPU may read and write a peer's memory and still have none.
"""

import ctypes
from collections.abc import Iterable
from itertools import permutations

import torch

_NATIVE_ATOMIC_SUPPORTED = 3  # of CUdevice_P2PAttribute, in cuda.h


def why_no_atomics(gpus: Iterable[int]) -> str | None:
    """Names a pair of these devices that has no native atomics, if any. NVIDIA only."""
    if torch.version.hip:
        return None
    for one, other in permutations(sorted(set(gpus)), 2):
        if not _native_atomics(one, other):
            return f"needs native peer atomics, and GPU {one} has none on GPU {other}'s memory"
    return None


def _native_atomics(one: int, other: int) -> bool:
    """torch has no call for this, so the driver is asked."""
    driver = ctypes.CDLL("libcuda.so.1")
    source, target, supported = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    error = (
        driver.cuDeviceGet(ctypes.pointer(source), one)
        or driver.cuDeviceGet(ctypes.pointer(target), other)
        or driver.cuDeviceGetP2PAttribute(
            ctypes.pointer(supported), _NATIVE_ATOMIC_SUPPORTED, source, target
        )
    )
    if error:
        raise RuntimeError(f"CUDA error {error} on asking whether GPU {one} reaches GPU {other}")
    return bool(supported.value)
