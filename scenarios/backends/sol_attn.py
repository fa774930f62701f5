"""Sol-Attn: sparse self-attention for video models. Its time and error depend on the values."""

from typing import Any

from sweeper import Run

from ..attention.problems import DenseProblem
from .architectures import require_ampere
from .limits import require, require_dtype, require_head_dim

SPLIT_FROM = 65_536  # tokens; where its authors' own integration starts to split the keys


def dense(p: DenseProblem, tau: float = 1.0, thresh_type: str = "diag", exact: bool = False) -> Run:
    """A higher `tau` approximates more key blocks; `exact` approximates none."""
    from sol_attn import sol_attn
    from sol_attn.interface import get_sol_attn_backend

    require(not p.causal, "has no causal mask; use causal=false")
    require(p.q.shape[1] == p.k.shape[1], "needs as many queries as keys")
    require(p.q.shape[2] == p.k.shape[2], "needs as many KV heads as query heads")
    require_dtype(p.q, "bf16")
    require_head_dim(p.q, (128,))
    require_ampere(p.q)

    kernel, tokens = get_sol_attn_backend(p.q.device), p.q.shape[1]
    options: dict[str, Any] = {
        "scale": p.scale,
        "tau": tau,
        "thresh_type": thresh_type,
        "kv_splits": 4 if kernel == "cute_sm90" and tokens >= SPLIT_FROM else 1,
        "sink_tokens": tokens if exact else 0,
    }
    return Run(
        lambda: sol_attn(p.q.contiguous(), p.k.contiguous(), p.v.contiguous(), **options),
        detail=kernel,
    )
