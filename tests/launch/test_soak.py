"""2,000 points, with faults among them and the parent killed ten times: `make test-soak`."""

import random
import time

import pandas as pd
import pytest

from sweeper.launch.folder import load_plan
from tests.entries import QUICK, backends, entry

pytestmark = pytest.mark.soak


def rows_on_disk(folder):
    return sum(path.read_bytes().count(b"\n") for path in folder.glob("rows-*.jsonl"))


def test_every_point_ends_with_exactly_one_row(project):
    rng = random.Random(0)
    faults = {"segfault": "crashed", "quit": "crashed", "hang": "timeout", "raise": "error"}
    unlucky = {how: rng.randrange(1, 251) for how in faults}
    entries = [entry(how, "faulty", how=how, rows=rows, call=2) for how, rows in unlucky.items()]
    entries += ["good", "also_good", "stored", "nothing"]
    words = ["scenario=double", backends(*entries), "rows=range(1,251)", "timeout=5", *QUICK]
    run = project.cwd / "run"

    command = [*words, "device=cpu", "out=run"]
    for moment in sorted(rng.sample(range(1, 1800), 10)):
        with project.start(*command) as process:
            in_start_up = command[0] == "resume" and rng.random() < 0.3
            deadline = time.monotonic() + (rng.uniform(0, 4) if in_start_up else 600)
            while rows_on_disk(run) < moment and time.monotonic() < deadline:
                assert process.poll() is None, process.communicate()
                time.sleep(0.01)
            process.kill()
        command = ["resume", "run"]
    finished = rows_on_disk(run)
    assert project(*command).returncode == 1

    rows = pd.read_parquet(run / "results.parquet")
    assert sorted(rows.point_id) == sorted(load_plan(run).points)
    assert finished < len(rows) == 2000
    expected = {"stored": "wrong", "nothing": "unsupported"}
    for row in rows.itertuples():
        fault = faults[row.backend] if unlucky.get(row.backend) == row.rows else None
        assert row.status == (fault or expected.get(row.backend, "ok")), row.reason
    assert project.processes() == []
