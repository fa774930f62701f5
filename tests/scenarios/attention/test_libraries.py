"""The adapters of GPU libraries, against fakes."""

import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

from sweeper import Unavailable, Unsupported
from sweeper.scenarios.attention.problems import DenseProblem
from sweeper.scenarios.backends import astrai, flash, flashinfer_attention, sol_attn
from tests.scenarios.attention import fakes
from tests.scenarios.attention.support import case

ADAPTERS = {
    "flashinfer": (flashinfer_attention, {}),
    "astrai_a": (astrai, {}),
    "astrai_b": (astrai, {}),
    **{f"flash{version}": (flash, {"version": version}) for version in (2, 3, 4)},
}
MIXED = {"q_lens": [1, 70, 5], "kv_lens": [300, 70, 17]}
VIDEO = {"heads": (3, 3, 128), "q_len": 100, "causal": False}


@pytest.fixture
def install(monkeypatch):
    def put(modules):
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)

    yield put
    flashinfer_attention._workspace.cache_clear()


@pytest.fixture(params=ADAPTERS)
def adapter(request, install, tmp_path, monkeypatch):
    """For a scenario's name, the `prepare` of one library."""
    install(fakes.LIBRARIES[request.param]())
    (tmp_path / "flash_attn_4-4.0.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    module, options = ADAPTERS[request.param]
    return lambda name: partial(getattr(module, name if "paged" in name else "dense"), **options)


def test_dense(adapter):
    for name, given in [
        ("decode", {"batch": 3, "context": 40}),
        ("decode", {"context": 33, "heads": (28, 4, 128)}),
        ("prefill", {"batch": 2, "q_len": 20, "prefix": 9, "layout": "bhsd"}),
        ("prefill", {"batch": 2, "q_len": 1, "prefix": 9, "layout": "bhsd"}),
        ("prefill", {"batch": 2, "q_len": 20, "causal": False, "layout": "fused_qkv"}),
    ]:
        case(name, **given).verify(adapter(name))


def test_paged(adapter):
    for page_size in (1, 16, 256):
        for name, given in [
            ("paged_decode", {"kv_lens": [1, 15, 16, 17, 32, 257], "heads": (7, 1, 64)}),
            ("paged_prefill", MIXED),
        ]:
            built, prepare = case(name, page_size=page_size, **given), adapter(name)
            if prepare.keywords.get("version") == 2 and page_size != 256:
                with pytest.raises(Unsupported, match="page_size of 256"):
                    prepare(built.problem)
            else:
                built.verify(prepare)


def test_what_a_library_cannot_do_is_declined(adapter):
    for name in ("decode", "paged_decode"):
        with pytest.raises(Unsupported, match="not fp32"):
            adapter(name)(case(name, context=4, dtype="fp32").problem)
        with pytest.raises(Unsupported, match=r"head_dim .* not 100"):
            adapter(name)(case(name, context=4, heads=(2, 1, 100)).problem)


def test_flashinfer_as_a_bound(install):
    install(fakes.flashinfer())
    call = case("paged_decode", batch=3, context=9).verify(flashinfer_attention.preappended, True)
    assert call.detail == "fa2, tensor cores"


@pytest.mark.parametrize(
    ("q_len", "asked", "chosen"), [(64, "auto", "fa3"), (4, "auto", "fa2"), (4, "fa3", "fa3")]
)
def test_flashinfer_says_which_kernel_runs(install, q_len, asked, chosen):
    install(fakes.flashinfer())
    problem = case("paged_prefill", q_len=q_len).problem
    assert flashinfer_attention.paged_prefill(problem, backend=asked).detail == chosen


@pytest.mark.parametrize(
    ("generation", "built", "message"),
    [("A", False, "CSRC_KERNELS"), ("B", False, "CSRC_KERNELS"), ("C", True, "no longer has")],
)
def test_astrai_without_its_ops_is_unavailable(install, generation, built, message):
    install(fakes.astrai(generation, built))
    with pytest.raises(Unavailable, match=message):
        astrai.dense(case("decode", context=4).problem)


def test_astrai_gets_v_with_the_strides_of_k(install):
    install(fakes.astrai("A"))
    built = case("prefill", q_len=9)
    v = built.problem.v.transpose(1, 2).contiguous().transpose(1, 2)
    built.problem = replace(built.problem, v=v)
    built.verify(astrai.dense)


def test_astrai_declines_a_view_beyond_32_bit_offsets(install):
    install(fakes.astrai("A"))
    qkv = torch.empty(1, 100_000, 3, 56, 128, dtype=torch.bfloat16, device="meta")
    with pytest.raises(Unsupported, match="32-bit"):
        astrai.dense(DenseProblem(*qkv.unbind(2), causal=False))


def test_the_cute_module_of_flash2_is_not_taken_for_flash4(install, monkeypatch):
    install(fakes.flash(4))
    monkeypatch.setattr(flash.metadata, "distributions", lambda name: [])
    with pytest.raises(Unavailable, match="flash-attn-4"):
        flash.dense(case("decode", context=4).problem, version=4)


def test_sol_attn_is_exact_only_when_asked(install):
    install(fakes.sol_attn())
    built = case("prefill", layout="fused_qkv", **VIDEO)
    assert built.verify(sol_attn.dense, exact=True).detail == "triton"
    assert built.error(sol_attn.dense(built.problem)()) > 0.1


@pytest.mark.parametrize(
    "change",
    [{"causal": True}, {"prefix": 1}, {"heads": (4, 2, 128)}, {"heads": (2, 2, 64)}],
)
def test_sol_attn_declines_all_but_plain_self_attention(install, change):
    install(fakes.sol_attn())
    with pytest.raises(Unsupported):
        sol_attn.dense(case("prefill", **VIDEO | change).problem)
