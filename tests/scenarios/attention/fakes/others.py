"""vLLM, cuDNN, AstrAI and Sol-Attn."""

from types import SimpleNamespace

import torch

from .common import FP8, HALF, dense, int32, lse, modules, one_each, paged, store, window_of


def vllm(fp8_dtype=FP8):
    def attend(*, q, k, v, out, cu_seqlens_q, seqused_k, block_table, causal, **options):
        int32(cu_seqlens_q, seqused_k, block_table)
        assert causal and v.shape == k.shape
        assert options["max_seqlen_q"] == cu_seqlens_q.diff().max()
        assert options["max_seqlen_k"] == seqused_k.max()
        if len(seqused_k) <= options.get("seq_threshold_3D", 0):
            parts = (*q.shape[:2], options["num_par_softmax_segments"])
            padded = next(2**n for n in range(10) if 2**n >= q.shape[-1])
            assert options["softmax_segm_output"].shape == (*parts, padded)
            assert options["softmax_segm_max"].shape == parts
            assert options["softmax_segm_expsum"].shape == parts
            attend.splits += 1
        scale, v_scale = options["softmax_scale"], 1.0
        if options.get("kv_quant_mode") == "per tensor":
            scale, v_scale = scale * options["k_descale"].item(), options["v_descale"].item()
            scale *= options["q_descale"].item() if q.dtype == FP8 else 1
        span = "chunk" if options.get("chunk_lookback") == 0 else "window"
        variant = {"scale": scale, "softcap": options["softcap"] + 0, "sinks": options.get("sinks")}
        variant[span] = window_of(options["window_size"][0])
        out.copy_(v_scale * paged(q, cu_seqlens_q, (k, v), block_table, seqused_k, True, **variant))

    def append(key, value, key_cache, value_cache, slot_mapping, kv_cache_dtype, k_scale, v_scale):
        assert slot_mapping.dtype == torch.int64
        if kv_cache_dtype == "fp8":
            key, value = (key / k_scale).to(FP8), (value / v_scale).to(FP8)
        key_cache.flatten(0, 1)[slot_mapping] = key
        value_cache.flatten(0, 1)[slot_mapping] = value

    attend.splits = 0
    platform = SimpleNamespace(fp8_dtype=lambda: fp8_dtype, has_device_capability=lambda n: n <= 90)
    return modules(
        vllm__platforms={"current_platform": platform},
        vllm__v1__kv_cache_interface={"KVQuantMode": SimpleNamespace(FP8_PER_TENSOR="per tensor")},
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
            defaults = {"attn_scale": 1.0, "diagonal_alignment": "top left"}
            self.arguments = defaults | {"diagonal_band_left_bound": None} | arguments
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
            assert given.use_padding_mask
            assert (given.seq_len_q == q.shape[1]).all()
            assert given.paged_attention_max_seq_len_kv == tables.shape[1] * given.k.shape[2]
            caches, rows = (given.k.transpose(1, 2), given.v.transpose(1, 2)), one_each(q)
            lengths = given.seq_len_kv.flatten()
            variant = {"scale": given.attn_scale, "window": given.diagonal_band_left_bound}
            if variant["window"]:
                assert given.diagonal_band_right_bound == 0
                assert given.diagonal_alignment == "bottom right"
            out = paged(q[:, 0], rows, caches, tables, lengths, False, **variant)
            bound[self.out].copy_(out[:, :, None])

    return modules(
        cudnn={
            "pygraph": Graph,
            "create_handle": object,
            "set_stream": lambda handle, stream: None,
            "backend_version_string": lambda: "9.19.0",
            "data_type": SimpleNamespace(FLOAT="float"),
            "diagonal_alignment": SimpleNamespace(BOTTOM_RIGHT="bottom right"),
            "heur_mode": SimpleNamespace(A="a", FALLBACK="fallback"),
            "cudnnGraphNotSupportedError": NotSupported,
        }
    )


def astrai(generation, built=True):
    def check(q, **variant):
        assert set(variant) <= (set() if generation == "A" else {"scale"})
        assert q.dtype == torch.bfloat16 and q.shape[-1] in (32, 64, 128, 256)

    def pool(q, k_cache, v_cache, req_to_token, req_pool_indices, kv_indptr):
        check(q)
        int32(req_to_token, req_pool_indices, kv_indptr)
        assert all(x.ndim == 3 and x.is_contiguous() for x in (q, k_cache, v_cache))
        caches = (k_cache[:, None], v_cache[:, None])
        return caches, req_to_token[req_pool_indices], kv_indptr.diff()

    def attn_prefill(q, k, v, mask=None, is_causal=False, **variant):
        check(q, **variant)
        assert k.stride() == v.stride() and mask is None
        return dense(q, k, v, is_causal, **variant)

    def attn_decode(q, k, v, mask=None, is_causal=False, **variant):
        assert q.shape[1] == 1
        return attn_prefill(q, k, v, mask, is_causal, **variant)

    def attn_paged_decode(q, *cache, new_k, new_v, o_part_buf, ml_part_buf, out_buf, **variant):
        caches, tables, lengths = pool(q, *cache)
        for buffer, width in ((o_part_buf, q.shape[2]), (ml_part_buf, 2)):
            assert buffer.dtype == torch.float32 and buffer.shape == (*q.shape[:2], 32, width)
        store(caches, (new_k, new_v), tables, lengths - 1)
        return out_buf.copy_(paged(q, one_each(q), caches, tables, lengths, False, **variant))

    def attn_paged_prefill(q, *inputs, is_causal=False, **variant):
        *cache, qo_indptr, tile_to_batch, tile_to_index = inputs
        int32(qo_indptr, tile_to_batch, tile_to_index)
        tiles = [(b, i) for b, n in enumerate(qo_indptr.diff()) for i in range(-(-n // 64))]
        assert list(zip(tile_to_batch.tolist(), tile_to_index.tolist(), strict=True)) == tiles
        return paged(q, qo_indptr, *pool(q, *cache), is_causal, **variant)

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


def sol_attn():
    def attend(q, k, v, *, scale=None, tau=1.0, thresh_type="diag", kv_splits=1, sink_tokens=0):
        assert q.shape == k.shape == v.shape and q.shape[3] == 128 and kv_splits == 1
        assert all(x.is_contiguous() and x.dtype == torch.bfloat16 for x in (q, k, v))
        if sink_tokens < q.shape[1]:  # the first block is known only by its mean
            k = torch.cat([k[:, :64].mean(1, keepdim=True).expand_as(k[:, :64]), k[:, 64:]], 1)
        return dense(q, k, v, causal=False, scale=scale)

    interface = {"get_sol_attn_backend": lambda device: "triton"}
    return modules(sol_attn={"sol_attn": attend}, sol_attn__interface=interface)


def sage():
    def sageattn(q, k, v, tensor_layout="HND", is_causal=False, sm_scale=None, **options):
        assert tensor_layout == "NHD" and q.dtype in HALF and q.shape[3] <= 128
        assert not is_causal or q.shape[1] == k.shape[1]
        out = dense(q, k, v, is_causal, scale=sm_scale)
        return (out, lse(q, k, is_causal, sm_scale)) if options.get("return_lse") else out

    return modules(sageattention={"sageattn": sageattn})
