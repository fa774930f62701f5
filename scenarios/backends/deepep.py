"""DeepEP's `Buffer`, in its normal mode and in its low-latency mode. Neither sends fp8 here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sweeper import Run

from ..communication.peers import require_peer_access
from ..communication.problems import Dispatched, MoeProblem
from .graphs import eager_only
from .limits import require, require_dtype

NORMAL_RANKS = (2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 144, 160)
LOW_LATENCY_WIDTHS = (2048, 2560, 3072, 4096, 5120, 6144, 7168, 8192)
LOW_LATENCY_TOKENS = 256  # its authors' advice: the buffers have room for the worst routing
LOW_LATENCY_TOP_K = 11
_NODE = 8  # ranks, beyond which the normal mode uses RDMA


class Sizes(NamedTuple):
    """Keywords of `Buffer`."""

    num_nvl_bytes: int
    num_rdma_bytes: int
    low_latency_mode: bool
    num_qps_per_rank: int


_buffers: dict[Sizes, Any] = {}


def normal(p: MoeProblem, num_sms: int = 20) -> Iterator[Run]:
    """A token goes once to each rank. `num_sms` is how many SMs its kernels take."""
    from deep_ep import Buffer

    ranks, experts, row_bytes = p.group.size(), len(p.expert_ranks), p.x[0].nbytes
    _check(p)
    require(ranks in NORMAL_RANKS, f"takes {', '.join(map(str, NORMAL_RANKS))} ranks, not {ranks}")
    require(row_bytes % 16 == 0, f"takes a hidden size that is a multiple of 8, not {len(p.x[0])}")
    if ranks <= _NODE:
        require_peer_access(p, may_share_gpu=True)
    Buffer.set_num_sms(num_sms)
    configs = Buffer.get_dispatch_config(ranks), Buffer.get_combine_config(ranks)
    nvl_bytes = max(config.get_nvl_buffer_size_hint(row_bytes, ranks) for config in configs)
    hints = (config.get_rdma_buffer_size_hint(row_bytes, ranks) for config in configs)
    rdma_bytes = max(hints) if ranks > _NODE else 0

    def dispatch() -> Dispatched:
        by_rank, by_node, by_expert, goes, _ = buffer.get_dispatch_layout(p.topk_idx, experts)
        x, topk_idx, topk_weights, _, handle, _ = buffer.dispatch(
            p.x,
            num_tokens_per_rank=by_rank,
            num_tokens_per_rdma_rank=by_node,
            is_token_in_rank=goes,
            num_tokens_per_expert=by_expert,
            topk_idx=p.topk_idx,
            topk_weights=p.topk_weights,
            config=configs[0],
        )
        return Dispatched(
            x,
            lambda y: buffer.combine(y, handle, config=configs[1])[0],
            topk_idx=topk_idx,
            topk_weights=topk_weights,
        )

    with _buffer(p, Sizes(nvl_bytes, rdma_bytes, False, num_sms)) as buffer:
        yield Run(dispatch, detail=f"{num_sms} SMs", capture=eager_only("it waits for the counts"))


def low_latency(p: MoeProblem) -> Iterator[Run]:
    """A token goes once for each of its experts, into padded buffers."""
    from deep_ep import Buffer

    (tokens, hidden), ranks, experts = p.x.shape, p.group.size(), len(p.expert_ranks)
    _check(p)
    widths = ", ".join(map(str, LOW_LATENCY_WIDTHS))
    require(hidden in LOW_LATENCY_WIDTHS, f"takes a hidden size of {widths}, not {hidden}")
    require(tokens <= LOW_LATENCY_TOKENS, f"is for up to {LOW_LATENCY_TOKENS} tokens a rank")
    require(p.topk_idx.shape[1] <= LOW_LATENCY_TOP_K, f"takes a top_k up to {LOW_LATENCY_TOP_K}")
    room = tokens + -tokens % 4  # an expert's slots must be a multiple of 4
    rdma_bytes = Buffer.get_low_latency_rdma_size_hint(room, hidden, ranks, experts)

    def dispatch() -> Dispatched:
        sent = p.x, p.topk_idx, room, experts
        x, counts, handle, _, _ = buffer.low_latency_dispatch(*sent, use_fp8=False)
        return Dispatched(
            x,
            lambda y: buffer.low_latency_combine(y, p.topk_idx, p.topk_weights, handle)[0],
            counts=counts,
        )

    # A graph of one stage would replay the same buffer twice running.
    capture = eager_only("its host code takes two buffers in turn")
    with _buffer(p, Sizes(0, rdma_bytes, True, len(p.local_experts))) as buffer:
        yield Run(dispatch, capture=capture)


def _check(p: MoeProblem) -> None:
    require_dtype(p.x, "bf16")
    experts, ranks = len(p.expert_ranks), p.group.size()
    require(experts % ranks == 0, f"cannot share {experts} experts evenly among {ranks} ranks")


@contextmanager
def _buffer(p: MoeProblem, sizes: Sizes) -> Iterator[Any]:
    """The copies of a problem share one buffer, which the first of them destroys."""
    from deep_ep import Buffer

    if sizes in _buffers:
        yield _buffers[sizes]
        return
    require(
        not (sizes.num_rdma_bytes and any(other.num_rdma_bytes for other in _buffers)),
        "another of DeepEP's buffers holds NVSHMEM: run them as jobs of their own, as in"
        " backends=deepep,deepep_low_latency",
    )
    _buffers[sizes] = Buffer(p.group, explicitly_destroy=True, **sizes._asdict())
    try:
        yield _buffers[sizes]
    finally:
        _buffers.pop(sizes).destroy()
