"""What a collective's backend is given."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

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


@dataclass(frozen=True)
class PairProblem(CollectiveProblem):
    """`run` sends `x` to the rank `peer`, which does the same, and returns that rank's `x`."""

    peer: int


@dataclass(frozen=True)
class MoeProblem(CollectiveProblem):
    """`x` is [tokens, hidden]. `run` dispatches it, and returns a `Dispatched`.

    The routing changes from call to call, like any other value.
    """

    topk_idx: Tensor  # int64 [tokens, top_k]: each token's experts, all different
    topk_weights: Tensor  # fp32 [tokens, top_k]
    expert_ranks: Tensor  # int64 [experts]: where each lives. This does not change
    local_experts: range  # those of this rank


@dataclass(frozen=True)
class Dispatched:
    """The tokens that have reached a rank, in one of two layouts.

    With `topk_idx` and `topk_weights`, `x` is [rows, hidden]. A row's experts on this rank give one
    weighted sum, and `combine` adds the ranks' sums.

    With `counts`, `x` is [local experts, slots, hidden], and `combine` applies the weights.
    """

    x: Tensor
    # Takes the experts' outputs, which are laid out like `x`, and returns [tokens, hidden].
    combine: Callable[[Tensor], Tensor]
    _: KW_ONLY
    topk_idx: Tensor | None = None  # [rows, any], from this rank's first expert; -1 for none of its
    topk_weights: Tensor | None = None
    counts: Tensor | None = None  # [local experts]: the slots that are filled, from the first on


def groups(site: Site) -> tuple[ProcessGroup, ProcessGroup]:
    """The site's `group` and `cpu_group`."""
    if site.group is None or site.cpu_group is None:
        raise RuntimeError("a collective needs process groups, even on one rank")
    return site.group, site.cpu_group
