"""What was written against release 0.1, or stored by it, keeps working.

That release wrote the files under 0.1/, and 0.1/project holds the examples of its manual.
Never change them.
"""

import importlib
import inspect
import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import sweeper
from sweeper.cli import main
from sweeper.host import cpu_name
from sweeper.results.schema import COLUMNS
from tests.planning import plan

RELEASE = Path(__file__).parent / "0.1"
IDS = json.loads((RELEASE / "ids.json").read_text())  # command -> shape_id -> point_ids


@pytest.fixture
def user(cli, monkeypatch):
    shutil.copytree(RELEASE / "project", cli.cwd, dirs_exist_ok=True)
    monkeypatch.chdir(cli.cwd)
    return cli


def planned_points(folder):
    lines = (folder / "plan.jsonl").read_text().splitlines()
    return [point for line in lines for point in json.loads(line).get("points", ())]


@pytest.mark.parametrize("line", IDS)
def test_a_command_keeps_its_ids(user, line):
    ids = {case.shape_id: list(case.points) for case in plan(line).cases}
    if "backends=all" in line:  # later releases may add backends
        assert all(set(points) <= set(ids[shape]) for shape, points in IDS[line].items())
    else:
        assert list(ids.items()) == list(IDS[line].items())


def test_the_columns_keep_their_names_types_and_order():
    released = json.loads((RELEASE / "columns.json").read_text())
    kept = [(name, str(kind)) for name, kind in COLUMNS.items() if name in released]
    assert kept == list(released.items())


def test_a_half_finished_run_opens_and_resumes(user, capsys):
    run = Path(shutil.copytree(RELEASE / "run", user.cwd / "run"))
    assert main(["report", "run"]) == 0
    assert "11 of 28 points have a row" in capsys.readouterr().out

    # resume refuses another kind of device, so the rows must claim this one.
    table, journal = run / "results.parquet", run / "rows-1-1.jsonl"
    pd.read_parquet(table).assign(device_name=cpu_name()).to_parquet(table)
    journal.write_text(journal.read_text().replace("AMD EPYC", cpu_name()))
    before = sweeper.load(run)
    resumed = user("resume", "run")
    assert resumed.returncode == 0, resumed.text

    after = sweeper.load(run)
    assert sorted(after.point_id) == sorted(planned_points(RELEASE / "run"))
    kept = ["point_id", "status", "median_us", "rerun", "started_at"]
    pd.testing.assert_frame_equal(after[kept][: len(before)], before[kept])
    assert set(after.status[~after.backend.str.contains("triton|flashinfer")]) == {"ok"}
    assert after.speedup[after.backend.str.startswith("sdpa")].notna().all()
    for row in after.itertuples():
        assert row.rerun.startswith("python -m sweeper --config-dir conf ")
    for row in after.iloc[[0, 5, -1]].itertuples():
        assert list(plan(shlex.join(shlex.split(row.rerun)[3:])).points) == [row.point_id]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["queued", "ulysses"])
def test_a_plan_for_submitit_or_for_ranks_resumes(user, name):
    run = Path(shutil.copytree(RELEASE / name, user.cwd / name))
    resumed = user("resume", name)
    assert resumed.returncode == 0, resumed.text
    assert sorted(sweeper.load(run).point_id) == sorted(planned_points(RELEASE / name))


def test_the_manuals_scenario_and_backend_run(user):
    words = ["preset=small", "inline=true"]
    rows = user.sweep(*words, "scenario=decode", "backends=[./mine.py:prepare,mine_fp32]").rows
    assert set(zip(rows.backend, rows.status, strict=True)) == {
        ("mine:prepare", "ok"),
        ("mine_fp32", "ok"),
    }
    rows = user.sweep(*words, "scenario=softmax").rows
    assert list(zip(rows.rows, rows.width, rows.status, strict=True)) == [
        (8, 1024, "ok"),
        (64, 1024, "ok"),
    ]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("attention.plan_decode", "q k v"),
        ("attention.plan_prefill", "q k v causal"),
        ("attention.plan_paged_decode", "q k_cache v_cache page_table kv_lens new_k new_v"),
        ("attention.plan_paged_prefill", "q q_indptr k_cache v_cache page_table kv_lens"),
        ("allreduce.plan_allreduce", "x workspace"),
        ("allreduce_rmsnorm.plan_allreduce_rmsnorm", "x residual weight eps workspace"),
    ],
)
def test_the_kernels_keep_their_names_and_arguments(name, arguments):
    module, function = name.split(".")
    kernel = getattr(importlib.import_module(f"sweeper.scenarios.kernels.{module}"), function)
    assert list(inspect.signature(kernel).parameters)[: len(arguments.split())] == arguments.split()


def test_the_other_documented_names_import():
    from sweeper.scenarios.kernels import NotSupported
    from sweeper.scenarios.kernels.symm_workspace import Workspace

    assert issubclass(NotSupported, ValueError)
    assert list(inspect.signature(Workspace.create).parameters) == ["group", "max_bytes", "device"]
    names = "ConfigError Expected Param Run RunError Scenario Shape Site Unavailable Unsupported"
    assert all(hasattr(sweeper, name) for name in [*names.split(), "Work", "Write", "load", "run"])


def test_the_targets_that_stored_plans_name_still_load():
    from sweeper import targets

    for target in json.loads((RELEASE / "targets.json").read_text()):
        assert targets.load(target) is not None
