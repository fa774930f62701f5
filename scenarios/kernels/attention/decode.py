"""The launches of decode: one query token a request, or in MLA a few.

A program serves one KV head's whole query group, so each key is read once. The grid is (column,
worker): a column is a KV head, and all columns follow one schedule.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..launch import Launch
from . import chips, combine, config, group, merge, softmax, tiles
from .cache import NewTokens
from .config import Config
from .hopper import decode as hopper_decode
from .hopper import mla as hopper_mla
from .layer import Layer
from .operands import operands_of, shape_of
from .plan import Plan
from .portable import decode as portable
from .schedule import Schedule


class _Kernel(NamedTuple):
    path: str
    function: Any
    merged: int  # the most parts of a request that it joins itself
    arguments: dict[str, Any]  # beyond those that all take


def plan(layer: Layer, step: Schedule, out: Tensor, lse: Tensor | None, most_parts: int) -> Plan:
    q, cache, new, chosen = layer.q, layer.cache, layer.new, step.config
    serves = hopper_decode.serves if layer.qv is None else hopper_mla.serves
    if chosen.hopper and not serves(layer):  # the schedule serves either kernel
        chosen = config.portable_decode(layer, chosen.block_m)._replace(workers=chosen.workers)
    rows, tables, scale = chosen.block_m, step.tables, layer.scale * cache.k_scale
    shape = shape_of(cache, layer.group, rows, chosen.block_n)
    columns = group.columns(cache.heads, layer.group, rows)
    is_hopper_mla = chosen.hopper and layer.qv is not None
    # There a part is as large as a block of keys, so it is kept in 16 bits, as those of tiles are.
    part_dtype = out.dtype if is_hopper_mla else torch.float32
    part_out = out.new_empty((len(tables.arrivals), rows, cache.v_dim), dtype=part_dtype)
    part_lse = out.new_empty(part_out.shape[:2], dtype=torch.float32)
    as_tiles = tiles.Results(out, lse, part_out, part_lse, q.shape[-2], None)

    shared: dict[str, Any]
    if is_hopper_mla:
        kernel, shared = _hopper_mla(layer), {"results": as_tiles}
    else:
        kernel = _hopper(layer, chosen) if chosen.hopper else _portable(layer, chosen, most_parts)
        shared = {
            "results": merge.Results(out, lse, part_out, part_lse, tables.arrivals),
            "most_merged": kernel.merged if most_parts > kernel.merged else chosen.workers,
            "variant": layer.variant.for_products(scale),
        }
    attend = Launch(
        kernel.function,
        (columns, chosen.workers, 1),
        q.device,
        tasks=tables.tasks,
        operands=operands_of(q, (q.stride(0), 0, q.stride(-2)), cache),
        table_stride=cache.table_stride,
        new=new and NewTokens(*new, *(x.stride()[:2] for x in new)),
        scale=softmax.in_base_2(scale),
        shape=shape,
        num_warps=chosen.warps,
        **shared,
        **kernel.arguments,
    )
    launches = [attend]
    if most_parts > kernel.merged:
        launches.append(combine.launch(tables.parts, as_tiles, shape, columns, kernel.merged))
    return Plan(launches, out, kernel.path)


def _hopper(layer: Layer, chosen: Config) -> _Kernel:
    cache, is_paired = layer.cache, config.is_paired(layer, chosen)
    merged = min(16, 16384 // (chosen.block_m * max(128, cache.block_dim)))  # as registers allow
    arguments = {
        "kv_scales": (cache.k_scale, cache.v_scale) if cache.is_fp8 else None,
        "STAGES": chosen.stages,
        "STEP": 1 if is_paired else merged,
        "PAIRED": is_paired,
        "launch_pdl": True,
        **({"maxnreg": hopper_decode.PAIRED_REGISTERS} if is_paired else {}),
    }
    return _Kernel("Hopper decode", hopper_decode.attend, merged, arguments)


def _hopper_mla(layer: Layer) -> _Kernel:
    arguments = {"qv": layer.qv, "TOKENS": layer.q_len, "launch_pdl": True}
    return _Kernel("Hopper MLA", hopper_mla.attend, 1, arguments)


def _portable(layer: Layer, chosen: Config, most_parts: int) -> _Kernel:
    cache = layer.cache
    step = max(1, min(4, 16384 // (chosen.block_m * cache.block_v_dim)))
    merged = 4 * step
    arguments = {
        "qv": layer.qv,
        "kv_scales": (cache.k_scale, cache.v_scale),
        "TOKENS": layer.q_len,
        "STEP": step,
        "PDL": most_parts > merged and chips.chip_of(layer.q.device).hopper,
        "num_stages": chosen.stages,
    }
    return _Kernel("portable decode", portable.attend, merged, arguments)
