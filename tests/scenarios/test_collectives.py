"""All-reduce and the plain collectives."""

from importlib import import_module
from pathlib import Path

import pytest
import torch

from sweeper import ConfigError, Shape, Site
from sweeper.scenarios.communication.messages import sum_of

FAULTY = Path(__file__).with_name("faulty_collectives.py")
NAMES = ["allreduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "sendrecv"]
WRONG = ["zeros", "stored", "own_times_ranks", "rank_0_only", "halves_swapped", "last_element_off"]


def scenario(name):
    return import_module(f"sweeper.scenarios.{name}").SCENARIO


@pytest.mark.parametrize(
    ("name", "ranks", "time_us", "algbw", "busbw"),
    [
        ("all_gather", 4, 658.98, 407.35, 305.51),
        ("allreduce", 6, 1112.19, 241.36, 402.26),
        # From nccl-tests 2.17.8 on eight H100s.
        ("allreduce", 8, 1081.14, 248.29, 434.51),
        ("all_gather", 8, 721.26, 372.18, 325.65),
        ("reduce_scatter", 8, 719.67, 373.00, 326.37),
        ("all_to_all", 8, 777.88, 345.09, 301.95),
        ("sendrecv", 8, 896.40, 299.46, 299.46),
    ],
)
def test_bandwidths_are_those_of_nccl_tests_at_256_mib(name, ranks, time_us, algbw, busbw):
    work = scenario(name).work(Shape({"size": 256 << 20}, world_size=ranks))
    assert work.message_bytes / time_us / 1e3 == pytest.approx(algbw, abs=0.01)
    assert work.message_bytes * work.bus_factor / time_us / 1e3 == pytest.approx(busbw, abs=0.01)


@pytest.mark.parametrize(
    ("name", "size", "dtype", "message"),
    [
        ("allreduce", 1023, "fp16", "size=1023 is no whole number of fp16 elements"),
        ("broadcast", 6, "fp32", "multiple of 4 bytes"),
        ("all_gather", 64, "fp16", "size=64 is too small to share among 6 ranks"),
    ],
)
def test_a_size_that_cannot_be_sent_is_refused(name, size, dtype, message):
    with pytest.raises(ConfigError, match=message):
        scenario(name).resolve(Shape({"size": size}, dtype=dtype, world_size=6))


@pytest.mark.parametrize("ranks", [2, 8, 300])
def test_sums_are_exact_in_bf16_and_never_zero(ranks):
    site = Site(shape=Shape({}, world_size=ranks), device=torch.device("cpu"), dtype=torch.bfloat16)
    inputs = [sum_of(site, [rank], 1000) for rank in range(ranks)]
    assert len({tuple(x.tolist()) for x in inputs}) == ranks
    rounded_each_step = sum(inputs)
    assert torch.equal(rounded_each_step.double(), torch.stack(inputs).double().sum(0))
    assert rounded_each_step.min() > 0


@pytest.fixture(scope="module")
def six_ranks(module_cli):
    """300,000 bytes divide by six and span two periods of the input; 1 KiB does neither."""
    words = ["nproc=6", "backends=all", "dtype=bf16", "size=[1KiB,300000]"]
    finished = module_cli.sweep(f"scenario={','.join(NAMES)}", *words)
    assert finished.returncode == 0, finished.text
    return finished.rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "small", "factor"),
    [
        ("allreduce", 1024, 10 / 6),
        ("all_gather", 960, 5 / 6),
        ("reduce_scatter", 960, 5 / 6),
        ("all_to_all", 960, 5 / 6),
        ("broadcast", 1024, 1),
        ("sendrecv", 1024, 1),
    ],
)
def test_six_ranks_get_exact_results_and_rows_show_the_true_size(six_ranks, name, small, factor):
    rows = six_ranks[(six_ranks.scenario == name) & (six_ranks.backend == "torch")]
    assert list(rows.status) == ["ok", "ok"]
    assert sorted(rows.size_bytes) == [small, 300000]
    assert list(rows.algbw_gb_s) == pytest.approx(list(rows.size_bytes / rows.median_us / 1e3))
    assert list(rows.busbw_gb_s) == pytest.approx(list(rows.algbw_gb_s * factor))


@pytest.mark.slow
def test_portable_all_reduces_run_on_a_cpu_and_the_others_say_why_not(six_ranks):
    rows = six_ranks[six_ranks.scenario == "allreduce"]
    portable = rows.backend.isin(["torch", "gather_sum", "scatter_gather"])
    assert list(rows[portable].status) == ["ok"] * 6
    assert set(rows[~portable].status) == {"unavailable"}


@pytest.fixture(scope="module")
def eight_ranks(module_cli):
    backends = ",".join(f"{FAULTY}:{name}" for name in ["naive", "stays_finite", "none", *WRONG])
    timing = ["timing.warmup=1", "timing.iterations=17", "timing.samples=3"]
    words = ["scenario=allreduce", "nproc=8", "size=256", f"backends=[{backends}]"]
    finished = module_cli.sweep(*words, timing=timing)
    assert finished.returncode == 1, finished.text
    rows = finished.rows
    return rows.set_index(rows.backend.str.removeprefix("faulty_collectives:"))


@pytest.mark.parametrize("name", WRONG)
def test_a_faulty_all_reduce_is_wrong_and_has_no_time(eight_ranks, name):
    assert eight_ranks.status[name] == "wrong"
    assert eight_ranks.median_us.isna()[name]


def test_an_honest_all_reduce_is_ok_and_none_is_no_pass(eight_ranks):
    assert eight_ranks.status["naive"] == "ok"
    assert eight_ranks.status["none"] == "unsupported"


def test_fifty_fp16_sums_in_place_stay_finite(eight_ranks):
    row = eight_ranks.loc["stays_finite"]
    assert (row.status, row["dtype"]) == ("ok", "fp16")
    assert row.iterations * len(row.samples_us) >= 50


def test_one_rank_has_no_bus_bandwidth_and_says_why(cli):
    words = ["scenario=allreduce,sendrecv", "nproc=1", "size=1KiB", "backends=[torch]"]
    rows = cli.sweep(*words).rows.set_index("scenario")
    assert (rows.status["allreduce"], rows.busbw_gb_s["allreduce"]) == ("ok", 0)
    assert "one rank" in " ".join(rows.warnings["allreduce"]).lower()
    assert rows.status["sendrecv"] == "unsupported"
