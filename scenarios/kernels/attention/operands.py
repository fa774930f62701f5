"""What every attention kernel is given."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .cache import Cache, load_rows, locate, offset


class Shape(NamedTuple):
    """Constexprs."""

    GROUP: Any
    PAGE_SIZE: Any  # 0 for dense tensors
    DIM: Any
    V_DIM: Any
    BLOCK_M: Any
    BLOCK_N: Any
    BLOCK_D: Any
    BLOCK_DV: Any


class Operands(NamedTuple):
    """Each tensor has four dimensions, and the strides are those of the first three."""

    q: Any  # packed tokens have a batch stride of 0
    k: Any
    v: Any
    q_strides: Any
    k_strides: Any
    v_strides: Any
    table: Any


def shape_of(cache: Cache, group: int, block_m: int, block_n: int) -> Shape:
    sizes = group, cache.page_size, cache.dim, cache.v_dim, block_m, block_n
    return Shape(*map(tl.constexpr, (*sizes, cache.block_dim, cache.block_v_dim)))


def operands_of(q: Tensor, q_strides: tuple[int, ...], cache: Cache) -> Operands:
    strides = q_strides, cache.k.stride()[:3], cache.v.stride()[:3]
    return Operands(q, cache.k, cache.v, *strides, cache.page_table)


@triton.jit
def load_block(operands, table_stride, request, head, key, live, shape):
    """K and V at the positions `key` [N]. Those that are not `live`, if that is given, are zero."""
    dtype: tl.constexpr = operands.q.dtype.element_ty
    wanted = True if live is None else live
    page, slot = locate(operands.table, table_stride, request, key, wanted, shape.PAGE_SIZE)
    k_rows = offset(operands.k_strides, page, slot, head)
    v_rows = offset(operands.v_strides, page, slot, head)
    rows = True if live is None else live[:, None]
    keys = load_rows(operands.k, k_rows, rows, shape.DIM, shape.BLOCK_D, dtype)
    return keys, load_rows(operands.v, v_rows, rows, shape.V_DIM, shape.BLOCK_DV, dtype)
