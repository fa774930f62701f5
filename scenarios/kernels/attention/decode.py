"""The launches of decode: one query token a request, or in MLA a few.

A program serves one KV head's whole query group, so each key is read once. The grid is (column,
worker): a column is a KV head, and all columns follow one schedule.
"""

from typing import Any

import torch
from torch import Tensor

from ..launch import Launch
from . import chips, combine, config, group, merge, softmax, tiles
from .cache import NewTokens
from .hopper import decode as hopper
from .layer import Layer
from .operands import operands_of, shape_of
from .plan import Plan
from .portable import decode as portable
from .schedule import Schedule


def plan(layer: Layer, step: Schedule, out: Tensor, lse: Tensor | None, most_parts: int) -> Plan:
    q, cache, scale, variant, new, qv = layer
    chosen, scale = step.config, scale * cache.k_scale
    if chosen.hopper and not hopper.serves(layer):  # the schedule serves either kernel
        chosen = config.portable_decode(layer, chosen.block_m)._replace(workers=chosen.workers)
    rows = chosen.block_m
    extra: dict[str, Any]
    if chosen.hopper:
        path, kernel = "Hopper decode", hopper.attend
        merged = min(16, 16384 // (rows * max(128, cache.block_dim)))  # as registers allow
        extra = {"STAGES": chosen.stages, "STEP": merged, "launch_pdl": True}
    else:
        path, kernel = "portable decode", portable.attend
        extra = {"STEP": max(1, min(4, 16384 // (rows * cache.block_v_dim)))}
        merged = 4 * extra["STEP"]
        extra |= {"variant": variant.for_products(scale), "num_stages": chosen.stages}
        extra |= {"kv_scales": (cache.k_scale, cache.v_scale), "qv": qv}
        extra |= {"TOKENS": new[0].shape[1] // cache.heads if new else 1}

    tables, shape = step.tables, shape_of(cache, layer.group, rows, chosen.block_n)
    columns = group.columns(cache.heads, layer.group, rows)
    part_out = out.new_empty((len(tables.arrivals), rows, cache.v_dim), dtype=torch.float32)
    part_lse = part_out.new_empty(part_out.shape[:2])
    merges = []
    if most_parts > merged:
        results = tiles.Results(out, lse, part_out, part_lse, q.shape[-2], None)
        merges.append(combine.launch(tables.parts, results, shape, columns, merged))
    if not chosen.hopper:
        extra["PDL"] = bool(merges) and chips.chip_of(q.device).hopper
    attend = Launch(
        kernel,
        (columns, chosen.workers, 1),
        q.device,
        tasks=tables.tasks,
        operands=operands_of(q, (q.stride(0), 0, q.stride(-2)), cache),
        table_stride=cache.table_stride,
        new=new and NewTokens(*new, *(x.stride()[:2] for x in new)),
        results=merge.Results(out, lse, part_out, part_lse, tables.arrivals),
        most_merged=merged if merges else chosen.workers,
        scale=softmax.in_base_2(scale),
        shape=shape,
        num_warps=chosen.warps,
        **extra,
    )
    return Plan([attend, *merges], out, path)
