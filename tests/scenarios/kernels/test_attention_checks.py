"""What the attention kernels cannot serve is declined while planning, with the reason."""

import pytest
import torch

pytest.importorskip("triton")

from sweeper.scenarios.kernels import NotSupported, attention
from sweeper.scenarios.kernels.attention import checks, chips
from sweeper.scenarios.kernels.attention.cache import FP8


def half(*shape):
    return torch.zeros(shape, dtype=torch.float16)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.fixture
def cpu_allowed(monkeypatch):
    monkeypatch.setattr(checks, "INTERPRETED", True)


def test_cpu_tensors_need_the_interpreter():
    with pytest.raises(NotSupported, match="TRITON_INTERPRET=1"):
        attention.plan_decode(half(1, 1, 2, 64), half(1, 8, 2, 64), half(1, 8, 2, 64))


@pytest.mark.parametrize(
    ("q", "k", "reason"),
    [
        (half(1, 4, 2, 64).float(), half(1, 8, 2, 64).float(), "fp16 or bf16"),
        (half(1, 4, 2, 64), half(1, 8, 2, 64).bfloat16(), "k is torch.bfloat16"),
        (half(1, 4, 2, 512), half(1, 8, 2, 512), "head_dim 512"),
        (half(1, 4, 2, 64), half(1, 8, 2, 32), "head_dim 64 and k has 32"),
        (half(1, 4, 3, 64), half(1, 8, 2, 64), "no multiple"),
        (half(2, 4, 2, 64), half(1, 8, 2, 64), "2 requests"),
        (half(1, 4, 2, 64), half(1, 0, 2, 64), "empty"),
        (half(1, 9, 2, 64), half(1, 8, 2, 64), "9 queries but 8 keys"),
        (half(1, 4, 2, 128)[..., ::2], half(1, 8, 2, 64), "last stride of q"),
    ],
)
def test_dense_refusals(cpu_allowed, q, k, reason):
    with pytest.raises(NotSupported, match=reason):
        attention.plan_prefill(q, k, k, causal=True)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"kv_lens": ints(5, 0)}, "request 1 has length 0"),
        ({"kv_lens": ints(9, 1)}, "request 0 has length 9"),
        ({"kv_lens": ints(5)}, "one entry a row"),
        ({"page_table": torch.zeros(2, 2, dtype=torch.int64)}, "int32"),
        ({"new_v": half(2, 2, 64)}, r"must be \[2, 1, 64\]"),
        ({"q": half(3, 2, 64)}, "3 requests"),
    ],
)
def test_paged_decode_refusals(cpu_allowed, change, reason):
    sound = {
        "q": half(2, 2, 64),
        "k_cache": half(4, 4, 1, 64),
        "v_cache": half(4, 4, 1, 64),
        "page_table": ints([0, 1], [2, 3]),
        "kv_lens": ints(5, 1),
        "new_k": half(2, 1, 64),
        "new_v": half(2, 1, 64),
    }
    with pytest.raises(NotSupported, match=reason):
        attention.plan_paged_decode(**sound | change)


@pytest.mark.parametrize(
    ("q_indptr", "reason"),
    [(ints(0, 3), "3 entries"), (ints(0, 4, 3), "must rise"), (ints(0, 1, 3), "request 1 has 2")],
)
def test_paged_prefill_refusals(cpu_allowed, q_indptr, reason):
    cache, table = half(4, 4, 1, 64), ints([0, 1], [2, 3])
    with pytest.raises(NotSupported, match=reason):
        attention.plan_paged_prefill(half(3, 2, 64), q_indptr, cache, cache, table, ints(5, 1))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"window": 0}, "window must be a whole number, 1 or more, not 0"),
        ({"chunk": 2.5}, "chunk must be a whole number"),
        ({"window": 4, "causal": False}, "needs causal=True"),
        ({"softcap": 0}, "softcap must be a finite number above 0"),
        ({"scale": float("nan")}, "scale must be a finite number above 0"),
        ({"sinks": True}, r"sinks must be a tensor of \[4\]"),
        ({"sinks": torch.zeros(2)}, "one logit for each query head"),
        ({"sinks": half(4)}, "sinks is torch.float16 and must be torch.float32"),
        ({"v": half(1, 8, 2, 512)}, "v_head_dim 512"),
        ({"k": half(1, 8, 2, 64).to(FP8)}, "k is torch.float8_e4m3fn"),
    ],
)
def test_variant_refusals(cpu_allowed, change, reason):
    sound = {"q": half(1, 4, 4, 64), "k": half(1, 8, 2, 64), "v": half(1, 8, 2, 64), "causal": True}
    with pytest.raises(NotSupported, match=reason):
        attention.plan_prefill(**sound | change)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"q": half(1, 5, 4, 576)}, "1 to 4 query tokens, not 5"),
        ({"q": half(1, 4, 2, 576).transpose(1, 2)}, "each token's heads must follow"),
        ({"latent_dim": 256}, "not 256 and 320"),
        ({"new_kv": half(1, 1, 576)}, r"new_kv must be \[1, 2, 576\]"),
        ({"kv_lens": ints(1)}, "2 queries but 1 keys"),
        ({"kv_cache": half(1, 8, 1, 576)}, r"kv_cache must be \[pages, page_size, head_dim\]"),
        ({"kv_cache": half(1, 8, 576).to(torch.float8_e5m2)}, "float8_e5m2"),
        ({"kv_scale": 0.5}, "only an fp8 cache has a scale"),
    ],
)
def test_mla_refusals(cpu_allowed, change, reason):
    sound = {
        "q": half(1, 2, 4, 576),
        "kv_cache": half(1, 8, 576),
        "page_table": ints([0]),
        "kv_lens": ints(5),
        "new_kv": half(1, 2, 576),
    }
    with pytest.raises(NotSupported, match=reason):
        attention.plan_mla_decode(**sound | change, scale=0.1)


@pytest.fixture
def h100(cpu_allowed, monkeypatch):
    monkeypatch.setattr(chips, "chip_of", lambda _: chips.Chip(132, 227 << 10, 50 << 20, True))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"blocks": 64}, "blocks is no option; these are: hopper, block_m"),
        ({"block_n": 48}, "block_n must be one of 16, 32, 64, 128, 256, not 48"),
        ({"workers": 0}, "workers must be a whole number from 1 to 1023, not 0"),
        ({"block_m": 64}, "hopper=0 chooses the portable one"),
        ({"decodes": True, "block_m": 32}, "block_m must be one of 4, 8, 16, not 32"),
        ({"decodes": True, "block_n": 32}, "decode kernel takes a block_n of 64 to 256"),
    ],
)
def test_option_refusals(h100, options, reason):
    cache = half(4, 4, 1, 64)
    with pytest.raises(NotSupported, match=reason):
        attention.new_schedule(half(3, 2, 64), cache, cache, ints([0, 1]), **options)


@pytest.mark.parametrize(
    ("dims", "options", "reason"),
    [
        ((32, 32), {"hopper": 1}, "does not serve these inputs"),
        ((192, 128), {"stages": 5}, "takes an even number of stages"),
    ],
)
def test_options_that_the_head_dims_rule_out(h100, dims, options, reason):
    k, v = (half(4, 4, 1, dim) for dim in dims)
    with pytest.raises(NotSupported, match=reason):
        attention.new_schedule(half(3, 2, dims[0]), k, v, ints([0, 1]), **options)


def test_the_blocks_of_hoppers_mla_are_fixed(h100):
    inputs = half(1, 1, 16, 576), half(4, 4, 576), ints([0, 1])
    with pytest.raises(NotSupported, match=r"MLA kernel takes a block_n of 64 only; hopper=0"):
        attention.new_mla_schedule(*inputs, block_n=32)
    assert attention.new_mla_schedule(*inputs, block_n=32, hopper=0).config.block_n == 32


@pytest.mark.parametrize(
    ("q", "reason"),
    [
        (half(1, 1, 32, 576), "the call has 1 tokens a request, and the schedule 2"),
        (half(1, 2, 8, 576), "the call has 8 query heads, and the schedule 16"),
        (half(2, 2, 16, 576), "the call has 2 entries of q, and the schedule 1"),
    ],
)
def test_a_call_of_mla_must_fit_its_schedule(h100, q, reason):
    cache, table = half(4, 4, 576), ints([0, 1])
    step = attention.new_mla_schedule(half(1, 2, 16, 576), cache, table)
    with pytest.raises(NotSupported, match=reason):
        attention.mla_attention(q, cache, table, step, scale=0.1)


def test_mla_and_other_attention_do_not_share_a_schedule(h100):
    mla = half(1, 1, 16, 576), half(4, 4, 576), ints([0, 1])
    other = half(1, 16, 64), half(4, 4, 1, 64), half(4, 4, 1, 64), ints([0, 1])
    with pytest.raises(NotSupported, match="a schedule from new_mla_schedule"):
        attention.mla_attention(*mla, attention.new_schedule(*other, decodes=True), scale=0.1)
    with pytest.raises(NotSupported, match="a schedule from new_schedule"):
        attention.paged_attention(*other, attention.new_mla_schedule(*mla))


@pytest.mark.parametrize(("options", "decodes"), [({}, 0), ({"block_m": 8}, 1)])
def test_decodes_of_a_large_group_go_on_tiles_unless_an_option_is_given(h100, options, decodes):
    cache, table = half(4, 16, 1, 64), ints([0] * 2048)
    step = attention.new_schedule(half(1, 64, 64), cache, cache, table, decodes=True, **options)
    assert (step.layout.decodes, step.config.block_m) == (decodes, options.get("block_m", 128))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"q": half(4, 2, 64)}, "the call has 4 tokens, and the schedule 3"),
        ({"q": half(3, 4, 64)}, "the call has 4 query heads, and the schedule 2"),
        ({"page_table": ints([0], [1])}, "2 rows of page_table, and the schedule 1"),
        ({"new_k": half(3, 1, 64)}, "both new_k and new_v"),
        ({"new_k": half(3, 1, 64), "new_v": half(3, 1, 32)}, r"new_v must be \[3, 1, 64\]"),
    ],
)
def test_a_call_must_fit_its_schedule(h100, change, reason):
    cache = half(4, 4, 1, 64)
    sound = {"q": half(3, 2, 64), "k_cache": cache, "v_cache": cache, "page_table": ints([0, 1])}
    with pytest.raises(NotSupported, match=reason):
        attention.paged_attention(**sound | change, step=attention.new_schedule(**sound))


@pytest.mark.parametrize(
    ("q_indptr", "kv_lens", "reason"),
    [
        (ints(0, 1).long(), ints(5), "q_indptr must be a contiguous vector of int32"),
        (ints(0), ints(5), "q_indptr must have 2 entries"),
        (ints(0, 1, 2), ints(5, 5), "2 requests, and the schedule is for up to 1"),
    ],
)
def test_lengths_must_fit_their_schedule(h100, q_indptr, kv_lens, reason):
    cache = half(4, 4, 1, 64)
    step = attention.new_schedule(half(3, 2, 64), cache, cache, ints([0, 1]))
    with pytest.raises(NotSupported, match=reason):
        attention.update_schedule(step, q_indptr, kv_lens)


def test_a_chip_without_fp8_declines_such_a_cache(cpu_allowed, monkeypatch):
    a100 = chips.Chip(108, 163 << 10, 40 << 20, hopper=False, fp8=False)
    monkeypatch.setattr(chips, "chip_of", lambda _: a100)
    cache = half(1, 4, 1, 64).to(FP8)
    with pytest.raises(NotSupported, match=r"fp8 cache needs compute capability 8\.9"):
        attention.plan_paged_prefill(half(1, 2, 64), ints(0, 1), cache, cache, ints([0]), ints(3))
