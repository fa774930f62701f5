"""The backends made of stock PyTorch."""

import random

import pytest
import torch

from sweeper import Unsupported
from sweeper.scenarios.attention import chunks
from sweeper.scenarios.attention.problems import DenseProblem
from sweeper.scenarios.backends import sdpa, sdpa_paged
from tests.scenarios.attention import fakes
from tests.scenarios.attention.support import SCENARIOS, case, random_case

GEOMETRIES = [(28, 4, 128), (71, 1, 64), (4, 4, 80), (4, 2, 96), (2, 1, 256)]
PAGES = {"kv_lens": [1, 15, 16, 17, 32], "page_size": 16}


def test_causal_is_aligned_bottom_right():
    values = torch.arange(5.0).view(1, 5, 1, 1)
    problem = DenseProblem(torch.ones(1, 2, 1, 1), torch.ones(1, 5, 1, 1), values, causal=True)
    assert sdpa.dense(problem)().flatten().tolist() == pytest.approx([1.5, 2.0])


@pytest.mark.parametrize("heads", GEOMETRIES)
@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("decode", {"batch": 2, "context": 33}),
        ("prefill", {"batch": 2, "q_len": 9, "layout": "fused_qkv", "dtype": "fp16"}),
        ("prefill", {"batch": 2, "q_len": 1, "layout": "fused_qkv"}),
        ("prefill", {"batch": 2, "q_len": 9, "prefix": 20, "layout": "bhsd", "dtype": "fp32"}),
        ("prefill", {"q_len": 9, "prefix": 20, "causal": False}),
    ],
)
def test_dense(name, given, heads):
    built = case(name, heads=heads, **given)
    built.verify(sdpa.dense)
    built.verify(sdpa.expanded, bound=True)
    for kernel in ("flash", "math"):
        assert built.verify(sdpa.pinned, kernel=kernel).detail.startswith(kernel)


def test_a_pinned_kernel_never_falls_back():
    with pytest.raises(Unsupported, match="No viable backend"):
        sdpa.pinned(case("decode", context=8).problem, kernel="cudnn")


def test_a_pinned_kernel_declines_with_the_reason_of_torch():
    q = torch.ones(1, 4, 2, 16)[..., ::2]
    with pytest.raises(Unsupported, match="to have stride 1"):
        sdpa.pinned(DenseProblem(q, q, q, causal=False), kernel="flash")


@pytest.mark.parametrize("heads", GEOMETRIES)
@pytest.mark.parametrize(
    ("name", "given", "options"),
    [
        ("paged_decode", PAGES, {}),
        ("paged_decode", PAGES | {"dtype": "fp16"}, {"batching": "padded"}),
        ("paged_decode", {"batch": 3, "context": 21}, {"batching": "padded", "fold": False}),
        ("paged_prefill", PAGES | {"q_lens": [1, 15, 1, 4, 20]}, {}),
        ("paged_prefill", {"q_lens": [5, 5], "prefix": 9}, {"batching": "padded"}),
    ],
)
def test_paged(name, given, options, heads):
    case(name, heads=heads, **given).verify(sdpa_paged.whole, **options)
    case(name, heads=heads, **given).verify(sdpa_paged.pregathered, bound=True, **options)


def test_ragged_queries_are_never_padded():
    with pytest.raises(Unsupported, match="equal lengths"):
        sdpa_paged.whole(case("paged_prefill", q_lens=[2, 4]).problem, batching="padded")


def test_packed_batches():
    def varlen(q, k, v, rows, keys, max_q, max_k, dropout, causal, debug, **_):
        fakes.int32(rows, keys)
        assert (max_q, max_k, dropout) == (rows.diff().max(), keys.diff().max(), 0)
        out = fakes.ragged(q, rows, fakes.split(k, keys), fakes.split(v, keys), causal)
        return out, *(torch.empty(0) for _ in range(4))

    with torch.library._scoped_library("aten", "IMPL") as library:  # torch has it for GPUs only
        library.impl("_flash_attention_forward", varlen, "CPU")
        built = case("paged_prefill", q_lens=[1, 15, 1, 4, 20], **PAGES)
        built.verify(sdpa_paged.whole, batching="packed")


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("name", SCENARIOS)
def test_any_variant(name, seed, monkeypatch):
    monkeypatch.setattr(chunks, "budget", lambda device: [2**21, 5000][seed % 2])
    given = random_case(name, random.Random(f"{name} {seed}"))
    if "kv_lens" not in given:
        case(name, **given).verify(sdpa.dense)
        return
    case(name, **given).verify(sdpa_paged.whole)
    case(name, **given).verify(sdpa_paged.pregathered, bound=True)
    if name != "paged_prefill":
        case(name, **given).verify(sdpa_paged.whole, batching="padded")


def test_a_pinned_kernel_declines_what_sdpa_cannot_do():
    with pytest.raises(Unsupported, match="no argument for a soft cap"):
        sdpa.pinned(case("decode", context=8, softcap=30).problem, kernel="flash")
