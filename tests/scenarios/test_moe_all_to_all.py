from pathlib import Path

import pytest
import torch

from sweeper import ConfigError, Shape, Site
from sweeper.scenarios.moe_all_to_all import SCENARIO
from tests.entries import backends
from tests.planning import plan, request
from tests.scenarios.planted import planted

FAKE = Path(__file__).with_name("backends") / "fake_deepep.py"
FAULTS = [
    "routing_kept",
    "weights_swapped",
    "global_expert_numbers",
    "over_capacity_dropped",
    "last_row_lost",
    "nothing_returned",
    "tokens_out_of_order",
]


@pytest.fixture(scope="module")
def rows(module_cli):
    model = ["model.hidden=100", "model.experts=11", "model.top_k=2"]
    listed = backends({"name": "torch"}, *(planted("moe", f) for f in ("sound", *FAULTS)))
    words = ["scenario=moe_all_to_all", "nproc=3", "tokens=37", "skew=[0,0.5]", listed]
    return module_cli.sweep(*words, *model).rows.set_index("backend")


def test_dispatch_and_combine_are_the_stages(rows):
    assert list(rows.status[["torch", "sound"]]) == ["ok"] * 4
    row = rows.loc["torch"].iloc[0]
    assert list(row.stages) == ["dispatch", "combine"] and row.dispatch_us > 0 < row.combine_us
    assert row.algbw_gb_s == pytest.approx(2 * 37 * 2 * 100 * 2 / row.median_us / 1e3)
    assert (row.hidden, row.experts, row.top_k) == (100, 11, 2)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_wrong(rows, fault):
    assert list(rows.status[fault]) == ["wrong", "wrong"]


def test_only_the_worst_routing_shows_a_capacity(rows):
    assert all(
        "routed to the last experts" in text for text in rows.reason["over_capacity_dropped"]
    )


@pytest.mark.parametrize(("skew", "low", "high"), [(0, 0.23, 0.27), (1, 0.55, 0.75)])
def test_skew_loads_the_first_ranks(skew, low, high):
    fields = {"experts": 64, "top_k": 4}
    shape = Shape({"tokens": 4096, "skew": skew}, hidden=8, world_size=4, fields=fields)
    place = {"device": torch.device("cpu"), "dtype": torch.float32}
    site = Site(shape=shape, group="unused", cpu_group="unused", **place)
    SCENARIO.fill(layer := SCENARIO.allocate(site), site)
    chosen = layer.problem.topk_idx
    assert (chosen.sort(1).values.diff() > 0).all()
    assert low < (layer.problem.expert_ranks[chosen] == 0).float().mean() < high


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("model=llama3_8b", "has no experts and no top_k"),
        ("model=glob(llama3*)", "has no experts and no top_k"),
        ("model.top_k=300", "top_k=300 is over model.experts=256"),
        ("model.experts=3 model.top_k=1 nproc=4", "cannot share 3 experts among 4 ranks"),
        ("model.top_k=0.5", "top_k"),
    ],
)
def test_refusals(words, said):
    with pytest.raises(ConfigError, match=said):
        plan(f"scenario=moe_all_to_all {words}")


@pytest.mark.slow
def test_both_modes_of_deepep_against_a_fake(cli):
    listed = [{"name": mode, "prepare": f"{FAKE}:{mode}"} for mode in ("normal", "low_latency")]
    model = ["model.hidden=2048", "model.experts=6,7", "model.top_k=3"]
    words = ["scenario=moe_all_to_all", "nproc=2", "tokens=[5,257]", "l2=cold", backends(*listed)]
    rows = cli.sweep(*words, *model).rows.set_index(["experts", "tokens", "backend"])
    rows = rows.sort_index()
    assert list(rows.status[6]) == ["ok", "ok", "unsupported", "ok"], list(rows.reason)
    assert "up to 256 tokens" in rows.reason[6, 257, "low_latency"]
    assert all("7 experts evenly among 2 ranks" in reason for reason in rows.reason[7])


def test_a_glob_leaves_out_a_model_with_no_experts():
    sweep = request("scenario=glob(*) model=llama3_70b")
    planned = {job.scenario for job in sweep.plan.jobs}
    assert {"decode", "ring", "links"} <= planned and not planned & {"moe_all_to_all", "mla_decode"}
    assert any(note.startswith("Left out: model llama3_70b has no experts") for note in sweep.notes)
    models = {job.model for job in plan("scenario=moe_all_to_all model=glob(qwen3*)").jobs}
    assert models == {"qwen3_235b", "qwen3_next_80b"}
