"""What only a GPU can show."""

import pytest
import torch

from sweeper import Unsupported
from sweeper.scenarios.backends import flex, sdpa, sdpa_paged, triton_attention
from tests.scenarios.attention.support import case

pytestmark = pytest.mark.gpu

LLAMA = (64, 8, 128)
SUBTLE = "tests.scenarios.attention.subtle"
TORCH_16 = f"{SUBTLE}:honest_in_16_bits"


@pytest.fixture(autouse=True)
def release_memory():
    yield
    torch.cuda.empty_cache()


def require_memory(gib):
    if torch.cuda.mem_get_info()[0] < gib * 2**30:
        pytest.skip(f"needs {gib} GiB of free GPU memory")


def graphed(prepare):
    def prepare_graph(problem, **options):
        call, graph = prepare(problem, **options), torch.cuda.CUDAGraph()
        call()
        with torch.cuda.graph(graph):
            out = call()

        def replay(keep_alive=call):
            graph.replay()
            return out

        return replay

    return prepare_graph


@pytest.mark.parametrize("name", ["prefill", "paged_prefill"])
def test_filling_and_checking_128k_tokens_takes_under_2_gib(name):
    require_memory(6)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    built = case(name, "cuda", heads=LLAMA, q_len=2**17)
    assert built.reference().values.isfinite().all()
    inputs = sum(x.nbytes for x in vars(built.problem).values() if torch.is_tensor(x))
    assert torch.cuda.max_memory_allocated() - before - inputs < 2**31


def test_a_cache_of_over_2_31_elements():
    require_memory(32)
    built = case("paged_decode", "cuda", heads=(8, 8, 128), batch=17, context=2**17, spread=0)
    assert built.problem.k_cache.numel() > 2**31
    built.verify(triton_attention.paged_decode)
    built.verify(sdpa_paged.whole, batching="packed")


def test_a_strided_view_of_over_2_31_elements():
    require_memory(24)
    built = case("prefill", "cuda", heads=(56, 56, 128), batch=101, q_len=1024, layout="fused_qkv")
    assert 100 * built.problem.q.stride(0) > 2**31
    built.verify(triton_attention.dense)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("paged_decode", {"kv_lens": [1, 15, 16, 17, 300], "page_size": 16}),
        ("paged_decode", {"batch": 3, "context": 50, "dtype": "fp32"}),
        ("paged_prefill", {"q_lens": [1, 70, 5], "kv_lens": [300, 70, 17]}),
        ("paged_prefill", {"q_lens": [700, 900]}),
        ("paged_prefill", {"q_lens": [4, 4], "prefix": 100}),
        ("prefill", {"batch": 2, "q_len": 33, "prefix": 100}),
    ],
)
def test_every_path_of_sdpa_can_be_captured(name, given):
    prepare = sdpa_paged.whole if "paged" in name else sdpa.dense
    case(name, "cuda", heads=(28, 4, 128), **given).verify(graphed(prepare))


def test_a_pinned_kernel_declines_with_the_reason_of_torch():
    with pytest.raises(Unsupported, match="dtype"):
        sdpa.pinned(case("prefill", "cuda", q_len=64, dtype="fp32").problem, kernel="flash")


def test_flex():
    case("prefill", "cuda", q_len=300, prefix=77).verify(graphed(flex.dense))


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("bf16", [TORCH_16]),
        ("fp16", [TORCH_16, "sdpa", "sdpa_flash", "triton"]),
        ("fp32", ["sdpa"]),
    ],
)
def test_honest_code_passes_in_each_dtype_from_1_key_to_128k(cli, dtype, names):
    rows = cli.sweep(
        *("scenario=decode,prefill", f"dtype={dtype}", f"backends=[{','.join(names)}]"),
        *("model=llama3_70b", "tp=8", "batch=1", "context=[1,17,4k,128k]"),
        *("q_len=256", "prefix=[0,130816]"),
        device="cuda",
    ).rows
    assert set(rows.status) - {"unsupported"} == {"ok"}, list(rows.reason.dropna())
    assert rows[rows.context == 2**17].status.eq("ok").all()


def test_the_kernels_of_sdpa_that_need_equal_head_counts(cli):
    rows = cli.sweep(
        *("scenario=decode", "model=llama2_7b", "tp=8", "backends=[sdpa_efficient,sdpa_math]"),
        *("batch=1", "context=[1,17,4k,128k]"),
        device="cuda",
    ).rows
    assert list(rows.status) == ["ok"] * 8, list(rows.reason)


def test_sdpa_chooses_the_same_kernel_wherever_it_stands_in_the_list(cli):
    listed = "backends=[sdpa,{name:again,prepare:sdpa,options:{fold:false}}]"
    rows = cli.sweep("scenario=decode", "batch=1", "context=4k", listed, device="cuda").rows
    assert (len(rows), set(rows.status), rows.backend_detail.nunique()) == (2, {"ok"}, 1)


def test_subtle_faults_are_wrong_in_a_graph_at_128k(cli):
    faults = ",".join(f"{SUBTLE}:{name}" for name in ("skips_a_middle_key", "has_no_maximum"))
    words = ["scenario=decode", "tp=8", "batch=1", "context=128k", f"backends=[{faults}]"]
    assert list(cli.sweep(*words, device="cuda").rows.status) == ["wrong"] * 2


def test_a_sweep_of_the_four_kernel_scenarios(cli):
    swept = cli.sweep(
        "scenario=decode,prefill,paged_decode,paged_prefill",
        *("batch=4", "context=2k", "q_len=512", "backends=[sdpa,triton]"),
        device="cuda",
    )
    rows = swept.rows
    assert list(rows.status) == ["ok"] * 8, list(rows.reason)
    assert set(zip(rows["mode"], rows.l2, strict=True)) == {("graph", "cold")}
