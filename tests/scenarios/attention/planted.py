"""Attention for any problem, with one fault that a seed places at random."""

import itertools
import random

import torch
from torch.nn.functional import scaled_dot_product_attention

from sweeper import Run
from sweeper.scenarios.attention.paging import appender
from sweeper.worker.repeats import USUAL
from tests.scenarios.attention.support import requests

KINDS = ("keys", "row", "head", "call")


def attend(q, k, v, causal, lost=None):
    """One request. `lost` is (the first key, the end), which no query sees."""
    seen = torch.ones(len(q), len(k), dtype=torch.bool)
    seen = seen.tril(len(k) - len(q)) if causal else seen
    if lost:
        seen[:, slice(*lost)] = False
    heads_first = (x.float().transpose(0, 1)[None] for x in (q, k, v))
    return scaled_dot_product_attention(*heads_first, seen, enable_gqa=True)[0].transpose(0, 1)


def spoil(out, how):
    return {"zero": 0 * out, "double": 2 * out, "rotated": out.roll(1, -1)}[how]


def backend(p, seed=None):
    """With no seed it is honest."""
    lengths = [(len(q), len(k)) for q, k, _, _ in requests(p)]
    rng, calls = random.Random(f"{seed} {lengths}"), itertools.count()
    kind = None if seed is None else KINDS[seed % len(KINDS)]
    request = rng.randrange(len(lengths))
    queries, keys = lengths[request]
    first = rng.randrange(keys)
    lost = (first, min(first + int(2 ** rng.uniform(0, 8)), keys))
    token, head = rng.randrange(queries), rng.randrange(p.q.shape[-2])
    how, period = rng.choice(["zero", "double", "rotated"]), rng.randint(2, USUAL - 2)
    phase = rng.randrange(period)
    append = appender(p) if hasattr(p, "new_k") else lambda: None

    def run():
        append()
        outputs = [
            attend(*one, lost if kind == "keys" and b == request else None)
            for b, one in enumerate(requests(p))
        ]
        out = outputs[request]
        if kind == "row" or (kind == "call" and next(calls) % period == phase):
            out[token, head] = spoil(out[token, head], how)
        if kind == "head":
            out[:, head] = spoil(out[:, head], how)
        return torch.cat(outputs).to(p.q.dtype).reshape(p.q.shape)

    return Run(run, detail=f"{kind}: {request=} {lost=} {token=} {head=} {how} {period=}")
