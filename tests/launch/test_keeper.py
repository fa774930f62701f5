"""What backends print is capped, and what they start ends with the sweep."""

import re
from pathlib import Path

import psutil
import pytest

from sweeper.launch.log import LIMIT, Log
from sweeper.masking import Mask
from tests.entries import QUICK, backends
from tests.launch.test_resume import wait_until_gone

GAP = re.compile(rb"\n\[sweeper left out (\d+) bytes here\]\n")


@pytest.mark.slow
def test_a_flood_costs_no_row_and_the_log_keeps_both_its_ends(project, unruly):
    endless = unruly("floods", "endless", last_words="endless")
    dying = unruly("floods", "dying", last_words="farewell", megabytes=20)
    finished = project.sweep("scenario=double", backends(endless, "good", dying), "timeout=5")
    assert finished.statuses == {"endless": {"timeout"}, "good": {"ok"}, "dying": {"crashed"}}
    log = (finished.out / "logs/rank0.log").read_bytes()
    assert len(log) <= LIMIT
    assert len(GAP.findall(log)) == 1
    assert b"endless begins\n" in log[:1000]
    assert b"x\nfarewell" in log[-1000:]


@pytest.mark.parametrize("sizes", [[3 * LIMIT], [10, 3 * LIMIT, 10], [LIMIT // 7] * 30])
def test_a_log_counts_all_that_it_leaves_out_over_many_workers(tmp_path, sizes):
    parts = [bytes([ord("A") + index]) * size for index, size in enumerate(sizes)]
    for part in parts:
        log = Log(tmp_path / "log", Mask({}))
        log.unsaved += part
        log.save(final=True)
        assert (tmp_path / "log").stat().st_size <= LIMIT
    head, left_out, tail = GAP.split((tmp_path / "log").read_bytes())
    printed = b"".join(parts)
    assert min(len(head), len(tail)) >= LIMIT // 4
    assert printed.startswith(head) and printed.endswith(tail)
    assert len(head) + int(left_out) + len(tail) == len(printed)


@pytest.mark.parametrize("before", [b"", b"x" * 300_000], ids=["short line", "long line"])
def test_a_secret_is_masked_wherever_a_write_ends(tmp_path, before):
    line = b" hunter2222 and ftp://bob:sesame@host \xff\n"
    for cut in range(len(line)):
        log = Log(path := tmp_path / str(cut), Mask({"MY_TOKEN": "hunter2222"}))
        for part in (before + line[:cut], line[cut:]):
            log.unsaved += part
            log.save()
        assert path.read_bytes() == before + b" $MY_TOKEN and ftp://bob:***@host \xff\n"


@pytest.mark.slow
def test_no_child_outlives_the_sweep_however_its_rank_ended(project, unruly):
    entries = [unruly("deserts", then, then=then) for then in ("crash", "kill_torchrun", "go_on")]
    finished = project.sweep("scenario=double", backends(*entries))
    assert finished.statuses == {
        "crash": {"crashed"},
        "kill_torchrun": {"crashed"},
        "go_on": {"ok"},
    }
    assert project.processes() == []


@pytest.mark.slow
def test_a_killed_sweep_leaves_nothing_and_inherited_flags_opened_no_port(project, unruly):
    inherited = {
        "PET_RDZV_ENDPOINT": "localhost:0",
        "PET_STANDALONE": "1",
        "PET_NNODES": "2",
        "PET_TEE": "3",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "MASTER_ADDR": "localhost",
        "GLOO_SOCKET_IFNAME": "no_such_interface",
    }
    words = ["scenario=double", backends(unruly("deserts", then="wait")), *QUICK]
    with project.start(*words, "device=cpu", env=inherited) as process:
        project.wait_for("before_go", process)
        family = psutil.Process(process.pid).children(recursive=True)
        ours = [one for one in family if one.status() != psutil.STATUS_ZOMBIE]
        sockets = [socket for one in ours for socket in one.net_connections()]
        scratch = family[0].cmdline()[3]
        assert "sleep" in [one.name() for one in ours] and Path(scratch).is_dir()
        process.kill()
    wait_until_gone(project)
    assert {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert not Path(scratch).exists()
