"""`make bench`: measures the figures of docs/performance*.md. Nothing passes or fails."""

import argparse
import time
from pathlib import Path

from sweeper.config.placement import gpu_count
from tests.benchmarks import engine, kernels, profiles, reports, runner, step, timers, traces

GPU = {
    "kernels": kernels.ratios,
    "random": kernels.random_shapes,
    "engine": engine.costs,
    "orders": kernels.orders,
    "variants": kernels.variants,
    "served": kernels.served,
    "step": step.against_a_graph,
    "timers": timers.side_by_side,
    "sweep": runner.attention_sweep,
    "gate": runner.regression_gate,
    "grid": runner.grid_memory,
    "profiles": profiles.counters,
}
CPU = {"startup": runner.start_up, "points": runner.points, "headline": runner.headline}
CPU |= {"traces": traces.sampling, "reports": reports.many_rows}

parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"of {', '.join(GPU | CPU)}; by default all that run")
parser.add_argument(
    "--out", type=Path, default=Path("outputs", time.strftime("bench-%Y%m%d-%H%M%S"))
)
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(GPU | CPU):
    parser.error(f"unknown part {unknown.pop()}")
for name in arguments.parts or GPU | CPU:
    print(f"\n## {name}\n", flush=True)
    if name in GPU and not gpu_count():
        print("Not measured: it needs a GPU.")
    else:
        (GPU | CPU)[name](arguments.out / name)
