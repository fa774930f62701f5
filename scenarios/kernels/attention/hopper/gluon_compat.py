"""The Gluon calls that Triton has renamed since 3.6, under names that work on every release."""

from typing import Any

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy, tma


def _renamed(owner: Any, name: str, old_name: str) -> Any:
    """The new name comes first: 3.9 keeps some old ones, only to raise when they are called."""
    return getattr(owner, name if hasattr(owner, name) else old_name)


sync_warps = _renamed(gl, "barrier", "thread_barrier")  # in 3.7
async_load = _renamed(async_copy, "async_load", "async_copy_global_to_shared")  # in 3.8
tma_load = _renamed(tma, "async_load", "async_copy_global_to_shared")  # in 3.8
# Private before 3.9, and the only way to give a tile the rank of a tensor map's box.
reinterpret = _renamed(gl.shared_memory_descriptor, "reinterpret", "_reinterpret")
