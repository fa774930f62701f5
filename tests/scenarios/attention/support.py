"""Scenarios driven by hand, and attention as a textbook writes it."""

from dataclasses import dataclass, replace
from importlib import import_module

import torch

from sweeper import Scenario, Shape, Site
from sweeper.scenarios.attention.problems import DenseProblem, MlaDecodeProblem, PagedDecodeProblem
from sweeper.scenarios.attention.variant import Variant

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
SOUND = {"bf16": 0.01, "fp16": 0.002, "fp32": 1e-5}  # a sound kernel's worst row stays under this
PLAIN = Variant()


def scenario(name):
    return import_module(f"sweeper.scenarios.{name}").SCENARIO


def shape_of(name, heads=(6, 2, 64), dtype="bf16", **given):
    """`heads` is (Hq, Hkv, D) or (Hq, Hkv, D, Dv); in mla_decode, as its problem has them."""
    declared = scenario(name)
    params = {key: param.default for key, param in declared.params.items()} | given
    geometry = dict(zip(("q_heads", "kv_heads", "head_dim", "v_head_dim"), heads, strict=False))
    if name == "mla_decode":
        fields = {"kv_lora_rank": heads[3], "qk_rope_head_dim": heads[2] - heads[3]}
        geometry = {"q_heads": heads[0], "head_dim": 192, "fields": fields}
    shape = Shape(params, dtype=dtype, **geometry)
    return replace(shape, params=params | declared.resolve(shape)) if declared.resolve else shape


@dataclass
class Case:
    scenario: Scenario
    site: Site
    problem: object

    def error(self, out):
        expected = self.reference()
        assert (out.shape, out.dtype) == (self.problem.out_shape, self.site.dtype)
        assert out.isfinite().all()
        return worst_row(out[expected.index], expected.values, expected.floor)

    def reference(self):
        return self.scenario.reference(self.problem, self.site)

    def verify(self, prepare, bound=False, **options):
        """Assert that a backend is right, and right again on new values. Returns its call."""
        call = prepare(self.problem, **options)
        for draw in (1, 2):
            lossy = getattr(call, "lossy", None) and self.scenario.lossy_tolerance(self.site.shape)
            assert self.error(call()) < (lossy or SOUND[self.site.shape.dtype])
            if self.scenario.writes and not bound:
                for write in self.scenario.writes(self.problem):
                    stored = getattr(self.problem, write.name)[write.index]
                    assert torch.equal(stored.float(), write.values.float())
            self.site = replace(self.site, draw=draw)
            (self.scenario.fill_bound if bound else self.scenario.fill)(self.problem, self.site)
        return call


def case(name, device="cpu", site=None, **given):
    shape, declared = shape_of(name, **given), scenario(name)
    site = Site(shape=shape, device=torch.device(device), dtype=DTYPES[shape.dtype], **site or {})
    problem = declared.allocate(site)
    declared.fill(problem, site)
    return Case(declared, site, problem)


def worst_row(out, right, floor=None):
    return ((out.double() - right).norm(dim=-1) / right.norm(dim=-1).clamp(floor or 0)).max().item()


def weights(q, k, causal, variant=PLAIN):
    """[Hq,Sq,Skv] in fp64, for one request's q [Sq,Hq,D] and k [Skv,Hkv,D]."""
    k = k.double().repeat_interleave(q.shape[1] // k.shape[1], dim=1)
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) * (variant.scale or q.shape[-1] ** -0.5)
    if variant.softcap:
        scores = variant.softcap * (scores / variant.softcap).tanh()
    key = torch.arange(len(k), device=k.device)
    position = torch.arange(len(k) - len(q), len(k), device=k.device)[:, None]
    if causal:
        scores = scores.masked_fill(key > position, -torch.inf)
    if variant.window:
        scores = scores.masked_fill(key <= position - variant.window, -torch.inf)
    if variant.chunk:
        scores = scores.masked_fill(key // variant.chunk != position // variant.chunk, -torch.inf)
    if variant.sinks is None:
        return scores.softmax(-1)
    sinks = variant.sinks.double()[:, None, None].expand(-1, len(q), 1)
    return torch.cat([scores, sinks], dim=-1).softmax(-1)[..., :-1]


def textbook(q, k, v, causal, variant=PLAIN):
    v = v.double().repeat_interleave(q.shape[1] // v.shape[1], dim=1)
    return torch.einsum("hqk,khd->qhd", weights(q, k, causal, variant), v)


def textbook_output(p):
    return torch.cat([textbook(*request, p) for request in requests(p)]).reshape(p.out_shape)


def from_pages(cache, pages, length):
    return cache[pages.long()].flatten(0, 1)[:length]


def requests(p):
    """Each request's (q, k, v, causal), whatever the problem's form. An fp8 cache is scaled."""
    if isinstance(p, DenseProblem):
        yield from ((q, k, v, p.causal) for q, k, v in zip(p.q, p.k, p.v, strict=True))
        return
    if isinstance(p, MlaDecodeProblem | PagedDecodeProblem):
        queries = p.q.view(len(p.q), -1, *p.q.shape[-2:])
    else:
        queries = p.q.split(p.q_indptr.diff().tolist())
    for b, q in enumerate(queries):
        k, v = (
            from_pages(cache, p.page_table[b], p.kv_lens[b]).to(q.dtype) * scale
            for cache, scale in ((p.k_cache, p.k_scale), (p.v_cache, p.v_scale))
        )
        if isinstance(p, PagedDecodeProblem):
            k[-1], v[-1] = p.new_k[b], p.new_v[b]
        if isinstance(p, MlaDecodeProblem):
            k[-len(q) :, 0] = p.new_kv[b]
            v = k[..., : p.latent_dim]
        yield q, k, v, True


SCENARIOS = ["decode", "prefill", "paged_decode", "paged_prefill", "mla_decode"]


def random_case(name, rng, longest=70):
    """The keywords of `case` for a random shape, with a random combination of variants."""

    def maybe(*values):
        return rng.choice(values) if rng.random() < 0.5 else None

    kv_heads, batch, dim = rng.randint(1, 3), rng.randint(1, 4), rng.choice([16, 32, 80])
    kv_lens = [rng.choice([1, rng.randint(2, longest), longest]) for _ in range(batch)]
    common = {"dtype": rng.choice(list(DTYPES)), "scale": maybe(0.02, 1.0)}
    paged = {"kv_lens": kv_lens, "page_size": rng.choice([1, 3, 16, 128])}
    paged["kv_dtype"] = maybe("fp8") or "auto"
    if name == "mla_decode":
        new = {"q_len": rng.randint(1, min(4, *kv_lens))}
        return common | paged | new | {"heads": (rng.choice([1, 5]), 1, dim + 8, dim)}
    common["heads"] = (kv_heads * rng.choice([1, 2, 7]), kv_heads, dim, maybe(16, 48) or dim)
    common |= {"softcap": maybe(2.0, 8.0, 30.0, 50.0), "sinks": rng.random() < 0.5}
    common |= {key: maybe(1, 2, rng.randint(3, longest + 9)) for key in ("window", "chunk")}
    if name == "decode":
        return common | {"batch": batch, "context": max(kv_lens)}
    if name == "paged_decode":
        return common | paged
    if name == "paged_prefill":
        return common | paged | {"q_lens": [rng.randint(1, length) for length in kv_lens]}
    common |= {"batch": batch, "q_len": max(kv_lens), "layout": rng.choice(["bshd", "bhsd"])}
    if common["window"] or common["chunk"] or rng.random() < 0.3:
        return common | rng.choice([{"prefix": 11}, {}, {"layout": "fused_qkv"}])
    return common | {"causal": False, "kv_len": rng.randint(1, longest)}
