"""`report --by run`: runs side by side, and their step changes."""

import numpy as np
import pytest

from sweeper.reporting.analysis.history.step_changes import scatter, step_changes
from tests.report.pages import images, texts
from tests.report.test_step import measured

DAY = 86_400_000_000


@pytest.fixture
def nightly(make, tmp_path):
    """Saves a run for each time of `mine` at batch=8. Their names are in another order."""

    def nightly(times, **by_night):
        (tmp_path / "nightly").mkdir()
        for night, time in enumerate(times):
            own = {"started_at": 1_767_225_600_000_000 + night * DAY, "git_clean": night != 1}
            own |= {"git_commit": f"{night}abcdef0123"} | {k: v[night] for k, v in by_night.items()}
            failed = {"status": time, "reason": "off by 20"} if isinstance(time, str) else {}
            shapes = [{"batch": batch, "context": 4096} for batch in (1, 8)]
            rows = [make.row("sdpa", 120, shape, **own) for shape in shapes]
            rows.append(make.row("mine", 50, shapes[0], **own))
            rows.append(make.row("mine", None if failed else time, shapes[1], **own, **failed))
            make.save(rows, f"nightly/{'jihgfedcba'[night]}")
        return tmp_path / "nightly"

    return nightly


@pytest.mark.parametrize(
    ("times", "steps"),
    [
        ([100, 101, 99, 120, 121, 119], [(3, True)]),
        ([100, 120, 121, 119], [(1, True)]),
        ([100, 100, 100, 80, 80, 80, 100, 100], [(3, True), (6, True)]),
        ([100, 101, 100, 150, 99, 100], []),
        ([100, 101, 99, 100, 130], [(4, False)]),
        ([100, 100, 100, 104, 104, 104], []),
        ([100, 101, 102, 103, 104, 105, 106, 107, 108], []),
        ([100, 115, 95, 112, 117, 98, 114, 116], []),
    ],
)
def test_where_a_step_change_begins(times, steps):
    found = step_changes(dict(enumerate(times)), scatter(times))
    assert [(step.run, step.is_confirmed) for step in found] == steps


def test_noise_is_seldom_a_step_and_a_step_is_found_in_noise():
    runs = 100 * np.exp(np.random.default_rng(0).normal(0, 0.02, (500, 10)))
    noise = np.median([scatter(times) for times in runs])

    def starts(times):
        steps = step_changes(dict(enumerate(times)), max(noise, scatter(times)))
        return [step.run for step in steps if step.is_confirmed]

    assert sum(bool(starts(times)) for times in runs) <= 5
    assert sum(starts(times * ([1] * 6 + [1.3] * 4)) == [6] for times in runs) >= 490


def test_ten_runs_have_a_column_each_and_their_step_is_named(nightly, command):
    folder = nightly([100] * 6 + [130] * 4)
    said = command("report", "--by", "run", folder)
    assert "mine became slower in d (commit 6abcdef), at 8 x 4096: time +30%." in said.prose
    assert "2026-01-02 00:00 1abcdef with changes" in said.prose
    page = command("report", "--by=run", folder, "--format=html").out
    assert '<td class="n bad"' in page and page.count(">100<b>*</b>") == 6
    assert {*"abcdefghij", "mine"} <= texts(images(page)["Trend"])
    assert "stroke-dasharray" in images(page)["Trend"]

    *_, point = command("report", "--by=run", folder, "--format=json").json
    assert [point[f"{folder}/{name}"] for name in "jed"] == [100, 100, 130]
    assert point["step_changes"] == {f"{folder}/d": pytest.approx(0.3)}


def test_steady_runs_say_so(nightly, command):
    page = command("report", "--by=run", nightly([100] * 3), "--format=html").out
    assert "No step change" in page and "stroke-dasharray" not in images(page)["Trend"]


def test_a_point_that_fails_is_named_with_its_first_run(nightly, command):
    said = command("report", "--by=run", nightly([100, "oom", 100, "wrong", "wrong"]))
    assert "mine has failed since g (commit 3abcdef), at 8 x 4096: wrong: off by 20" in said.prose


def test_another_device_is_no_step_change(nightly, command):
    said = command("report", "--by=run", nightly([200, 100], device_name=["A100", "H100"]))
    assert said.line("8", "mine") == ["200", "100*", "-50.0%"]
    assert "became" not in said.prose and "2 runs of decode on A100, H100" in said.prose


def test_times_by_different_clocks_get_no_change(nightly, command):
    said = command("report", "--by=run", nightly([100, 200], overlap=[True, False]))
    assert said.line("8", "mine") == ["100*", "200"] and "became" not in said.prose


def test_the_totals_of_a_step_stand_side_by_side(make, command):
    runs = [make.save(measured(time=lambda *_, t=t: (t, None)), f"at{t}") for t in (10, 20)]
    said = command("report", "--by=run", *runs)
    assert said.line("2", "decode of 4") == ["0.720", "1.44"]  # 24 layers, and 48 all-reduces


@pytest.mark.parametrize("word", ["--baseline=sdpa", "--format=dispatch"])
def test_what_does_not_go_with_it_is_refused(nightly, command, word):
    said = command("report", "--by=run", nightly([100]), word)
    assert said.status == 2 and "leave" in said.err
