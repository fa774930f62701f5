"""Hold the `triton` backend against the scenarios' reference, on their inputs and input sets.

These run where those of attention_trials.py do.
"""

import math
from dataclasses import replace
from unittest import mock

import torch

from sweeper.scenarios.attention.paging import slots_of
from sweeper.scenarios.backends import triton_attention
from sweeper.scenarios.kernels import attention
from sweeper.scenarios.kernels.attention import chips
from tests.scenarios.attention import support
from tests.scenarios.kernels.attention_trials import TOLERANCE, calls


def prepared(device, name, **given):
    built = support.case(name, device, **given)
    prepare = getattr(triton_attention, name if "_" in name else "dense")
    return built, prepare(built.problem)


def assert_right(built, call, reference, tolerance):
    """The output is right, and the caches change by the new tokens alone."""
    problem, writes = built.problem, built.scenario.writes
    after = {name: x.float() for name, x in vars(problem).items() if name.endswith("_cache")}
    for write in writes(problem) if writes else ():
        after[write.name][write.index] = write.values.float()
    out = call()
    for name, values in after.items():
        assert torch.equal(getattr(problem, name).float(), values), f"{name} is wrong"
    right = reference(problem, built.site)
    assert (out.shape, out.dtype) == (problem.out_shape, problem.q.dtype)
    error = support.worst_row(out[right.index], right.values, right.floor)
    assert error < tolerance, f"the worst row is off by {error:.4f}"


def checked(device, name, input_sets=True, **given):
    """Returns the path that ran."""
    built, run = prepared(device, name, **given)
    scenario = built.scenario
    for draw, call in enumerate(calls(run, device)):
        built.site = replace(built.site, draw=draw)
        scenario.fill(built.problem, built.site)
        assert_right(built, call, scenario.reference, TOLERANCE[built.site.dtype])
    for values in scenario.input_sets(built.site.shape) if input_sets else ():
        values.fill(built.problem, built.site)
        assert_right(built, run, values.reference, values.tolerance)
    return run.detail


def with_processors(device, count, name, **given):
    """`checked` on a chip of that many. Returns the number of launches."""
    chip = replace(chips.chip_of(torch.empty(0, device=device).device), processors=count)
    with mock.patch.object(chips, "chip_of", lambda _: chip):
        checked(device, name, input_sets=False, **given)
        return len(prepared(device, name, **given)[1].call.launches)


def poisoned(device, name, **given):
    """Keys that no query sees hold NaN, which a weight of 0 would not hide."""
    built, run = prepared(device, name, **given)
    p, expected = built.problem, run().clone()
    for request, (q, k, _, _) in enumerate(list(support.requests(p))):
        hidden = torch.arange(len(k) - p.keys_seen(len(q), len(k)), device=device)
        assert len(hidden)
        for x in p.kv:
            if "paged" in name:
                x.flatten(0, 1)[slots_of(p, request, hidden)] = math.nan
            else:
                x[request, hidden] = math.nan
    assert torch.equal(run(), expected)


def with_sinks(device, name, sink, **given):
    built, run = prepared(device, name, sinks=True, **given)
    built.problem.sinks.fill_(sink)
    error = support.worst_row(run(), support.textbook_output(built.problem))
    assert error < TOLERANCE[built.site.dtype], f"the worst row is off by {error:.4f}"


def with_queries_of(device, size, **given):
    """The scale makes up for their size."""
    built = support.case("paged_decode", device, **given)
    p, right = built.problem, support.textbook_output(built.problem)
    factor = 2.0 ** round(math.log2(size))
    out = triton_attention.paged_decode(replace(p, q=p.q * factor, scale=p.scale / factor))()
    assert support.worst_row(out, right) < TOLERANCE[torch.bfloat16]


def appended_to_fp8(device, values, k_scale, v_scale):
    """What the K and V caches hold of a new token that begins with `values`."""
    new = torch.zeros(1, 1, 128, dtype=torch.float16, device=device)
    new[0, 0, : len(values)] = torch.tensor(values)
    caches = torch.zeros(2, 1, 1, 1, 128, device=device).to(torch.float8_e4m3fn)
    table = torch.zeros(1, 1, dtype=torch.int32, device=device)
    inputs = torch.zeros_like(new), *caches, table, table[0] + 1, new, new
    attention.plan_paged_decode(*inputs, k_scale=k_scale, v_scale=v_scale)()
    return caches.float()[:, 0, 0, 0, : len(values)].tolist()
