"""What a sweep does with each backend: the two checks, the turns, and the row."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from tests.entries import backends, entry

SPARSE = {"kind": "approximate", "exact_options": {"keep": 1}}
TOKEN = "hf_0123456789abcdef"


def spy(name):
    return entry(name, "spy", {"options": {"name": name}})


def calls(cli):
    return pd.read_csv(cli.cwd / "calls.log", sep=" ", names=["name", "pid", "address", "rows"])


@pytest.fixture(scope="module")
def mixed(module_cli):
    cheats = ["stored", "uninitialised", "vandal", "other_dtype", "nothing", "not_a_closure"]
    entries = [
        *(spy("a"), spy("b"), "good", *cheats, "needs_a_library"),
        entry("near", "also_good", {"kind": "approximate", "tolerance": 0.1}, scale=2.1),
        entry("off", "also_good", scale=2.1),
        entry("sparse", fields=SPARSE),
        entry("never_exact", "sparse", SPARSE | {"exact_options": {"keep": 0.9}}),
        entry("broken", "good", {"imports": "broken_library", "install": "pip install it"}),
    ]
    module_cli.with_project()
    (module_cli.cwd / "broken_library.py").write_text("raise OSError('libcuda.so is missing')")
    return module_cli.sweep(
        *("scenario=double", backends(*entries), "baseline=good", "profile=true", "seed=7"),
        *("label=it's $HOME; [b]", "+env.NCCL_ALGO=Ring", f"+env.MY_TOKEN={TOKEN}"),
        timing=("timing.warmup=2", "timing.iterations=3", "timing.samples=4"),
        env={"HF_TOKEN": TOKEN, "NCCL_PROTO": "LL"},
    )


@pytest.mark.parametrize(
    ("backend", "status", "words"),
    [
        ("stored", "wrong", "on new values"),
        ("uninitialised", "wrong", "output"),
        ("vandal", "wrong", "changed values of x"),
        ("other_dtype", "wrong", "dtype torch.float64"),
        ("off", "wrong", "off by 0.05"),
        ("never_exact", "wrong", "off by"),
        ("nothing", "unsupported", "None"),
        ("not_a_closure", "error", "prepare must return or yield"),
        ("needs_a_library", "unavailable", "no_such_library is not installed"),
        ("broken", "unavailable", "libcuda.so is missing): pip install it"),
    ],
)
def test_what_is_not_right_has_no_time(mixed, backend, status, words):
    row = mixed.rows.set_index("backend").loc[backend]
    assert row.status == status
    assert words in row.reason
    assert row[["median_us", "samples_us", "gb_s", "speedup"]].isna().all()


def test_approximate_backends_pass_by_their_own_rule(mixed):
    rows = mixed.rows.set_index("backend")
    assert (rows.status["near"], rows.tolerance["near"]) == ("ok", 0.1)
    assert rows.rel_error["near"] == pytest.approx(0.05, rel=1e-3)
    assert rows.status["sparse"] == "ok"
    assert rows.rel_error["sparse"] > 0.5
    assert pd.isna(rows.gb_s["sparse"])


def test_backends_take_turns_forwards_then_backwards_on_inputs_of_their_own(mixed, module_cli):
    made = calls(module_cli)
    check_and_warm_up, rounds = "aaabbb", "abbaabba"
    samples = "".join(name * 3 for name in rounds)
    assert re.fullmatch(f"{check_and_warm_up}{samples}a+b+", "".join(made.name))
    assert made.groupby("address").name.nunique().tolist() == [1, 1]
    assert (module_cli.cwd / "a.cleaned").exists()


def test_a_row_holds_its_samples_and_what_follows_from_them(mixed):
    row = mixed.rows.set_index("backend").loc["good"]
    assert (row.warmup, row.iterations, len(row.samples_us)) == (2, 3, 4)
    assert row.median_us == pytest.approx(np.median(row.samples_us))
    assert row.gb_s == pytest.approx(2 * 4 * 16 * 4 / row.median_us / 1e3)
    assert row.roofline_pct == pytest.approx(100 * row.gb_s / row.ceiling_gb_s)
    assert row[["ci_low_us", "tflops", "algbw_gb_s", "model"]].isna().all()
    assert (row.speedup, row["mode"], row.l2) == (1, "eager", "warm")
    assert json.loads(row.strides) == {"x": [16, 1]}
    assert row.backend_version.startswith("sha256:")
    assert "aten::mul" in row.kernels
    assert json.loads((mixed.out / "traces" / f"{row.point_id}.json").read_text())["traceEvents"]


def test_noise_goes_to_the_logs_and_the_last_line_is_the_path(mixed):
    assert "some noise" not in mixed.text
    assert "some noise" in (mixed.out / "logs/rank0.log").read_text()
    assert mixed.stdout.splitlines()[-1] == "run1/results.parquet"
    assert "\x1b" not in mixed.text
    assert (mixed.out / "report.html").exists()


def test_only_the_environment_that_affects_results_is_stored(mixed):
    row = mixed.rows.iloc[0]
    assert json.loads(row.env) == {"NCCL_ALGO": "Ring"}
    assert json.loads(row.worker_env).items() >= {"NCCL_ALGO": "Ring", "NCCL_PROTO": "LL"}.items()
    assert TOKEN not in mixed.rows.to_csv()
    assert not any(TOKEN.encode() in f.read_bytes() for f in mixed.out.rglob("*") if f.is_file())


def test_rerun_makes_the_same_point_with_the_same_inputs(mixed, module_cli):
    row = mixed.rows.set_index("backend").loc["near"]
    again = module_cli.sweep(*shlex.split(row.rerun)[3:], timing=()).rows
    assert list(again.point_id) == [row.point_id]
    assert list(again.label) == ["it's $HOME; [b]"]
    assert list(again.max_abs_error) == [row.max_abs_error]


def test_cold_takes_turns_among_copies_and_the_rule_stops_by_itself(project):
    words = ["scenario=double", backends(spy("a")), "l2=cold", "timing.max_time=0.2"]
    row = project.sweep(*words, timing=()).rows.iloc[0]
    assert (row.status, row.l2, row.iterations % 32) == ("ok", "cold", 0)
    assert len(row.samples_us) >= 3
    assert calls(project).address.nunique() == 32


def test_a_parameter_that_changes_the_maths_goes_only_to_backends_that_accept_it(project):
    triple = entry("triple", "also_good", {"accepts": ["factor"]}, scale=3)
    words = ["scenario=double", backends("good", triple), "factor=3", "inline=true"]
    finished = project.sweep(*words, "strict=true")
    assert finished.statuses == {"good": {"unsupported"}, "triple": {"ok"}}
    assert finished.returncode == 1
    assert not (finished.out / "logs").exists()  # inline starts no worker


@pytest.mark.gpu
@pytest.mark.parametrize("inline", ["false", "true"])
def test_graphs_and_cold_inputs_are_checked_as_they_were_timed(project, inline):
    words = ["mode=graph,eager", "l2=cold,warm", "rows=[4,64k]", f"inline={inline}"]
    cheats = backends("good", "stored", "uninitialised")
    finished = project.sweep("scenario=double", cheats, *words, device="cuda", timing=())
    assert finished.statuses == {"good": {"ok"}, "stored": {"wrong"}, "uninitialised": {"wrong"}}
    good = finished.rows.query("backend == 'good'")
    assert len(good.groupby(["mode", "l2", "rows"])) == 8
    assert all(peak[0] > 0 for peak in good.peak_bytes_by_rank)
