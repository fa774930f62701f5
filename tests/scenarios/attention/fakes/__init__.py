"""Stand-ins for GPU libraries. Each computes real attention, and has its library's contract,
spelling and defaults. What the library silently ignores, so does its stand-in.
"""

from .common import int32, ragged, split
from .fake_flash import flash, flash_mla
from .fake_flashinfer import flashinfer
from .others import astrai, cudnn, sage, sol_attn, vllm

__all__ = [
    "astrai",
    "cudnn",
    "flash",
    "flash_mla",
    "flashinfer",
    "int32",
    "ragged",
    "sage",
    "sol_attn",
    "split",
    "vllm",
]
