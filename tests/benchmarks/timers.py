"""sweeper's clock beside others, on the same kernels."""

import statistics
from functools import partial

import torch

import sweeper
from sweeper import targets
from sweeper.launch.folder import load_plan
from sweeper.worker import inputs
from sweeper.worker.graphs import capture
from tests.benchmarks.sweeps import seconds


def side_by_side(out):
    from triton.testing import do_bench

    words = ["+experiment=attention", "model=llama3_70b", "backends=[sdpa,triton]"]
    seconds(*words, f"out={out / 'apart'}")
    seconds(*words, "timing.overlap=true", f"out={out / 'overlap'}")
    apart, overlap = (
        sweeper.load(out / name).set_index(["shape_id", "backend"]).median_us
        for name in ("apart", "overlap")
    )
    plan = load_plan(out / "apart")
    print("| scenario | shape | backend | sweeper | overlap | 2 GiB | one bare replay | do_bench |")
    for case in plan.cases:
        job = plan.jobs[case.job]
        scenario = targets.load(job.module)
        site = sweeper.Site(
            shape=case.shape(job), device=torch.device("cuda"), dtype=torch.bfloat16
        )
        problem = scenario.allocate(site)
        scenario.fill(problem, site)
        copies = [inputs.duplicate(problem) for _ in range(max(2**31 // case.work.bytes, 4))]
        for place in case.points.values():
            backend = job.backends[place]
            prepare = partial(targets.load(backend.target), **backend.options)
            runs = [sweeper.Run(prepare(copy)) for copy in copies]
            for run in runs:
                run()
            times = [
                apart[case.shape_id, backend.name],
                overlap[case.shape_id, backend.name],
                replay_us(runs, lead_in=True),
                replay_us(runs[: max(2**28 // case.work.bytes, 4)], lead_in=False),
                do_bench(runs[0], warmup=5, rep=20, return_mode="median") * 1e3,
            ]
            shape = " x ".join(map(str, case.given.values()))
            cells = " | ".join(f"{time:.1f}" for time in times)
            print(f"| {job.scenario} | {shape} | {backend.name} | {cells} |")


def replay_us(runs, lead_in):
    """One graph of all `runs` between two events. With no lead-in, its launch is counted too."""
    replay, samples = capture(runs, len(runs)), []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        if lead_in:
            runs[-1]()
            torch.cuda._sleep(200_000)
        start.record()
        replay()
        end.record()
        torch.cuda.synchronize()
        samples.append(start.elapsed_time(end) * 1e3 / len(runs))
    return statistics.median(samples)
