"""TensorRT-LLM's decode kernels, as FlashInfer ships them. `kernel` is xqa or trtllm-gen.

Both read the lengths on the device, so there is nothing to plan. FlashInfer turns on dependent
launch wherever the GPU has it.
"""

from functools import cache, partial

import torch
from torch import Tensor

from sweeper import Run

from ..attention.problems import PagedDecodeProblem
from .appending import with_and_without_append
from .architectures import capability, require_architecture
from .flashinfer_paging import HEAD_DIMS, appender
from .limits import require, require_dtype, require_head_dim
from .operands import ROUNDS_Q, is_fp8, window_left

WORKSPACE_BYTES = 256 * 2**20
XQA_MAX_GROUP = 32


def _attention(p: PagedDecodeProblem, kernel: str) -> Run:
    from flashinfer.decode import trtllm_batch_decode_with_kv_cache

    if kernel not in ("xqa", "trtllm-gen"):
        raise ValueError(f"kernel={kernel} is not one of xqa, trtllm-gen")
    require_dtype(p.q, "bf16", "fp16")
    if kernel == "xqa":
        _check_xqa(p)
        # It takes q in 16 bits. On Hopper its kernel for an fp8 cache then rounds it.
        q_dtype, rounds_q, options = p.q.dtype, is_fp8(p) and capability(p.q)[0] == 9, {}
    else:
        _check_trtllm_gen(p)
        q_dtype, rounds_q = p.k_cache.dtype, is_fp8(p)
        options = {"multi_ctas_kv_counter_buffer": _counters(p.q)}
    attend = partial(
        trtllm_batch_decode_with_kv_cache,
        kv_cache=(p.k_cache, p.v_cache),
        workspace_buffer=_workspace(p.q.device, kernel),
        block_tables=p.page_table,
        seq_lens=p.kv_lens,
        max_seq_len=int(p.kv_lens.max()),
        bmm1_scale=p.scale * p.k_scale,
        bmm2_scale=p.v_scale,
        window_left=window_left(p),
        sinks=p.sinks,
        out=torch.empty_like(p.q),
        kv_layout="NHD",
        backend=kernel,
        **options,
    )
    return Run(lambda: attend(p.q.to(q_dtype)), detail=kernel, lossy=ROUNDS_Q if rounds_q else None)


paged_decode, preappended = with_and_without_append(_attention, appender)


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
