"""FlashInfer: its wrappers, TensorRT-LLM's decode, and its append."""

import math

import torch

from .common import FP8, HALF, int32, lse, modules, one_each, paged, ragged, split, store, window_of

HEAD_DIMS = [(64, 64), (128, 128), (256, 256), (192, 128)]


class Wrapper:
    compiled = None  # custom kernels, by name

    def __init__(
        self, workspace, kv_layout="NHD", *, backend="auto", jit_args=None, jit_kwargs=None
    ):
        assert workspace.nbytes >= 2**27 and kv_layout == "NHD"
        self._backend, self.custom = backend, None
        if jit_args:
            name, *recipe, source = jit_args
            assert source == f"sinks for {backend}"
            self.custom = self.compiled.setdefault(name, [*recipe[:6], jit_kwargs])

    def planned(self, heads, auto, *, head_dim_vo=None, causal=False, **options):
        q_dtype = options.pop("q_data_type", torch.float16)
        kv_dtype, out_dtype = (options.pop(f"{x}_data_type", q_dtype) for x in ("kv", "o"))
        self.heads, self.causal = (*heads, head_dim_vo or heads[2]), causal
        self.dtypes = [q_dtype, kv_dtype, out_dtype]
        self.variant = {
            "window": window_of(options.pop("window_left", -1)),
            "softcap": options.pop("logits_soft_cap", None),
            "scale": options.pop("sm_scale", None),
        }
        if self._backend == "auto":
            self._backend = auto if q_dtype == kv_dtype else "fa2"
        assert not options and self.heads[2:] in HEAD_DIMS and out_dtype in HALF
        assert q_dtype == kv_dtype if self._backend == "fa3" else q_dtype in HALF
        if q_dtype == FP8:
            self.variant["softcap"] = None

    def paged(self, indptr, indices, last_page_len, page_size):
        int32(indptr, indices, last_page_len)
        assert 1 <= last_page_len.min() <= last_page_len.max() <= page_size
        self.tables, self.page_size = split(indices, indptr), page_size
        self.lengths = (indptr.diff() - 1) * page_size + last_page_len

    def running(self, q, k, v, out, arguments):
        """The variant that the kernel computes."""
        assert (q.shape[1], *k.shape[-2:], v.shape[-1]) == self.heads
        assert [q.dtype, k.dtype, out.dtype] == self.dtypes
        # A captured graph holds the address that the first run had.
        assert vars(self).setdefault("captured_rows", self.rows) is self.rows
        if not self.custom:
            return self.variant
        windowed = {"use_sliding_window": bool(self.variant["window"])}
        assert self.custom == [*self.dtypes, torch.int32, *self.heads[2:], windowed]
        sinks, scale = arguments
        assert sinks.dtype == torch.float32 and q.dtype in HALF
        return {"window": self.variant["window"], "sinks": sinks, "scale": scale}

    def run(self, q, paged_kv_cache, *arguments, out, v_scale=1.0, sinks=None):
        assert isinstance(paged_kv_cache, tuple)
        k, v = paged_kv_cache
        assert k.shape[1] == self.page_size and (self._backend != "fa3" or k.stride() == v.stride())
        variant = self.running(q, k, v, out, arguments)
        batch = (self.rows, (k, v), self.tables, self.lengths, self.causal)
        return out.copy_(v_scale * paged(q, *batch, **variant))


class Decode(Wrapper):
    cuda_core_groups = ()

    def __init__(self, *args, use_tensor_cores=False, **options):
        super().__init__(*args, **options)
        self.tensor_cores = use_tensor_cores

    def plan(self, indptr, indices, last, hq, hkv, dim, page_size, **options):
        if not self.tensor_cores and hq // hkv not in self.cuda_core_groups:
            raise RuntimeError(f"Unsupported group_size: {hq // hkv}")
        self.planned((hq, hkv, dim), "fa2", head_dim_vo=dim, causal=False, **options)
        self.paged(indptr, indices, last, page_size)
        self.rows = one_each(last)


class Paged(Wrapper):
    def plan(self, rows, indptr, indices, last, hq, hkv, dim, page_size, **options):
        int32(rows)
        self.planned((hq, hkv, dim), "fa3", **options)
        self.paged(indptr, indices, last, page_size)
        self.rows = rows


class Ragged(Wrapper):
    def plan(self, rows, keys, hq, hkv, dim, **options):
        int32(rows, keys)
        self.planned((hq, hkv, dim), "fa3", **options)
        self.rows, self.keys = rows, keys

    def run(self, q, k, v, *arguments, out, return_lse=False):
        variant = self.running(q, k, v, out, arguments)
        ks, vs = split(k, self.keys), split(v, self.keys)
        out.copy_(ragged(q, self.rows, ks, vs, self.causal, **variant))
        if not return_lse:
            return out
        natural = lse(
            torch.stack(split(q, self.rows)), torch.stack(ks), self.causal, variant["scale"]
        )
        return out, natural.mT.flatten(0, 1).contiguous() / math.log(2)


class Batch:
    def __init__(self, kv_layout, device):
        assert kv_layout == "NHD"

    def plan(self, rows, indptr, indices, lengths, *geometry, causal=False, **options):
        int32(rows, indptr, indices, lengths)
        self.batch, self.geometry = (rows, split(indices, indptr), lengths, causal), geometry
        self.scale, self.capped = options.pop("sm_scale"), options.pop("logits_soft_cap", 0)
        self.dtypes = options

    def run(self, q, kv_cache, *, out, lse, k_scale=1.0, v_scale=1.0, logits_soft_cap=0.0):
        (k, v), (rows, *batch) = kv_cache, self.batch
        assert self.geometry == (q.shape[1], *k.shape[2:], v.shape[3], k.shape[1])
        assert self.dtypes == {"q_data_type": q.dtype, "kv_data_type": k.dtype}
        assert lse.shape == q.shape[:2] and lse.dtype == torch.float32
        assert self.capped or not logits_soft_cap > 0
        variant = {"scale": self.scale * k_scale, "softcap": logits_soft_cap}
        return out.copy_(v_scale * paged(q, rows, kv_cache, *batch, **variant)), lse


class Mla:
    def __init__(self, float_workspace_buffer, *, backend="auto"):
        self._backend = "fa3" if backend == "auto" else backend

    def plan(self, rows, indptr, indices, lengths, *geometry, causal, sm_scale, **dtypes):
        int32(rows, indptr, indices, lengths)
        self.batch, self.geometry = (rows, split(indices, indptr), lengths, causal), geometry
        self.scale, self.dtypes = sm_scale, dtypes

    def run(self, q_nope, q_pe, ckv, kpe, *, out, **scales):
        assert self.geometry == (*q_nope.shape[1:], q_pe.shape[2], ckv.shape[1])
        assert self.dtypes == {"q_data_type": q_nope.dtype, "kv_data_type": ckv.dtype}
        assert bool(scales) == (ckv.dtype == FP8)
        if scales:
            assert q_nope.dtype == torch.bfloat16
            ckv, kpe = ckv.float() * scales["ckv_scale"], kpe.float() * scales["kpe_scale"]
        caches, (rows, *batch) = (
            (torch.cat([ckv, kpe], -1)[:, :, None], ckv[:, :, None]),
            self.batch,
        )
        return out.copy_(
            paged(torch.cat([q_nope, q_pe], -1), rows, caches, *batch, scale=self.scale)
        )


def trtllm(query, kv_cache, workspace_buffer, block_tables, seq_lens, max_seq_len, **options):
    int32(block_tables, seq_lens)
    k, v = kv_cache
    assert max_seq_len >= seq_lens.max() and k.shape[1] in (16, 32, 64, 128) and k.shape == v.shape
    if options.pop("backend") == "xqa":
        assert query.dtype in HALF and not workspace_buffer[:4096].any()
    else:
        counters = options.pop("multi_ctas_kv_counter_buffer")
        assert counters.nbytes >= counter_bytes(*query.shape[:2], 148) and not counters.any()
        assert query.dtype == k.dtype
        workspace_buffer[:4096] = 1
    out, v_scale = options.pop("out"), options.pop("bmm2_scale", 1.0)
    variant = {"scale": options.pop("bmm1_scale", 1.0), "sinks": options.pop("sinks", None)}
    variant["window"] = window_of(options.pop("window_left", -1))
    assert options == {"kv_layout": "NHD"}
    batch = (one_each(query), kv_cache, block_tables, seq_lens, False)
    return out.copy_(v_scale * paged(query, *batch, **variant))


def counter_bytes(batch_size, num_qo_heads, sm_count):
    return 4 * max(batch_size * num_qo_heads, sm_count)


def append(k, v, batch_indices, positions, caches, kv_indices, kv_indptr, kv_last_page_len):
    assert k.shape[-1] in (64, 128, 256, 512) and k.shape == v.shape
    int32(batch_indices, positions, kv_indices, kv_indptr, kv_last_page_len)
    assert len(kv_last_page_len) == len(kv_indptr) - 1
    tables = split(kv_indices, kv_indptr)
    store(caches, (k, v), [tables[b] for b in batch_indices], positions)


def flashinfer(cuda_core_groups=(1, 2, 3, 4, 6, 8, 16)):
    Wrapper.compiled, Decode.cuda_core_groups = {}, cuda_core_groups
    sources = {backend: f"sinks for {backend}" for backend in ("fa2", "fa3")}
    return modules(
        flashinfer={
            "BatchDecodeWithPagedKVCacheWrapper": Decode,
            "BatchPrefillWithPagedKVCacheWrapper": Paged,
            "BatchPrefillWithRaggedKVCacheWrapper": Ragged,
            "BatchAttention": Batch,
            "append_paged_kv_cache": append,
        },
        flashinfer__decode={"trtllm_batch_decode_with_kv_cache": trtllm},
        flashinfer__jit__attention__variants={"attention_sink_decl": sources},
        flashinfer__mla={"BatchMLAPagedAttentionWrapper": Mla},
        flashinfer__utils={
            "get_device_sm_count": lambda device: 148,
            "get_trtllm_gen_multi_ctas_kv_counter_bytes": counter_bytes,
        },
    )
