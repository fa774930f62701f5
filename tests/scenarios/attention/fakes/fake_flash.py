"""FlashAttention 2, 3 and 4, and FlashMLA."""

from types import SimpleNamespace

import torch

from .common import FP8, HALF, dense, int32, lse, modules, one_each, paged, store, window_of

NAMES = {2: "flash_attn__flash_attn_interface", 3: "flash_attn_interface", 4: "flash_attn__cute"}


def chunk_of(score_mod):
    """The chunk whose mask `score_mod` applies, given some queries at the end of more keys."""
    q_idx, kv_idx = torch.arange(200)[:, None], torch.arange(207)
    lengths = SimpleNamespace(seqlen_q=200, seqlen_k=207)
    seen = score_mod(torch.zeros(200, 207), 0, 0, q_idx, kv_idx, lengths, ()).isfinite()
    return next(c for c in range(1, 208) if seen.equal(kv_idx // c >= (q_idx + 7) // c))


def flash(version, pages=True, widest=256, num_splits=0):
    table_key = "block_table" if version == 2 else "page_table"

    def variant_of(q, k, v, options):
        """Takes the keywords that this version has out of `options`."""
        assert q.dtype == k.dtype == v.dtype and (q.dtype in HALF or version > 2)
        assert version > 2 or k.shape == v.shape
        if q.shape[-1] > widest:
            message = f"FlashAttention forward only supports head dimension at most {widest}"
            raise RuntimeError(message)
        left, right = options.pop("window_size", (-1, 0))
        variant = {"scale": options.pop("softmax_scale", None), "window": window_of(left)}
        variant["softcap"] = options.pop("softcap", 0.0) + 0
        assert right == 0
        if version == 3:
            variant["chunk"] = options.pop("attention_chunk", 0)
        if version == 4:
            variant["sinks"] = options.pop("learnable_sink", None)
            if "score_mod" in options:
                assert not variant["softcap"]
                variant["chunk"] = chunk_of(options.pop("score_mod"))
        return variant

    def descaled(q, rows, caches, table, lengths, causal, variant, options):
        scales = vars(options.pop("scales", SimpleNamespace())) if version == 4 else {}
        scales |= {x: options.pop(f"{x}_descale") for x in "kv" if f"{x}_descale" in options}
        assert not options and (q.dtype == FP8 or not scales)
        assert all(x.shape == (len(table), caches[0].shape[2]) for x in scales.values())
        k_scale, v_scale = (scales[x].unique().item() if x in scales else 1 for x in "kv")
        variant = variant | {"scale": variant["scale"] * k_scale}
        out = v_scale * paged(q, rows, caches, table, lengths, causal, **variant)
        return out.bfloat16() if q.dtype == FP8 else out

    def returned(out):
        return (out, None) if version == 4 else out

    def table_of(k, options):
        table = options.pop(table_key)
        int32(table)
        if not pages:
            raise RuntimeError("This flash attention build does not support paged KV.")
        assert version != 2 or k.shape[1] % 256 == 0
        return table

    def splits_of(options):
        given = None if version == 2 else options.pop("num_splits")
        assert version == 2 or given == num_splits
        return given

    def get_scheduler_metadata(*sizes, qkv_dtype, page_size, causal, **options):
        *sizes, cache_seqlens = sizes
        rows, new = options.get("cu_seqlens_q"), options.get("max_seqlen_k_new", 0)
        mask = (window_of(options.get("window_size", [-1])[0]), options.get("attention_chunk", 0))
        kernel = [qkv_dtype, options.get("headdim_v", sizes[-1]), *mask, options.get("has_softcap")]
        return [
            *sizes,
            id(cache_seqlens),
            page_size,
            causal,
            id(rows),
            new,
            *kernel,
            splits_of(options),
        ]

    def func(q, k, v, *, causal=False, **options):
        variant = variant_of(q, k, v, options)
        splits_of(options)
        with_lse = options.pop("return_lse" if version == 4 else "return_attn_probs", False)
        assert not options
        out = dense(q, k, v, causal, **variant)
        if not with_lse:
            return returned(out)
        return out, lse(q, k, causal, variant["scale"]), *["probabilities"] * (version == 2)

    def varlen(q, k, v, *, cu_seqlens_q, max_seqlen_q, max_seqlen_k, causal=False, **options):
        table, variant = table_of(k, options), variant_of(q, k, v, options)
        lengths = options.pop("cu_seqlens_k").diff() if version == 2 else options.pop("seqused_k")
        int32(cu_seqlens_q, lengths)
        splits_of(options)
        assert type(max_seqlen_q) is type(max_seqlen_k) is int
        assert max_seqlen_q >= cu_seqlens_q.diff().max() and max_seqlen_k >= lengths.max()
        return returned(descaled(q, cu_seqlens_q, (k, v), table, lengths, causal, variant, options))

    def with_kvcache(q, k, v, /, *, cache_seqlens=None, causal=False, **options):
        variant, splits = variant_of(q, k, v, options), splits_of(options)
        if cache_seqlens is None:
            assert not options
            return dense(q, k, v, causal, **variant)
        int32(cache_seqlens)
        table, rows, appends = (
            table_of(k, options),
            options.pop("cu_seqlens_q", None),
            "k" in options,
        )
        queries = q.shape[1] if rows is None else options.pop("max_seqlen_q")
        if version == 3:  # it trusts its schedule to have been made for this very call
            sizes = [len(table), queries, table.shape[1] * k.shape[1], q.shape[-2], *k.shape[2:]]
            batch = [id(cache_seqlens), k.shape[1], causal, id(rows), appends]
            kernel = [q.dtype, v.shape[3], variant["window"], variant["chunk"]]
            assert options.pop("scheduler_metadata") == [
                *sizes,
                *batch,
                *kernel,
                variant["softcap"] > 0,
                splits,
            ]
        if appends:  # the lengths are those before the append
            store((k, v), [options.pop(name).squeeze(1) for name in "kv"], table, cache_seqlens)
        if "qv" in options:
            assert version == 3 and q.shape[-1] <= 64 and v.shape[-1] >= 256
            q, k = torch.cat([q, options.pop("qv")], -1), torch.cat([k, v], -1)
        inputs = ((k, v), table, cache_seqlens + appends, causal, variant, options)
        if rows is not None:
            assert version == 3 and queries == rows.diff().max()
            return descaled(q, rows, *inputs)
        return descaled(q.flatten(0, 1), one_each(q) * queries, *inputs).unflatten(0, q.shape[:2])

    members = {"flash_attn_func": func}
    if version != 3:  # its varlen function takes no page table
        members["flash_attn_varlen_func"] = varlen
    else:
        members["get_scheduler_metadata"] = get_scheduler_metadata
    if version != 4:
        return modules(**{NAMES[version]: members | {"flash_attn_with_kvcache": with_kvcache}})
    cute = SimpleNamespace(jit=lambda f: f, where=torch.where, full_like=torch.full_like)
    members["TensorwiseScales"] = SimpleNamespace
    return modules(**{NAMES[version]: members}, cutlass={"cute": cute})


def flash_mla():
    def attend(q, k_cache, table, lengths, head_dim_v, schedule, num_splits, **options):
        int32(table, lengths)
        assert k_cache.shape[1:] == (64, 1, 576) and head_dim_v == 512 and num_splits is None
        assert q.dtype == k_cache.dtype and q.dtype in HALF
        attend.schedules += not schedule
        schedule.setdefault("lengths", lengths.clone())
        scale, causal = options.get("softmax_scale", 576**-0.5), options.get("causal", False)
        caches, rows = (k_cache, k_cache[..., :512]), one_each(q) * q.shape[1]
        out = paged(q.flatten(0, 1), rows, caches, table, schedule["lengths"], causal, scale=scale)
        return out.unflatten(0, q.shape[:2]), None

    attend.schedules = 0
    members = {"flash_mla_with_kvcache": attend, "get_mla_metadata": lambda: ({}, None)}
    return modules(flash_mla=members)
