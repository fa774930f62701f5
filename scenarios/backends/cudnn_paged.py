"""cuDNN's decode over a paged cache, through its graph API. Torch's SDPA cannot reach it.

The graph reads the lengths on the device, so there is nothing to plan. cuDNN has no append, so
torch's is used.
"""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sweeper import Run, Unsupported

from ..attention.problems import PagedDecodeProblem
from .appending import with_and_without_append
from .architectures import require_ampere
from .limits import require, require_dtype, require_head_dim
from .operands import empty_output


class Layout(NamedTuple):
    """All that a graph knows of one of its tensors."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def _attention(p: PagedDecodeProblem) -> Run:
    import cudnn

    require_dtype(p.q, "bf16", "fp16")
    require_head_dim(p.q, range(8, 257, 8))
    require_ampere(p.q)
    (batch, heads, dim), page_size = p.q.shape, p.k_cache.shape[1]
    require(page_size.bit_count() == 1, f"takes a page_size that is a power of 2, not {page_size}")
    out = empty_output(p)
    tensors = {
        "q": p.q.view(batch, heads, 1, dim),
        "k": p.k_cache.transpose(1, 2),
        "v": p.v_cache.transpose(1, 2),
        "k_table": p.page_table.view(batch, 1, -1, 1),
        "v_table": p.page_table.view(batch, 1, -1, 1),
        "q_lens": torch.ones_like(p.kv_lens).view(batch, 1, 1, 1),
        "kv_lens": p.kv_lens.view(batch, 1, 1, 1),
        "out": out.view(batch, heads, 1, -1),
    }
    layouts = tuple(Layout(name, x.shape, x.stride(), x.dtype) for name, x in tensors.items())
    (graph, nodes), handle = _graph(p.q.device, layouts, p.scale, p.window), _handle(p.q.device)
    bound = {nodes[name]: x for name, x in tensors.items()}
    workspace = p.q.new_empty(max(graph.get_workspace_size(), 1), dtype=torch.uint8)

    def call() -> Tensor:
        cudnn.set_stream(handle, torch.cuda.current_stream().cuda_stream)
        graph.execute(bound, workspace, handle=handle)
        return out

    return Run(call, detail=f"cuDNN {cudnn.backend_version_string()}")


paged_decode, preappended = with_and_without_append(_attention)


@lru_cache(maxsize=4)  # building compiles a kernel, and every copy of the inputs asks for the same
def _graph(
    device: torch.device, layouts: tuple[Layout, ...], scale: float, window: int | None
) -> tuple[Any, dict[str, Any]]:
    """The built graph, and its tensors by name. The last layout is the output's."""
    import cudnn

    *inputs, out = layouts
    graph = cudnn.pygraph(
        handle=_handle(device),
        intermediate_data_type=cudnn.data_type.FLOAT,
        compute_data_type=cudnn.data_type.FLOAT,
    )
    nodes = {
        x.name: graph.tensor(name=x.name, dim=x.shape, stride=x.strides, data_type=x.dtype)
        for x in inputs
    }
    shapes = {x.name: x.shape for x in inputs}
    band = {  # unlike other libraries' windows, its left bound counts the query's own key
        "diagonal_band_left_bound": window,
        "diagonal_band_right_bound": 0,
        "diagonal_alignment": cudnn.diagonal_alignment.BOTTOM_RIGHT,
    }
    nodes["out"], _ = graph.sdpa(
        q=nodes["q"],
        k=nodes["k"],
        v=nodes["v"],
        attn_scale=scale,
        generate_stats=False,
        use_padding_mask=True,
        seq_len_q=nodes["q_lens"],
        seq_len_kv=nodes["kv_lens"],
        paged_attention_k_table=nodes["k_table"],
        paged_attention_v_table=nodes["v_table"],
        paged_attention_max_seq_len_kv=shapes["k_table"][2] * shapes["k"][2],
        **(band if window else {}),
    )
    nodes["out"].set_output(True).set_dim(out.shape).set_stride(out.strides)
    nodes["out"].set_data_type(out.dtype)
    try:
        graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    except cudnn.cudnnGraphNotSupportedError as error:
        raise Unsupported(str(error)) from error
    return graph, nodes


@cache
def _handle(device: torch.device) -> Any:
    import cudnn

    return cudnn.create_handle()
