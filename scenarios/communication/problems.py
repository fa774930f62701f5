"""What a collective's backend is given."""

from dataclasses import dataclass

from torch import Tensor
from torch.distributed import ProcessGroup

from sweeper import Site


@dataclass(frozen=True)
class CollectiveProblem:
    """`run` returns the collective's result, and may overwrite `x`."""

    x: Tensor  # this rank's contiguous send buffer
    group: ProcessGroup  # NCCL or RCCL on GPUs, gloo on a CPU
    cpu_group: ProcessGroup  # always gloo
    max_bytes: int  # the job's largest message, for sizing a workspace


@dataclass(frozen=True)
class NormProblem(CollectiveProblem):
    """`x` is [tokens, hidden], and `run` returns `(normed, residual_out)`."""

    residual: Tensor  # [tokens, hidden]
    weight: Tensor  # [hidden], the same on all ranks
    eps: float
    same_residual: bool  # whether all ranks hold the same residual


def groups(site: Site) -> tuple[ProcessGroup, ProcessGroup]:
    """The site's `group` and `cpu_group`."""
    if site.group is None or site.cpu_group is None:
        raise RuntimeError("a collective needs process groups, even on one rank")
    return site.group, site.cpu_group
