"""What scenarios and backends hand to the runner, and what it hands to them.

Every class here is public, under the name `sweeper`. docs/adding-a-scenario.md has an example.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from sweeper.dtypes import DTYPES

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup

P = TypeVar("P")
GEOMETRY = ("q_heads", "kv_heads", "head_dim", "v_head_dim", "hidden")  # attributes of a Shape


@dataclass(frozen=True)
class Param:
    """One parameter of a scenario, and so one key of the command line and one column.

    A "count" is a whole number and takes `4k`; "bytes" takes `64MiB`, and its column is named
    `<name>_bytes`; "lengths" is a vector of counts, one for each request.
    """

    kind: Literal["count", "bytes", "number", "flag", "text", "lengths"]
    help: str
    _: KW_ONLY
    default: Any = None
    required: bool = False
    choices: tuple[str, ...] = ()
    minimum: float = 1
    maximum: float = 2**53
    from_lengths: bool = False  # follows from the lengths, so a trace takes its place
    opt_in: bool = False  # changes the maths: off its default, only for backends that accept it


@dataclass(frozen=True)
class Shape:
    """What one point asks for. `shape["batch"]` reads a parameter, a model's field or a setting.

    The geometry is that of one tensor-parallel rank, and 0 where the scenario does not use it.
    """

    params: Mapping[str, Any]
    _: KW_ONLY
    dtype: str = "bf16"
    q_heads: int = 0
    kv_heads: int = 0
    head_dim: int = 0
    v_head_dim: int = 0  # head_dim, unless the model has one of its own
    hidden: int = 0
    world_size: int = 1
    fields: Mapping[str, Any] = field(default_factory=dict)  # the model's further ones

    def __post_init__(self) -> None:
        object.__setattr__(self, "v_head_dim", self.v_head_dim or self.head_dim)

    def __getitem__(self, name: str) -> Any:
        if name in self.params:
            return self.params[name]
        if name in self.fields:
            return self.fields[name]
        if name in (*GEOMETRY, "dtype", "world_size") and (value := getattr(self, name)):
            return value
        raise KeyError(f"{name} is in neither the scenario's `params` nor its `geometry`")

    @property
    def element_size(self) -> int:
        return DTYPES[self.dtype].size


@dataclass(frozen=True, kw_only=True)
class Work:
    """What one call must do at the least, whichever backend does it. None is "does not apply"."""

    flops: int | None = None  # on one device (the busiest, where they differ)
    bytes: int | None = None  # read from and written to that device's memory
    message_bytes: int | None = None  # the size behind algbw
    bus_factor: float | None = None  # busbw / algbw
    memory: int | None = None  # one rank's inputs and outputs, if that is more than `bytes`
    columns: Mapping[str, Any] = field(default_factory=dict)  # more columns for the row

    @property
    def footprint(self) -> int:
        return self.memory or self.bytes or self.message_bytes or 0


@dataclass(frozen=True, kw_only=True)
class Site:
    """Where a shape is run: one rank, its device and groups, and its source of random numbers."""

    shape: Shape
    device: torch.device
    dtype: torch.dtype
    rank: int = 0
    group: ProcessGroup | None = None  # NCCL on GPUs, gloo on a CPU
    cpu_group: ProcessGroup | None = None  # always gloo
    max_bytes: int = 0  # the largest `Work.message_bytes` of the job
    seed: int = 0  # the run's; it alone decides what `prepare` may rely on, such as page tables
    draw: int = 0  # changes whenever new values are wanted
    mode: str = "eager"  # or "graph"

    def generator(self, name: str, rank: int | None = None) -> torch.Generator:
        """A generator for the input `name`, in this draw, on `rank` (by default this one).

        It starts afresh on each call, so a reference can make another rank's input again.
        """
        import torch

        key = f"{self.seed}/{self.draw}/{name}/{self.rank if rank is None else rank}"
        seed = int.from_bytes(hashlib.sha256(key.encode()).digest()[:7])
        return torch.Generator(self.device).manual_seed(seed)


@dataclass(frozen=True)
class Expected:
    """The right value of one output. Each vector along its last axis is judged by itself."""

    values: torch.Tensor  # equals `output[index]`; in fp32 or fp64 unless `exact`
    _: KW_ONLY
    name: str = "output"
    shape: Sequence[int] | None = None  # of the whole output, where `index` picks a part
    index: tuple[Any, ...] = ()
    exact: bool = False  # every element must be equal
    dtype: torch.dtype | None = None  # of the output, if it is not the point's
    # Says where a wrong row is, as in {"token": ..., "head": ...}. Each tensor of integers
    # broadcasts to all but the last axis of the whole output.
    coordinates: Mapping[str, torch.Tensor] | None = None
    # The least norm that a row's error is divided by. By default a row that is zero, but for
    # rounding, is held against the mean norm of the rows. A tensor has a value for each row.
    floor: float | torch.Tensor | None = None
    tolerance_factor: float = 1.0  # on the dtype's own, for an output that sound code rounds more


@dataclass(frozen=True)
class Write:
    """A side effect that a call must have: the input `name` holds `values` at `index`."""

    name: str  # with dots if it is nested: `cache.k`
    index: tuple[Any, ...]
    values: torch.Tensor


@dataclass(frozen=True)
class Run:
    """A timed call with extras. `prepare` may return or yield one in place of a bare function."""

    call: Callable[[], Any]
    _: KW_ONLY
    # Entered around the capture of the CUDA graph. If it yields a stream, that one is captured.
    capture: Callable[[], AbstractContextManager[Any]] | None = None
    # What the library chose to run, for the row's `backend_detail`.
    detail: str | None = None
    # The parts of `call`, in order. Each is also timed by itself, as the column `<name>_us`.
    stages: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    # What must be done again whenever the lengths change. It is timed apart, as `plan_us`.
    plan: Callable[[], object] | None = None
    # Whether `plan` only launches kernels. In graph mode it is then timed in a graph of its own.
    plan_on_device: bool = False
    # Where the call works in fewer bits than its inputs have, as in "rounds q to fp8". The row says
    # so, is held to the scenario's `lossy_tolerance`, and still races.
    lossy: str | None = None

    # The rest is for a scenario's `drive`.
    # What the checks run in place of `call`: the same work, with what it needs before it or in its
    # midst, as a backward pass needs the forward pass. It is never timed.
    checked: Callable[[], Any] | None = None
    # The stage that runs while the others do. The row gets `<name>_hidden_pct`.
    background: str | None = None
    # The parts of `call`, if in each the ranks work in pairs: this rank's peer, or None where it
    # has none, and its work. Each is also timed by itself, for `link_us`.
    rounds: Sequence[tuple[int | None, Callable[[], Any]]] = ()

    def __call__(self) -> Any:
        return self.call()


@dataclass(frozen=True)
class InputSet(Generic[P]):
    """Values that expose a kind of fault which those of `fill` hide. They are never timed."""

    name: str
    # Like the scenario's. The problem holds earlier values, which may stay if they do not matter.
    fill: Callable[[P, Site], None]
    _: KW_ONLY
    # In place of the scenario's, for values whose answer is cheap to know.
    reference: Callable[[P, Site], Expected | Sequence[Expected]] | None = None
    # The fault that a failure points to. It completes "which suggests".
    suggests: str = ""
    # For values that magnify honest rounding: it counts where it is above the backend's own.
    tolerance: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Scenario(Generic[P]):
    """What is measured. `P`, the problem, is any object that holds the inputs, at any depth."""

    # Names the problem's form. A backend's entry gives one function for each form it serves.
    interface: str
    params: Mapping[str, Param]
    work: Callable[[Shape], Work]
    # Makes the tensors, and sets what `prepare` may rely on: lengths and page tables.
    allocate: Callable[[Site], P]
    # Writes new values into all the other inputs, in place, from `site.generator`.
    fill: Callable[[P, Site], None]
    # Called after the backend has run, on inputs that are as `fill` left them but for `writes`.
    reference: Callable[[P, Site], Expected | Sequence[Expected]]

    # The model's fields that the scenario uses: q_heads, kv_heads, head_dim, v_head_dim, hidden,
    # and any further ones that model files hold.
    geometry: tuple[str, ...] = ()
    # Returns the parameters that follow from the others, or raises ConfigError.
    resolve: Callable[[Shape], Mapping[str, Any]] | None = None
    # Like `fill`, but only the inputs that a bound must still read on every call.
    fill_bound: Callable[[P, Site], None] | None = None
    # More values on which every backend must be right.
    input_sets: Callable[[Shape], Sequence[InputSet[P]]] | None = None
    # What a backend's entry must accept for this shape, beyond the `opt_in` parameters.
    opt_ins: Callable[[Shape], Sequence[str]] | None = None
    # The tolerance for a `Run` that is `lossy`, or None if this shape gives it no cause to be.
    lossy_tolerance: Callable[[Shape], float | None] | None = None
    # The side effects that a call must have. Any other change to an input makes it wrong...
    writes: Callable[[P], Sequence[Write]] | None = None
    # ...but for these inputs, which a call may destroy. They are zeroed for the timing.
    overwrites: tuple[str, ...] = ()
    # The "lengths" parameter that `trace=` fills.
    trace: str | None = None
    # The parameter that counts a batch's requests. `trace=` takes that many lengths.
    requests: str = "batch"
    # Whether its requests are decoding. `trace_samples=` then draws what a server holds at a random
    # moment, each request with part of its output, and otherwise prompts as they arrive.
    decodes: bool = False
    # Builds the timed call around the backend, which is `prepare(its_problem) -> Run`.
    drive: Callable[[P, Site, Callable[[Any], Run]], Run] | None = None
