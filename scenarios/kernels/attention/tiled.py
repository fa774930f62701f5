"""The launches of attention on tiles: the append, the attention kernel that fits, the merge."""

from typing import Any

import torch
from torch import Tensor

from ..launch import Launch
from . import append, combine, config, softmax
from .hopper import prefill as hopper
from .layer import Layer
from .operands import operands_of, shape_of
from .plan import Plan
from .portable import prefill as portable
from .schedule import Schedule
from .tiles import Results


def plan(layer: Layer, step: Schedule, out: Tensor, lse: Tensor | None, most_parts: int) -> Plan:
    q, cache, new = layer.q, layer.cache, layer.new
    variant = layer.variant if layer.is_local else layer.variant._replace(window=None, chunk=None)
    chosen, scale = step.config, layer.scale * cache.k_scale
    if chosen.hopper and not hopper.serves(layer):  # the schedule serves either kernel
        chosen = config.portable(cache)._replace(block_m=chosen.block_m, workers=chosen.workers)
    extra: dict[str, Any]
    if chosen.hopper:
        path, kernel = "Hopper prefill", hopper.attend
        extra = hopper.tensor_maps(cache, chosen.block_n)
        extra |= {"STAGES": chosen.stages, "launch_pdl": True}
    else:
        path, kernel = "portable prefill", portable.attend
        extra = {"v_scale": cache.v_scale, "num_stages": chosen.stages}

    tables, shape = step.tables, shape_of(cache, step.layout.group, chosen.block_m, chosen.block_n)
    parts = 2 * chosen.workers, chosen.block_m
    part_out = out.new_empty((*parts, cache.v_dim))
    part_lse = out.new_empty(parts, dtype=torch.float32)
    results = Results(out, lse, part_out, part_lse, q.shape[-2], variant.sinks)
    q_strides = q.stride()[:3] if cache.page_table is None else (0, *q.stride()[:2])
    attend = Launch(
        kernel,
        (chosen.workers, 1, 1),
        q.device,
        tasks=tables.tasks,
        queue=tables.queue,
        operands=operands_of(q, q_strides, cache),
        table_stride=cache.table_stride,
        results=results,
        scale=softmax.in_base_2(scale),
        variant=variant.for_products(scale),
        shape=shape,
        num_warps=chosen.warps,
        **extra,
    )
    appends = [append.launch(new, cache, step)] if new else []
    merges = [combine.launch(tables.parts, results, shape)] if most_parts > 1 else []
    return Plan([*appends, attend, *merges], out, path)
