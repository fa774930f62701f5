"""The attention kernels give the right answers, in Triton's interpreter and on a GPU."""

import random

import pytest
import torch

pytest.importorskip("triton")

from tests.scenarios.kernels import attention_trials as trials
from tests.scenarios.kernels.attention_trials import Heads

GEOMETRIES = [
    Heads(14, 2, 128),
    Heads(71, 1, 64),
    Heads(2, 2, 80, torch.float16),
    Heads(4, 2, 96),
    Heads(2, 1, 256),
    Heads(4, 1, 32, torch.float16),
]


def random_heads(rng):
    kv = rng.choice([1, 2, 3])
    dim = rng.choice([32, 40, 64, 80, 96, 128, 192, 256])
    dtype = rng.choice([torch.float16, torch.bfloat16])
    return Heads(kv * rng.choice([1, 2, 3, 4, 7, 8, 17]), kv, dim, dtype)


def test_the_causal_mask_is_aligned_bottom_right(run):
    assert run(trials.equal_keys) == [1.5, 2.0]


def test_the_new_token_lands_in_the_right_page(run):
    run(trials.paged, Heads(4, 2, 64), 16, [1, 15, 16, 17, 32])


@pytest.mark.parametrize("heads", GEOMETRIES, ids=str)
def test_unusual_geometries(run, heads):
    run(trials.dense, heads, 1, 1, 131, decode=True)
    run(trials.dense, heads, 1, 5, 70)
    run(trials.paged, heads, 1, [130, 3])
    run(trials.paged, heads, 16, [70, 3], [4, 3])


@pytest.mark.parametrize("layout", ["bhsd", "fused", "unaligned"])
def test_strided_views(run, layout):
    run(trials.dense, Heads(4, 2, 64), 2, 1, 70, layout=layout, decode=True)
    run(trials.dense, Heads(4, 2, 64), 2, 70, 70, layout=layout)


def test_k_and_v_with_different_strides(run):
    run(trials.shared_keys)


def test_more_queries_than_keys_without_a_mask(run):
    run(trials.dense, Heads(2, 1, 64), 1, 150, 65, causal=False)


def test_a_long_request_among_short_ones_is_split_and_merged(run):
    run(trials.paged, Heads(4, 1, 64), 3, [2, 1900, 65, 300, 1])


def test_a_mixed_batch(run):
    """A whole prompt, a chunk, a decoding step, a draft of four tokens, and an idle request."""
    run(trials.paged, Heads(7, 1, 64), 5, [40, 150, 129, 66, 9], [40, 30, 1, 4, 0])


def test_offsets_are_64_bit(run):
    run(trials.far_rows)


@pytest.mark.parametrize("seed", range(6))
def test_random_dense_inputs(run, seed):
    rng = random.Random(seed)
    heads, batch, kv_len = random_heads(rng), rng.randint(1, 2), rng.randint(1, 160)
    layout, causal = rng.choice(["bshd", "bhsd", "fused"]), rng.random() < 0.7
    run(trials.dense, heads, batch, 1, kv_len, layout=layout, decode=True)
    run(trials.dense, heads, batch, rng.randint(1, min(kv_len, 24)), kv_len, causal, layout)


@pytest.mark.parametrize("seed", range(6))
def test_random_paged_inputs(run, seed):
    rng = random.Random(100 + seed)
    heads, page_size = random_heads(rng), rng.choice([1, 2, 7, 16, 48, 256])
    kv_lens = [rng.randint(1, rng.choice([20, 200])) for _ in range(rng.randint(1, 4))]
    run(trials.paged, heads, page_size, kv_lens)
    run(trials.paged, heads, page_size, kv_lens, [rng.randint(1, min(n, 16)) for n in kv_lens])


@pytest.mark.gpu
@pytest.mark.parametrize("heads", [Heads(28, 4, 128), Heads(32, 8, 64, torch.float16)], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_many_tasks_for_each_program(heads, seed):
    """Only inputs this large make a program go from task to task, and around its ring."""
    rng = random.Random(seed)
    kv_lens = [rng.randint(1, rng.choice([100, 600, 3000])) for _ in range(rng.choice([9, 70]))]
    page_size = [1, 16][seed % 2]
    trials.paged("cuda", heads, page_size, kv_lens)
    trials.paged("cuda", heads, page_size, kv_lens, [rng.randint(1, min(n, 700)) for n in kv_lens])
    trials.dense("cuda", heads, rng.randint(1, 50), 1, rng.randint(500, 5000), decode=True)
    trials.dense("cuda", heads, 3, rng.randint(500, 1000), rng.randint(1000, 1500), seed < 3)


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [64, 128, 256])
def test_tiles_from_a_queue(dim):
    """The first has tasks of one block among longer ones, and the second long tasks alone."""
    assert trials.dense("cuda", Heads(32, 32, dim), 24, 600, 600)
    assert trials.paged("cuda", Heads(32, 16, dim), 16, [900] * 96, [120] * 96)


@pytest.mark.gpu
def test_many_flat_requests_of_mixed_lengths():
    rng = random.Random(0)
    kv_lens = [round(37 * 60 ** rng.random()) for _ in range(219)]
    assert not trials.paged("cuda", Heads(32, 4, 128), 16, kv_lens, [37] * 219)


@pytest.mark.gpu
def test_a_request_with_a_part_on_every_processor():
    trials.dense("cuda", Heads(8, 1, 128), 1, 1, 40_000, decode=True)
