"""What an engine pays on a step of decodes alone: for the schedule, and for a call."""

import statistics
from functools import partial

import torch

CALLS = 20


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

    print("| heads | decodes | `update_schedule` | `paged_attention` | `plan_paged_decode` |")
    for heads in (64, 8, 128), (8, 1, 128):
        p = case("paged_decode", "cuda", heads=heads, batch=256, context=2048, page_size=16).problem
        inputs, new = (p.q, p.k_cache, p.v_cache, p.page_table), (p.new_k, p.new_v)
        step = attention.new_schedule(*inputs)
        q_indptr = torch.arange(len(p.q) + 1, dtype=torch.int32, device="cuda")
        calls = (
            partial(attention.update_schedule, step, q_indptr, p.kv_lens),
            partial(attention.paged_attention, *inputs, step, *new),
            attention.plan_paged_decode(*inputs, p.kv_lens, *new),
        )
        times = " | ".join(f"{device_us(call):.1f}" for call in calls)
        print(f"| {heads[0]}/{heads[1]} | 256 x 2k | {times} |")
