"""The flex backend. Its compiled kernels need a GPU; on a CPU, its traced graph runs eagerly."""

from functools import partial

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

from sweeper import Unsupported
from sweeper.scenarios.attention.variant import Variant
from sweeper.scenarios.backends import flex
from tests.scenarios.attention.support import case


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        traced = partial(torch.compile, flex._attend, dynamic=False, fullgraph=True)
        monkeypatch.setattr(flex, "_compiled", lambda mode: traced(backend="eager"))
    return request.param


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("decode", {"batch": 2, "context": 300}),
        ("decode", {"batch": 2, "context": 300, "window": 70, "sinks": True, "heads": (8, 2, 64)}),
        ("decode", {"context": 300, "chunk": 128, "softcap": 5.0, "heads": (4, 4, 192, 128)}),
        ("prefill", {"q_len": 300, "window": 150, "softcap": 20.0, "scale": 0.2, "sinks": True}),
        ("prefill", {"q_len": 40, "prefix": 400, "window": 290, "heads": (8, 2, 64)}),
        ("prefill", {"q_len": 200, "prefix": 77, "chunk": 100, "heads": (2, 2, 192, 128)}),
        ("prefill", {"q_len": 150, "kv_len": 20, "causal": False}),
    ],
    ids=str,
)
def test_variants(device, name, given):
    case(name, device, **given).verify(flex.dense)


def test_narrow_values_are_declined():
    with pytest.raises(Unsupported, match="v_head_dim 16 or more, not 8"):
        flex.dense(case("decode", heads=(2, 2, 64, 8), context=8).problem)


@pytest.mark.parametrize(
    ("window", "chunk"),
    [(None, None), (1, None), (128, None), (400, None), (None, 256), (300, 333)],
)
@pytest.mark.parametrize(
    ("queries", "keys"), [(2, 5), (128, 128), (768, 768), (300, 300), (130, 700), (256, 383)]
)
def test_the_mask_is_the_one_torch_would_build(queries, keys, window, chunk):
    def blocks(counts, indices):
        return [set(row[:n].tolist()) for n, row in zip(counts[0, 0], indices[0, 0], strict=True)]

    def sees(batch, head, query, key):
        p, w, c = query + keys - queries, window or keys, chunk or keys
        return (key <= p) & (key > p - w) & (key // c == p // c)

    ours = flex.causal_mask(queries, keys, torch.device("cpu"), Variant(window=window, chunk=chunk))
    theirs = create_block_mask(sees, None, None, queries, keys, device="cpu")
    assert ours.to_dense().equal(theirs.to_dense())
    pairs = 0, 0, torch.arange(queries)[:, None], torch.arange(keys)
    seen = sees(*pairs)
    assert ours.mask_mod(*pairs).equal(seen)
    masked = blocks(ours.kv_num_blocks, ours.kv_indices)
    unmasked = blocks(ours.full_kv_num_blocks, ours.full_kv_indices)
    for row, least in enumerate(blocks(theirs.full_kv_num_blocks, theirs.full_kv_indices)):
        assert least <= unmasked[row] and not masked[row] & unmasked[row]
        for column in unmasked[row]:
            assert seen[128 * row :][:128, 128 * column :][:, :128].all()
