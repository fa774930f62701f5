"""DeepEP's `Buffer` on gloo, with its contract and its defaults, and the adapters that use it."""

import sys
from types import SimpleNamespace

import torch
import torch.distributed as dist

from sweeper.scenarios.backends.deepep import low_latency, normal

__all__ = ["low_latency", "normal"]


class Buffer:
    with_nvshmem = 0

    def __init__(self, group, *, num_nvl_bytes, num_rdma_bytes, low_latency_mode, **options):
        assert options.pop("explicitly_destroy") and (num_rdma_bytes > 0) == low_latency_mode
        assert num_nvl_bytes or low_latency_mode
        self.group, self.is_low_latency = group, low_latency_mode
        self.queue_pairs, self.rdma_bytes = options["num_qps_per_rank"], num_rdma_bytes
        Buffer.with_nvshmem += low_latency_mode
        assert Buffer.with_nvshmem <= 1

    def destroy(self):
        Buffer.with_nvshmem -= self.is_low_latency
        del self.group

    @staticmethod
    def set_num_sms(count):
        assert count % 2 == 0

    @staticmethod
    def get_dispatch_config(ranks):
        return SimpleNamespace(get_nvl_buffer_size_hint=lambda row_bytes, ranks: row_bytes * ranks)

    get_combine_config = get_dispatch_config

    @staticmethod
    def get_low_latency_rdma_size_hint(tokens, hidden, ranks, experts):
        return tokens * hidden * experts

    def _everyones(self, x):
        parts = [torch.empty_like(x) for _ in range(self.group.size())]
        dist.all_gather(parts, x, group=self.group)
        return torch.cat(parts)

    def _own_sum(self, rows, token, tokens):
        total = rows.new_zeros(tokens * self.group.size(), rows.shape[1], dtype=torch.float32)
        dist.all_reduce(total.index_add_(0, token, rows.float()), group=self.group)
        return total.chunk(self.group.size())[self.group.rank()].bfloat16()

    def get_dispatch_layout(self, topk_idx, num_experts):
        return "by rank", None, torch.empty(num_experts), "is token in rank", "event"

    def dispatch(self, x, *, topk_idx, topk_weights, num_tokens_per_expert, config, **layout):
        assert layout == {
            "num_tokens_per_rank": "by rank",
            "num_tokens_per_rdma_rank": None,
            "is_token_in_rank": "is token in rank",
        }
        assert (topk_idx.dtype, topk_weights.dtype) == (torch.int64, torch.float32)
        each = len(num_tokens_per_expert) // self.group.size()
        rows, idx, weights = map(self._everyones, (x, topk_idx, topk_weights))
        is_own = idx // each == self.group.rank()
        token = is_own.any(1).nonzero()[:, 0]
        local = torch.where(is_own, idx % each, -1)
        return rows[token], local[token], (weights * is_own)[token], [], (token, len(x)), "event"

    def combine(self, x, handle, *, config):
        return self._own_sum(x, *handle), None, "event"

    def low_latency_dispatch(self, x, topk_idx, most_tokens, experts, use_fp8=True):
        ranks, each = self.group.size(), experts // self.group.size()
        assert not use_fp8 and self.queue_pairs == each
        assert len(x) <= most_tokens and ranks * most_tokens % 4 == 0
        assert self.rdma_bytes >= most_tokens * x.shape[1] * experts
        rows, idx = self._everyones(x), self._everyones(topk_idx)
        packed, places = x.new_full((each, ranks * most_tokens, x.shape[1]), torch.nan), []
        for expert in range(each):
            found = (idx == self.group.rank() * each + expert).nonzero()
            places.append(found[torch.randperm(len(found))].T)  # as the tokens happen to arrive
            packed[expert, : len(found)] = rows[places[-1][0]]
        counts = torch.tensor([len(token) for token, _ in places], dtype=torch.int32)
        return packed, counts, places, "event", "hook"

    def low_latency_combine(self, x, topk_idx, topk_weights, handle):
        token, slot = torch.cat(handle, dim=1)
        rows = torch.cat([own[: places.shape[1]] for own, places in zip(x, handle, strict=True)])
        weighted = rows * self._everyones(topk_weights)[token, slot, None]
        return self._own_sum(weighted, token, len(topk_idx)), "event", "hook"


sys.modules["deep_ep"] = SimpleNamespace(Buffer=Buffer)
