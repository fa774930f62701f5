"""Keys and values, dense or paged, and how a kernel finds a token's row in them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import target_info

FP8 = torch.float8_e4m3fn
_FP8_MAX = tl.constexpr(torch.finfo(FP8).max)


@dataclass(frozen=True)
class Cache:
    """Without a page table, request b has page b to itself."""

    k: Tensor  # [pages,page_size,Hkv,D]
    v: Tensor  # [pages,page_size,Hkv,Dv]
    page_table: Tensor | None = None  # [B,max_pages]
    k_scale: float = 1.0  # K is `k * k_scale`; 1 unless the cache is fp8
    v_scale: float = 1.0

    @property
    def heads(self) -> int:
        return self.k.shape[2]

    @property
    def dim(self) -> int:
        return self.k.shape[3]

    @property
    def block_dim(self) -> int:
        return _tile_width(self.dim)

    @property
    def v_dim(self) -> int:
        return self.v.shape[3]

    @property
    def block_v_dim(self) -> int:
        return _tile_width(self.v_dim)

    @property
    def is_fp8(self) -> bool:
        return self.k.dtype == FP8

    @property
    def has_equal_strides(self) -> bool:
        return self.k.stride() == self.v.stride()

    @property
    def page_size(self) -> int:
        """0 for dense tensors."""
        return 0 if self.page_table is None else self.k.shape[1]

    @property
    def requests(self) -> int:
        return len(self.k if self.page_table is None else self.page_table)

    @property
    def most_keys(self) -> int:
        """That a request can have."""
        return self.k.shape[1] * (1 if self.page_table is None else self.page_table.shape[1])

    @property
    def table_stride(self) -> int:
        return 0 if self.page_table is None else self.page_table.stride(0)


class NewTokens(NamedTuple):
    """What a decode stores in the cache: K and V [tokens,Hkv,D], and their first two strides."""

    k: Any
    v: Any
    k_strides: Any
    v_strides: Any


def _tile_width(dim: int) -> int:
    """Triton wants a power of two, and a matrix product 16 or more."""
    return max(16, 1 << (dim - 1).bit_length())


@triton.jit
def locate(table, table_stride, request, position, live, PAGE_SIZE: tl.constexpr):
    """The page of each position of a request, and its slot in that page."""
    if PAGE_SIZE == 0:
        page = request
        slot = position
    else:
        position = position.to(tl.uint32)  # divides in fewer instructions
        row = table + request.to(tl.int64) * table_stride
        page = tl.load(row + position // PAGE_SIZE, mask=live, other=0)
        slot = position % PAGE_SIZE
    return page, slot


@triton.jit
def offset(strides, first, second, third):
    """The 64-bit offset of a row in a tensor whose last dimension is head_dim."""
    fixed = first.to(tl.int64) * strides[0] + third.to(tl.int64) * strides[2]
    return fixed + second.to(tl.int64) * strides[1]


@triton.jit
def load_new(new, token, head, k_lanes, v_lanes, DIM: tl.constexpr):
    """A new token's key and value."""
    token, head = token.to(tl.int64), head.to(tl.int64)
    k_row = new.k + token * new.k_strides[0] + head * new.k_strides[1]
    v_row = new.v + token * new.v_strides[0] + head * new.v_strides[1]
    key = tl.load(k_row + k_lanes, mask=k_lanes < DIM, other=0.0)
    return key, tl.load(v_row + v_lanes, mask=v_lanes < DIM, other=0.0)


@triton.jit
def load_rows(x, starts, live, DIM: tl.constexpr, WIDTH: tl.constexpr, dtype: tl.constexpr):
    """A tile [N,WIDTH] from the offsets `starts` [N]. What is not `live`, or beyond DIM, is zero.

    fp8 is widened to `dtype`, which is exact. Its scale is left to the scores and the output.
    """
    d = tl.arange(0, WIDTH)[None, :]
    rows = tl.load((x + starts)[:, None] + d, mask=live & (d < DIM), other=0.0)
    PRE_HOPPER: tl.constexpr = target_info.is_cuda() and not target_info.cuda_capability_geq(9)
    if PRE_HOPPER and rows.dtype == tl.float8e4nv:
        rows = rows.to(tl.float32)  # Triton 3.6 goes to bf16 by an instruction that Ada lacks
    return rows.to(dtype)


@triton.jit
def as_stored(values, cache, scale):
    """In the dtype of the pointer `cache`. For fp8 they are divided by `scale`, and saturate."""
    if cache.dtype.element_ty == tl.float8e4nv:
        values = tl.clamp(values.to(tl.float32) / scale, -_FP8_MAX, _FP8_MAX)
    return values.to(cache.dtype.element_ty)


@triton.jit
def store_rows(x, starts, rows, scale, DIM: tl.constexpr):
    """A tile to the offsets `starts` [N]."""
    d = tl.arange(0, rows.shape[1])[None, :]
    tl.store((x + starts)[:, None] + d, as_stored(rows, x, scale), mask=d < DIM)
