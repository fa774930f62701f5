"""What the adapters of attention libraries read off a problem, whatever its form."""

import torch
from torch import Tensor

from ..attention.paging import FP8
from ..attention.problems import MlaDecodeProblem, PagedPrefillProblem, Problem
from .limits import require

ROUNDS_Q = "rounds q and the softmax weights to fp8"


def head_dims(p: Problem) -> tuple[int, int]:
    return p.q.shape[-1], p.v_head_dim


def require_deepseek_latent(p: MlaDecodeProblem) -> None:
    widths = f"{p.latent_dim} + {p.q.shape[-1] - p.latent_dim}"
    require(head_dims(p) == (576, 512), f"takes a latent and rotary key of 512 + 64, not {widths}")


def is_fp8(p: Problem) -> bool:
    return p.kv[0].dtype == FP8


def window_left(p: Problem) -> int:
    """Libraries count a window without the query's own key. -1 is no window."""
    return (p.window or 0) - 1


def empty_output(p: Problem) -> Tensor:
    return p.q.new_empty(p.out_shape)


def query_indptr(p: Problem) -> Tensor:
    """int32 [B+1]: where each request's queries start, once they are packed."""
    if isinstance(p, PagedPrefillProblem):
        return p.q_indptr
    return arange(len(p.q) + 1, p.q) * (p.q.shape[1] if p.q.ndim == 4 else 1)


def arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)
