"""The runner's own cost, and how well its figures repeat."""

import itertools
import json
import os
from collections import Counter
from unittest.mock import patch

import sweeper
from sweeper.cli import main
from tests.benchmarks.sweeps import MODELS, seconds
from tests.entries import QUICK

BACKENDS = "./tests/benchmarks/backends.py"


def attention_sweep(out):
    words = ["+experiment=attention", "backends=[sdpa,triton]"]
    walls = [seconds(*words, f"out={out / name}") for name in ("compiling", "first", "second")]
    print(f"With compiling: {walls[0]:.1f} s. Compiled: {walls[1]:.1f} s and {walls[2]:.1f} s.")
    first, second = (sweeper.load(out / name).set_index("point_id") for name in ("first", "second"))
    apart = (first.median_us / second.median_us - 1).abs()
    print(f"{(apart <= 0.02).sum()} of {len(apart)} medians within 2%; the worst {apart.max():.1%}")


def regression_gate(out):
    words = ["scenario=paged_decode", MODELS, f"backends=[sdpa,triton,{BACKENDS}:slowable]"]
    repeats = [out / f"repeat{index}" for index in range(5)]
    for folder in repeats:
        seconds(*words, f"out={folder}")
    with patch.dict(os.environ, SLOWED="1"):
        seconds(*words, f"out={out / 'slowed'}")
    pairs = itertools.permutations(repeats, 2)
    print("Five repeats, each pair both ways:", sum(itertools.starmap(verdicts, pairs), Counter()))
    for backend in ("backends:slowable", "triton", "sdpa"):
        print(f"One slowed by 10%, {backend}:", verdicts(repeats[0], out / "slowed", backend))


def verdicts(base, new, backend=None):
    output = new / f"against-{base.name}.json"
    main(["compare", str(base), str(new), "--output", str(output)])
    points = json.loads(output.read_text())["points"]
    return Counter(one["verdict"] for one in points if backend in (None, one["backend"]))


def grid_memory(out):
    words = ["scenario=decode", "model=llama3_70b", "batch=8", "context=4096", *QUICK]
    for count in (10, 200):
        grid = [f"backends=[{BACKENDS}:numbered]", f"options.number=range({count})"]
        seconds(*words, *grid, f"out={out / str(count)}")
        taken = sweeper.load(out / str(count)).backend_detail.astype(int)
        print(f"{len(taken)} variants: at most {taken.max() / 2**20:,.0f} MiB as one is prepared")


def start_up(_out):
    print(f"--help: {seconds('--help'):.1f} s")
    print(f"list: {seconds('list'):.1f} s")
    print(f"a refused config: {seconds('scenario=decode', 'batch=0', status=2):.1f} s")


def points(out):
    """Small points with few calls, so that what is left is the runner's."""
    words = ["scenario=decode", "model.q_heads=8", f"backends=[{BACKENDS}:watched]", *QUICK]
    for count in (1000, 10000):
        grid = ["batch=1", "context=range(1,101)", f"model.head_dim=range(8,{8 + count // 100})"]
        seconds(*words, *grid, "model.kv_heads=1", "device=cpu", f"out={out / str(count)}")
        rows = sweeper.load(out / str(count))
        span = (rows.ended_at.max() - rows.started_at.min()).total_seconds()
        calls = (rows.mean_us * rows.iterations * rows.samples_us.str.len()).sum() / 1e6
        memory = int(rows.backend_detail.iloc[-1]) / 2**20
        each = (span - calls) / len(rows) * 1e3
        print(f"{len(rows):,} points: {each:.1f} ms each beyond its timed calls; {memory:.0f} MiB")


def headline(out):
    def on_cpu(name, *words):
        return seconds(*words, "device=cpu", f"out={out / name}")

    small = ["scenario=paged_decode", "preset=small"]
    print(f"paged_decode: {on_cpu('a', 'scenario=paged_decode', 'model=llama3_70b'):.0f} s")
    print(f"allreduce, 8 ranks: {on_cpu('b', 'scenario=allreduce', 'nproc=8'):.0f} s")
    for rule, timing in (("the stopping rule", []), ("fixed counts", QUICK)):
        one = on_cpu(f"one, {rule}", *small, *timing, "context=17")
        many = on_cpu(f"many, {rule}", *small, *timing, "context=range(17,65)")
        print(f"one small job, by {rule}: {one:.1f} s; 48 of them: {many:.1f} s")
