"""The adapters of GPU libraries, against fakes."""

import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from sweeper import Unavailable, Unsupported
from sweeper.scenarios.attention.problems import DenseProblem
from sweeper.scenarios.backends import (
    astrai,
    cudnn_paged,
    flash,
    flashinfer_attention,
    flashinfer_batch,
    flashinfer_trtllm,
    sage,
    sdpa,
    sol_attn,
    vllm_triton,
)
from sweeper.scenarios.backends.architectures import require_architecture
from tests.planning import plan
from tests.scenarios.attention import fakes
from tests.scenarios.attention.support import case

ADAPTERS = {
    "flashinfer": (fakes.flashinfer, flashinfer_attention, {}),
    "astrai_a": (partial(fakes.astrai, "A"), astrai, {}),
    "astrai_b": (partial(fakes.astrai, "B"), astrai, {}),
    **{f"flash{n}": (partial(fakes.flash, n), flash, {"version": n}) for n in (2, 3, 4)},
}
PAGED_ONLY = {
    "xqa": (fakes.flashinfer, flashinfer_trtllm, {"kernel": "xqa"}),
    "trtllm_gen": (fakes.flashinfer, flashinfer_trtllm, {"kernel": "trtllm-gen"}),
    "flashinfer_batch": (fakes.flashinfer, flashinfer_batch, {}),
    "cudnn_paged": (fakes.cudnn, cudnn_paged, {}),
    "vllm_triton": (fakes.vllm, vllm_triton, {}),
}
EDGES = {"kv_lens": [1, 15, 16, 17, 32, 257], "heads": (14, 2, 64), "page_size": 16}
MIXED = {"q_lens": [1, 70, 5], "kv_lens": [300, 70, 17]}
VIDEO = {"heads": (3, 3, 128), "q_len": 100, "causal": False}


@pytest.fixture(params=ADAPTERS)
def adapter(request, install):
    """For a scenario's name, the `prepare` of one library."""
    fake, module, options = ADAPTERS[request.param]
    install(fake())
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


@pytest.mark.parametrize("peer", PAGED_ONLY)
def test_a_paged_peer_appends_in_the_call_and_its_bound_beforehand(install, peer):
    fake, module, options = PAGED_ONLY[peer]
    install(fake())
    case("paged_decode", **EDGES).verify(module.paged_decode, **options)
    built = case("paged_decode", **EDGES)
    run = built.verify(module.preappended, bound=True, **options)
    built.problem.k_cache.zero_()
    run()
    assert not built.problem.k_cache.any()
    with pytest.raises(Unsupported, match="not fp32"):
        module.paged_decode(case("paged_decode", dtype="fp32", **EDGES).problem, **options)


@pytest.mark.parametrize("peer", ["flashinfer_batch", "vllm_triton"])
def test_a_paged_peer_takes_a_mixed_batch(install, peer):
    fake, module, _ = PAGED_ONLY[peer]
    install(fake())
    for page_size in (1, 16):
        case("paged_prefill", page_size=page_size, **MIXED).verify(module.paged_prefill)


@pytest.mark.parametrize(
    ("peer", "change", "reason"),
    [
        ("xqa", {"page_size": 1}, "page_size 16, 32, 64, 128, not 1"),
        ("xqa", {"heads": (71, 1, 64)}, "groups of up to 32 heads, not 71"),
        ("xqa", {"heads": (2, 1, 72)}, "head_dim"),
        ("trtllm_gen", {"page_size": 256}, "page_size"),
        ("trtllm_gen", {"heads": (2, 1, 96)}, "head_dim"),
        ("flashinfer_batch", {"heads": (2, 1, 96)}, "head_dim"),
        ("cudnn_paged", {"page_size": 24}, "power of 2"),
        ("vllm_triton", {"heads": (2, 1, 16)}, "head_dim"),
    ],
)
def test_a_paged_peer_declines_with_the_reason(install, peer, change, reason):
    fake, module, options = PAGED_ONLY[peer]
    install(fake())
    with pytest.raises(Unsupported, match=reason):
        module.paged_decode(case("paged_decode", **EDGES | change).problem, **options)


def test_xqa_takes_a_head_dim_that_the_append_of_flashinfer_does_not(install):
    install(fakes.flashinfer())
    built = case("paged_decode", **EDGES | {"heads": (2, 2, 96)})
    built.verify(flashinfer_trtllm.paged_decode, kernel="xqa")


def test_trtllm_gen_leaves_the_semaphores_of_xqa_alone(install):
    install(fakes.flashinfer())
    for kernel in ("trtllm-gen", "xqa"):
        case("paged_decode", **EDGES).verify(flashinfer_trtllm.paged_decode, kernel=kernel)


def test_a_gpu_of_another_architecture_is_declined(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    q = SimpleNamespace(is_cuda=True, device="cuda")
    require_architecture(q, 9, 12)
    with pytest.raises(Unsupported, match=r"needs compute capability 10\.x, not 9\.0"):
        require_architecture(q, 10)


def test_cudnn_declines_in_its_own_words(install):
    install(fakes.cudnn(refusal="no engine for this graph"))
    with pytest.raises(Unsupported, match="no engine for this graph"):
        cudnn_paged.paged_decode(case("paged_decode", **EDGES).problem)


@pytest.mark.parametrize(("batch", "splits"), [(16, True), (17, False)])
def test_vllm_splits_the_keys_of_a_small_batch(install, batch, splits):
    install(fakes.vllm())
    built = case("paged_decode", batch=batch, context=9, heads=(8, 8, 96))
    built.verify(vllm_triton.paged_decode)
    attend = sys.modules["vllm.v1.attention.ops.triton_unified_attention"].unified_attention
    assert bool(attend.splits) == splits


@pytest.mark.parametrize(
    ("fake", "prepare", "name"),
    [
        (fakes.flashinfer, flashinfer_attention.dense, "decode"),
        (fakes.flashinfer, flashinfer_attention.dense, "prefill"),
        (fakes.flashinfer, flashinfer_attention.paged_decode, "paged_decode"),
        (fakes.flashinfer, flashinfer_attention.paged_prefill, "paged_prefill"),
        (fakes.flashinfer, flashinfer_batch.paged_decode, "paged_decode"),
        (fakes.flashinfer, flashinfer_batch.paged_prefill, "paged_prefill"),
        (partial(fakes.flash, 3), partial(flash.paged_decode, version=3), "paged_decode"),
        (partial(fakes.flash, 3), partial(flash.paged_prefill, version=3), "paged_prefill"),
        (partial(fakes.astrai, "A"), astrai.paged_prefill, "paged_prefill"),
    ],
)
def test_a_call_is_still_right_after_its_planning_is_repeated(install, fake, prepare, name):
    def replanned(problem):
        run = prepare(problem)
        run()
        run.plan()
        return run

    install(fake())
    case(name, batch=3, **{"context" if "decode" in name else "q_len": 70}).verify(replanned)


def test_flash3_as_a_bound(install):
    install(fakes.flash(3))
    case("paged_decode", **EDGES).verify(flash.preappended, bound=True, version=3)


@pytest.mark.parametrize(
    ("prepare", "name"),
    [
        (flash.dense, "decode"),
        (flash.dense, "prefill"),
        (flash.paged_decode, "paged_decode"),
        (flash.paged_prefill, "paged_prefill"),
    ],
)
def test_flash3_and_its_schedule_get_the_num_splits_asked_for(install, prepare, name):
    install(fakes.flash(3, num_splits=8))
    built = case(name, batch=3, **{"context" if "decode" in name else "q_len": 70})
    built.verify(prepare, version=3, num_splits=8)


@pytest.mark.parametrize("num_splits", [-1, 257, 2.5, "many", True])
def test_flash_names_a_bad_num_splits(install, num_splits):
    install(fakes.flash(3))
    with pytest.raises(ValueError, match="num_splits must be from 0 to 256"):
        flash.dense(case("prefill", q_len=9).problem, version=3, num_splits=num_splits)


@pytest.mark.parametrize("version", [2, 4])
def test_the_other_versions_of_flash_decline_num_splits(install, version):
    install(fakes.flash(version))
    with pytest.raises(Unsupported, match="only FlashAttention 3 takes num_splits"):
        flash.dense(case("prefill", q_len=9).problem, version=version, num_splits=8)


def test_a_build_of_flash3_without_pages_declines(install):
    install(fakes.flash(3, pages=False))
    with pytest.raises(Unsupported, match="build does not support paged KV"):
        flash.paged_decode(case("paged_decode", **EDGES).problem, version=3)()


def test_a_build_of_flash3_without_wide_heads_declines(install):
    install(fakes.flash(3, widest=128))
    with pytest.raises(Unsupported, match="head dimension at most 128"):
        flash.dense(case("prefill", q_len=9, heads=(2, 1, 256)).problem, version=3)()


def test_cuda_cores_take_groups_of_16_if_the_installed_flashinfer_does(install):
    built = case("paged_decode", context=9, heads=(16, 1, 64))
    install(fakes.flashinfer())
    built.verify(flashinfer_attention.paged_decode, tensor_cores=False)
    install(fakes.flashinfer(cuda_core_groups=(1, 2, 3, 4, 6, 8)))
    with pytest.raises(Unsupported, match="no CUDA-core kernel for groups of 16"):
        flashinfer_attention.paged_decode(built.problem, tensor_cores=False)


def test_flashinfer_runs_no_kernel_under_the_name_of_another(install):
    install(fakes.flashinfer())
    with pytest.raises(Unsupported, match="only decodes"):
        flashinfer_attention.dense(case("prefill", q_len=9).problem, tensor_cores=False)
    with pytest.raises(Unsupported, match="fa3 has no CUDA-core kernel"):
        flashinfer_attention.dense(case("decode", context=9).problem, "fa3", tensor_cores=False)


def test_only_the_backends_that_are_spared_the_append_are_bounds():
    (job,) = plan("scenario=paged_decode backends=all").jobs
    spared = {one.name for one in job.backends if one.target.endswith(("appended", "gathered"))}
    assert {one.name for one in job.backends if one.kind == "bound"} == spared
    assert {"xqa", "trtllm_gen", "cudnn_paged"} <= {one.name for one in job.backends} - spared


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["", "_decode", "_prefill", "_heads", "_serving", "_untuned", "_trace"]
)
def test_each_experiment_of_peers_plans_ours_against_flash3(name, tmp_path):
    (tmp_path / "trace.csv").write_text("keys\n" + "100\n" * 64)
    trace = f"trace={tmp_path}/trace.csv trace_column=keys" if name == "_trace" else ""
    jobs = plan(f"+experiment=peers{name} {trace}").jobs
    assert jobs and all({"triton", "flash3"} <= {one.name for one in job.backends} for job in jobs)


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


WITH_LSE = {name: one for name, one in ADAPTERS.items() if name.startswith("flash")}
WITH_LSE |= {"sage": (fakes.sage, sage, {}), "sdpa": (dict, sdpa, {})}


@pytest.mark.parametrize("name", WITH_LSE)
def test_the_log_sum_exp_is_natural_and_has_heads_first(install, name):
    fake, module, options = WITH_LSE[name]
    install(fake())
    for given in {"q_len": 20}, {"q_len": 1, "causal": False, "kv_len": 9}:
        built = case("prefill", batch=2, **given)
        p = replace(built.problem, return_lse=True)
        out, lse = module.dense(p, **options)()
        assert built.error(out) < 0.01
        torch.testing.assert_close(
            lse, fakes.common.lse(p.q, p.k, p.causal, p.scale), atol=1e-3, rtol=0
        )


def test_sage_declines_what_it_would_get_wrong(install):
    install(fakes.sage())
    case("decode", context=40, scale=0.3).verify(sage.dense)
    run = case("prefill", q_len=20).verify(sage.dense)
    with pytest.raises(Unsupported, match="mode=eager"):
        run.capture()
    for given, said in ({"prefix": 3}, "no prefix"), ({"heads": (2, 2, 256)}, "up to 128"):
        with pytest.raises(Unsupported, match=said):
            sage.dense(case("prefill", q_len=20, **given).problem)
    (entry,) = plan("scenario=prefill backends=[sage]").jobs[0].backends
    assert entry.kind == "approximate" and not {"window", "softcap", "sinks"} & {*entry.accepts}
