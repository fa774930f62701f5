"""One rank in this process, for ncu, compute-sanitizer and pdb. Nothing guards against a hang."""

import os
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import NoReturn

import torch.distributed as dist

from sweeper.channel import Message
from sweeper.errors import ConfigError, RunError
from sweeper.launch.group import LOOPBACK
from sweeper.launch.recorder import ResultRecorder
from sweeper.plan.plan import Case
from sweeper.worker import provenance
from sweeper.worker.coordinator import RankCoordinator
from sweeper.worker.ranks import join
from sweeper.worker.serve import Server


def run_inline(
    recorder: ResultRecorder, cases: Sequence[Case], folder: Path, env: dict[str, str]
) -> None:
    plan = recorder.plan
    if dist.is_initialized():
        raise ConfigError("inline=true makes a process group of its own, and this process has one")
    ceilings: dict[str, float | None] = {}

    def receive(message: Message) -> None:
        if message["type"] == "ceiling":
            ceilings[message["name"]] = message["value"]
        elif message["type"] in ("row", "raised"):
            recorder.record(case, message["point"], where | message["row"], ceilings)

    def halt() -> NoReturn:
        raise RunError("a backend broke CUDA's state, and inline=true cannot start afresh")

    before = dict(os.environ)
    os.environ.update(LOOPBACK | env | plan.jobs[0].env)
    traces = folder.resolve() / "traces"
    try:
        ranks = join(plan.device, 0, 1, store=dist.HashStore(), rank=0, world_size=1)
        recorder.check_provenance(where := provenance.describe(ranks))
        server = Server(
            RankCoordinator(ranks, receive, lambda _: None, halt, nvtx=ranks.on_gpu), traces
        )
        with chdir(plan.cwd):
            for case in cases:
                job = plan.jobs[case.job]
                server.run({"job": job.to_json(), "race": case.to_json(), "ceilings": ceilings})
        dist.destroy_process_group()
    finally:
        if dist.is_initialized() and plan.device == "cpu":  # NCCL's can hang once CUDA is broken
            dist.destroy_process_group()
        os.environ.clear()
        os.environ.update(before)
