"""Each entry against its fake library: right on all that it accepts, or declining with a reason."""

import sys
from functools import cache, partial
from itertools import combinations

import pytest
import torch

from sweeper import Unsupported, targets
from sweeper.scenarios.backends import flash_variants, flashinfer_trtllm
from tests.planning import plan
from tests.scenarios.attention import fakes
from tests.scenarios.attention.support import case

FAKES = {
    "astrai": partial(fakes.astrai, "B"),
    "cudnn_paged": fakes.cudnn,
    "flashmla": fakes.flash_mla,
    "sol_attn": fakes.sol_attn,
    "vllm_triton": fakes.vllm,
    **{f"flash{version}": partial(fakes.flash, version) for version in (2, 3, 4)},
    **dict.fromkeys(["flashinfer", "flashinfer_fa2", "flashinfer_fa3"], fakes.flashinfer),
    **dict.fromkeys(["flashinfer_cuda_cores", "flashinfer_batch"], fakes.flashinfer),
    **dict.fromkeys(["xqa", "trtllm_gen"], fakes.flashinfer),
}
SHAPES = {
    "decode": {"batch": 2, "context": 40},
    "prefill": {"batch": 2, "q_len": 20, "prefix": 9},
    "paged_decode": {"kv_lens": [1, 17, 40]},
    "paged_prefill": {"q_lens": [1, 20, 5], "kv_lens": [40, 20, 17]},
}
VARIANTS = {
    "window": {"window": 9},
    "chunk": {"chunk": 12},
    "softcap": {"softcap": 5.0},
    "sinks": {"sinks": True},
    "scale": {"scale": 0.05},
    "kv_dtype": {"kv_dtype": "fp8"},
    "v_head_dim": {"heads": (4, 2, 192, 128)},
}
# What an entry accepts, but not together. The first is for paged scenarios only.
FA3_FP8 = "on an fp8 cache, fa3 has no soft cap and no sinks"
DECLINED = {
    ("flashinfer_fa3", "v_head_dim"): "on a paged cache, fa3 needs V to be as wide as K",
    ("flashinfer_fa3", "softcap", "kv_dtype"): FA3_FP8,
    ("flashinfer_fa3", "sinks", "kv_dtype"): FA3_FP8,
    ("flashinfer", "softcap", "sinks"): "its kernel for sinks has no soft cap",
    ("flashinfer_fa2", "softcap", "sinks"): "its kernel for sinks has no soft cap",
    ("flashinfer_fa3", "softcap", "sinks"): "its kernel for sinks has no soft cap",
    ("flash4", "chunk", "softcap"): "takes a soft cap or a chunk, not both",
    ("vllm_triton", "window", "chunk"): "takes a window or a chunk, not both",
}
ROUNDING_Q = {"flash3", "flash4", "flashinfer_fa3", "trtllm_gen", "vllm_triton"}
MLA = {"heads": (5, 1, 576, 512), "kv_lens": [4, 64, 65, 130]}


@cache
def entries(scenario):
    (job,) = plan(f"scenario={scenario} backends=all").jobs
    return {entry.name: entry for entry in job.backends}


@pytest.fixture
def backend(install):
    """The `prepare` of an entry, with its options, over a fresh fake of its library."""

    def load(name, scenario):
        install(FAKES[name.removesuffix("_preappended")]())
        entry = entries(scenario)[name]
        return partial(targets.load(entry.target), **entry.options)

    return load


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(FAKES.keys() - {"flashmla", "sol_attn"}))
def test_all_that_an_entry_accepts_alone_and_in_pairs(backend, name):
    tried = 0
    for scenario in (scenario for scenario in SHAPES if name in entries(scenario)):
        entry, prepare = entries(scenario)[name], backend(name, scenario)
        is_paged = "paged" in scenario
        accepted = [x for x in VARIANTS if x in entry.accepts and (is_paged or x != "kv_dtype")]
        for names in [*combinations(accepted, 1), *combinations(accepted, 2)]:
            given = {key: value for x in names for key, value in VARIANTS[x].items()}
            given |= {"page_size": 256 if name == "flash2" else 16} if is_paged else {}
            built, tried = case(scenario, **SHAPES[scenario], **given), tried + 1
            reason = DECLINED.get((name, *names)) or (is_paged and DECLINED.get((name, names[-1])))
            if reason and (is_paged or len(names) == 2):
                with pytest.raises(Unsupported, match=reason):
                    prepare(built.problem)
                continue
            run = built.verify(prepare, bound=entry.kind == "bound")
            assert bool(run.lossy) == ("kv_dtype" in names and name in ROUNDING_Q), names
    assert tried


@pytest.mark.parametrize("name", ["astrai", "flash2", "flash3", "flash4", "flashinfer"])
def test_fewer_keys_than_queries(backend, name):
    assert "kv_len" in entries("prefill")[name].accepts
    case("prefill", batch=2, q_len=40, kv_len=7, causal=False).verify(backend(name, "prefill"))


def test_a_bound_accepts_what_its_backend_does():
    for scenario in ("paged_decode", "mla_decode"):
        named = entries(scenario)
        bounds = [name for name in named if name.endswith("_preappended")]
        assert bounds
        for name in bounds:
            whole = named[name.removesuffix("_preappended")]
            assert (whole.kind, named[name].kind) == ("exact", "bound")
            assert (whole.accepts, whole.options) == (named[name].accepts, named[name].options)


@pytest.mark.parametrize(
    ("name", "scenario", "given", "reason"),
    [
        ("flash2", "prefill", {"chunk": 8}, "no chunks"),
        ("flash3", "prefill", {"sinks": True}, "FlashAttention 3 has no sinks"),
        ("flash3", "prefill", {"heads": (2, 2, 128, 64)}, "head_dim 128 with v_head_dim 64"),
        ("flash3", "paged_decode", {"kv_dtype": "fp8", "dtype": "fp16"}, "needs bf16"),
        ("flashinfer", "prefill", {"heads": (2, 2, 128, 64)}, "only at 192/128, not 128/64"),
        ("flashmla", "mla_decode", {"page_size": 16}, "page_size 64, not 16"),
        ("flashmla", "mla_decode", {"heads": (2, 1, 320, 256)}, r"512 \+ 64, not 256 \+ 64"),
        ("flash3", "mla_decode", {"kv_dtype": "fp8"}, "no fp8 cache"),
        ("flashinfer", "mla_decode", {"kv_dtype": "fp8", "dtype": "fp16"}, "needs bf16"),
    ],
)
def test_a_variant_is_declined_with_the_reason(backend, name, scenario, given, reason):
    with pytest.raises(Unsupported, match=reason):
        backend(name, scenario)(case(scenario, **SHAPES.get(scenario, MLA) | given).problem)


@pytest.mark.parametrize("q_len", [1, 3])
@pytest.mark.parametrize("name", ["flash3", "flashinfer", "flashmla"])
def test_mla_appends_in_the_call_and_its_bound_beforehand(backend, name, q_len):
    def replanned(problem):
        run = backend(name, "mla_decode")(problem)
        run.plan()
        return run

    case("mla_decode", q_len=q_len, scale=0.135, **MLA).verify(replanned)
    built = case("mla_decode", q_len=q_len, **MLA)
    run = built.verify(backend(f"{name}_preappended", "mla_decode"), bound=True)
    built.problem.kv_cache.zero_()
    run()
    assert not built.problem.kv_cache.any()


def test_the_mla_of_flashinfer_reads_an_fp8_cache_with_q_as_it_is(backend):
    built = case("mla_decode", q_len=2, kv_dtype="fp8", page_size=1, **MLA)
    assert built.verify(backend("flashinfer", "mla_decode")).lossy is None


def test_flashmla_makes_its_schedule_outside_the_timed_call(backend):
    run = backend("flashmla", "mla_decode")(case("mla_decode", **MLA).problem)
    attend = sys.modules["flash_mla"].flash_mla_with_kvcache
    assert attend.schedules == 1
    run()
    assert attend.schedules == 1
    run.plan()
    assert attend.schedules == 2


@pytest.mark.parametrize(("major", "rounds"), [(9, True), (10, False), (12, False)])
def test_xqa_rounds_q_only_on_hopper(backend, monkeypatch, major, rounds):
    monkeypatch.setattr(flashinfer_trtllm, "capability", lambda q: (major, 0))
    problem = case("paged_decode", context=9, page_size=16, kv_dtype="fp8").problem
    assert bool(backend("xqa", "paged_decode")(problem).lossy) == rounds


def test_flash4_on_blackwell_takes_fewer_head_dims(monkeypatch):
    monkeypatch.setattr(flash_variants, "capability", lambda q: (10, 0))
    flash_variants.check_head_dims(case("decode", context=4, heads=(1, 1, 192, 128)).problem, 4)
    with pytest.raises(Unsupported, match="on this GPU"):
        flash_variants.check_head_dims(case("decode", context=4, heads=(1, 1, 192)).problem, 4)


def test_vllm_declines_an_fp8_cache_that_it_would_read_in_another_format(backend, install):
    prepare = backend("vllm_triton", "paged_decode")
    install(fakes.vllm(fp8_dtype=torch.float8_e4m3fnuz))
    with pytest.raises(Unsupported, match="no e4m3"):
        prepare(case("paged_decode", context=9, kv_dtype="fp8").problem)


def test_an_astrai_without_a_scale_declines_one(install):
    install(fakes.astrai("A"))
    with pytest.raises(Unsupported, match="takes no scale"):
        targets.load(entries("decode")["astrai"].target)(
            case("decode", context=4, scale=0.5).problem
        )


def test_sol_attn_takes_a_scale(backend):
    built = case("prefill", heads=(3, 3, 128), q_len=100, causal=False, scale=0.2)
    built.verify(backend("sol_attn", "prefill"), exact=True)


def test_the_served_experiments_give_every_variant_to_ours_and_to_a_peer():
    planned = plan("+experiment=served,served_fp8,served_mla device=cuda")
    seen = set()
    for one_case in planned.cases:
        asked = {
            name for name in VARIANTS if one_case.params.get(name) not in (None, False, "auto")
        }
        seen |= asked
        job = planned.jobs[one_case.job]
        taking = {one.name for one in job.backends if one.target and asked <= {*one.accepts}}
        assert {"sdpa", "triton"} < taking
    assert seen == {"window", "sinks", "scale", "kv_dtype"}


def test_the_experiments_on_attention_calls_alone_share_their_lengths():
    planned = plan("+experiment=peers_sinks,peers_fp8,peers_mla,peers_mla_prefill device=cuda")
    batches = [
        one_case.params["kv_lens"] for one_case in planned.cases if "kv_lens" in one_case.params
    ]
    sizes = [(len(lengths), lengths[0], lengths[-1]) for lengths in batches]
    assert sorted(sizes) == sorted(
        10 * [(1, 4096, 4096), (8, 4096, 2048), (32, 2048, 1024), (64, 8192, 4096)]
    )
