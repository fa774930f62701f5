"""The attention kernels for any GPU, and for Triton's interpreter."""

from . import decode, prefill

__all__ = ["decode", "prefill"]
