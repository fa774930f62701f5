"""On a small disk that really fills up."""

import subprocess

import psutil
import pytest

import sweeper
from sweeper.results.store import Journal
from tests.entries import QUICK, backends

WORDS = ["scenario=double", *QUICK, "device=cpu", "out=disk/run"]


@pytest.fixture
def small_disk(project):
    """A prefix for a command, which gets 2 MiB at disk/. Its run is then copied to run/."""
    (project.cwd / "disk").mkdir()
    script = 'mount -t tmpfs -o size=2m none disk && "$@"; cp -r disk/run .'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "mkdir", "disk/run"], cwd=project.cwd).returncode:
        pytest.skip("cannot mount a tmpfs")
    return prefix


@pytest.mark.slow
def test_a_really_full_disk_is_no_fault_of_the_backend_that_meets_it(project, small_disk, unruly):
    """A rank goes on once it has sent a row, so the disk may be full before that row is written.

    A busy machine brings that about by chance. Here the parent is stopped to make sure of it.
    """
    declining = [unruly("declines", f"declines{index}", names=["PATH"]) for index in range(20)]
    entries = backends(unruly("waits", until="go"), *declining, unruly("fills_the_disk"))
    with project.start(*WORDS, entries, prefix=small_disk) as shell:
        project.wait_for("before_go", shell)
        (parent,) = psutil.Process(shell.pid).children()
        parent.suspend()
        (project.cwd / "go").touch()
        project.wait_for("filled", shell)
        parent.resume()
        _, stderr = shell.communicate()
    assert "No space left on device" in stderr
    assert "resume disk/run" in stderr
    statuses = sweeper.load(project.cwd / "run").set_index("backend").status
    assert list(statuses.drop("waits", errors="ignore")) == ["unavailable"] * 20


@pytest.mark.slow
def test_logs_leave_the_last_room_to_the_rows(project, small_disk, unruly):
    finished = project(*WORDS, backends(unruly("chatters"), "good"), "nproc=2", prefix=small_disk)
    assert list(sweeper.load(project.cwd / "run/results.parquet").status) == ["ok", "ok"]
    assert "cannot write" not in finished.stderr
    assert "sweeper left out" in (project.cwd / "run/logs/rank1.log").read_text()


def test_a_closed_journal_gives_its_reserve_back(tmp_path):
    journal = Journal(tmp_path)
    journal.append({"point_id": "a"})
    journal.close()
    assert journal.path.read_text() == '{"point_id": "a"}\n'
    assert journal.path.stat().st_blocks * 512 <= 2**16
