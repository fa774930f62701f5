"""What an engine pays on a step of 256 requests: for the schedule, and for a call."""

import statistics
from functools import partial
from itertools import product

import torch

CALLS = 20
HEADS = [(64, 8, 128), (8, 1, 128), (32, 32, 128)]
LENGTHS = [1024 + 4 * request for request in range(1, 257)]
SKEWED = [200] * 255 + [60_000]
LONG_DECODE = [200] * 254 + [60_000, 2048]
STEPS = [
    ("decodes, with `decodes=True`", [1] * 256, LENGTHS, True),
    ("decodes", [1] * 256, LENGTHS, False),
    ("255 decodes and a chunk of 2k", [1] * 255 + [2048], LENGTHS, False),
    ("chunks of 32", [32] * 256, LENGTHS, False),
    ("255 decodes of 200 keys, and a chunk of 512 over 60,000", [1] * 255 + [512], SKEWED, False),
    ("254 such, one of 60,000, and a prompt of 2k", [1] * 255 + [2048], LONG_DECODE, False),
]


def device_us(call):
    """In a graph, where each call follows an ordinary kernel, whose time is taken off."""
    filler = torch.zeros(1, device="cuda")

    def with_filler(work):
        work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(CALLS):
                filler.add_(1)
                work()
        events = [torch.cuda.Event(enable_timing=True) for _ in range(12)]
        for event in events:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        spans = map(torch.cuda.Event.elapsed_time, events, events[1:])
        return statistics.median(spans) * 1e3 / CALLS

    return with_filler(call) - with_filler(lambda: filler.add_(0)) / 2


def costs(_):
    from sweeper.scenarios.kernels import attention
    from tests.scenarios.attention.support import case

    print("| heads | 256 requests | `update_schedule` | `paged_attention` |")
    for heads, (name, q_lens, lengths, decodes) in product(HEADS, STEPS):
        given = {"heads": heads, "q_lens": q_lens, "kv_lens": lengths, "page_size": 16}
        p = case("paged_prefill", "cuda", **given).problem
        inputs = p.q, p.k_cache, p.v_cache, p.page_table
        new = torch.randn_like(p.q[:, : heads[1]]), torch.randn_like(p.q[:, : heads[1]])
        step = attention.new_schedule(*inputs, decodes=decodes)
        calls = (
            partial(attention.update_schedule, step, p.q_indptr, p.kv_lens),
            partial(attention.paged_attention, *inputs, step, *new),
        )
        times = " | ".join(f"{device_us(call):.1f}" for call in calls)
        print(f"| {heads[0]}/{heads[1]} | {name} | {times} |")
