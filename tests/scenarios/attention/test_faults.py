"""Faulty paged-decode backends come out `wrong` in a real sweep, at short and long contexts."""

import shutil
from pathlib import Path

import pytest

HONEST = ["honest", "honest_with_bf16_scores"]
FAULTY = [
    "zeros",
    "drops_the_last_key",
    "drops_the_first_key",
    "ignores_the_page_table",
    "maps_heads_by_remainder",
    "skips_the_append",
    "attends_rightly_but_stores_nothing",
    "tramples_an_unused_slot",
    "stores_its_first_answer",
    "gathers_in_prepare",
    "appends_in_prepare",
    "right_on_rank_0_only",
]


@pytest.fixture(scope="module")
def swept(module_cli):
    shutil.copy(Path(__file__).with_name("faulty.py"), module_cli.cwd)
    return module_cli.sweep(
        "scenario=paged_decode",
        "model.q_heads=4",
        "model.kv_heads=2",
        "model.head_dim=64",
        "nproc=2",
        "shapes=[{batch:3,context:16},{batch:1,context:32k,page_size:16}]",
        f"backends=[{','.join(f'./faulty.py:{name}' for name in HONEST + FAULTY)}]",
    )


def rows_of(swept, name):
    rows = swept.rows.query(f"backend == 'faulty:{name}'")
    assert sorted(rows.context) == [16, 32768]
    return rows


@pytest.mark.parametrize("name", HONEST)
def test_honest_code_passes(swept, name):
    rows = rows_of(swept, name)
    assert set(rows.status) == {"ok"}, list(rows.reason)


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_wrong_and_gets_no_time(swept, name):
    rows = rows_of(swept, name)
    assert set(rows.status) == {"wrong"}, list(rows.reason)
    assert rows.median_us.isna().all()


def test_the_run_fails(swept):
    assert swept.returncode == 1
