"""Holds the sums of `sweeper step` against a graph that runs all of a model's layers in order.

The graph's clock shares no code with the runner's. Each layer has a cache of its own. In one graph
it also has its projections, MLP and norms, with weights of its own, whose time is taken off. In the
other only a small kernel parts the layers, which is what the report's column `alone` stands for.
"""

import random
import time
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F

from sweeper import targets
from sweeper.launch.folder import load_plan
from sweeper.reporting.analysis.step.sums import steps
from sweeper.reporting.analysis.step.tables import name
from sweeper.reporting.records import records
from sweeper.reporting.rows import complete, grouped
from sweeper.results.load import load
from tests.benchmarks.sweeps import seconds

# Each capture of a graph keeps a time of its own, up to 1% off the next one's, however often it is
# replayed. Attention may be a sixth of that time, so one capture could put it 5% off.
CAPTURES, REPLAYS = 8, 3
MODELS = {"llama3_8b": "[triton,flash3,xqa]", "gpt_oss_20b": "[triton,vllm_triton,xqa]"}
# The hidden size, and the MLP's. A dense MLP as wide as eight experts stands for gpt-oss's.
WIDTHS = {"llama3_8b": (4096, 14336), "gpt_oss_20b": (2880, 8 * 2880)}
# With a whole chunk, the noise in the matrix products' time would drown the attention's.
MOST_TOKENS = 64


def against_a_graph(out):
    out.mkdir(parents=True)
    draw = partial(random.Random(2).lognormvariate, sigma=0.8)
    lines = (f"{draw(8):.0f},{1 + draw(5):.0f}\n" for _ in range(10_000))
    (trace := out / "requests.csv").write_text("ContextTokens,GeneratedTokens\n" + "".join(lines))
    for model, backends in MODELS.items():
        words = [f"model={model}", "tp=1,8", "batch=[8,64]", f"backends={backends}"]
        seconds("step", *words, f"trace={trace}", "trace_samples=1", f"out={out / model}")
    errors = "off by | by capture"
    print(f"| model | tp | step | backend | the sum, ms | {errors} | alone, ms | {errors} |")
    for model in MODELS:
        plan = load_plan(out / model)
        for step in steps(complete(records(load(out / model)))):
            for backend in step.totals:
                print(compared(step, backend, plan), flush=True)


def compared(step, backend, plan):
    """Only our planning is in the graph, so a peer's is taken out of its sum."""
    total = step.totals[backend].with_allreduces(None)
    planning = 0 if backend == "triton" else total.planning[0]
    rows = [row for _, row in step.attention if row["backend"] == backend]
    passes = grouped(rows, lambda row: row["kv_tokens"]).values()  # a prompt has one for each chunk
    graphs = sum(graph_us(one, plan) for one in passes)
    cells = [step.term.setting["model"], step.term.setting["tp"], name(step), backend]
    for summed, real in zip((total.median, total.alone[0]), graphs, strict=True):
        us = summed - planning
        cells += [f"{us / 1e3:.3f}", f"{us / real.mean() - 1:+.1%}"]
        cells += [f"{us / real.max() - 1:+.1%} to {us / real.min() - 1:+.1%}"]
    return f"| {' | '.join(map(str, cells))} |"


def graph_us(rows, plan):
    """What attention adds to one pass, in each capture: among the other kernels, and alone."""
    groups = [layers_of(row, plan) for row in rows]
    layers = [layer for turn in zip(*(own for _, own in groups), strict=True) for layer in turn]

    def forward(between, attend):
        for schedule, _ in groups if attend else ():
            schedule()
        for (_, call), other_work in zip(layers, between, strict=True):
            other_work()
            out = call() if attend else None
        return out

    in_model = [rest_of_layer(rows[0]) for _ in layers]
    alone = [partial(torch.zeros(1, device="cuda").add_, 1)] * len(layers)
    for between in in_model, alone:
        forward(between, attend=True)
    kinds = product([in_model, alone], [True, False], range(CAPTURES))
    graphs = [captured(partial(forward, between, attend)) for between, attend, _ in kinds]
    times = replay_us([graph for graph, _ in graphs]).reshape(2, 2, CAPTURES)
    assert layers[-1][0].error(graphs[0][1]) < 0.05
    return times[:, 0] - times[:, 1]


def rest_of_layer(row):
    """One rank's work from the end of one attention to the start of the next."""
    (hidden, mlp), tokens = WIDTHS[row["model"]], min(row.get("q_len") or row["batch"], MOST_TOKENS)
    mlp, heads, kv = (
        mlp // row["tp"],
        row["q_heads"] * row["head_dim"],
        row["kv_heads"] * row["head_dim"],
    )
    sizes = (
        (tokens, heads),
        (hidden, heads),
        (2 * mlp, hidden),
        (hidden, mlp),
        (heads + 2 * kv, hidden),
    )
    attended, *weights = (
        torch.randn(size, dtype=torch.bfloat16, device="cuda") / 64 for size in sizes
    )

    def run():
        x = F.linear(attended, weights[0])
        gate, up = F.linear(F.rms_norm(x, [hidden]), weights[1]).chunk(2, -1)
        x = x + F.linear(F.silu(gate) * up, weights[2])
        F.linear(F.rms_norm(x, [hidden]), weights[3]).mul_(0.5)  # in the rotary embedding's place

    return run


def layers_of(row, plan):
    """The planning of a layer group, and each of its layers with its call."""
    from tests.scenarios.attention.support import case

    planned = next(one for one in plan.cases if row["point_id"] in one.points)
    entry = plan.jobs[planned.job].backends[planned.points[row["point_id"]]]
    heads = row["q_heads"], row["kv_heads"], row["head_dim"]
    make = partial(case, row["scenario"], "cuda", heads=heads, **planned.given)
    layers = [make(site={"draw": layer}) for layer in range(row["calls"])]
    first = layers[0].problem
    for layer in layers:  # as in an engine, they share the tables
        layer.problem = replace(layer.problem, page_table=first.page_table, kv_lens=first.kv_lens)
    if entry.name == "triton":
        return ours(layers, decodes=row["phase"] == "decode")
    prepare = partial(targets.load(entry.target), **entry.options)
    return nothing, [(layer, prepare(layer.problem)) for layer in layers]


def ours(layers, decodes):
    """The calls of an engine, in which one schedule serves all the layers."""
    from sweeper.scenarios.kernels import attention

    def inputs(p):
        return p.q, p.k_cache, p.v_cache, p.page_table

    def call(p):
        new = (p.new_k, p.new_v) if decodes else ()
        return attention.paged_attention(*inputs(p), schedule, *new, sinks=p.sinks, scale=p.scale)

    p = layers[0].problem
    schedule = attention.new_schedule(*inputs(p), decodes=decodes, window=p.window)
    q_indptr = torch.arange(len(p.q) + 1).to(p.kv_lens) if decodes else p.q_indptr
    update = partial(attention.update_schedule, schedule, q_indptr, p.kv_lens)
    return update, [(layer, partial(call, layer.problem)) for layer in layers]


def nothing():
    pass


def captured(work):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = work()
    return graph, out


def replay_us(graphs):
    weights, samples = torch.zeros(2**30, device="cuda"), [[] for _ in graphs]
    for graph in graphs:  # the first replay also uploads it
        graph.replay()
    for _ in range(REPLAYS):
        for graph, own in zip(graphs, samples, strict=True):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            weights.sum()  # the GPU is still reading them while the host launches the graph
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            own.append(start.elapsed_time(end) * 1e3)
            time.sleep(own[-1] / 1e6)  # as the runner rests it, to keep it under its power cap
    return np.median(samples, axis=1)
