"""A property of the check: no fault passes, whatever its place and the lengths."""

import random

import pytest

from sweeper.config.overrides import literal

SHAPES = 10  # for each of the four scenarios
PLANTED = "tests.scenarios.attention.planted:backend"


def random_shape(scenario, rng):
    def length(most):
        return int(most ** rng.uniform(0.15, 1))

    batch, page_size = rng.randint(1, 3), rng.choice([1, 16, 48])
    if scenario == "decode":
        return {"batch": batch, "context": length(32768)}
    if scenario == "paged_decode":
        return {"kv_lens": [length(32768) for _ in range(batch)], "page_size": page_size}
    if scenario == "prefill":
        return {"q_len": length(1500), "prefix": rng.choice([0, length(1500)])}
    q_lens = [length(1200) for _ in range(batch)]
    kv_lens = [queries + rng.choice([0, length(1200)]) for queries in q_lens]
    return {"q_lens": q_lens, "kv_lens": kv_lens, "page_size": page_size}


@pytest.mark.parametrize("faults", [4, pytest.param(25, marks=pytest.mark.slow)])  # of each shape
@pytest.mark.parametrize("scenario", ["decode", "paged_decode", "prefill", "paged_prefill"])
def test_no_random_fault_passes(cli, scenario, faults):
    rng = random.Random(scenario)
    shapes = [random_shape(scenario, rng) for _ in range(SHAPES - 1)]
    shapes.append({"q_len": 1300} if "prefill" in scenario else {"context": 32768})
    planted = {"name": "planted", "prepare": PLANTED, "grid": {"seed": list(range(faults))}}
    rows = cli.sweep(
        *(f"scenario={scenario}", f"shapes={literal(shapes)}", "timing.max_time=100"),
        *("model.q_heads=2", "model.kv_heads=1", "model.head_dim=32", "env.OMP_NUM_THREADS=1"),
        f"backends={literal([{'name': 'honest', 'prepare': PLANTED}, planted])}",
    ).rows
    honest, faulty = rows[rows.backend == "honest"], rows[rows.backend != "honest"]
    assert list(honest.status) == ["ok"] * SHAPES, list(honest.reason)
    assert len(faulty) == SHAPES * faults
    assert list(faulty.backend_detail[faulty.status != "wrong"]) == []
