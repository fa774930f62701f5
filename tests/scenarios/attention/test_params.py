"""Lengths, refusals and declared work."""

import json
import random

import pytest
import torch

from sweeper import ConfigError
from sweeper.worker.inputs import tensors
from tests.scenarios.attention.support import (
    SCENARIOS,
    case,
    random_case,
    requests,
    scenario,
    shape_of,
    weights,
)


def work(name, **given):
    return scenario(name).work(shape_of(name, **given))


def test_decode_counts_real_lengths_not_padded_ones():
    declared = work("paged_decode", heads=(2, 1, 4), kv_lens=[1, 3])
    assert declared.flops == 128
    assert declared.columns == {"kv_tokens": 4, "kv_bytes": 4 * 2 * 4 * 2}
    q_and_out, k_and_v, append = 2 * (2 * 2 * 4), 2 * (4 * 4), 2 * (2 * 4)
    assert declared.bytes == 2 * (q_and_out + k_and_v + append)


@pytest.mark.parametrize(
    ("name", "given", "flops"),
    [
        ("prefill", {"q_len": 4}, 320),
        ("prefill", {"q_len": 4, "causal": False}, 512),
        ("prefill", {"q_len": 2, "prefix": 3, "batch": 2}, 2 * 9 * 32),
        ("paged_prefill", {"q_lens": [4, 2], "kv_lens": [4, 5]}, 320 + 9 * 32),
        ("decode", {"batch": 3, "context": 5}, 15 * 32),
    ],
)
def test_flops_count_the_visible_pairs(name, given, flops):
    assert work(name, heads=(1, 1, 8), **given).flops == flops


@pytest.mark.parametrize("name", SCENARIOS)
def test_work_counts_only_what_the_textbook_s_mask_lets_through(name):
    for seed in range(25):
        built = case(name, **random_case(name, random.Random(seed)))
        p, is_mla = built.problem, name == "mla_decode"
        masks = [weights(0 * q, k, causal, p)[0] > 0 for q, k, _, causal in requests(p)]
        pairs, keys = sum(map(torch.sum, masks)), sum(mask.any(0).sum() for mask in masks)
        stored = keys + (sum(map(len, masks)) if built.scenario.writes else 0)
        q_heads, dim, v_dim = *p.q.shape[-2:], p.v_head_dim
        kv_token = p.kv_heads * (dim if is_mla else dim + v_dim) * p.kv[0].element_size()
        declared = built.scenario.work(built.site.shape)
        assert declared.flops == 2 * q_heads * (dim + v_dim) * pairs, seed
        assert declared.bytes == p.q.nbytes // dim * (dim + v_dim) + stored * kv_token, seed


def test_mla_decode_reads_its_cache_once():
    declared = work("mla_decode", heads=(128, 1, 576, 512), kv_lens=[4096])
    assert declared.flops == 2176 * 128 * 4096
    assert declared.bytes == 2 * (576 * (4096 + 1) + 1088 * 128)


def test_memory_counts_whole_pages():
    built = case("paged_decode", kv_lens=[1, 300], page_size=256)
    inputs = sum(x.nbytes for x in tensors(built.problem).values())
    declared = built.scenario.work(built.site.shape).memory
    assert declared == pytest.approx(inputs + built.problem.q.nbytes, rel=0.001)


def test_an_absurd_size_is_counted_without_being_built():
    assert work("paged_decode", batch=2**16, context=2**31 - 1).memory > 2**55


def test_ragged_lengths_run_evenly_from_half_the_context():
    lengths = shape_of("paged_decode", batch=64, context=32)["kv_lens"]
    assert len(lengths) == 64
    assert set(lengths) == set(range(16, 33))


@pytest.mark.parametrize(
    ("given", "lengths"),
    [
        ({"context": 100}, [100]),
        ({"batch": 3, "context": 8, "spread": 0}, [8, 8, 8]),
        ({"batch": 3, "context": 9, "spread": 1}, [1, 5, 9]),
        ({"batch": 2, "context": 1}, [1, 1]),
    ],
)
def test_spread_never_makes_an_empty_request(given, lengths):
    assert shape_of("paged_decode", **given)["kv_lens"] == lengths


def test_listed_lengths_decide_batch_and_context():
    alone = shape_of("paged_decode", kv_lens=[3, 9, 1]).params
    assert (alone["batch"], alone["context"], alone["spread"]) == (3, 9, None)
    assert shape_of("paged_decode", kv_lens=[3, 9, 1], batch=3).params == alone
    assert json.loads(json.dumps(alone)) == alone


@pytest.mark.parametrize(
    ("given", "q_lens", "kv_lens", "prefix"),
    [
        ({"batch": 2, "q_len": 8, "prefix": 100}, [4, 8], [104, 108], 100),
        ({"q_lens": [5, 2], "prefix": 3}, [5, 2], [8, 5], 3),
        ({"kv_lens": [5, 2]}, [5, 2], [5, 2], 0),
        ({"kv_lens": [50, 20], "q_len": 4}, [4, 4], [50, 20], None),
        ({"q_lens": [1, 7], "kv_lens": [9, 7]}, [1, 7], [9, 7], None),
    ],
)
def test_paged_prefill_fills_in_the_other_lengths(given, q_lens, kv_lens, prefix):
    shape = shape_of("paged_prefill", **given)
    assert (shape["q_lens"], shape["kv_lens"], shape["prefix"]) == (q_lens, kv_lens, prefix)
    assert (shape["batch"], shape["q_len"]) == (2, max(q_lens))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("paged_decode", {"batch": 2}, "context is missing"),
        ("paged_decode", {"context": 8, "spread": 1.5}, "spread=1.5"),
        ("paged_decode", {"context": 8, "spread": float("nan")}, "spread=nan"),
        ("paged_decode", {"kv_lens": [1, 2], "batch": 3}, "batch=3 contradicts kv_lens"),
        ("paged_decode", {"kv_lens": [1, 2], "context": 3}, "context=3 contradicts kv_lens"),
        ("paged_decode", {"kv_lens": [1, 2], "spread": 0.1}, "spread has no effect"),
        ("paged_decode", {"kv_lens": []}, "lists 0 requests"),
        ("paged_prefill", {"q_lens": [1, 9], "kv_lens": [4, 8]}, "request 1 has 9 query tokens"),
        ("paged_prefill", {"q_lens": [1], "kv_lens": [4, 8]}, "q_lens lists 1 requests"),
        ("paged_prefill", {"kv_lens": [9, 4], "prefix": 4}, "request 1 has no token"),
        ("paged_prefill", {"q_lens": [1], "kv_lens": [4], "prefix": 2}, "prefix=2 contradicts"),
        ("prefill", {"q_len": 4, "prefix": 1, "layout": "fused_qkv"}, "no prefix"),
        ("prefill", {"q_len": 4, "kv_len": 3}, "Cross-attention takes causal=false"),
        ("prefill", {"q_len": 4, "prefix": 1, "kv_len": 9}, "prefix=1 contradicts kv_len=9"),
        ("prefill", {"q_len": 4, "window": 2, "causal": False}, "window=2 is a causal mask"),
        ("prefill", {"q_len": 4, "chunk": 2, "causal": False}, "chunk=2 is a causal mask"),
        ("paged_decode", {"context": 8, "kv_dtype": "fp16"}, "kv_dtype=fp16 with dtype=bf16"),
        ("mla_decode", {"heads": (2, 1, 24, 16), "kv_lens": [3], "q_len": 4}, "a length of 3"),
    ],
)
def test_contradictions_are_refused(name, given, message):
    with pytest.raises(ConfigError, match=message):
        shape_of(name, **given)
