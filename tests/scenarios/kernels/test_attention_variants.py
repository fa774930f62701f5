"""Windows, chunks, soft caps, sinks, scales, fp8 caches and MLA, against the reference."""

import math
import random

import pytest
import torch

pytest.importorskip("triton")

from sweeper.scenarios.kernels.attention import chips
from tests.scenarios.attention.support import SCENARIOS, random_case
from tests.scenarios.kernels import attention_variant_trials as variants

MLA = (576, 512)
LONG = {"kv_lens": [40_001, 4, 8193, 700, 16_384]}


def random_variant(name, seed, longest):
    rng = random.Random(f"{name}/{seed}")
    return random_case(name, rng, longest) | {"dtype": rng.choice(["bf16", "fp16"])}


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("seed", range(3))
def test_random_variants(run, name, seed):
    run(variants.checked, name, **random_variant(name, seed, longest=70))


@pytest.mark.gpu
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("seed", range(6))
def test_random_variants_at_the_sizes_of_models(name, seed):
    given = random_variant(name, 100 + seed, longest=1500 if "prefill" in name else 9000)
    rng = random.Random(f"heads/{name}/{seed}")
    if name == "mla_decode":
        given["heads"] = (rng.choice([5, 16, 128]), 1, *MLA)
    else:
        dims = rng.choice([(64, 64), (128, 128), (192, 128), (256, 256), (64, 256)])
        given["heads"] = (*given["heads"][:2], *dims)
    variants.checked("cuda", name, **given)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "heads", "given", "path"),
    [
        ("paged_decode", (8, 1, 64), LONG | {"sinks": True}, "portable"),
        ("paged_decode", (8, 1, 128), LONG | {"kv_dtype": "fp8", "page_size": 16}, "portable"),
        ("paged_decode", (5, 1, 128), LONG | {"chunk": 8192}, "portable"),
        ("paged_decode", (16, 8, 256), LONG | {"window": 4099, "softcap": 50.0}, "portable"),
        ("paged_decode", (4, 2, 128), LONG | {"scale": 168**-0.5}, "Hopper"),
        ("decode", (4, 2, 128), {"batch": 3, "context": 9000, "window": 1027}, "Hopper"),
        ("decode", (8, 1, 128), {"batch": 1, "context": 70_000}, "Hopper decode"),
        ("decode", (8, 2, 64), {"batch": 300, "context": 40}, "portable"),
        ("decode", (71, 1, 64), {"batch": 5, "context": 9001}, "Hopper prefill"),
        ("paged_decode", (71, 1, 64), LONG, "Hopper prefill"),
        ("mla_decode", (16, 1, *MLA), LONG, "portable"),
        ("mla_decode", (16, 1, *MLA), LONG | {"q_len": 3, "kv_dtype": "fp8"}, "portable"),
        ("mla_decode", (128, 1, *MLA), LONG | {"q_len": 4}, "portable"),
        ("mla_decode", (64, 1, *MLA), {"batch": 300, "context": 700, "q_len": 2}, "portable"),
        ("prefill", (4, 2, 128), {"q_len": 1500, "scale": 168**-0.5}, "Hopper"),
        ("prefill", (5, 5, 128), {"q_len": 3000, "kv_len": 77, "causal": False}, "Hopper"),
        ("prefill", (16, 8, 256), {"q_len": 5000, "window": 4099, "softcap": 50.0}, "portable"),
    ],
    ids=str,
)
def test_the_heads_of_models_over_long_contexts(name, heads, given, path):
    path = path if chips.chip_of(torch.device("cuda", 0)).hopper else "portable"
    assert variants.checked("cuda", name, heads=heads, **given).startswith(path)


def test_a_split_request_counts_its_sink_once_and_keeps_to_its_window(run):
    given = {"kv_lens": [1500, 3, 700], "window": 1100, "sinks": True, "kv_dtype": "fp8"}
    assert run(variants.checked, "paged_decode", heads=(3, 1, 16), **given) == "portable decode"


def test_a_decode_of_many_parts_is_merged_by_a_launch_of_its_own(run):
    """Its 18 heads take two columns, and its V ends within a piece."""
    given = {"heads": (18, 1, 16, 12), "kv_lens": [3, 2500], "sinks": True}
    assert run(variants.with_processors, 40, "paged_decode", **given) == 2


@pytest.mark.parametrize("mask", ["window", "chunk"])
def test_a_decode_that_sees_few_keys_launches_no_merge(run, mask):
    given = {"heads": (2, 1, 16), "kv_lens": [3, 2500], mask: 128}
    assert run(variants.with_processors, 40, "paged_decode", **given) == 1


def test_a_tile_with_masked_blocks_at_both_ends_and_clear_ones_between(run):
    """The window of the later rows begins after the tile's first block."""
    run(variants.checked, "prefill", heads=(1, 1, 16), q_len=130, prefix=300, window=270)


@pytest.mark.parametrize(("q_len", "kv_dtype"), [(1, "auto"), (3, "fp8"), (4, "auto")])
def test_mla_at_its_real_width(run, q_len, kv_dtype):
    """New tokens cross a page, and a request is split where they would begin a block."""
    given = {"q_len": q_len, "kv_dtype": kv_dtype, "kv_lens": [q_len, 514], "page_size": 16}
    run(variants.checked, "mla_decode", input_sets=False, heads=(10, 1, *MLA), **given)


@pytest.mark.parametrize("mask", [{"window": 37}, {"chunk": 90}], ids=str)
@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("decode", {"context": 200}),
        ("prefill", {"q_len": 30, "prefix": 170}),
        ("paged_decode", {"kv_lens": [200, 91]}),
        ("paged_prefill", {"kv_lens": [200, 99], "q_lens": [30, 2]}),
    ],
    ids=str,
)
def test_hidden_keys_are_not_read(run, name, given, mask):
    run(variants.poisoned, name, heads=(2, 1, 16), **given, **mask)


@pytest.mark.parametrize(("sink", "dtype"), [(-math.inf, "fp16"), (-200, "fp16"), (40, "bf16")])
def test_sinks_far_from_the_scores(run, sink, dtype):
    given = {"heads": (2, 1, 16), "dtype": dtype}
    run(variants.with_sinks, "decode", sink, context=900, **given)
    run(variants.with_sinks, "prefill", sink, q_len=9, **given)


def test_a_cap_far_above_the_scores_loses_no_precision(run):
    given = {"heads": (2, 1, 16), "dtype": "fp16", "context": 50, "softcap": 1e6}
    run(variants.checked, "decode", input_sets=False, **given)


def test_an_fp8_append_divides_by_the_scale_and_saturates(run):
    stored = run(variants.appended_to_fp8, [3, -0.75, 300, -6e4], 0.5, 3.0)
    assert stored == [[6, -1.5, 448, -448], [1, -0.25, pytest.approx(100, abs=4), -448]]
