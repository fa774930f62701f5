"""Stand-ins for GPU libraries. Each enforces its library's contract and computes real attention."""

from functools import partial
from itertools import pairwise
from types import ModuleType, SimpleNamespace

import torch

from tests.scenarios.attention.support import from_pages, textbook

HALF = (torch.bfloat16, torch.float16)


def modules(**members):
    """{"a.b": module} from a__b={name: value}."""
    made = {}
    for key, values in members.items():
        name = key.replace("__", ".")
        made[name] = ModuleType(name)
        vars(made[name]).update(values, __path__=[])
    return made


def int32(*tensors):
    assert all(x.dtype == torch.int32 and x.is_contiguous() for x in tensors)


def dense(q, k, v, causal):
    assert q.ndim == k.ndim == 4
    return torch.stack([textbook(*x, causal) for x in zip(q, k, v, strict=True)]).to(q.dtype)


def split(x, indptr):
    assert indptr[0] == 0 and indptr[-1] == len(x)
    return [x[start:stop] for start, stop in pairwise(indptr.tolist())]


def ragged(q, q_indptr, ks, vs, causal):
    assert q.ndim == 3
    each = zip(split(q, q_indptr), ks, vs, strict=True)
    return torch.cat([textbook(*x, causal) for x in each]).to(q.dtype)


def paged(q, q_indptr, caches, tables, lengths, causal):
    assert caches[0].ndim == 4
    ks, vs = ([from_pages(c, *x) for x in zip(tables, lengths, strict=True)] for c in caches)
    return ragged(q, q_indptr, ks, vs, causal)


def store(caches, new, tables, positions):
    for cache, tokens in zip(caches, new, strict=True):
        for token, pages, position in zip(tokens, tables, positions, strict=True):
            cache[pages[position // cache.shape[1]], position % cache.shape[1]] = token


def one_each(q):
    return torch.arange(len(q) + 1)


def flashinfer(cuda_core_groups=(1, 2, 3, 4, 6, 8, 16)):
    class Wrapper:
        def __init__(self, float_workspace_buffer, kv_layout="NHD", *, backend="auto"):
            assert float_workspace_buffer.nbytes >= 2**27 and kv_layout == "NHD"
            self._backend = backend

        def planned(self, heads, dtype, auto):
            assert heads[2] in (64, 128, 256) and dtype in HALF
            self.heads, self.dtype = heads, dtype
            self._backend = auto if self._backend == "auto" else self._backend

        def paged(self, indptr, indices, last_page_len, page_size):
            int32(indptr, indices, last_page_len)
            assert 1 <= last_page_len.min() <= last_page_len.max() <= page_size
            self.tables, self.page_size = split(indices, indptr), page_size
            self.lengths = (indptr.diff() - 1) * page_size + last_page_len

        def finish(self, q, k, result, out):
            assert (q.shape[1], *k.shape[-2:]) == self.heads and q.dtype == self.dtype
            assert out.shape == q.shape
            # A captured graph holds the address that the first run had.
            assert vars(self).setdefault("captured_rows", self.rows) is self.rows
            return out.copy_(result)

        def run(self, q, paged_kv_cache, *, out):
            assert isinstance(paged_kv_cache, tuple)
            assert paged_kv_cache[0].shape[1] == self.page_size
            result = paged(q, self.rows, paged_kv_cache, self.tables, self.lengths, self.causal)
            return self.finish(q, paged_kv_cache[0], result, out)

    class Decode(Wrapper):
        def __init__(self, *args, use_tensor_cores=False, **options):
            super().__init__(*args, **options)
            self.tensor_cores = use_tensor_cores

        def plan(self, indptr, indices, last, hq, hkv, dim, page_size, **types):
            if not self.tensor_cores and hq // hkv not in cuda_core_groups:
                raise RuntimeError(f"Unsupported group_size: {hq // hkv}")
            assert set(types) <= {"q_data_type", "kv_data_type"}
            self.planned((hq, hkv, dim), types.get("q_data_type", torch.float16), "fa2")
            self.paged(indptr, indices, last, page_size)
            self.rows, self.causal = one_each(last), False

    class Paged(Wrapper):
        def plan(self, rows, *cache_and_geometry, causal=False, q_data_type=torch.float16):
            indptr, indices, last, hq, hkv, dim, page_size = cache_and_geometry
            int32(rows)
            self.planned((hq, hkv, dim), q_data_type, "fa3")
            self.paged(indptr, indices, last, page_size)
            self.rows, self.causal = rows, causal

    class Ragged(Wrapper):
        def plan(self, rows, keys, hq, hkv, dim, *, causal=False, q_data_type=torch.float16):
            int32(rows, keys)
            self.planned((hq, hkv, dim), q_data_type, "fa3")
            self.rows, self.keys, self.causal = rows, keys, causal

        def run(self, q, k, v, *, out):
            result = ragged(q, self.rows, split(k, self.keys), split(v, self.keys), self.causal)
            return self.finish(q, k, result, out)

    class Batch:
        def __init__(self, kv_layout, device):
            assert kv_layout == "NHD"

        def plan(self, rows, indptr, indices, lengths, *geometry, causal=False, **types):
            int32(rows, indptr, indices, lengths)
            assert types["q_data_type"] == types["kv_data_type"]
            self.batch, self.geometry = (rows, split(indices, indptr), lengths, causal), geometry

        def run(self, q, kv_cache, *, out, lse):
            (page_size, kv_heads, dim), (rows, *batch) = kv_cache[0].shape[1:], self.batch
            assert self.geometry == (q.shape[1], kv_heads, dim, dim, page_size)
            assert lse.shape == q.shape[:2] and lse.dtype == torch.float32
            return out.copy_(paged(q, rows, kv_cache, *batch)), lse

    def trtllm(query, kv_cache, workspace_buffer, block_tables, seq_lens, max_seq_len, **options):
        int32(block_tables, seq_lens)
        out = options.pop("out")
        assert max_seq_len >= seq_lens.max() and kv_cache[0].shape[1] in (16, 32, 64, 128)
        if options.pop("backend") == "xqa":
            assert not workspace_buffer[:4096].any()
        else:
            counters = options.pop("multi_ctas_kv_counter_buffer")
            assert counters.nbytes >= counter_bytes(*query.shape[:2], 148) and not counters.any()
            workspace_buffer[:4096] = 1
        assert options == {"kv_layout": "NHD", "bmm1_scale": query.shape[-1] ** -0.5}
        return out.copy_(paged(query, one_each(query), kv_cache, block_tables, seq_lens, False))

    def counter_bytes(batch_size, num_qo_heads, sm_count):
        return 4 * max(batch_size * num_qo_heads, sm_count)

    def append(k, v, batch_indices, positions, caches, kv_indices, kv_indptr, kv_last_page_len):
        assert k.shape[-1] in (64, 128, 256, 512)
        int32(batch_indices, positions, kv_indices, kv_indptr, kv_last_page_len)
        assert len(kv_last_page_len) == len(kv_indptr) - 1
        tables = split(kv_indices, kv_indptr)
        store(caches, (k, v), [tables[b] for b in batch_indices], positions)

    return modules(
        flashinfer={
            "BatchDecodeWithPagedKVCacheWrapper": Decode,
            "BatchPrefillWithPagedKVCacheWrapper": Paged,
            "BatchPrefillWithRaggedKVCacheWrapper": Ragged,
            "BatchAttention": Batch,
            "append_paged_kv_cache": append,
        },
        flashinfer__decode={"trtllm_batch_decode_with_kv_cache": trtllm},
        flashinfer__utils={
            "get_device_sm_count": lambda device: 148,
            "get_trtllm_gen_multi_ctas_kv_counter_bytes": counter_bytes,
        },
    )


def vllm():
    def attend(*, q, k, v, out, cu_seqlens_q, seqused_k, block_table, causal, **options):
        int32(cu_seqlens_q, seqused_k, block_table)
        assert options["softmax_scale"] == q.shape[-1] ** -0.5 and options["softcap"] == 0
        assert options["max_seqlen_q"] == cu_seqlens_q.diff().max()
        assert options["max_seqlen_k"] == seqused_k.max() and options["window_size"] == (-1, -1)
        if len(seqused_k) <= options.get("seq_threshold_3D", 0):
            parts = (*q.shape[:2], options["num_par_softmax_segments"])
            padded = next(2**n for n in range(10) if 2**n >= q.shape[-1])
            assert options["softmax_segm_output"].shape == (*parts, padded)
            assert options["softmax_segm_max"].shape == parts
            assert options["softmax_segm_expsum"].shape == parts
            attend.splits += 1
        out.copy_(paged(q, cu_seqlens_q, (k, v), block_table, seqused_k, causal))

    def append(key, value, key_cache, value_cache, slot_mapping, kv_cache_dtype, k_scale, v_scale):
        assert kv_cache_dtype == "auto" and slot_mapping.dtype == torch.int64
        key_cache.flatten(0, 1)[slot_mapping] = key
        value_cache.flatten(0, 1)[slot_mapping] = value

    attend.splits = 0
    return modules(
        vllm__v1__attention__ops__triton_unified_attention={"unified_attention": attend},
        vllm__v1__attention__ops__triton_reshape_and_cache_flash={
            "triton_reshape_and_cache_flash": append
        },
    )


def cudnn(refusal=None):
    class NotSupported(Exception):
        pass

    class Node:
        def __init__(self, name=None, dim=None, stride=None, data_type=None):
            self.declared = {"dim": dim, "stride": stride, "data_type": data_type}

        def __getattr__(self, setter):
            return lambda value: self.declared.update({setter.removeprefix("set_"): value}) or self

    class Graph:
        tensor = Node

        def __init__(self, handle, intermediate_data_type, compute_data_type):
            self.out = Node()

        def sdpa(self, **arguments):
            self.arguments = arguments
            return self.out, None

        def build(self, heuristics):
            if refusal:
                raise NotSupported(refusal)

        def get_workspace_size(self):
            return 0

        def execute(self, bound, workspace, handle):
            for node, x in bound.items():
                declared = [node.declared[key] for key in ("dim", "stride", "data_type")]
                assert declared == [x.shape, x.stride(), x.dtype]
            given = SimpleNamespace(**{k: bound.get(v, v) for k, v in self.arguments.items()})
            q, tables = given.q.transpose(1, 2), given.paged_attention_k_table[:, 0, :, 0]
            assert given.use_padding_mask and given.attn_scale == q.shape[-1] ** -0.5
            assert (given.seq_len_q == q.shape[1]).all()
            assert given.paged_attention_max_seq_len_kv == tables.shape[1] * given.k.shape[2]
            caches, rows = (given.k.transpose(1, 2), given.v.transpose(1, 2)), one_each(q)
            lengths = given.seq_len_kv.flatten()
            out = paged(q.flatten(0, 1), rows * q.shape[1], caches, tables, lengths, False)
            bound[self.out].copy_(out.view(q.shape).transpose(1, 2))

    return modules(
        cudnn={
            "pygraph": Graph,
            "create_handle": object,
            "set_stream": lambda handle, stream: None,
            "backend_version_string": lambda: "9.19.0",
            "data_type": SimpleNamespace(FLOAT="float"),
            "heur_mode": SimpleNamespace(A="a", FALLBACK="fallback"),
            "cudnnGraphNotSupportedError": NotSupported,
        }
    )


def astrai(generation, built=True):
    def check(q):
        assert q.dtype == torch.bfloat16 and q.shape[-1] in (32, 64, 128, 256)

    def pool(q, k_cache, v_cache, req_to_token, req_pool_indices, kv_indptr):
        check(q)
        int32(req_to_token, req_pool_indices, kv_indptr)
        assert all(x.ndim == 3 and x.is_contiguous() for x in (q, k_cache, v_cache))
        caches = (k_cache[:, None], v_cache[:, None])
        return caches, req_to_token[req_pool_indices], kv_indptr.diff()

    def attn_prefill(q, k, v, mask=None, is_causal=False):
        check(q)
        assert k.stride() == v.stride() and mask is None
        return dense(q, k, v, is_causal)

    def attn_decode(q, k, v, mask=None, is_causal=False):
        assert q.shape[1] == 1
        return attn_prefill(q, k, v, mask, is_causal)

    def attn_paged_decode(q, *cache, new_k, new_v, o_part_buf, ml_part_buf, out_buf):
        caches, tables, lengths = pool(q, *cache)
        for buffer, width in ((o_part_buf, q.shape[2]), (ml_part_buf, 2)):
            assert buffer.dtype == torch.float32 and buffer.shape == (*q.shape[:2], 32, width)
        store(caches, (new_k, new_v), tables, lengths - 1)
        return out_buf.copy_(paged(q, one_each(q), caches, tables, lengths, False))

    def attn_paged_prefill(q, *inputs, is_causal=False):
        *cache, qo_indptr, tile_to_batch, tile_to_index = inputs
        int32(qo_indptr, tile_to_batch, tile_to_index)
        tiles = [(b, i) for b, n in enumerate(qo_indptr.diff()) for i in range(-(-n // 64))]
        assert list(zip(tile_to_batch.tolist(), tile_to_index.tolist(), strict=True)) == tiles
        return paged(q, qo_indptr, *pool(q, *cache), is_causal)

    ops = {
        f.__name__: f for f in (attn_decode, attn_prefill, attn_paged_decode, attn_paged_prefill)
    }
    kernels = set(ops) if generation == "A" else {"attention"}
    members = {
        "astrai": {},
        "astrai__extension": {"is_available": lambda n: built and n in kernels},
    }
    if generation == "A":
        return modules(**members, astrai__extension__ops=ops)
    return modules(**members, astrai__extension__kernel__attention=ops if generation == "B" else {})


def flash(version, pages=True):
    table_key = "block_table" if version == 2 else "page_table"

    def returned(out):
        assert out.dtype in HALF and out.shape[-1] <= 256
        return (out, None) if version == 4 else out

    def table_of(k, options):
        table = options.pop(table_key)
        int32(table)
        if not pages:
            raise RuntimeError("This flash attention build does not support paged KV.")
        assert version != 2 or k.shape[1] % 256 == 0
        return table

    def get_scheduler_metadata(*sizes, qkv_dtype, page_size, causal, **options):
        *sizes, cache_seqlens = sizes
        rows, new = options.get("cu_seqlens_q"), options.get("max_seqlen_k_new", 0)
        return [*sizes, id(cache_seqlens), qkv_dtype, page_size, causal, id(rows), new]

    def check_schedule(options, q, k, table, lengths, causal, most_queries, rows=None, new=0):
        """Version 3 trusts its schedule to have been made for this very call."""
        sizes = [len(table), most_queries, table.shape[1] * k.shape[1], q.shape[-2], *k.shape[2:]]
        made_for = [*sizes, id(lengths), q.dtype, k.shape[1], causal, id(rows), new]
        assert version != 3 or options.pop("scheduler_metadata") == made_for

    def func(q, k, v, *, causal=False, **options):
        assert options == ({} if version == 2 else {"num_splits": 0})
        return returned(dense(q, k, v, causal))

    def varlen(q, k, v, *, cu_seqlens_q, max_seqlen_q, max_seqlen_k, causal=False, **options):
        table = table_of(k, options)
        lengths = options.pop("cu_seqlens_k").diff() if version == 2 else options.pop("seqused_k")
        int32(cu_seqlens_q, lengths)
        assert version == 2 or options.pop("num_splits") == 0
        assert not options and type(max_seqlen_q) is type(max_seqlen_k) is int
        assert max_seqlen_q >= cu_seqlens_q.diff().max() and max_seqlen_k >= lengths.max()
        return returned(paged(q, cu_seqlens_q, (k, v), table, lengths, causal))

    def with_kvcache(q, k_cache, v_cache, *, cache_seqlens=None, causal=False, **options):
        if cache_seqlens is None:
            assert not options
            return returned(dense(q, k_cache, v_cache, causal))
        int32(cache_seqlens)
        caches, table = (k_cache, v_cache), table_of(k_cache, options)
        if "k" in options:  # the lengths are those before the append
            new = [options.pop(name).squeeze(1) for name in "kv"]
            check_schedule(options, q, k_cache, table, cache_seqlens, causal, 1, new=1)
            assert not options and q.shape[1] == 1
            store(caches, new, table, cache_seqlens)
            out = paged(q[:, 0], one_each(q), caches, table, cache_seqlens + 1, causal)
            return returned(out[:, None])
        rows = options.pop("cu_seqlens_q")
        check_schedule(options, q, k_cache, table, cache_seqlens, causal, rows.diff().max(), rows)
        assert version == 3 and options == {"max_seqlen_q": rows.diff().max()}
        return returned(paged(q, rows, caches, table, cache_seqlens, causal))

    members = {"flash_attn_func": func}
    if version != 3:  # its varlen function takes no page table
        members["flash_attn_varlen_func"] = varlen
    else:
        members["get_scheduler_metadata"] = get_scheduler_metadata
    if version != 4:
        members["flash_attn_with_kvcache"] = with_kvcache
    name = {2: "flash_attn__flash_attn_interface", 3: "flash_attn_interface", 4: "flash_attn__cute"}
    return modules(**{name[version]: members})


def sol_attn():
    def attend(q, k, v, *, tau=1.0, thresh_type="diag", kv_splits=1, sink_tokens=0):
        assert q.shape == k.shape == v.shape and q.shape[3] == 128 and kv_splits == 1
        assert all(x.is_contiguous() and x.dtype == torch.bfloat16 for x in (q, k, v))
        if sink_tokens < q.shape[1]:  # the first block is known only by its mean
            k = torch.cat([k[:, :64].mean(1, keepdim=True).expand_as(k[:, :64]), k[:, 64:]], 1)
        return dense(q, k, v, causal=False)

    interface = {"get_sol_attn_backend": lambda device: "triton"}
    return modules(sol_attn={"sol_attn": attend}, sol_attn__interface=interface)


LIBRARIES = {
    "flashinfer": flashinfer,
    "astrai_a": partial(astrai, "A"),
    "astrai_b": partial(astrai, "B"),
    **{f"flash{version}": partial(flash, version) for version in (2, 3, 4)},
}
