"""The time for which a job is suspended counts against no backend."""

import time

import psutil

from tests.conftest import Finished
from tests.entries import QUICK, backends

TIMEOUT = 6


def test_a_suspension_is_no_timeout_but_a_rank_that_stops_alone_is(project, unruly):
    entries = [unruly("waits", name, until=name) for name in ("all", "parent")]
    words = [backends("good", *entries, unruly("stops", rank=1)), f"timeout={TIMEOUT}", "nproc=2"]
    with project.start("scenario=double", *words, *QUICK, "device=cpu", "out=run") as process:
        parent = psutil.Process(process.pid)
        for name in ("all", "parent"):
            project.wait_for(f"before_{name}", process)
            others = parent.children(recursive=True) if name == "all" else []
            for one in (parent, *others):
                one.suspend()
            time.sleep(TIMEOUT + 1)
            (project.cwd / name).touch()
            for one in (*others, parent):  # so the ranks end their turn before the parent wakes
                one.resume()
                time.sleep(0.1)
        output = process.communicate()
    finished = Finished(process.returncode, *output, project.cwd / "run")
    rows = finished.rows.set_index("backend")
    assert dict(rows.status) == {"good": "ok", "all": "ok", "parent": "ok", "stops": "timeout"}
    assert rows.reason["stops"].startswith("rank 1: no end within")
