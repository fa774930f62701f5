"""SageAttention 2: QK in int8, and PV in fp8 or fp16. It quantises inside the timed call."""

from functools import partial

from sweeper import Run

from ..attention.problems import DenseProblem
from .architectures import capability
from .graphs import eager_only
from .limits import require, require_dtype, require_head_dim

CAPABILITIES = ((8, 0), (8, 6), (8, 9), (9, 0), (12, 0), (12, 1))


def dense(p: DenseProblem) -> Run:
    """It ignores keywords that it does not know, so its entry must accept no other variant."""
    from sageattention import sageattn

    require_dtype(p.q, "bf16", "fp16")
    require_head_dim(p.q, range(1, 129))
    major, minor = capability(p.q)
    has_kernel = not p.q.is_cuda or (major, minor) in CAPABILITIES
    require(has_kernel, f"has no kernel for compute capability {major}.{minor}")
    causal = p.causal and p.q.shape[1] > 1
    require(not causal or p.q.shape[1] == p.k.shape[1], "its causal mask allows no prefix")
    options = {"is_causal": causal, "sm_scale": p.scale, "return_lse": p.return_lse}
    call = partial(sageattn, p.q, p.k, p.v, tensor_layout="NHD", **options)
    return Run(call, capture=eager_only("it launches on the default stream"))
