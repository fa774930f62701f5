"""The attention kernels for Hopper, in Gluon."""

from . import decode, prefill

__all__ = ["decode", "prefill"]
