"""The chunked reference against the textbook formula."""

import random

import pytest
import torch

from sweeper.scenarios.attention import chunks, reference
from sweeper.scenarios.attention.problems import DenseProblem
from tests.scenarios.attention.support import case, requests, textbook, worst_row


def test_causal_is_aligned_bottom_right():
    values = torch.arange(5.0).view(1, 5, 1, 1)
    problem = DenseProblem(torch.ones(1, 2, 1, 1), torch.ones(1, 5, 1, 1), values, causal=True)
    assert reference.attend_dense(problem, torch.arange(2)).flatten().tolist() == [1.5, 2.0]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", ["decode", "prefill", "paged_decode", "paged_prefill"])
def test_random_shapes_in_chunks_of_any_size(name, seed, monkeypatch):
    rng = random.Random(seed)
    budget = [2**21, 20_000, 500][seed % 3]
    for module in (chunks, reference):
        monkeypatch.setattr(module, "budget", lambda device: budget)
    if seed % 2:
        monkeypatch.setattr(reference, "_rows_to_check", lambda batch, kv_tokens: 5)
    kv_heads, batch = rng.randint(1, 3), rng.randint(1, 5)
    kv_lens = [rng.choice([1, rng.randint(2, 70)]) for _ in range(batch)]
    paged = {"kv_lens": kv_lens, "page_size": rng.choice([1, 3, 16, 128])}
    given = {
        "decode": {"batch": batch, "context": max(kv_lens)},
        "prefill": {"batch": batch, "q_len": max(kv_lens), "prefix": rng.choice([0, 11])}
        | {"causal": rng.random() < 0.7, "layout": rng.choice(["bshd", "bhsd"])},
        "paged_decode": paged,
        "paged_prefill": paged | {"q_lens": [rng.randint(1, length) for length in kv_lens]},
    }[name]
    heads = (kv_heads * rng.choice([1, 2, 7]), kv_heads, rng.choice([4, 16, 80]))
    built = case(name, heads=heads, dtype=rng.choice(["bf16", "fp16", "fp32"]), **given)

    before = {key: x.clone() for key, x in vars(built.problem).items() if torch.is_tensor(x)}
    expected = built.reference()
    right = torch.cat([textbook(*request) for request in requests(built.problem)])
    assert expected.values.dtype == torch.float32
    assert worst_row(expected.values, right.view(built.problem.q.shape)[expected.index]) < 1e-5
    assert all(x.equal(getattr(built.problem, key)) for key, x in before.items())


def test_long_prompts_are_sampled_with_each_first_and_last_row():
    def checked(draw):
        built = case("paged_prefill", heads=(1, 1, 8), q_lens=[20000, 1, 30, 900], site=draw)
        return built.reference().index[0].tolist()

    rows = checked({"draw": 0})
    assert len(rows) == len(set(rows)) == 64 + 1 + 30 + 64
    assert {0, 19999, 20000, 20001, 20030, 20031, 20930} <= set(rows)
    assert rows != checked({"draw": 1})


def test_short_prompts_are_checked_whole():
    assert case("prefill", batch=2, q_len=300).reference().index[1].tolist() == list(range(300))
