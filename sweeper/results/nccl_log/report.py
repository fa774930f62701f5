"""What one run of one nccl-tests program reported, whether as text or as JSON."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from sweeper.bus_factors import FACTORS

PROGRAM = re.compile(r"\b([a-z_]+)_perf(?:_mpi)?\b")
OUT_OF_BOUNDS = "it ended with values out of bounds"
TOO_SLOW = "its average busbw is under the one that NCCL_TESTS_MIN_BW asks for"


class Device(NamedTuple):
    group: int  # with NCCL_TESTS_SPLIT, each group runs the collective by itself
    host: str
    address: str | None
    name: str | None


class Result(NamedTuple):
    """Of one size. The figures are those out of place."""

    where: str  # in the file
    size: int
    dtype: str
    op: str | None
    time_us: float
    algbw: float
    busbw: float
    wrong: dict[str, float | None]  # elements, out of place and in place; None if not checked


@dataclass
class Report:
    collective: str | None = None
    version: str | None = None
    devices: dict[int, Device] = field(default_factory=dict)  # by rank
    results: list[Result] = field(default_factory=list)
    has_cpu_time: bool = False  # with -C, `time_us` is only that of the launch
    failures: list[str] = field(default_factory=list)


def scenario_of(program: str) -> str:
    bare = re.sub(r"[-_ ]|perf$", "", program.lower())
    return next((known for known in FACTORS if known.replace("_", "") == bare), program)
