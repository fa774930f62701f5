"""Holds the sums of `sweeper step` against a graph that runs all of a model's layers in order.

The graph's clock shares no code with the runner's. Each layer has a cache of its own, and the L2
cache is emptied before each replay, as the weights of a step would empty it.
"""

import random
import statistics
import time
from dataclasses import replace
from functools import partial

import torch

from sweeper import targets
from sweeper.launch.folder import load_plan
from sweeper.report.analysis.step.sums import steps
from sweeper.report.analysis.step.tables import name
from sweeper.report.rows import complete, grouped, records
from sweeper.results.load import load
from tests.benchmarks.sweeps import seconds

REPLAYS = 15
MODELS = {"llama3_8b": "[triton,flash3,xqa]", "gpt_oss_20b": "[triton,vllm_triton,xqa]"}


def against_a_graph(out):
    out.mkdir(parents=True)
    draw = partial(random.Random(0).lognormvariate, sigma=0.8)
    lines = (f"{draw(8):.0f},{1 + draw(5):.0f}\n" for _ in range(10_000))
    (trace := out / "requests.csv").write_text("ContextTokens,GeneratedTokens\n" + "".join(lines))
    for model, backends in MODELS.items():
        words = [f"model={model}", "tp=1,8", "batch=[8,64]", f"backends={backends}"]
        seconds("step", *words, f"trace={trace}", "trace_samples=1", f"out={out / model}")
    print("| model | tp | step | backend | the sum, ms | the graph, ms | off by | back to back |")
    for model in MODELS:
        plan = load_plan(out / model)
        for step in steps(complete(records(load(out / model)))):
            for backend in step.totals:
                print(compared(step, backend, plan), flush=True)


def compared(step, backend, plan):
    """Only our planning is in the graph, so a peer's is taken out of its sum."""
    total = step.totals[backend].with_allreduces(None)
    summed = total.median - (0 if backend == "triton" else total.planning[0])
    rows = [row for _, row in step.attention if row["backend"] == backend]
    passes = grouped(rows, lambda row: row["kv_tokens"]).values()  # a prompt has one for each chunk
    apart, together = map(sum, zip(*(graph_us(one, plan) for one in passes), strict=True))
    setting = step.term.setting
    cells = [setting["model"], setting["tp"], name(step), backend]
    cells += [f"{summed / 1e3:.3f}", f"{apart / 1e3:.3f}"]
    cells += [f"{summed / real - 1:+.1%}" for real in (apart, together)]
    return f"| {' | '.join(map(str, cells))} |"


def graph_us(rows, plan):
    """Of one pass: with an ordinary kernel before each layer, whose time is taken off; and bare."""
    groups = [layers_of(row, plan) for row in rows]
    schedules = [schedule for schedule, _ in groups]
    layers = [layer for turn in zip(*(own for _, own in groups), strict=True) for layer in turn]
    filler = torch.zeros(1, device="cuda")

    def forward(between, attend=True):
        for schedule in schedules if attend else ():
            schedule()
        for _, call in layers:
            between()
            out = call() if attend else None
        return out

    ordinary = partial(filler.add_, 1)
    graphs = [
        captured(partial(forward, *how)) for how in ([ordinary], [ordinary, False], [nothing])
    ]
    graphs.append(captured(ordinary))
    whole, fillers, bare, launch = replay_us([graph for graph, _ in graphs])
    assert layers[-1][0].error(graphs[0][1]) < 0.05
    return whole - fillers, bare - launch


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
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = work()
    return graph, out


def replay_us(graphs):
    weights, samples = torch.zeros(2**27, device="cuda"), [[] for _ in graphs]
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
    return map(statistics.median, samples)
