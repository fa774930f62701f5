"""The time for which a job is suspended counts against no backend."""

import socket
import time

import psutil
import pytest

from sweeper.launch.multinode import Link
from sweeper.protocol import Channel
from tests.conftest import Finished
from tests.entries import QUICK, backends

TIMEOUT = 6


@pytest.mark.slow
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


@pytest.mark.slow
def test_nodes_that_are_suspended_together_keep_in_contact(project, unruly):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = ["nnodes=2", f"rdzv_endpoint=127.0.0.1:{probe.getsockname()[1]}"]
    words = ["scenario=double", backends(unruly("waits", until="go")), f"timeout={TIMEOUT}"]
    nodes = [project.start(*words, *cluster, *QUICK, "device=cpu", "out=run") for _ in range(2)]
    project.wait_for("before_go", nodes[0])
    job = [psutil.Process(node.pid) for node in nodes]
    job += [child for parent in job for child in parent.children(recursive=True)]
    for one in job:
        one.suspend()
    time.sleep(TIMEOUT + 1)
    (project.cwd / "go").touch()
    for one in job:
        one.resume()
    outputs = [node.communicate() for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], outputs


def test_a_node_that_falls_silent_alone_is_lost():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        link = Link(Channel(socket.create_connection(silent.getsockname())), "node 1", patience=1)
        assert link.lost.wait(60)
