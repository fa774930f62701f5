"""Run an attention kernel on inputs that expose faults, and hold it against plain torch.

The tests call these in their own process on a GPU, or in a child that has Triton's interpreter on.
"""

import math
from dataclasses import dataclass
from itertools import accumulate

import torch

from sweeper.scenarios.kernels import attention
from sweeper.scenarios.kernels.attention.tasks import Task
from sweeper.scenarios.kernels.attention.tile_queue import QUEUED

JUNK = 3e4
TOLERANCE = {torch.float16: 0.002, torch.bfloat16: 0.015}


@dataclass(frozen=True)
class Heads:
    q: int
    kv: int
    dim: int
    dtype: torch.dtype = torch.bfloat16

    def __str__(self):
        return f"{self.q}/{self.kv}/{self.dim}-{str(self.dtype).removeprefix('torch.')}"


def reference(q, k, v, causal):
    """One request: q [Sq,Hq,D] and k, v [Skv,Hkv,D]."""
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], dim=1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) / math.sqrt(q.shape[2])
    if causal:
        seen = torch.ones_like(scores[0], dtype=torch.bool).tril(len(k) - len(q))
        scores.masked_fill_(~seen, -math.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), v)


def assert_attends(out, q, k, v, causal):
    expected = reference(q, k, v, causal)
    assert (out.shape, out.dtype) == (q.shape, q.dtype)
    error = (out - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert (error < TOLERANCE[q.dtype]).all(), f"the worst row is off by {error.max():.4f}"


def refill(q, k, v):
    """New values for one request, in which the last query needs its first or its last key."""
    for x in (q, k, v):
        x.normal_()
    if len(q):
        strength = (math.log(len(k)) + 1) / math.sqrt(q.shape[2])
        q[-1, 0] = k[0, 0] * strength
        q[-1, -1] = k[-1, -1] * strength


def calls(run, device):
    """The plan's closure; on a GPU also a later call of it, and the replay of its graph."""
    yield run
    if device == "cuda":
        run().fill_(math.nan)
        yield run
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = run()
        out.fill_(math.nan)
        yield lambda: (graph.replay(), out)[1]


def is_queued(tasks):
    return Task(*tasks[: len(Task._fields)].tolist()).following == QUEUED.value


def dense(device, heads, batch, q_len, kv_len, causal=True, layout="bshd", decode=False):
    """This and `paged` return whether the tiles came from a queue."""
    torch.manual_seed(0)
    like = {"dtype": heads.dtype, "device": device}
    sizes = [(q_len, heads.q), (kv_len, heads.kv), (kv_len, heads.kv)]
    if layout == "bshd":
        q, k, v = (torch.zeros(batch, s, h, heads.dim, **like) for s, h in sizes)
    elif layout == "bhsd":
        q, k, v = (torch.zeros(batch, h, s, heads.dim, **like).transpose(1, 2) for s, h in sizes)
    else:
        # Views into one projection. An odd width leaves every row but the first unaligned.
        width, tokens = heads.dim + (layout == "unaligned"), max(q_len, kv_len)
        fused = torch.full((batch, tokens + 1, heads.q + 2 * heads.kv, width), math.nan, **like)
        views = fused[..., : heads.dim].split([h for _, h in sizes], dim=2)
        q, k, v = (x[:, :s] for x, (s, _) in zip(views, sizes, strict=True))
    run = attention.plan_decode(q, k, v) if decode else attention.plan_prefill(q, k, v, causal)
    for call in calls(run, device):
        for request in zip(q, k, v, strict=True):
            refill(*request)
        for request in zip(call(), q, k, v, strict=True):
            assert_attends(*request, causal)
    return is_queued(run.launches[0].arguments["tasks"])


def paged(device, heads, page_size, kv_lens, q_lens=None):
    """Prefill with `q_lens`, and otherwise decode."""
    torch.manual_seed(0)
    like = {"dtype": heads.dtype, "device": device}
    batch, width = len(kv_lens), -(-max(kv_lens) // page_size)
    table = torch.randperm(batch * width, device=device).view(batch, width)
    caches = torch.zeros(2, batch * width, page_size, heads.kv, heads.dim, **like)
    new = torch.zeros(2, batch, heads.kv, heads.dim, **like)
    bounds = [0, *accumulate(q_lens or [1] * batch)]
    q = torch.zeros(bounds[-1], heads.q, heads.dim, **like)
    lengths, indptr = (torch.tensor(x, dtype=torch.int32, device=device) for x in (kv_lens, bounds))
    if q_lens:
        run = attention.plan_paged_prefill(q, indptr, *caches, table.int(), lengths)
    else:
        run = attention.plan_paged_decode(q, *caches, table.int(), lengths, *new)

    for call in calls(run, device):
        expected = torch.full_like(caches, JUNK)
        caches.fill_(JUNK)
        requests = []
        for b, length in enumerate(kv_lens):
            rows, kv = slice(*bounds[b : b + 2]), q.new_empty(2, length, heads.kv, heads.dim)
            refill(q[rows], *kv)
            position = torch.arange(length, device=device)
            page, slot = table[b, position // page_size], position % page_size
            expected[:, page, slot] = kv
            cached = length if q_lens else length - 1
            caches[:, page[:cached], slot[:cached]] = kv[:, :cached]
            new[:, b] = kv[:, -1]
            requests.append((rows, kv))
        out = call()
        assert torch.equal(caches, expected), "the cache must hold the new tokens, and no more"
        for rows, kv in requests:
            assert_attends(out[rows], q[rows], *kv, causal=True)
    return is_queued(run.launches[0].arguments["tasks"])


def equal_keys(device):
    """Two causal queries over five equal keys, whose values are 0 to 4."""
    q, k = (torch.ones(1, s, 1, 64, dtype=torch.float16, device=device) for s in (2, 5))
    v = k * torch.arange(5, device=device)[:, None, None]
    return attention.plan_prefill(q, k, v, causal=True)()[0, :, 0, 0].tolist()


def far_rows(device):
    """All four kernels on rows that lie over 2^31 elements from the start of their tensor."""
    torch.manual_seed(0)
    count, stride, dim = 5, 2**29 + 1024, 64
    memory = torch.empty(count * stride, dtype=torch.float16, device=device)  # mostly untouched
    for strides in [(stride, 6 * dim, dim, 1), (6 * dim, stride, dim, 1)]:  # far requests, tokens
        q, k, v = memory.as_strided((count, count, 6, dim), strides).split([4, 1, 1], dim=2)
        for x in (q, k, v):
            x.copy_(torch.randn(x.shape))
        table = torch.arange(count, dtype=torch.int32, device=device)[:, None]
        lengths, last = torch.full_like(table[:, 0], count), q[:, -1]
        indptr = torch.arange(count + 1, dtype=torch.int32, device=device)
        new_k, new_v = torch.randn(2, count, 1, dim).to(q)
        outs = [
            attention.plan_paged_decode(last, k, v, table, lengths, new_k, new_v)()[:, None],
            attention.plan_paged_prefill(last, indptr, k, v, table, lengths)()[:, None],
            attention.plan_decode(q[:, -1:], k, v)(),
            attention.plan_prefill(q, k, v, causal=True)(),
        ]
        assert torch.equal(k[:, -1], new_k) and torch.equal(v[:, -1], new_v)
        for out in outs:
            for request in zip(out, q[:, -out.shape[1] :], k, v, strict=True):
                assert_attends(*request, causal=True)


def shared_keys(device):
    """All requests read one K, through a batch stride of 0, and each has its own V."""
    torch.manual_seed(0)
    q, v = (torch.randn(2, 9, heads, 64, device=device).half() for heads in (4, 2))
    k = torch.randn_like(v[:1]).expand_as(v)
    for out in attention.plan_prefill(q, k, v, True)(), attention.plan_decode(q[:, -1:], k, v)():
        for request in zip(out, q[:, -out.shape[1] :], k, v, strict=True):
            assert_attends(*request, causal=True)
