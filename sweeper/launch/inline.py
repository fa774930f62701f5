"""One rank in this process, for ncu, compute-sanitizer and pdb. Nothing guards against a hang."""

import os
from collections.abc import Iterable
from contextlib import chdir
from typing import NoReturn

import torch.distributed as dist

from sweeper.errors import ConfigError, RunError
from sweeper.launch.group import LOOPBACK
from sweeper.launch.recorder import ResultRecorder
from sweeper.launch.rows import Device
from sweeper.plan.plan import Case
from sweeper.protocol import Ceiling, Message, PointDone, RankFailed, RunCase
from sweeper.worker import provenance
from sweeper.worker.coordinator import RankCoordinator
from sweeper.worker.main import run_case
from sweeper.worker.ranks import join


def run_inline(recorder: ResultRecorder, cases: Iterable[Case]) -> None:
    plan, node = recorder.plan, recorder.execution.node_setup(0)
    if dist.is_initialized():
        raise ConfigError("inline=true makes a process group of its own, and this process has one")

    def receive(message: Message) -> None:
        if isinstance(message, Ceiling):
            device.ceilings[message.name] = message.value
        elif isinstance(message, PointDone) or (isinstance(message, RankFailed) and message.halted):
            recorder.record(case, message.point, message.result, device)

    def halt() -> NoReturn:
        raise RunError("a backend left this process unusable, and inline=true cannot start afresh")

    before = dict(os.environ)
    os.environ.update(LOOPBACK | node.env | plan.jobs[0].env)
    folder = node.folder.resolve()
    try:
        ranks = join(plan.device, 0, 1, store=dist.HashStore(), rank=0, world_size=1)
        recorder.check_provenance(described := provenance.describe(ranks))
        device = Device(described)
        coordinator = RankCoordinator(ranks, receive, lambda _: None, halt, nvtx=ranks.on_gpu)
        with chdir(plan.cwd):
            for case in (case for case in map(recorder.pending, cases) if case.points):
                task = RunCase(plan.jobs[case.job], case, list(device.ceilings))
                run_case(task, coordinator, folder)
        dist.destroy_process_group()
    finally:
        if dist.is_initialized() and plan.device == "cpu":  # NCCL's can hang once CUDA is broken
            dist.destroy_process_group()
        os.environ.clear()
        os.environ.update(before)
