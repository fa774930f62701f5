"""TensorRT-LLM's decode kernels, as FlashInfer ships them. `kernel` is xqa or trtllm-gen.

Both read the lengths on the device, so there is nothing to plan. FlashInfer turns on dependent
launch wherever the GPU has it.
"""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from sweeper import Run

from ..attention.limits import require, require_dtype, require_head_dim
from ..attention.problems import PagedDecodeProblem
from .appending import after_append, with_append
from .architectures import require_architecture
from .flashinfer_paging import HEAD_DIMS, appender

WORKSPACE_BYTES = 256 * 2**20
XQA_MAX_GROUP = 32


def paged_decode(p: PagedDecodeProblem, kernel: str) -> Run:
    attend = _attention(p, kernel)
    return with_append(appender(p), attend)


def preappended(p: PagedDecodeProblem, kernel: str) -> Run:
    attend = _attention(p, kernel)
    return after_append(appender(p), attend)


def _attention(p: PagedDecodeProblem, kernel: str) -> Run:
    from flashinfer.decode import trtllm_batch_decode_with_kv_cache

    if kernel not in ("xqa", "trtllm-gen"):
        raise ValueError(f"kernel={kernel} is not one of xqa, trtllm-gen")
    require_dtype(p.q, "bf16", "fp16")
    options: dict[str, Any] = {}
    if kernel == "xqa":
        _check_xqa(p)
    else:
        _check_trtllm_gen(p)
        options["multi_ctas_kv_counter_buffer"] = _counters(p.q)
    call = partial(
        trtllm_batch_decode_with_kv_cache,
        query=p.q,
        kv_cache=(p.k_cache, p.v_cache),
        workspace_buffer=_workspace(p.q.device, kernel),
        block_tables=p.page_table,
        seq_lens=p.kv_lens,
        max_seq_len=int(p.kv_lens.max()),
        bmm1_scale=p.q.shape[-1] ** -0.5,
        out=torch.empty_like(p.q),
        kv_layout="NHD",
        backend=kernel,
        **options,
    )
    return Run(call, detail=kernel)


def _check_xqa(p: PagedDecodeProblem) -> None:
    require_architecture(p.q, 9, 10, 12)
    require_head_dim(p.q, range(16, 257, 16))
    group = p.q.shape[1] // p.k_cache.shape[2]
    require(group <= XQA_MAX_GROUP, f"takes groups of up to {XQA_MAX_GROUP} heads, not {group}")
    _require_page_size(p, 16, 32, 64, 128)


def _check_trtllm_gen(p: PagedDecodeProblem) -> None:
    require_architecture(p.q, 10)
    require_head_dim(p.q, HEAD_DIMS)
    _require_page_size(p, 16, 32, 64)


def _require_page_size(p: PagedDecodeProblem, *sizes: int) -> None:
    page_size = p.k_cache.shape[1]
    require(page_size in sizes, f"takes page_size {', '.join(map(str, sizes))}, not {page_size}")


def _counters(q: Tensor) -> Tensor:
    """The semaphores of trtllm-gen's split-KV. Without them each call allocates and zeroes some."""
    from flashinfer.utils import get_device_sm_count, get_trtllm_gen_multi_ctas_kv_counter_bytes

    size = get_trtllm_gen_multi_ctas_kv_counter_bytes(*q.shape[:2], get_device_sm_count(q.device))
    return q.new_zeros(size, dtype=torch.uint8)


@cache
def _workspace(device: torch.device, kernel: str) -> Tensor:
    """One for each kernel: XQA keeps semaphores at its start, which must be zero between calls."""
    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=device)
