"""Stopping a run in every way, and going on with it."""

import json
import resource
import shutil
import signal
import time
from dataclasses import replace

import pandas as pd
import psutil
import pytest

import sweeper
from sweeper.cli import main
from sweeper.launch.folder import save_plan
from tests.entries import QUICK, backends, entry
from tests.planning import plan

STALLING = ["scenario=double", backends(entry("stalls", rows=3)), "rows=[1,2,3,4]", *QUICK]
STALLING += ["device=cpu", "out=my run"]

# As on a busy machine, the job has opened its log, or has died, before submitit goes on.
LATE_SUBMITIT = """
import pathlib, time
from submitit.local.local import LocalExecutor

submit = LocalExecutor._submit_command

def submit_and_wait(self, command):
    job = submit(self, command)
    while not (job.paths.stdout.exists() or job.done()):
        time.sleep(0.02)
    pathlib.Path("was_late").touch()
    return job

LocalExecutor._submit_command = submit_and_wait
"""


def wait_until_gone(project):
    deadline = time.monotonic() + 30  # only so that a failure ends
    while project.processes() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert project.processes() == []


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_a_whole_table_and_says_how_to_go_on(project, number):
    with project.start(*STALLING) as process:
        project.wait_for("stalled", process)
        process.send_signal(number)
        stdout, stderr = process.communicate()
    assert process.returncode == 130
    assert " -m sweeper resume 'my run'" in stdout
    assert "Traceback" not in stderr
    assert list(pd.read_parquet(project.cwd / "my run/results.parquet").rows) == [1, 2]
    wait_until_gone(project)


def test_an_interrupt_while_planning_ends_quietly_even_where_imports_swallow_it(project):
    (project.cwd / "double.py").write_text(
        "import pathlib, time\n"
        "try: pathlib.Path('importing').touch(); time.sleep(30)\n"
        "except BaseException: raise ImportError('as numpy does')"
    )
    with project.start("scenario=double") as process:
        project.wait_for("importing", process)
        process.terminate()
        assert process.communicate() == ("", "")
    assert process.returncode == 130


def test_a_moved_project_is_resumed_only_where_its_files_are(project, monkeypatch, capsys):
    monkeypatch.chdir(project.cwd)
    save_plan(replace(plan("scenario=double"), cwd=str(project.cwd / "gone")), project.cwd)
    monkeypatch.chdir("conf")
    assert main(["resume", ".."]) == 2
    assert "the folder that now holds backends.py" in capsys.readouterr().err


def test_a_killed_run_loses_no_row_and_resumes_from_its_stored_plan(project):
    run = project.cwd / "my run"
    with project.start(*STALLING, "nproc=2") as process:
        project.wait_for("stalled", process)
        listening = {
            socket.laddr.ip
            for one in psutil.Process(process.pid).children(recursive=True)
            for socket in one.net_connections()
            if socket.status == psutil.CONN_LISTEN
        }
        before = sweeper.load(run)
        second, resumed_early = project(*STALLING), project("resume", run)
        process.kill()
    wait_until_gone(project)
    assert listening == {"127.0.0.1"}
    assert list(before.rows) == [1, 2]
    for refused in (second, resumed_early):
        assert refused.returncode == 2
        assert "another sweep is running" in refused.stderr

    shutil.rmtree(project.cwd / "conf")
    (project.cwd / "go").touch()
    with next(run.glob("rows-*.jsonl")).open("a") as journal:
        journal.write('{"schema_version": 1, "point_id": "cut sho')
    resumed = project("resume", run)
    assert resumed.returncode == 0, resumed.text
    after = pd.read_parquet(run / "results.parquet")
    assert list(after.rows) == [1, 2, 3, 4]
    assert list(after.median_us[:2]) == list(before.median_us)
    assert not list(run.glob("rows-*.jsonl"))


@pytest.mark.slow
def test_failed_points_run_again_only_when_asked_and_only_on_the_same_device(project):
    flaky = entry("flaky", "faulty", how="raise", unless="mended")
    first = project.sweep("scenario=double", backends("good", flaky))
    results, rows = first.out / "results.parquet", first.rows
    (project.cwd / "mended").touch()
    assert project("resume", first.out).returncode == 1
    pd.testing.assert_frame_equal(first.rows, rows)

    rows.assign(device_name="NVIDIA B200").to_parquet(results)
    refused = project("resume", first.out, "--retry-failed")
    assert refused.returncode == 2
    assert "NVIDIA B200" in refused.stderr

    rows.assign(torch_version="1.0").to_parquet(results)
    retried = project("resume", first.out, "--retry-failed")
    assert retried.returncode == 0, retried.text
    assert "version of torch has changed, from 1.0" in retried.stderr
    assert first.statuses == {"good": {"ok"}, "flaky": {"ok"}}
    assert len(first.rows) == 2


@pytest.mark.slow
def test_a_disk_that_fills_up_loses_no_earlier_row(project):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    sizes = json.dumps(list(range(1, 13))).replace(" ", "")
    stopped = project.sweep("scenario=double", f"rows={sizes}", preexec_fn=limit_files)
    assert stopped.returncode == 1
    assert "cannot write" in stopped.stderr
    assert "resume" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    kept = sweeper.load(stopped.out)
    assert 0 < len(kept) < 12
    assert project("resume", stopped.out).returncode == 0
    assert list(stopped.rows.rows) == list(range(1, 13))
    assert list(stopped.rows.median_us[: len(kept)]) == list(kept.median_us)


@pytest.mark.slow
def test_parallel_groups_share_the_shapes_but_never_one_shape(project):
    spies = [entry(name, "spy", {"options": {"name": name}}) for name in "ab"]
    words = ["scenario=double", backends(*spies, entry("slow", seconds=0.05)), "parallel=2"]
    finished = project.sweep(*words, "rows=range(1,21)")
    assert finished.returncode == 0, finished.text
    assert finished.rows.point_id.nunique() == len(finished.rows) == 60
    calls = pd.read_csv(project.cwd / "calls.log", sep=" ", names=["name", "pid", "at", "rows"])
    assert calls.pid.nunique() == 2
    assert (calls.groupby("rows").pid.nunique() == 1).all()


@pytest.mark.slow
def test_submitit_runs_each_job_by_itself_into_one_table(project):
    words = ["scenario=double", "rows=1,2", "hydra/launcher=submitit_local"]
    finished = project.sweep(*words)
    assert finished.returncode == 0, finished.text
    assert sorted(finished.rows.rows) == [1, 2]
    assert len(list(finished.out.glob("hydra/.submitit/*_result.pkl"))) == 2


@pytest.mark.slow
def test_a_local_job_may_start_before_submitit_has_stored_it(project):
    (project.cwd / "sitecustomize.py").write_text(LATE_SUBMITIT)
    words = ["scenario=double", "rows=1", "hydra/launcher=submitit_local"]
    finished = project.sweep(*words, env={"PYTHONPATH": str(project.cwd)})
    assert finished.returncode == 0, finished.text
    assert list(finished.rows.status) == ["ok"]
    assert (project.cwd / "was_late").exists()
