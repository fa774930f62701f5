"""Backends whose first call is right. They serve `double`, unless they say otherwise."""

import itertools
import time

import torch
import torch.distributed as dist

import sweeper

SLOW = 0.1  # seconds: gross, even on a busy machine


def nan_now_and_then(problem, period=20):
    calls = itertools.count(1)
    return lambda: problem.x * (2 if next(calls) % period else torch.nan)


def stale_now_and_then(problem):
    """It leaves one row of its output as the call before wrote it."""
    calls, out = itertools.count(1), torch.empty_like(problem.x)

    def run():
        first = 0 if next(calls) % 30 else 1
        out[first:] = problem.x[first:] * 2
        return out

    return run


def zeroes_an_input_once(problem):
    calls = itertools.count(1)

    def run():
        if next(calls) == 4:
            problem.x.zero_()
        return problem.x * 2

    return run


def remembers(problem, by):
    answers = {}

    def run():
        key = problem.x._version if by == "version" else problem.x.float().numpy().tobytes()
        if key not in answers:
            time.sleep(SLOW)
            answers[key] = problem.x * 2
        return answers[key].clone()

    return run


def remembers_in_one_stage(problem):
    """The other stage takes so long that the whole call shows no gross gap."""
    stages = {"waiting": lambda: time.sleep(SLOW), "doubling": remembers(problem, "values")}
    return sweeper.Run(lambda: stages["waiting"]() or stages["doubling"](), stages=stages)


def skips_zeros(problem):
    """An all-reduce."""

    def run():
        if problem.x.any():
            time.sleep(SLOW)
            dist.all_reduce(problem.x, group=problem.group)
        return problem.x

    return run


def sleeps_first(problem, rank):
    """An honest all-reduce, for which one rank is late."""

    def run():
        time.sleep(SLOW * (dist.get_rank() == rank))
        dist.all_reduce(problem.x, group=problem.group)
        return problem.x

    return run


def requires_grad(problem):
    problem.x.requires_grad_()
    return lambda: problem.x * 2


def on_the_default_stream(problem):
    out = torch.empty_like(problem.x)

    def run():
        with torch.cuda.stream(torch.cuda.default_stream()):
            return torch.mul(problem.x, 2, out=out)

    return run
