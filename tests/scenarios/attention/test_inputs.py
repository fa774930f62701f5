"""The inputs are built so that faults show."""

import pytest
import torch

from sweeper.scenarios.attention import chunks
from sweeper.scenarios.attention.cache_values import JUNK
from sweeper.worker.inputs import tensors
from tests.scenarios.attention.support import case, requests, weights

PAGED = {"kv_lens": [1, 15, 16, 17, 32], "page_size": 16}


def test_new_tokens_land_in_the_right_page():
    built = case("paged_decode", **PAGED)
    table = built.problem.page_table
    for write in built.scenario.writes(built.problem):
        pages, offsets = write.index
        assert offsets.tolist() == [0, 14, 15, 0, 15]
        assert pages.tolist() == [table[0, 0], table[1, 0], table[2, 0], table[3, 1], table[4, 1]]


@pytest.mark.parametrize(("name", "unwritten"), [("paged_decode", 1), ("paged_prefill", 0)])
def test_every_slot_without_a_token_holds_junk(name, unwritten):
    p = case(name, **PAGED).problem
    empty = torch.ones(p.k_cache.shape[:2], dtype=torch.bool)
    for pages, length in zip(p.page_table, PAGED["kv_lens"], strict=True):
        for position in range(length - unwritten):
            empty[pages[position // 16], position % 16] = False
    assert (~empty).sum() == sum(PAGED["kv_lens"]) - 5 * unwritten  # no page is shared
    for cache in (p.k_cache, p.v_cache):
        assert (cache[empty] == JUNK).all()
        assert cache[~empty].float().std() == pytest.approx(1, abs=0.05)


def test_page_tables_follow_the_seed_alone_and_values_differ():
    def problem(**site):
        return case("paged_decode", batch=4, context=40, site=site).problem

    first = problem()
    assert all(map(torch.equal, tensors(first).values(), tensors(problem()).values()))
    assert not torch.equal(first.page_table, problem(seed=1).page_table)
    for other in (problem(rank=1), problem(draw=1)):
        same = {name for name, x in tensors(first).items() if torch.equal(x, getattr(other, name))}
        assert same == {"page_table", "kv_lens"}


def test_sequential_pages():
    table = case("paged_decode", kv_lens=[3, 5], page_size=2, page_order="sequential")
    assert table.problem.page_table.tolist() == [[1, 2, 0], [3, 4, 5]]


def test_a_backend_that_spoils_its_page_table_spoils_no_other():
    case("paged_decode", **PAGED).problem.page_table.zero_()
    assert case("paged_decode", **PAGED).problem.page_table.any()


@pytest.mark.parametrize(
    ("layout", "q_strides", "k_strides"),
    [
        ("bshd", (160, 32, 8, 1), (80, 16, 8, 1)),
        ("bhsd", (160, 8, 40, 1), (80, 8, 40, 1)),
        ("fused_qkv", (320, 64, 8, 1), (320, 64, 8, 1)),
    ],
)
def test_layouts(layout, q_strides, k_strides):
    p = case("prefill", heads=(4, 2, 8), batch=2, q_len=5, layout=layout).problem
    assert (p.q.shape, p.k.shape, p.v.shape) == ((2, 5, 4, 8), (2, 5, 2, 8), (2, 5, 2, 8))
    assert (p.q.stride(), p.k.stride(), p.v.stride()) == (q_strides, k_strides, k_strides)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("decode", {"batch": 2, "context": 3000}),
        ("prefill", {"batch": 2, "q_len": 9, "prefix": 3000}),
        ("prefill", {"q_len": 9, "prefix": 3000, "causal": False, "layout": "bhsd"}),
        ("paged_decode", {"kv_lens": [3000, 1000], "page_size": 7}),
        ("paged_prefill", {"q_lens": [9, 1, 4], "kv_lens": [3000, 1000, 2000], "page_size": 7}),
    ],
)
def test_the_first_and_last_visible_keys_carry_weight(name, given, monkeypatch):
    monkeypatch.setattr(chunks, "budget", lambda device: 3000)  # a few rows at a time
    for q, k, _, causal in requests(case(name, heads=(6, 2, 128), **given).problem):
        weight = weights(q, k, causal)
        last = weight.diagonal(len(k) - len(q), 1, 2) if causal else weight[..., -1]
        assert 0.3 < last[0::3].min() <= last[0::3].max() < 0.8
        assert 0.3 < weight[1::3, :, 0].min() <= weight[1::3, :, 0].max() < 0.8
        assert weight[2::3].max() < 0.1


@pytest.mark.parametrize("name", ["paged_decode", "paged_prefill"])
def test_a_bound_gets_a_new_q_alone(name):
    built, later = case(name, **PAGED), case(name, site={"draw": 1}, **PAGED)
    before = {key: x.clone() for key, x in tensors(built.problem).items()}
    built.scenario.fill_bound(built.problem, later.site)
    assert {key for key, x in tensors(built.problem).items() if not x.equal(before[key])} == {"q"}


def worst_of_both_checks(name, hides=None, scores_in=torch.float32, **given):
    """The error of attention in which row i does not see key j where `hides(j, i's last key)`."""
    errors = []
    for draw in (0, 1):
        built, outputs = case(name, site={"draw": draw}, **given), []
        for q, k, v, _ in requests(built.problem):
            k, v = (x.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
            scores = torch.einsum("qhd,khd->hqk", q.float(), k).to(scores_in) * q.shape[-1] ** -0.5
            keys = torch.arange(len(k))
            hidden = (hides or torch.gt)(keys, keys[-len(q) :, None])
            weight = scores.masked_fill(hidden, -torch.inf).softmax(-1)
            outputs.append(torch.einsum("hqk,khd->qhd", weight.float(), v))
        errors.append(built.error(torch.cat(outputs).to(q.dtype).view(built.problem.q.shape)))
    return max(errors)


@pytest.mark.parametrize("name", ["prefill", "paged_prefill"])
@pytest.mark.parametrize("heads", [(2, 1, 64), (3, 1, 128)])
def test_seeing_one_key_too_many_shows_after_a_long_prefix(name, heads):
    given = {"heads": heads, "q_len": 4, "prefix": 16_000}
    assert worst_of_both_checks(name, lambda key, last: key > last + 1, **given) > 0.2


@pytest.mark.parametrize("name", ["decode", "paged_decode"])
@pytest.mark.parametrize("heads", [(1, 1, 64), (4, 2, 8), (4, 2, 16), (4, 2, 32)])
def test_lone_and_narrow_heads_tell_a_dropped_key_from_16_bit_scores(name, heads):
    given = {"heads": heads, "context": 32_768}
    assert worst_of_both_checks(name, scores_in=torch.bfloat16, **given) < 0.05
    assert worst_of_both_checks(name, lambda key, last: key == last, **given) > 0.05
    assert worst_of_both_checks(name, lambda key, last: key == 0, **given) > 0.05
