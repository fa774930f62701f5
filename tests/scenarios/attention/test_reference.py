"""The chunked reference against the textbook formula."""

import random

import pytest
import torch

from sweeper.scenarios.attention import chunks, reference
from sweeper.scenarios.attention.problems import DenseProblem
from sweeper.worker.inputs import changed, checksums
from tests.scenarios.attention.support import (
    SCENARIOS,
    case,
    random_case,
    textbook_output,
    worst_row,
)


def test_causal_is_aligned_bottom_right():
    values = torch.arange(5.0).view(1, 5, 1, 1)
    problem = DenseProblem(torch.ones(1, 2, 1, 1), torch.ones(1, 5, 1, 1), values, causal=True)
    assert reference.attend_dense(problem, torch.arange(2)).flatten().tolist() == [1.5, 2.0]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("name", SCENARIOS)
def test_random_shapes_in_chunks_of_any_size(name, seed, monkeypatch):
    budget = [2**21, 20_000, 500][seed % 3]
    for module in (chunks, reference):
        monkeypatch.setattr(module, "budget", lambda device: budget)
    if seed % 2:
        monkeypatch.setattr(reference, "_rows_to_check", lambda batch, kv_tokens: 5)
    built = case(name, **random_case(name, random.Random(f"{name} {seed}")))

    before = checksums(built.problem, but=())
    expected, right = built.reference(), textbook_output(built.problem)
    assert expected.values.dtype == torch.float32
    assert worst_row(expected.values, right[expected.index]) < 1e-5
    assert not changed(built.problem, before)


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
