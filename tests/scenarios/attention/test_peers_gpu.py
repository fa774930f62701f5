"""The adapters of GPU libraries, against the libraries themselves. Each skips without its own."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from sweeper import Unavailable, Unsupported
from sweeper.scenarios.backends import (
    cudnn_paged,
    flash,
    flashinfer_attention,
    flashinfer_batch,
    flashinfer_trtllm,
    flex,
    sdpa,
    triton_attention,
    vllm_triton,
)
from tests.scenarios.attention.fakes.common import lse
from tests.scenarios.attention.support import case

pytestmark = pytest.mark.gpu

# The module that must import, the adapter, and its options.
PEERS = {
    "triton": ("triton", triton_attention, {}),
    "flex": ("triton", flex, {}),
    **{f"flash{n}": (module, flash, {"version": n}) for n, module in flash.MODULES.items()},
    "flashinfer_fa2": ("flashinfer", flashinfer_attention, {"backend": "fa2"}),
    "flashinfer_fa3": ("flashinfer", flashinfer_attention, {"backend": "fa3"}),
    "flashinfer_batch": ("flashinfer", flashinfer_batch, {}),
    "xqa": ("flashinfer", flashinfer_trtllm, {"kernel": "xqa"}),
    "trtllm_gen": ("flashinfer", flashinfer_trtllm, {"kernel": "trtllm-gen"}),
    "cudnn_paged": ("cudnn", cudnn_paged, {}),
    "vllm_triton": ("vllm.v1.attention.ops.triton_unified_attention", vllm_triton, {}),
}
LLAMA = (64, 8, 128)
DECODES = {
    "page_edges": {"kv_lens": [1, 15, 16, 17, 32, 300]},
    "one_key": {"kv_lens": [1]},
    "one_long_request": {"kv_lens": [2**17, 1], "heads": (8, 1, 128)},
    "split_keys": {"kv_lens": [20_000], "heads": (28, 4, 128)},
    "many_requests": {"batch": 200, "context": 900, "heads": (8, 1, 128)},
    "narrow_heads": {"batch": 3, "context": 1500, "heads": (64, 8, 64)},
    "wide_heads": {"batch": 3, "context": 1500, "heads": (16, 8, 256)},
    "many_kv_heads": {"batch": 3, "context": 1500, "heads": (32, 32, 128)},
    "fp16": {"batch": 3, "context": 1500, "heads": (32, 8, 128), "dtype": "fp16"},
}
PREFILLS = {
    "mixed": {"q_lens": [1, 70, 5], "kv_lens": [3000, 70, 17]},
    "speculative": {"q_lens": [4, 4], "kv_lens": [5000, 900], "heads": (8, 1, 128)},
    "chunk_in_large_pages": {"q_lens": [200], "kv_lens": [9000], "page_size": 256},
    "prompts_in_large_pages": {"q_lens": [700, 300, 2000], "page_size": 256},
}
DENSE = {
    "decode": ("decode", {"batch": 2, "context": 5000}),
    "chunk": ("prefill", {"q_len": 256, "prefix": 8000, "heads": (8, 1, 128)}),
}
SWEPT = [
    *("sdpa", "sdpa_cudnn", "sdpa_flash", "sdpa_efficient", "flex", "triton", "astrai"),
    *("flash2", "flash3", "flash4", "flashinfer_fa2", "flashinfer_fa3", "flashinfer_cuda_cores"),
    *("flashinfer_batch", "xqa", "trtllm_gen", "cudnn_paged", "vllm_triton"),
]


@pytest.mark.parametrize("backend", SWEPT)
def test_a_sweep_rejects_no_peer_from_1_key_to_128k(cli, backend):
    rows = cli.sweep(
        *("scenario=decode,paged_decode,prefill,paged_prefill", f"backends=[{backend}]"),
        *("model=llama3_70b", "tp=4", "batch=2", "page_size=16"),
        *("context=[1,17,4k,128k]", "q_len=[1,2k]", "prefix=[0,126k]"),
        device="cuda",
    ).rows
    tried = rows[~rows.status.isin(["unavailable", "unsupported"])]
    if tried.empty:
        pytest.skip("; ".join(rows.reason.unique()))
    assert set(tried.status) == {"ok"}, list(tried.reason.dropna())
    assert tried.context.max() == 2**17


def serving(function):
    return [name for name, (_, adapter, _) in PEERS.items() if hasattr(adapter, function)]


def verify(peer, function, scenario, given, **more_options):
    """Right in a CUDA graph, also after its planning has been repeated and memory reused."""
    module, adapter, options = PEERS[peer]
    pytest.importorskip(module)
    prepare = partial(getattr(adapter, function), **options, **more_options)

    def prepare_graph(problem):
        run, graph = prepare(problem), torch.cuda.CUDAGraph()
        run()
        with torch.cuda.graph(graph):
            out = run()

        def replay():
            if run.plan:
                run.plan()
            # These take the place of any small buffer that planning has freed.
            clutter = [torch.full((2**n,), -1, device="cuda") for n in range(16) for _ in range(8)]
            graph.replay()
            del clutter
            return out

        return replay

    built = case(scenario, "cuda", **{"heads": LLAMA} | given)
    try:
        built.verify(prepare_graph, bound=function == "preappended")
    except (Unavailable, Unsupported) as declined:
        pytest.skip(str(declined))


@pytest.mark.parametrize("shape", DECODES)
@pytest.mark.parametrize("peer", serving("paged_decode"))
def test_paged_decode(peer, shape):
    verify(peer, "paged_decode", "paged_decode", {"page_size": 16} | DECODES[shape])


@pytest.mark.parametrize("peer", serving("preappended"))
def test_paged_decode_as_a_bound(peer):
    verify(peer, "preappended", "paged_decode", {"page_size": 16} | DECODES["page_edges"])


@pytest.mark.parametrize("shape", PREFILLS)
@pytest.mark.parametrize("peer", serving("paged_prefill"))
def test_paged_prefill(peer, shape):
    verify(peer, "paged_prefill", "paged_prefill", {"page_size": 16} | PREFILLS[shape])


@pytest.mark.parametrize("shape", DENSE)
@pytest.mark.parametrize("peer", serving("dense"))
def test_dense(peer, shape):
    verify(peer, "dense", *DENSE[shape])


@pytest.mark.parametrize("peer", ["flashinfer_batch", "cudnn_paged", "vllm_triton"])
def test_a_pool_of_token_slots(peer):
    verify(peer, "paged_decode", "paged_decode", {"page_size": 1} | DECODES["page_edges"])


@pytest.mark.parametrize("peer", ["flash3", "flash4", "xqa", "cudnn_paged", "vllm_triton"])
def test_decode_in_large_pages(peer):
    verify(peer, "paged_decode", "paged_decode", {"page_size": 128, "kv_lens": [1, 128, 129, 5000]})


def test_flash3_with_a_fixed_number_of_splits():
    verify("flash3", "dense", *DENSE["chunk"], num_splits=8)
    for name, given in (
        ("paged_prefill", PREFILLS["mixed"]),
        ("paged_decode", DECODES["split_keys"]),
    ):
        verify("flash3", name, name, {"page_size": 16} | given, num_splits=8)


@pytest.mark.parametrize("group", [4, 16])
def test_the_cuda_core_kernel_of_flashinfer(group):
    given = {"batch": 3, "context": 1500, "heads": (2 * group, 2, 128)}
    verify("flashinfer_fa2", "paged_decode", "paged_decode", given, tensor_cores=False)


@pytest.mark.parametrize("heads", [(4, 4, 96), (flashinfer_trtllm.XQA_MAX_GROUP, 1, 128)], ids=str)
def test_xqa_beyond_the_usual_heads(heads):
    given = {"batch": 3, "context": 1500, "page_size": 16, "heads": heads}
    verify("xqa", "paged_decode", "paged_decode", given)


WITH_LSE = {
    name: (module, partial(adapter.dense, **options))
    for name, (module, adapter, options) in PEERS.items()
    if hasattr(adapter, "dense")
}
WITH_LSE |= {name: ("torch", partial(sdpa.pinned, kernel=name)) for name in sdpa.KERNELS}


@pytest.mark.parametrize("name", WITH_LSE)
def test_the_log_sum_exp(name):
    module, prepare = WITH_LSE[name]
    pytest.importorskip(module)
    built = case("prefill", "cuda", heads=(4, 4, 128), batch=2, q_len=301)
    p = replace(built.problem, return_lse=True)
    out, got = prepare(p)()
    assert built.error(out) < 0.01
    torch.testing.assert_close(got, lse(p.q, p.k, p.causal, p.scale), atol=0.01, rtol=0)
