"""Attention for any problem that misreads its variant in one way, and backends that do not."""

import math
from dataclasses import replace

import torch

from sweeper import Run, Unsupported
from sweeper.scenarios.attention.paging import FP8, appender
from sweeper.scenarios.attention.problems import AppendingProblem, DenseProblem
from tests.scenarios.attention.support import requests, textbook

# For each fault, the field that it misreads, and what it reads instead.
MISREADINGS = {
    "window_too_wide": ("window", lambda p: {"window": p.window + 1}),
    "window_too_narrow": ("window", lambda p: {"window": p.window - 1}),
    "chunk_as_window": (
        "chunk",
        lambda p: {"window": min(p.chunk, p.window or p.chunk), "chunk": None},
    ),
    "no_cap": ("softcap", lambda p: {"softcap": None}),
    "other_cap": ("softcap", lambda p: {"softcap": p.softcap * 0.6}),
    "cap_before_scale": ("softcap", lambda p: {"softcap": p.softcap * p.scale}),
    "no_sinks": ("sinks", lambda p: {"sinks": None}),
    "other_heads_sink": ("sinks", lambda p: {"sinks": p.sinks.roll(1)}),
    "sink_in_both_splits": ("sinks", lambda p: {"sinks": p.sinks + math.log(2)}),
    "scaled_sinks": ("sinks", lambda p: {"sinks": p.sinks * p.scale}),
    "default_scale": ("scale", lambda p: {"scale": p.q.shape[-1] ** -0.5}),
    "swapped_scales": ("k_scale", lambda p: {"k_scale": p.v_scale, "v_scale": p.k_scale}),
    "no_k_scale": ("k_scale", lambda p: {"k_scale": 1.0}),
}


def backend(p, fault=None, attend=textbook, lossy=None):
    field, misread = MISREADINGS[fault] if fault else (None, lambda p: {})
    if fault and getattr(p, field) == getattr(DenseProblem(p.q, p.q, p.q, True), field):
        raise Unsupported(f"it has no {field} to misread")
    append = appender(p) if isinstance(p, AppendingProblem) else lambda: None

    def run():
        append()
        read = replace(p, **misread(p))
        outputs = [attend(*request, read) for request in requests(read)]
        return torch.cat(outputs).to(p.q.dtype).reshape(p.out_shape)

    return Run(run, lossy=lossy)


def rounds_q(p, fault=None, says_so=True):
    def attend(q, *others):
        return textbook(q.to(FP8).to(q.dtype), *others)

    return backend(p, fault, attend, "rounds q to fp8" if says_so else None)


def in_16_bits(p):
    """Every step is rounded to q's dtype, as in transformers' eager attention."""

    def attend(q, k, v, causal, variant):
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
        scores = variant.capped(torch.einsum("qhd,khd->hqk", q, k) * variant.scale)
        key = torch.arange(len(k), device=k.device)
        if causal or variant.is_local:
            scores.masked_fill_(variant.hides(key, key[-len(q) :, None]), -torch.inf)
        if variant.sinks is not None:
            sinks = variant.sinks.to(q.dtype)[:, None, None].expand(-1, len(q), 1)
            scores = torch.cat([scores, sinks], dim=-1)
        return torch.einsum("hqk,khd->qhd", scores.softmax(-1)[..., : len(k)], v)

    return backend(p, attend=attend)


def stores_unscaled(p):
    append, attend = appender(replace(p, k_scale=1.0, v_scale=1.0)), backend(p)
    return lambda: (attend(), append())[0]


def as_released(p):
    return lambda: torch.cat([textbook(*one) for one in requests(p)]).to(p.q.dtype).view_as(p.q)
