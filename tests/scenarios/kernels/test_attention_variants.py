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
        ("paged_decode", (8, 1, 64), LONG | {"sinks": True}, "Hopper"),
        ("paged_decode", (8, 1, 128), LONG | {"kv_dtype": "fp8", "page_size": 16}, "Hopper"),
        ("paged_decode", (5, 1, 128), LONG | {"chunk": 8192}, "Hopper"),
        ("paged_decode", (16, 8, 256), LONG | {"window": 4099, "softcap": 50.0}, "Hopper"),
        ("paged_decode", (4, 2, 128), LONG | {"scale": 168**-0.5}, "Hopper"),
        ("decode", (4, 2, 128), {"batch": 3, "context": 9000, "window": 1027}, "Hopper"),
        ("decode", (8, 1, 128), {"batch": 1, "context": 70_000}, "Hopper decode"),
        ("decode", (8, 2, 64), {"batch": 300, "context": 40}, "portable"),
        ("decode", (71, 1, 64), {"batch": 5, "context": 9001}, "Hopper prefill"),
        ("paged_decode", (71, 1, 64), LONG, "Hopper prefill"),
        ("mla_decode", (16, 1, *MLA), LONG, "Hopper"),
        ("mla_decode", (16, 1, *MLA), LONG | {"q_len": 3, "kv_dtype": "fp8"}, "portable"),
        ("mla_decode", (128, 1, *MLA), LONG | {"q_len": 4}, "Hopper"),
        ("mla_decode", (64, 1, *MLA), {"batch": 300, "context": 700, "q_len": 2}, "Hopper"),
        ("paged_decode", (8, 1, 64), LONG | {"sinks": True, "kv_dtype": "fp8"}, "portable"),
        ("prefill", (4, 2, 128), {"q_len": 1500, "scale": 168**-0.5}, "Hopper"),
        ("prefill", (5, 5, 128), {"q_len": 3000, "kv_len": 77, "causal": False}, "Hopper"),
        ("prefill", (16, 8, 256), {"q_len": 5000, "window": 4099, "softcap": 50.0}, "Hopper"),
    ],
    ids=str,
)
def test_the_heads_of_models_over_long_contexts(name, heads, given, path):
    path = path if chips.chip_of(torch.device("cuda", 0)).hopper else "portable"
    assert variants.checked("cuda", name, heads=heads, **given).startswith(path)


def log_uniform(rng, high):
    return round(high ** rng.random())


def random_decodes(rng, shortest=1):
    lengths = [shortest - 1 + log_uniform(rng, 12_000) for _ in range(log_uniform(rng, 150))]
    return {"kv_lens": lengths, "page_size": rng.choice([1, 16, 64])}


def random_prompts(rng):
    """Its scenario and its lengths."""
    if rng.random() < 0.5:
        lengths = {"q_len": rng.randint(2, 2500), "prefix": rng.choice([0, rng.randint(1, 3000)])}
        return "prefill", lengths | {"batch": rng.randint(1, 3)}
    kv_lens = [log_uniform(rng, 6000) for _ in range(rng.randint(2, 9))]
    q_lens = [rng.choice([1, rng.randint(1, min(n, 1500))]) for n in kv_lens]
    return "paged_prefill", {"kv_lens": kv_lens, "q_lens": q_lens, "page_size": rng.choice([3, 16])}


def random_mask(rng):
    return {rng.choice(["window", "window", "chunk"]): log_uniform(rng, 3000)}


def fp8_decode(rng):
    heads = rng.choice([(64, 8, 128), (8, 1, 128), (20, 1, 128), (6, 3, 256), (4, 2, 96)])
    more = rng.choice([{}, {}, {"sinks": True, "softcap": 30.0}, random_mask(rng)])
    return "paged_decode", {"heads": heads, "kv_dtype": "fp8"} | random_decodes(rng) | more


def decode_with_sinks(rng):
    heads = rng.choice([(64, 8, 64), (8, 1, 64), (24, 1, 128)])
    more = rng.choice([{}, {"window": 128}, random_mask(rng)])
    return "paged_decode", {"heads": heads, "sinks": True} | random_decodes(rng) | more


def mla_decode(rng):
    q_len, widths = rng.randint(1, 4), rng.choice([MLA, MLA, (320, 256), (352, 320)])
    heads = (rng.choice([7, 16, 40, 128]), 1, *widths)
    return "mla_decode", {"heads": heads, "q_len": q_len} | random_decodes(rng, q_len)


def local_prefill(rng):
    name, lengths = random_prompts(rng)
    heads = rng.choice([(8, 1, 64), (4, 2, 128), (2, 2, 128), (7, 1, 128), (4, 2, 256)])
    more = {"sinks": rng.random() < 0.5, "softcap": rng.choice([None, 50.0])}
    return name, {"heads": heads} | lengths | random_mask(rng) | more


def mla_prefill(rng):
    name, lengths = random_prompts(rng)
    heads = rng.choice([(16, 16, 192, 128), (3, 3, 192, 128), (4, 2, 160, 96)])
    return name, {"heads": heads} | lengths | rng.choice([{}, {}, random_mask(rng)])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "draw", [fp8_decode, decode_with_sinks, mla_decode, local_prefill, mla_prefill]
)
@pytest.mark.parametrize("seed", range(8))
def test_random_cases_of_each_hopper_path(draw, seed):
    if not chips.chip_of(torch.device("cuda", 0)).hopper:
        pytest.skip("needs Hopper")
    rng = random.Random(f"{draw.__name__}/{seed}")
    name, given = draw(rng)
    path = variants.checked("cuda", name, dtype=rng.choice(["bf16", "fp16"]), **given)
    assert path.startswith("Hopper")


@pytest.mark.parametrize("size", [1e-20, 1e9])
def test_an_fp8_cache_takes_queries_outside_the_range_of_fp16(run, size):
    run(variants.with_queries_of, size, heads=(8, 1, 128), kv_lens=[300, 1, 77], kv_dtype="fp8")


def test_a_split_request_counts_its_sink_once_and_keeps_to_its_window(run):
    given = {"kv_lens": [1500, 3, 700], "window": 1100, "sinks": True, "kv_dtype": "fp8"}
    detail = run(variants.checked, "paged_decode", heads=(3, 1, 16), **given)
    assert detail == "portable decode, q not rounded to fp8"


@pytest.mark.slow
def test_a_decode_of_many_parts_is_merged_by_a_launch_of_its_own(run):
    """Its 18 heads take two columns, and its V ends within a piece."""
    given = {"heads": (18, 1, 16, 12), "kv_lens": [3, 2500], "sinks": True}
    assert run(variants.with_processors, 40, "paged_decode", **given) == 2


@pytest.mark.slow
@pytest.mark.parametrize("mask", ["window", "chunk"])
def test_a_decode_that_sees_few_keys_launches_no_merge(run, mask):
    given = {"heads": (2, 1, 16), "kv_lens": [3, 2500], mask: 128}
    assert run(variants.with_processors, 40, "paged_decode", **given) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(("dims", "launches"), [((192, 128), 1), ((128, 128), 2)])
def test_a_short_prompt_of_mla_is_not_split_where_a_plain_one_is(dims, launches):
    if not chips.chip_of(torch.device("cuda", 0)).hopper:
        pytest.skip("needs Hopper")
    given = {"heads": (16, 16, *dims), "batch": 1, "q_len": 512}
    assert variants.with_processors("cuda", 132, "prefill", **given) == launches


def test_a_tile_with_masked_blocks_at_both_ends_and_clear_ones_between(run):
    """The window of the later rows begins after the tile's first block."""
    run(variants.checked, "prefill", heads=(1, 1, 64), q_len=130, prefix=300, window=270)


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
    run(variants.poisoned, name, heads=(2, 1, 64), **given, **mask)


@pytest.mark.parametrize(("sink", "dtype"), [(-math.inf, "fp16"), (-200, "fp16"), (40, "bf16")])
def test_sinks_far_from_the_scores(run, sink, dtype):
    given = {"heads": (2, 1, 64), "dtype": dtype}
    run(variants.with_sinks, "decode", sink, context=900, **given)
    run(variants.with_sinks, "prefill", sink, q_len=9, **given)


def test_a_cap_far_above_the_scores_loses_no_precision(run):
    given = {"heads": (2, 1, 64), "dtype": "fp16", "context": 50, "softcap": 1e6}
    run(variants.checked, "decode", input_sets=False, **given)


def test_an_fp8_append_divides_by_the_scale_and_saturates(run):
    stored = run(variants.appended_to_fp8, [3, -0.75, 300, -6e4], 0.5, 3.0)
    assert stored == [[6, -1.5, 448, -448], [1, -0.25, pytest.approx(100, abs=4), -448]]
