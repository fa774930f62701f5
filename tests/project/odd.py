"""A user's scenario with nested inputs and an input set. `fault` breaks its reference."""

import time
from dataclasses import dataclass
from types import SimpleNamespace

import torch

from sweeper import Expected, InputSet, Param, Run, Scenario, Work

SIZE = (4, 16)
IDLE = 0.1  # seconds


@dataclass(frozen=True)
class Problem:
    cache: SimpleNamespace


def fill(problem, site):
    time.sleep(2 * IDLE * (site.shape["fault"] == "slow_fill"))
    generator = None if site.shape["fault"] == "unseeded" else site.generator("k")
    problem.cache.k.uniform_(1, 2, generator=generator)


def reference(problem, site):
    fault, right = site.shape["fault"], problem.cache.k.float().abs()
    if fault == "import":
        import no_such_library  # noqa: F401
    if fault == "empty":
        return Expected(right[:0], shape=SIZE, index=(slice(0),))
    return {"nan": Expected(right * torch.nan), "nothing": []}.get(fault, Expected(right))


SCENARIO = Scenario(
    interface="odd",
    params={"fault": Param("text", "of the scenario's own", default="none")},
    work=lambda shape: Work(bytes=256),
    allocate=lambda site: Problem(SimpleNamespace(k=torch.empty(SIZE, dtype=site.dtype))),
    fill=fill,
    input_sets=lambda shape: [
        InputSet("negative", lambda p, site: p.cache.k.fill_(-1), suggests="a lost sign")
    ],
    reference=reference,
)


def good(problem):
    with open("addresses", "a") as file:  # noqa: PTH123
        print(problem.cache.k.data_ptr(), file=file)
    return Run(lambda: problem.cache.k.abs(), plan=lambda: sum(range(1000)))


def slow_to_wake(problem):
    """It is honest, but slow after an idle spell, like one whose threads have gone to sleep."""
    last_call = time.monotonic()

    def run():
        nonlocal last_call
        time.sleep(IDLE * (time.monotonic() - last_call > IDLE))
        last_call = time.monotonic()
        return problem.cache.k.abs()

    return run


def remembers(problem):
    answers = {}

    def run():
        if (key := problem.cache.k._version) not in answers:
            time.sleep(IDLE)
            answers[key] = problem.cache.k.abs()
        return answers[key].clone()

    return run


def copies(problem):
    return lambda: problem.cache.k.clone()


def vandal(problem):
    def run():
        result = problem.cache.k.abs()
        problem.cache.k.neg_()
        return result

    return run
