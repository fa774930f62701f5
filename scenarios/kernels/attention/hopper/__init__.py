"""The attention kernels for Hopper, in Gluon."""

from . import decode, mla, prefill

__all__ = ["decode", "mla", "prefill"]
