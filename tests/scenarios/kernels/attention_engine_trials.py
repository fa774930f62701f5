"""Use the attention kernels as an engine does. These run where those of attention_trials.py do."""

import math
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import accumulate
from unittest import mock

import torch

from sweeper.scenarios.attention.variant import Variant
from sweeper.scenarios.kernels import attention
from sweeper.scenarios.kernels.attention import chips
from sweeper.scenarios.kernels.attention.cache import FP8
from sweeper.scenarios.kernels.attention.tasks import Task
from tests.scenarios.kernels.attention_trials import JUNK, TOLERANCE, is_queued


def ints(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def scheduled(device, requests, kv_heads, group, workers, hopper=0, **keywords):
    """Each worker's tasks, found as a kernel finds them, and the table of parts.

    From a queue, the next tile goes to the worker that has had the fewest keys.
    """
    tokens, keys = zip(*requests, strict=True)
    like = {"dtype": torch.float16, "device": device}
    q = torch.empty(sum(tokens) + 1, kv_heads * group, 64, **like)
    cache, table = torch.empty(1, 1, kv_heads, 64, **like), ints([[0]] * len(keys), device)
    sizes = {"workers": workers, "block_m": 16 if "decodes" in keywords else 128, "block_n": 128}
    step = attention.new_schedule(q, cache, cache, table, **keywords, **sizes)
    step = step._replace(config=step.config._replace(hopper=hopper))
    step.buffer.random_(1, 99)  # as an earlier step may have left it
    attention.update_schedule(step, ints([0, *accumulate(tokens)], device), ints(keys, device))
    tasks, parts = (
        [Task(*row) for row in x.view(-1, len(Task._fields)).tolist()]
        for x in (torch.cat([step.tables.tasks, step.tables.tiles]), step.tables.parts)
    )
    most_parts = step.most_parts(max(keys))
    assert all(part.parts <= most_parts for part in parts), "the merge might not be launched"
    lists = [[task] if task.rows else [] for task in tasks[:workers]]
    for mine in lists:
        while mine and mine[-1].following >= 0:
            mine.append(tasks[mine[-1].following])
    if is_queued(step.tables.tasks):
        head, start, stop, _ = step.tables.queue.tolist()
        assert head == start
        for task in tasks[start:stop]:
            min(lists, key=lambda mine: sum(t.stop - t.start for t in mine)).append(task)
    return lists, parts


def section_keys(device):
    """How many of `scheduled`'s keys fill a section."""
    return chips.chip_of(torch.empty(0, device=device).device).l2_bytes // 3 // 256


def tiles_for(device, bounds):
    """The number of tiles that a q_indptr gives, with room for its most tokens and 7 requests."""
    like = {"dtype": torch.float16, "device": device}
    q, cache = torch.empty(max(bounds), 32 * 8, 16, **like), torch.empty(1, 1, 32, 16, **like)
    step = attention.new_schedule(q, cache, cache, ints([[0]] * 7, device), block_m=128)
    lengths = ints([99] * (len(bounds) - 1), device)
    attention.update_schedule(step, ints(bounds, device), lengths)
    return int(step.tables.tile_count[0])


def reference(q, k, v, sinks=None, softcap=None, **mask):
    """One request's output and log-sum-exp, from q [Sq,Hq,D] and k, v [Skv,Hkv,D]."""
    grouped = q.float().unflatten(1, (k.shape[1], -1))
    scores = torch.einsum("qhgd,khd->qhgk", grouped, k.float()) / math.sqrt(q.shape[2])
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    key = torch.arange(len(k), device=q.device)
    position = key[len(k) - len(q) :, None, None, None]
    scores.masked_fill_((key > position) | (key < Variant(**mask).first_key(position)), -math.inf)
    lse = scores.logsumexp(-1)
    if sinks is not None:
        lse = lse.logaddexp(sinks.view(lse.shape[1:]))
    out = torch.einsum("qhgk,khd->qhgd", (scores - lse[..., None]).exp(), v.float())
    return out.flatten(1, 2), lse.flatten(1, 2)


@dataclass
class Request:
    prompt: int
    final: int  # the length at which it leaves
    length: int = 0
    pages: list = field(default_factory=list)


class Server:
    """Requests arrive, are prefilled in chunks, decode with and without drafts, and leave.

    With `decodes` they arrive prefilled, as from another server, and take so many tokens a step.
    """

    def __init__(self, seed, slots, max_tokens, longest, page_size, decodes=0):
        self.decodes = decodes
        self.rng, self.requests = random.Random(seed), [None] * slots
        self.max_tokens, self.longest, self.page_size = max_tokens, longest, page_size
        self.width = -(-longest // page_size)
        self.free_pages = self.rng.sample(range(slots * self.width), slots * self.width)

    def step(self):
        """Each slot's number of new tokens. A slot that has none is padding."""
        rng, budget, counts = self.rng, self.max_tokens, []
        for slot, request in enumerate(self.requests):
            if request and request.final - request.length < max(1, self.decodes):
                self.free_pages += request.pages
                request = None
            if request is None and rng.random() < 0.3:
                prompt = int((self.longest - 1) ** rng.random())
                request = Request(prompt, min(prompt + rng.randint(1, 60), self.longest))
                request.length = prompt if self.decodes else 0
            self.requests[slot], count = request, 0
            if request:
                wanted = max(request.prompt - request.length, rng.choice([0, 1, 1, 1, 4]))
                left = request.final - request.length
                count = min(wanted, left, budget)
                if self.decodes:
                    count = self.decodes if wanted and left >= self.decodes else 0
                budget, request.length = budget - count, request.length + count
                while len(request.pages) * self.page_size < request.length:
                    request.pages.append(self.free_pages.pop())
            counts.append(count)
        return counts

    def lengths(self):
        return [request.length if request else 0 for request in self.requests]

    def table(self):
        rows = (request.pages if request else [] for request in self.requests)
        return [row + [-1] * (self.width - len(row)) for row in rows]


def serve(
    device, heads, steps, layers, sizes, how="graph", options=None, fp8=False, mla=0, **variant
):
    """Every step of a `Server` is right. Counts those that were "split" and those "queued".

    `sizes` are its slots, its most tokens a step, its longest request and its page size. `mla` is
    the tokens that a request takes in MLA, whose one cache has V in the first columns of K.
    """
    torch.manual_seed(0)
    options, v_dim = options or {}, variant.pop("v_dim", heads.dim)
    server = Server(4, *sizes, decodes=mla or int(options.get("decodes", False)))
    like = {"dtype": heads.dtype, "device": device}
    slots, max_tokens, _, page_size = sizes
    widths = [heads.dim] if mla else [heads.dim, v_dim]
    scales, stored = ((0.125, 0.25), FP8) if fp8 else ((1.0, 1.0), heads.dtype)
    q = torch.zeros(layers, max_tokens, heads.q, heads.dim, **like)
    new = [torch.zeros(layers, max_tokens, heads.kv, width, **like) for width in widths]
    pool = (layers, len(server.free_pages), page_size, heads.kv)
    expected = [torch.full((*pool, width), 448 if fp8 else JUNK, **like) for width in widths]
    if server.decodes:
        for x, scale in zip(expected, scales, strict=False):
            x.copy_((x.normal_() / scale).to(stored))
    caches = [[x[i].to(stored, copy=True) for x in expected] for i in range(layers)]
    table = ints(server.table(), device)
    q_indptr, kv_lens = ints([0] * (slots + 1), device), ints([0] * slots, device)
    if variant.get("sinks"):
        variant["sinks"] = torch.randn(heads.q, device=device) * 3
    mask = {name: variant.pop(name) for name in ("window", "chunk") if name in variant}

    def mla_inputs(i):
        return q[i].unflatten(0, (-1, mla)), caches[i][0][:, :, 0], table

    def attend(i):
        if mla:
            given = {"scale": heads.dim**-0.5, "latent_dim": v_dim, "kv_scale": scales[0]}
            new_kv = new[0][i].view(-1, mla, heads.dim)
            both = attention.mla_attention(*mla_inputs(i), step, new_kv, return_lse=True, **given)
            return [x.flatten(0, 1) for x in both]
        given = {"k_scale": scales[0], "v_scale": scales[1], "return_lse": True, **variant}
        inputs = q[i], *caches[i], table, step, new[0][i], new[1][i]
        return attention.paged_attention(*inputs, **given)

    def forward():
        attention.update_schedule(step, q_indptr, kv_lens)
        return [attend(i) for i in range(layers)]

    if mla:
        step = attention.new_mla_schedule(*mla_inputs(0), latent_dim=v_dim, **options)
    else:
        step = attention.new_schedule(q[0], *caches[0], table, **mask, **options)
    if how == "compile":
        backend = "inductor" if device == "cuda" else "aot_eager"
        forward = torch.compile(forward, fullgraph=True, backend=backend)
    elif how == "graph" and device == "cuda":
        forward = captured(forward)  # with no request at all
    kinds = Counter()
    for _ in range(steps):
        counts = server.step()
        bounds, lengths = [0, *accumulate(counts)], server.lengths()
        entries = [bound // (mla or 1) for bound in bounds]
        for target, values in (q_indptr, entries), (kv_lens, lengths), (table, server.table()):
            target.copy_(ints(values, device))
        q.normal_(std=2)
        for x in new:
            x.normal_()
        results, errors = forward(), [torch.zeros(2, device=device)]
        for slot in (slot for slot, count in enumerate(counts) if count):
            rows = slice(*bounds[slot : slot + 2])
            position = torch.arange(lengths[slot], device=device)
            page, place = table[slot, position // page_size], position % page_size
            kv = []
            for cache, x, scale in zip(expected, new, scales, strict=False):
                added = (x[:, rows] / scale).to(stored).to(cache)
                cache[:, page[-counts[slot] :], place[-counts[slot] :]] = added
                kv.append(cache[:, page, place] * scale)
            for i, (out, lse) in enumerate(results):
                k, v = kv[0][i], kv[-1][i, ..., :v_dim]
                right, right_lse = reference(q[i, rows], k, v, **mask, **variant)
                off = (out[rows] - right).norm(dim=-1) / right.norm(dim=-1)
                errors.append(torch.stack([off.max(), (lse[rows] - right_lse).abs().max()]))
        worst, worst_lse = torch.stack(errors).amax(0).tolist()
        is_right = worst < TOLERANCE[heads.dtype] and worst_lse < 1e-3
        assert is_right, (worst, worst_lse, counts, lengths)
        for i, layer in enumerate(caches):
            for cache, right in zip(layer, expected, strict=True):
                assert cache.to(right).equal(right[i]), "the cache must gain the new tokens alone"
        kinds["split"] += step.most_parts_now() > 1
        kinds["queued"] += is_queued(step.tables.tasks)
    return kinds


def queued_twice(device):
    """Two calls with one schedule are right. Returns whether its tiles were in a queue."""
    torch.manual_seed(0)
    like, tokens, keys = {"dtype": torch.float16, "device": device}, 32 * 9, 1100
    k, v = torch.randn(2, 1, keys, 2, 16, **like)
    q, table = torch.empty(tokens, 2, 16, **like), ints([[0]], device)
    chip = replace(chips.chip_of(k.device), l2_bytes=1 << 16)
    with mock.patch.object(chips, "chip_of", lambda _: chip):
        step = attention.new_schedule(q, k, v, table, block_m=32, block_n=256, workers=2)
        attention.update_schedule(step, ints([0, tokens], device), ints([keys], device))
    for _ in range(2):
        out = attention.paged_attention(q.normal_(std=2), k, v, table, step)
        torch.testing.assert_close(out.float(), reference(q, k[0], v[0])[0], atol=3e-3, rtol=0)
    return is_queued(step.tables.tasks)


def captured(function):
    function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function()
    return lambda: (graph.replay(), results)[1]


def opcheck(device, decodes):
    """Returns the ops that passed."""
    like = {"dtype": torch.float16, "device": device}
    bounds = [0, 1, 2] if decodes else [0, 4, 5]
    q, new_k, new_v = (torch.randn(bounds[-1], heads, 64, **like) for heads in (4, 2, 2))
    k, v = (torch.randn(4, 8, 2, 64, **like) for _ in "kv")
    table, lengths = ints([[0, 3], [2, 1]], device), (ints(bounds, device), ints([9, 3], device))
    step = attention.new_schedule(q, k, v, table, decodes=decodes)
    attention.update_schedule(step, *lengths)
    schedule = step.buffer, [*step.layout, *step.config]
    inputs = k, v, table, *schedule, 1.0, 1.0, None, None, None
    calls = {
        "update_schedule": (*schedule, *lengths),
        "append_and_attend": (q, True, *inputs, new_k, new_v),
        "paged_attention": (q, False, *inputs),
    }
    for name, arguments in calls.items():
        torch.library.opcheck(getattr(torch.ops.sweeper, name).default, arguments)
    with_lse, without = (getattr(torch.ops.sweeper, name)(*calls[name]) for name in [*calls][1:])
    torch.testing.assert_close(with_lse[0], without[0], atol=2e-3, rtol=0)
    assert (with_lse[1].shape, without[1].shape) == (q.shape[:2], (0,))
    return list(calls)


def opcheck_mla(device):
    """Returns the ops that passed."""
    like = {"dtype": torch.float16, "device": device}
    q, new_kv = torch.randn(2, 2, 3, 144, **like), torch.randn(2, 2, 144, **like)
    cache, table = torch.randn(4, 8, 144, **like), ints([[0, 3], [2, 1]], device)
    step = attention.new_mla_schedule(q, cache, table, latent_dim=128)
    attention.update_schedule(step, ints([0, 1, 2], device), ints([9, 3], device))
    inputs = q, False, 128, cache, table, step.buffer, [*step.layout, *step.config], 0.1, 1.0
    calls = {"mla_append_and_attend": (*inputs, new_kv), "mla_attention": inputs}
    for name, arguments in calls.items():
        torch.library.opcheck(getattr(torch.ops.sweeper, name).default, arguments)
    appending, reading = (getattr(torch.ops.sweeper, name)(*calls[name])[0] for name in calls)
    assert appending.equal(reading), "without new_kv, the new tokens are those in the cache"
    return list(calls)


def mla_with_unaligned_queries(device):
    """The schedule is made for aligned ones, and so on Hopper for a kernel that these rule out."""
    torch.manual_seed(0)
    like = {"dtype": torch.float16, "device": device}
    q, cache = torch.randn(1, 1, 70, 577, **like)[..., 1:], torch.randn(1, 400, 576, **like)
    table = ints([[0]], device)
    step = attention.new_mla_schedule(q.contiguous(), cache, table)
    attention.update_schedule(step, ints([0, 1], device), ints([400], device))
    out = attention.mla_attention(q, cache, table, step, scale=576**-0.5)
    right, _ = reference(q[0], cache[0, :, None], cache[0, :, None, :512])
    torch.testing.assert_close(out[0].float(), right, atol=1e-3, rtol=0)
