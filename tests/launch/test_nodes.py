"""Two nodes: on loopback in every test run, and on network namespaces in `make test-cluster`."""

import os
import socket
import subprocess
from contextlib import ExitStack

import pandas as pd
import pytest

from tests.conftest import Sweeper
from tests.entries import QUICK, backends, entry


@pytest.fixture
def nodes(tmp_path):
    """They have no folder in common."""
    return [Sweeper(tmp_path / name).with_project() for name in ("a", "b")]


@pytest.fixture
def namespaces():
    """Two network namespaces, joined by one cable, at 10.77.0.1 and 10.77.0.2."""
    names = [f"sweeper{os.getpid()}{side}" for side in "ab"]

    def ip(*words):
        subprocess.run(["ip", *words], check=True)

    with ExitStack() as cleanup:
        for name in names:
            ip("netns", "add", name)
            cleanup.callback(ip, "netns", "delete", name)
        ip(
            "-n",
            names[0],
            "link",
            "add",
            "cable",
            "type",
            "veth",
            "peer",
            "cable",
            "netns",
            names[1],
        )
        for host, name in enumerate(names, start=1):
            ip("-n", name, "address", "add", f"10.77.0.{host}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names, lambda state: ip("-n", names[0], "link", "set", "cable", state)


def finish(processes):
    outputs = [process.communicate(timeout=300) for process in processes]
    return [process.returncode for process in processes], ["".join(out) for out in outputs]


def test_one_node_writes_and_a_crash_on_the_other_costs_one_row(nodes):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"rdzv_endpoint=127.0.0.1:{probe.getsockname()[1]}"
    crash = entry("crash", "faulty", how="segfault", rank=1, rows=1, call=1)
    words = ["scenario=double", backends("good", crash), "rows=[1,2]", "nnodes=2", endpoint]
    started = [node.start(*words, *QUICK, "device=cpu", "out=run") for node in nodes]
    statuses, texts = finish(started)
    assert statuses == [1, 1], texts

    (results,) = [path for node in nodes for path in node.cwd.glob("run/results.parquet")]
    rows = pd.read_parquet(results)
    assert sorted(rows.status) == ["crashed", "ok", "ok", "ok"]
    assert rows.reason.dropna().item().startswith("rank 1: died of SIGSEGV")
    assert set(zip(rows.world_size, rows.nnodes, strict=True)) == {(2, 2)}


@pytest.mark.cluster
def test_a_cut_link_ends_the_run_on_both_nodes_and_it_resumes(nodes, namespaces):
    names, set_cable = namespaces

    def start(*words):
        return [
            node.start(*words, prefix=["ip", "netns", "exec", name])
            for node, name in zip(nodes, names, strict=True)
        ]

    words = ["scenario=double", backends(entry("stalls", rows=3)), "rows=[1,2,3,4]", "nproc=2"]
    cluster = ["nnodes=2", "rdzv_endpoint=10.77.0.1:29400", "timeout=20"]
    started = start(*words, *cluster, *QUICK, "device=cpu", "out=run")
    nodes[1].wait_for("stalled", started[1])
    set_cable("down")
    statuses, texts = finish(started)
    assert statuses == [1, 1]
    assert all("lost contact" in text and "sweeper resume run" in text for text in texts), texts
    assert [node.processes() for node in nodes] == [[], []]
    results = nodes[0].cwd / "run/results.parquet"
    assert list(pd.read_parquet(results).rows) == [1, 2]

    set_cable("up")
    for node in nodes:
        (node.cwd / "go").touch()
    statuses, texts = finish(start("resume", "run"))
    assert statuses == [0, 0], texts
    rows = pd.read_parquet(results)
    assert list(zip(rows.rows, rows.world_size, strict=True)) == [(n, 4) for n in (1, 2, 3, 4)]
    assert not (nodes[1].cwd / "run/results.parquet").exists()
