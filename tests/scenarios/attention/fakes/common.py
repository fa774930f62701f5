"""Attention in the forms that the libraries take. `variant` is a Variant's keywords."""

from itertools import pairwise
from types import ModuleType

import torch

from sweeper.scenarios.attention.variant import Variant
from tests.scenarios.attention.support import from_pages, textbook

HALF = (torch.bfloat16, torch.float16)
FP8 = torch.float8_e4m3fn


def modules(**members):
    """{"a.b": module} from a__b={name: value}."""
    made = {}
    for key, values in members.items():
        name = key.replace("__", ".")
        made[name] = ModuleType(name)
        vars(made[name]).update(values, __path__=[])
    return made


def int32(*tensors):
    assert all(x.dtype == torch.int32 and x.is_contiguous() for x in tensors)


def window_of(left):
    return None if left is None or left < 0 else left + 1


def attend(q, k, v, causal, **variant):
    """In fp64. An fp8 input counts as it is stored."""
    return textbook(q, k, v, causal, Variant(**variant))


def dense(q, k, v, causal, **variant):
    assert q.ndim == k.ndim == 4
    return torch.stack([attend(*x, causal, **variant) for x in zip(q, k, v, strict=True)]).to(
        q.dtype
    )


def split(x, indptr):
    assert indptr[0] == 0 and indptr[-1] == len(x)
    return [x[start:stop] for start, stop in pairwise(indptr.tolist())]


def ragged(q, q_indptr, ks, vs, causal, **variant):
    assert q.ndim == 3
    each = zip(split(q, q_indptr), ks, vs, strict=True)
    out = torch.cat([attend(*x, causal, **variant) for x in each])
    return out if q.dtype == FP8 else out.to(q.dtype)


def paged(q, q_indptr, caches, tables, lengths, causal, **variant):
    assert caches[0].ndim == 4
    ks, vs = ([from_pages(c, *x) for x in zip(tables, lengths, strict=True)] for c in caches)
    return ragged(q, q_indptr, ks, vs, causal, **variant)


def store(caches, new, tables, positions):
    for cache, tokens in zip(caches, new, strict=True):
        assert tokens.dtype == cache.dtype
        for token, pages, position in zip(tokens, tables, positions, strict=True):
            cache[pages[position // cache.shape[1]], position % cache.shape[1]] = token


def one_each(q):
    return torch.arange(len(q) + 1)


def lse(q, k, causal, scale):
    """Of dense inputs, as fp32 [B,Hq,Sq]."""
    k = k.repeat_interleave(q.shape[2] // k.shape[2], dim=2)
    scores = torch.einsum("bqhd,bkhd->bhqk", q.float(), k.float()) * scale
    later = torch.ones_like(scores, dtype=torch.bool).triu(1 + k.shape[1] - q.shape[1])
    return scores.masked_fill(later & causal, -torch.inf).logsumexp(-1)
