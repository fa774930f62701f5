from pathlib import Path

import pytest

from sweeper import Shape
from sweeper.scenarios.allreduce_rmsnorm import SCENARIO

FAULTY = Path(__file__).with_name("faulty_collectives.py")
FAULTS = ["residual_not_added", "weight_ignored", "stored_norm", "none"]
FAULTS += ["half_the_row_measured", "first_token_measured"]


@pytest.fixture(scope="module")
def rows(module_cli):
    """The small preset has 32 tokens, which divide by the four ranks, and one, which does not."""
    backends = ",".join(["split", "scatter_norm", *(f"{FAULTY}:{name}" for name in FAULTS)])
    words = ["preset=small", "nproc=4", "residual=[random,zero,self]", f"backends=[{backends}]"]
    rows = module_cli.sweep("scenario=allreduce_rmsnorm", *words).rows
    return rows.set_index(rows.backend.str.removeprefix("faulty_collectives:").rename("name"))


def outcomes(rows, backend):
    return {key: set(part.status) for key, part in rows.loc[backend].groupby("residual")}


def test_work_is_an_all_reduce_and_four_passes_over_memory():
    work = SCENARIO.work(Shape({"tokens": 2048, "hidden": 8192}, world_size=8))
    assert (work.message_bytes, work.bytes, work.bus_factor) == (32 << 20, 128 << 20, 1.75)


@pytest.mark.slow
def test_defaults_are_the_models_and_a_cpu_says_that_it_ran_eagerly(rows):
    described = rows[["model", "hidden", "eps", "dtype", "mode"]].drop_duplicates()
    assert described.values.tolist() == [["llama3_70b", 8192, 1e-6, "bf16", "eager"]]
    assert set(rows.label) == {"prefill", "decode"}


@pytest.mark.slow
def test_split_is_right_for_every_residual(rows):
    assert outcomes(rows, "split") == {"random": {"ok"}, "zero": {"ok"}, "self": {"ok"}}


@pytest.mark.slow
def test_scatter_norm_declines_residuals_that_differ(rows):
    expected = {"random": {"ok"}, "zero": {"ok"}, "self": {"unsupported"}}
    assert outcomes(rows, "scatter_norm") == expected


@pytest.mark.slow
def test_the_reason_names_the_output_that_is_wrong(rows):
    expected = {"random": {"wrong"}, "zero": {"ok"}, "self": {"wrong"}}
    assert outcomes(rows, "residual_not_added") == expected
    for reason in rows[rows.status == "wrong"].reason["residual_not_added"]:
        assert "residual_out" in reason and "normed" not in reason
    for reason in rows.reason["weight_ignored"]:
        assert "normed" in reason and "residual_out" not in reason


@pytest.mark.slow
def test_a_stored_answer_is_wrong_and_none_is_no_pass(rows):
    assert set(rows.status["stored_norm"]) == {"wrong"}
    assert set(rows.status["none"]) == {"unsupported"}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["half_the_row_measured", "first_token_measured"])
def test_a_mean_square_of_other_elements_is_wrong(rows, backend):
    assert set(rows[rows.tokens > 1].status[backend]) == {"wrong"}
