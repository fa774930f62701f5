"""Choose between the decode kernels and those on tiles. The ops and the plans both come here."""

from collections.abc import Mapping

from torch import Tensor

from . import chips, config, decode, schedule, tiled
from .hopper import prefill as hopper_prefill
from .layer import Layer
from .plan import Plan
from .schedule import Layout, Schedule


def new_schedule(layer: Layer, causal: bool, decodes: bool, options: Mapping[str, int]) -> Schedule:
    """For up to as many tokens as q has, and as many requests as the cache."""
    cache, variant = layer.cache, layer.variant
    decodes = decodes and (bool(options) or not _fills_tiles(layer))  # options are for decode
    layout = Layout(
        max_tokens=layer.q.shape[:-2].numel(),
        max_requests=cache.requests,
        kv_heads=cache.heads,
        group=layer.group,
        key_bytes=(cache.dim + cache.v_dim) * cache.k.element_size(),
        causal=int(causal),
        window=variant.window or 0,
        chunk=variant.chunk or 0,
        decodes=int(decodes),
        mla_tokens=0 if layer.qv is None else layer.q_len,
        wide_k=int(hopper_prefill.has_tail(cache)),
    )
    chosen = (config.for_decode if decodes else config.for_tiles)(layer, options)
    return schedule.allocate(layout, chosen, layer.q.device)


def plan(layer: Layer, step: Schedule, out: Tensor, lse: Tensor | None, most_parts: int) -> Plan:
    """No tile's keys are split into more than `most_parts`, which may spare the merge's launch."""
    make = decode.plan if step.layout.decodes else tiled.plan
    return make(layer, step, out, lse, most_parts)


def _fills_tiles(layer: Layer) -> bool:
    """The decode kernels go through the keys once for every 16 heads of a group, and tiles once."""
    is_large = layer.group > 32 and layer.cache.requests * layer.most_keys >= 32768
    return is_large and hopper_prefill.serves(layer) and chips.chip_of(layer.q.device).hopper
