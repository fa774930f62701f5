"""The launches of attention on tiles: the attention kernel that fits, and then the merge."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..launch import Launch
from . import combine, config, schedule, softmax
from .cache import Cache
from .hopper import prefill as hopper
from .operands import operands_of, shape_of
from .plan import Plan
from .portable import prefill as portable
from .schedule import Layout, Schedule
from .tiles import Results
from .variant import Variant


class Layer(NamedTuple):
    """The inputs of one call."""

    q: Tensor  # [B,Sq,Hq,D] if the cache is dense, and otherwise [tokens,Hq,D]
    cache: Cache
    scale: float
    variant: Variant

    @property
    def fits_hopper(self) -> bool:
        is_plain = self.variant._replace(sinks=None).is_plain
        return is_plain and hopper.serves(self.q, self.cache)


def new_schedule(layer: Layer, causal: bool, options: dict[str, int]) -> Schedule:
    """For up to as many tokens as q has, and as many requests as the cache."""
    q, cache, _, variant = layer
    layout = Layout(
        max_tokens=q.shape[:-2].numel(),
        max_requests=len(cache.k if cache.page_table is None else cache.page_table),
        kv_heads=cache.heads,
        group=q.shape[-2] // cache.heads,
        key_bytes=(cache.dim + cache.v_dim) * cache.k.element_size(),
        causal=int(causal),
        window=variant.window or 0,
        chunk=variant.chunk or 0,
    )
    return schedule.allocate(layout, config.choose(cache, layer.fits_hopper, options), q.device)


def plan(layer: Layer, step: Schedule, out: Tensor, lse: Tensor | None = None) -> Plan:
    q, cache, scale, variant = layer
    chosen, scale = step.config, scale * cache.k_scale
    if chosen.hopper and not layer.fits_hopper:  # the schedule serves either kernel
        chosen = config.portable(cache)._replace(block_m=chosen.block_m, workers=chosen.workers)
    extra: dict[str, Any]
    if chosen.hopper:
        path, kernel = "Hopper prefill", hopper.attend
        extra = hopper.tensor_maps(cache, chosen.block_n)
        extra |= {"STAGES": chosen.stages, "launch_pdl": True}
    else:
        path, kernel = "portable prefill", portable.attend
        extra = {"v_scale": cache.v_scale, "variant": variant.for_products(scale)}
        extra |= {"num_stages": chosen.stages}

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
        operands=operands_of(q, q_strides, cache),
        table_stride=cache.table_stride,
        results=results,
        scale=softmax.in_base_2(scale),
        shape=shape,
        num_warps=chosen.warps,
        **extra,
    )
    return Plan([attend, combine.launch(tables.parts, results, shape)], out, path)
