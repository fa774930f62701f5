"""Times by different clocks are marked, and never held against each other."""

import csv
import io

import pytest

FORMATS = ["table", "markdown", "html", "csv", "json"]


def run(make, name, time, overlap, extra=(), **columns):
    rows = [make.row("triton", time, {"batch": b}, overlap=overlap, **columns) for b in (1, 8)]
    return make.save([*rows, *extra], name)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("time", [5, 20])
def test_a_change_of_clock_is_neither_a_regression_nor_a_gain(make, command, form, time):
    runs = run(make, "old", 10, None), run(make, "new", time, False)
    said = command("compare", *runs, "--format", form)
    assert said.status == 0
    assert "The runs were timed differently: BASE ran its calls back to back" in said.prose
    assert "run NEW again with timing.overlap=true" in said.prose
    assert not any(word in said.prose for word in ("egression", "slower", "faster", ".0%"))


def test_the_note_comes_before_the_tables_and_names_the_side_to_run_again(make, command):
    said = command("compare", run(make, "a", 10, False), run(make, "b", 20, True))
    assert "timed differently: NEW ran" in said.prose.partition("decode: ")[0]
    assert "run BASE again" in said.prose
    assert said.line("1", "triton") == ["10.0", "20.0", "timed differently"]


def test_programs_get_both_clocks_and_no_change(make, command):
    runs = run(make, "old", 10, None), run(make, "new", 20, False)
    keys = ("verdict", "change", "p_value", "base_overlap", "new_overlap")
    point = command("compare", *runs, "--format", "json").json["points"][0]
    assert [point[key] for key in keys] == ["timed differently", None, None, True, False]
    line = next(csv.DictReader(io.StringIO(command("compare", *runs, "--format", "csv").out)))
    assert [line[key] for key in keys] == ["timed differently", "", "", "True", "False"]


def test_what_broke_or_was_timed_alike_is_judged_as_ever(make, command):
    def collective(time, overlap):
        return make.row("torch", time, scenario="allreduce", overlap=overlap)

    old = run(make, "old", 10, None, [make.row("mine", 10), collective(10, None)])
    wrong = make.row("mine", None, status="wrong", overlap=False)
    for changed, verdict in ((wrong, "broken"), (collective(20, True), "slower")):
        said = command("compare", old, run(make, "new", 20, False, [changed]), "--format", "json")
        assert said.status == 1
        assert said.json["counts"] == {"timed differently": 2, verdict: 1, "only in base": 1}


def test_a_scenarios_own_overlap_is_no_clock(make, command):
    def own(name, time, version):
        rows = [make.row("mine", time, {"overlap": x}, sweeper_version=version) for x in (0.0, 0.5)]
        return make.save(rows, name)

    old, new = own("old", 10, "0.1.0"), own("new", 20, "0.2.0")
    said = command("compare", old, new)
    assert said.status == 1 and "may have been timed differently" in said.prose
    report = command("report", new)
    assert report.line("0.5") == ["20.0"] and "calls" not in report.prose


def test_a_report_names_each_clock_and_warns_of_a_mixture(make, command):
    old, new = run(make, "old", 10, None), run(make, "new", 20, False)
    alone = command("report", new).prose
    assert "calls kept apart" in alone and "back to back" not in alone
    both = command("report", old, new)
    headings = [part.split("batch")[0] for part in both.prose.split("decode (")[-2:]]
    assert "calls back to back" in headings[0] and "calls kept apart" in headings[1]
    assert "Do not hold one kind against the other" in both.prose
    entries = command("report", old, new, "--format", "dispatch").json
    assert [entry["overlap"] for entry in entries] == [True, True, False, False]


def test_rows_of_two_clocks_do_not_race_even_under_one_run_id(make, command):
    merged = make.save([make.row("sdpa", 20, overlap=False), make.row("mine", 10, overlap=True)])
    entries = command("report", merged, "--format", "dispatch").json
    assert [(one["backend"], one["runner_up"]) for one in entries] == [
        ("sdpa", None),
        ("mine", None),
    ]
    said = command("report", merged)
    assert "timing.overlap" in said.out and "as fast as" not in said.prose


def test_planning_is_shown_beside_the_times_and_decides_nothing(make, command):
    rows = [make.row("sdpa", 20, {"batch": batch}) for batch in (1, 8)]
    assert "Planning" not in command("report", make.save(rows, "bare")).prose
    rows += [make.row("mine", 10, {"batch": b}, plan_us=us) for b, us in ((1, 700.0), (8, 11600.0))]
    said = command("report", make.save(rows))
    assert "not in these times: mine 700 us to 11.6 ms." in said.prose
    assert "mine is fastest on every shape" in said.prose
    assert "8 11,600" in said.prose.partition("Planning, when lengths change")[2]
