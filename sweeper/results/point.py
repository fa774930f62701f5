"""What is found out about one point. launch/rows.py turns it into a row."""

from dataclasses import dataclass, field
from typing import Literal

Status = Literal[
    "unavailable", "unsupported", "wrong", "error", "oom", "crashed", "timeout", "skipped"
]


@dataclass(frozen=True)
class Errors:
    """Of a check. Only `rel_error` decides."""

    rel_error: float
    tolerance: float
    max_abs_error: float
    cosine: float
    checked_fraction: float


@dataclass(frozen=True)
class Failure:
    """Why a point has no time."""

    status: Status
    reason: str
    errors: Errors | None = None
    is_final: bool = False  # a fresh worker could not change it


@dataclass(frozen=True)
class Links:
    """[rank][peer]: the time of that pair's round on that rank. Each field is a column."""

    link_us: list[list[float | None]]
    link_min_us: list[list[float | None]]


@dataclass(frozen=True)
class Times:
    samples_us: list[float]  # each is the slowest rank's
    median_us_by_rank: list[float]
    warmup: int
    iterations: int
    stages: dict[str, list[float]]  # the samples of each
    background: str | None = None  # the stage that runs while the others do
    links: Links | None = None


@dataclass
class PointResult:
    """A finished point has a `failure`, or else `errors`, and `times` unless it is check_only."""

    failure: Failure | None = None
    times: Times | None = None
    errors: Errors | None = None
    warnings: list[str] = field(default_factory=list)
    started_at: int | None = None  # microseconds since 1970
    plan_us: float | None = None
    in_model_us: float | None = None
    checked_calls: int | None = None
    strides: str | None = None
    backend_detail: str | None = None
    backend_version: str | None = None
    kernels: list[str] | None = None
    peak_bytes_by_rank: list[int] | None = None
    sm_clock_mhz: int | None = None
    log_file: str | None = None  # these two are for a failure
    log_tail: list[str] | None = None


@dataclass(frozen=True)
class Provenance:
    """The device and versions of a worker group. Each field is a column."""

    device_name: str
    sweeper_version: str
    torch_version: str
    worker_env: str
    shared_gpu: bool = False
    compute_capability: str | None = None
    cuda_version: str | None = None
    rocm_version: str | None = None
    cudnn_version: str | None = None
    nccl_version: str | None = None
    driver_version: str | None = None
    host_by_rank: list[str] | None = None
    gpu_uuid_by_rank: list[str] | None = None
    pci_address_by_rank: list[str] | None = None
