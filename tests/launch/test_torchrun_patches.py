"""Each change to torchrun, on a real torchrun whose ranks run a small script."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from sweeper.launch.torchrun_patches import exit_codes
from tests.conftest import ROOT

RANK = """\
import json, os, signal, sys, time
from pathlib import Path

inherited = "torch" in sys.modules
import torch, torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
facts = {"pid": os.getpid(), "inherited": inherited, "asks": torch.cuda.is_available.__module__}
Path(f"part{dist.get_rank()}").write_text(json.dumps(facts))
os.rename(f"part{dist.get_rank()}", f"rank{dist.get_rank()}")
time.sleep(600)
"""


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def torchrun(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "rank.py").write_text(RANK)
    (scratch := tmp_path / "scratch").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as store:
        port, fd = store.getsockname()[1], store.fileno()
        words = [sys.executable, "-m", "sweeper.launch.torchrun_patches", scratch, str(fd)]
        words += [
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
            "rank.py",
        ]
        options = {"pass_fds": [fd], "start_new_session": True}
        process = subprocess.Popen(words, cwd=tmp_path, **options)
    with process:
        files = [tmp_path / f"rank{rank}" for rank in (0, 1)]
        wait_until(lambda: process.poll() is not None or all(file.exists() for file in files))
        ranks = [json.loads(file.read_text()) for file in files]
        yield SimpleNamespace(process=process, ranks=ranks, scratch=scratch, port=port)
        os.killpg(process.pid, signal.SIGKILL)


def test_ranks_are_forked_with_torch_as_it_was(torchrun):
    assert [(rank["inherited"], rank["asks"]) for rank in torchrun.ranks] == [
        (True, "torch.cuda")
    ] * 2


def test_the_store_listens_only_where_it_was_bound(torchrun):
    sockets = psutil.Process(torchrun.process.pid).net_connections()
    assert {tuple(one.laddr) for one in sockets if one.status == "LISTEN"} == {
        ("127.0.0.1", torchrun.port)
    }


def test_a_death_is_recorded_and_the_other_rank_lives(torchrun):
    dead, other = (rank["pid"] for rank in torchrun.ranks)
    psutil.Process(dead).kill()
    wait_until(lambda: exit_codes(torchrun.scratch))
    time.sleep(1)  # ten of the monitor's usual intervals
    assert exit_codes(torchrun.scratch) == {dead: -9} and is_running(other)
