"""Scenarios driven by hand, and attention as a textbook writes it."""

from dataclasses import dataclass, replace
from importlib import import_module
from itertools import pairwise

import torch

from sweeper import Scenario, Shape, Site
from sweeper.scenarios.attention.problems import DenseProblem, PagedDecodeProblem

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
SOUND = {"bf16": 0.01, "fp16": 0.002, "fp32": 1e-5}  # a sound kernel's worst row stays under this


def scenario(name):
    return import_module(f"sweeper.scenarios.{name}").SCENARIO


def shape_of(name, heads=(6, 2, 64), dtype="bf16", **given):
    declared = scenario(name)
    params = {key: param.default for key, param in declared.params.items()} | given
    shape = Shape(params, dtype=dtype, q_heads=heads[0], kv_heads=heads[1], head_dim=heads[2])
    return replace(shape, params=params | declared.resolve(shape)) if declared.resolve else shape


@dataclass
class Case:
    scenario: Scenario
    site: Site
    problem: object

    def error(self, out):
        expected = self.reference()
        assert (out.shape, out.dtype) == (self.problem.q.shape, self.site.dtype)
        assert out.isfinite().all()
        return worst_row(out[expected.index], expected.values)

    def reference(self):
        return self.scenario.reference(self.problem, self.site)

    def verify(self, prepare, bound=False, **options):
        """Assert that a backend is right, and right again on new values. Returns its call."""
        call = prepare(self.problem, **options)
        for draw in (1, 2):
            assert self.error(call()) < SOUND[self.site.shape.dtype]
            if self.scenario.writes and not bound:
                for write in self.scenario.writes(self.problem):
                    assert torch.equal(getattr(self.problem, write.name)[write.index], write.values)
            self.site = replace(self.site, draw=draw)
            (self.scenario.fill_bound if bound else self.scenario.fill)(self.problem, self.site)
        return call


def case(name, device="cpu", site=None, **given):
    shape, declared = shape_of(name, **given), scenario(name)
    site = Site(shape=shape, device=torch.device(device), dtype=DTYPES[shape.dtype], **site or {})
    problem = declared.allocate(site)
    declared.fill(problem, site)
    return Case(declared, site, problem)


def worst_row(out, right):
    return ((out.double() - right).norm(dim=-1) / right.norm(dim=-1)).max().item()


def weights(q, k, causal):
    """[Hq,Sq,Skv] in fp64, for one request's q [Sq,Hq,D] and k [Skv,Hkv,D]."""
    k = k.double().repeat_interleave(q.shape[1] // k.shape[1], dim=1)
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) / q.shape[-1] ** 0.5
    if causal:
        seen = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
        scores = scores.masked_fill(~seen, -torch.inf)
    return scores.softmax(-1)


def textbook(q, k, v, causal):
    v = v.double().repeat_interleave(q.shape[1] // v.shape[1], dim=1)
    return torch.einsum("hqk,khd->qhd", weights(q, k, causal), v)


def from_pages(cache, pages, length):
    return cache[pages.long()].flatten(0, 1)[:length]


def requests(p):
    """Each request's (q, k, v, causal), whatever the problem's form."""
    if isinstance(p, DenseProblem):
        yield from ((q, k, v, p.causal) for q, k, v in zip(p.q, p.k, p.v, strict=True))
        return
    decoding = isinstance(p, PagedDecodeProblem)
    bounds = range(len(p.q) + 1) if decoding else p.q_indptr.tolist()
    for b, (start, stop) in enumerate(pairwise(bounds)):
        k, v = (from_pages(x, p.page_table[b], p.kv_lens[b]) for x in (p.k_cache, p.v_cache))
        if decoding:
            k[-1], v[-1] = p.new_k[b], p.new_v[b]
        yield p.q[start:stop], k, v, True
