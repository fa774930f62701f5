"""Several nodes: on loopback always, and on network namespaces in `make test-cluster`."""

import os
import socket
import subprocess
from contextlib import ExitStack
from functools import partial
from itertools import combinations, permutations

import pandas as pd
import pytest

from tests.conftest import Sweeper
from tests.entries import QUICK, backends, entry


@pytest.fixture
def nodes(tmp_path):
    """They have no folder in common."""
    return [Sweeper(tmp_path / name).with_project() for name in ("a", "b")]


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@pytest.fixture
def namespaces():
    """Makes network namespaces, at 10.77.0.1 and so on. Each has a cable `toN` to each other."""
    with ExitStack() as cleanup:

        def make(count):
            names = {host: f"sweeper{os.getpid()}-{host}" for host in range(1, count + 1)}
            for name in names.values():
                ip("netns", "add", name)
                cleanup.callback(ip, "netns", "delete", name)
                ip("-n", name, "link", "set", "lo", "up")
            for a, b in combinations(names, 2):
                far_end = ["peer", f"to{a}", "netns", names[b]]
                ip("-n", names[a], "link", "add", f"to{b}", "type", "veth", *far_end)
            for a, b in permutations(names, 2):
                ip("-n", names[a], "address", "add", f"10.77.0.{a}/32", "dev", f"to{b}")
                ip("-n", names[a], "link", "set", f"to{b}", "up")
                ip("-n", names[a], "route", "add", f"10.77.0.{b}", "dev", f"to{b}")
            return list(names.values())

        yield make


def finish(processes):
    outputs = [process.communicate(timeout=300) for process in processes]
    return [process.returncode for process in processes], ["".join(out) for out in outputs]


@pytest.mark.slow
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
    assert rows.log_file.dropna().item() == "run/logs/rank1.log"
    assert list(rows.log_tail.dropna().item()) == ["failing by segfault"]
    assert set(zip(rows.world_size, rows.nnodes, strict=True)) == {(2, 2)}


@pytest.mark.cluster
def test_a_cut_link_ends_the_run_on_both_nodes_and_it_resumes(nodes, namespaces):
    names = namespaces(2)
    set_cable = partial(ip, "-n", names[0], "link", "set", "to2")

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
    ip("-n", names[0], "route", "add", "10.77.0.2", "dev", "to2")
    for node in nodes:
        (node.cwd / "go").touch()
    statuses, texts = finish(start("resume", "run"))
    assert statuses == [0, 0], texts
    rows = pd.read_parquet(results)
    assert list(zip(rows.rows, rows.world_size, strict=True)) == [(n, 4) for n in (1, 2, 3, 4)]
    assert not (nodes[1].cwd / "run/results.parquet").exists()


@pytest.mark.cluster
def test_links_names_the_one_that_is_slowed(tmp_path, namespaces):
    names, node = namespaces(3), Sweeper(tmp_path)
    # All are limited, so that the quick ones do not depend on how busy the machine is.
    for a, b in permutations(range(3), 2):
        rate = "20mbit" if (a, b) == (1, 2) else "200mbit"
        limit = ["root", "tbf", "rate", rate, "burst", "32kb", "latency", "1s"]
        subprocess.run(
            ["tc", "-n", names[a], "qdisc", "add", "dev", f"to{b + 1}", *limit], check=True
        )
    words = ["scenario=links", "size=1MiB", "nproc=1", "nnodes=3", "rdzv_endpoint=10.77.0.1:29400"]
    started = []
    for host, name in enumerate(names, 1):
        named = ["unshare", "--uts", "sh", "-c", f'hostname node{host}; exec "$@"', "-"]
        prefix = ["ip", "netns", "exec", name, *named]
        started.append(node.start(*words, "device=cpu", f"out=run{host}", prefix=prefix))
    statuses, texts = finish(started)
    assert statuses == [0, 0, 0], texts

    hosts = list(pd.read_parquet(tmp_path / "run1/results.parquet").host_by_rank[0])
    low, high = sorted(map(hosts.index, ["node2", "node3"]))
    ends = f"rank {low} ({hosts[low]}) and rank {high} ({hosts[high]})"
    assert f"Slow link: between {ends}." in texts[0] and texts[0].count("Slow") == 1, texts[0]
