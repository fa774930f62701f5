"""`sweeper compare`: the regression gate."""

import csv
import io
from collections import Counter
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sweeper.reporting.analysis.significance import FALSE_DISCOVERIES, Pooled, discoveries, p_slower


def repeat(make, name, points, drift, slowed=lambda batch: 1, **options):
    """A run whose medians are each off by up to `drift`, as those of real repeats are."""
    times = 100 * make.random.uniform(1 - drift / 2, 1 + drift / 2, points)
    rows = [make.row("mine", t * slowed(n), {"batch": n}, **options) for n, t in enumerate(times)]
    return make.save(rows, name)


def verdicts(said):
    return [point["verdict"] for point in said.json["points"]]


def test_repeats_are_never_slower(make, command):
    runs = [repeat(make, f"run{n}", 200, drift=0.02) for n in range(5)]
    for base, new in permutations(runs, 2):
        said = command("compare", base, new, "--format=json")
        assert (said.status, said.json["counts"]) == (0, {"same": 200})


def test_long_noisy_repeats_are_never_slower(make, command):
    base, new = (repeat(make, name, 100, drift=0.12, cv=0.08, samples=300) for name in "ab")
    found = Counter(verdicts(command("compare", base, new, "--format=json")))
    assert found.keys() == {"same", "noisy"}


@pytest.mark.parametrize(("points", "every"), [(1, 1), (300, 5), (2000, 2000)])
def test_a_tenth_slower_is_caught_on_every_shape(make, command, points, every):
    base = repeat(make, "base", points, drift=0.02, cv=0.008)
    new = repeat(make, "new", points, 0.02, lambda n: 1 if n % every else 1.1, cv=0.008)
    said = command("compare", base, new, "--format=json")
    assert said.status == 1
    assert verdicts(said) == ["same" if n % every else "slower" for n in range(points)]


def test_the_p_value_is_mann_whitneys():
    random = np.random.default_rng(0)
    for n, m in ((4, 4), (10, 10), (5, 16), (16, 7)):
        base, new = random.normal(100, 0.3, n), random.normal(102.2, 0.3, m)
        expected = stats.mannwhitneyu(new, base * 1.02, alternative="greater", method="exact")
        assert p_slower(Pooled.of([base]), Pooled.of([new])) == [pytest.approx(expected.pvalue)]


def test_many_tests_are_allowed_for():
    p_values = np.random.default_rng(0).uniform(size=200) ** 3
    expected = stats.false_discovery_control(p_values) <= FALSE_DISCOVERIES
    assert discoveries(p_values.tolist()) == expected.tolist()
    assert 0 < expected.sum() < (p_values <= FALSE_DISCOVERIES).sum()


@pytest.mark.parametrize(
    ("base", "new", "verdict", "status"),
    [
        ({}, {"time": 80}, "faster", 0),
        ({}, {"time": 104}, "same", 0),
        ({}, {"time": 110, "cv": 0.3}, "noisy", 0),
        ({}, {"time": 100, "cv": 0.3}, "noisy", 0),
        ({"samples": 3}, {"time": 200, "samples": 3}, "noisy", 0),
        ({}, {"time": 200, "shared_gpu": True}, "noisy", 0),
        ({}, {"time": None, "status": "wrong"}, "broken", 1),
        ({}, {"time": None, "status": "unavailable"}, "broken", 1),
        ({"time": None, "status": "oom"}, {}, "fixed", 0),
        ({"time": None, "status": "oom"}, {"time": None, "status": "oom"}, "not ok", 0),
    ],
)
def test_verdicts(make, command, base, new, verdict, status):
    runs = [
        make.save([make.row("mine", **{"time": 100} | side)], n)
        for n, side in (("a", base), ("b", new))
    ]
    said = command("compare", *runs, "--format=json")
    assert (verdicts(said), said.status) == ([verdict], status)
    assert command("compare", *runs).status == status


@pytest.mark.parametrize(
    ("threshold", "status"), [("5%", 1), ("20%", 0), ("20", 0), ("0.2", 0), ("x", 2)]
)
def test_threshold(make, command, threshold, status):
    base, new = make.save([make.row("mine", 100)], "a"), make.save([make.row("mine", 110)], "b")
    said = command("compare", base, new, "--threshold", threshold)
    assert said.status == status and ("threshold 20%" in said.prose) == (status == 0)


def test_the_report_in_each_format(make, command):
    base = [make.row("mine", 100, {"batch": n}) for n in (1, 2, 3)]
    new = [make.row("mine", 100 * n, {"batch": n}, torch_version="2.13.0") for n in (1, 2, 4)]
    runs = make.save(base, "a"), make.save(new, "b")
    said = command("compare", *runs)
    assert said.line("2", "mine") == ["100", "200", "+100.0%", "slower"]
    assert (
        said.line("3", "mine")[-1] == "only in base" and said.line("4", "mine")[-1] == "only in new"
    )
    assert said.line("torch") == ["2.11.0", "2.13.0"]
    assert said.out.splitlines()[-1].startswith("Regression: 1 slower")
    assert "| **+100.0%** | **slower** |" in command("compare", *runs, "--format=markdown").out
    assert ">only in base<" in command("compare", *runs, "--format=html").out
    rows = list(csv.DictReader(io.StringIO(command("compare", *runs, "--format=csv").out)))
    assert (rows[1]["batch"], rows[1]["change"], rows[1]["verdict"]) == ("2", "1.0", "slower")
    assert command("compare", *runs, "--where", "batch=1").status == 0


def test_no_point_matches(make, command):
    base, new = make.save([make.row("a", 1)], "a"), make.save([make.row("a", 1, dtype="fp16")], "b")
    said = command("compare", base, new)
    assert said.status == 2 and "for dtype, BASE has bf16 and NEW has fp16" in said.err


def test_a_side_with_a_point_twice_is_refused(make, command):
    said = command("compare", *[make.save([make.row("a", 1), make.row("a", 2)])] * 2)
    assert said.status == 2 and "more than once" in said.err


def test_without_samples_the_threshold_decides(make, command, tmp_path):
    rows = pd.read_parquet(make.save([make.row("a", 100)], "a") / "results.parquet")
    rows.drop(columns="samples_us").to_parquet(tmp_path / "bare.parquet")
    said = command("compare", tmp_path / "bare.parquet", make.save([make.row("a", 110)], "b"))
    assert said.status == 1 and "the threshold alone decides" in said.prose


def test_against_an_nccl_tests_log(make, command, tmp_path):
    lines = [f"#  Rank {n} Group 0 Pid 1 on node device {n} [0x07] Old GPU" for n in range(8)]
    lines += ["# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"]
    for size, time in ((2**25, 100), (2**26, 298), (2**27, 600)):
        figures = f"{time:.1f} {size / time / 1e3:.2f} {size / time / 1e3 * 1.75:.2f} 0"
        lines += [f"{size} {size // 4} float sum -1 {figures} 1.0 1.00 1.00 0"]
    (log := tmp_path / "old.log").write_text("\n".join(lines))
    run = make.save(make.allreduce(8) + make.allreduce(4))

    said = command("compare", log, run, "--collective", "all_reduce", "--format=json")
    matched = [p for p in said.json["points"] if p["change"] is not None]
    assert [(p["backend"], p["world_size"], p["verdict"]) for p in matched] == [
        ("torch", 8, "slower"),
        ("torch", 8, "same"),
    ]
    assert said.status == 1 and said.json["environment"]["device"]["base"] == "Old GPU"

    said = command("compare", run, log, "--collective=allreduce")
    assert said.status == 0 and "the threshold alone decides" in said.prose
    assert said.line("8", "32 MiB", "torch") == ["158", "100", "-36.6%", "faster"]
    said = command("compare", log, run, "--collective=allreduce", "--where=backend=triton")
    assert "triton: 2 slower" in said.prose
    assert command("compare", log, log, "--collective=allreduce").status == 0
    assert command("report", log, "--collective=allreduce").line("64 MiB") == ["298", "225", "394"]
