"""Against a real slurmctld and two slurmd, started here. Needs root, and Debian's packages."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import sweeper
from tests.entries import QUICK, backends, entry

pytestmark = pytest.mark.cluster

NODES = ("127.0.0.1", "127.0.0.2")  # names that resolve anywhere
CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=127.0.0.1 Port={ports[1]} CPUs=1
NodeName=127.0.0.2 NodeHostname=127.0.0.2 NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def free_ports(count):
    with ExitStack() as held:
        probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def ask(env, *words):
    return subprocess.run(
        words, env=os.environ | env, capture_output=True, text=True
    ).stdout.split()


@pytest.fixture(scope="module")
def slurm():
    """The environment in which Slurm's commands reach this cluster and no other."""
    assert shutil.which("slurmctld"), "apt-get install slurmctld slurmd slurm-client munge"
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        env = {"SLURM_CONF": str(folder / "slurm.conf")}

        def daemon(*words):
            process = subprocess.Popen(words, env=os.environ | env)
            cleanup.callback(process.wait)
            cleanup.callback(process.terminate)

        host = socket.gethostname().split(".")[0]
        Path(env["SLURM_CONF"]).write_text(
            CONF.format(host=host, folder=folder, ports=free_ports(3))
        )
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        daemon("slurmctld", "-D")
        for node in NODES:
            daemon("slurmd", "-D", "-N", node)
        wait_until(lambda: ask(env, "sinfo", "-hN", "-o%t") == ["idle", "idle"])
        yield env


def test_submitit_sends_each_job_to_slurm_and_they_end_in_one_table(project, slurm):
    crash = entry("crash", "faulty", how="segfault", rows=2)
    words = ["scenario=double", backends("good", crash), "rows=1,2,3"]
    finished = project.sweep(*words, "hydra/launcher=submitit_slurm", env=slurm)
    assert sorted(finished.rows.status) == ["crashed"] + ["ok"] * 5, finished.text
    assert len(list(finished.out.glob("hydra/.submitit/*/*_result.pkl"))) == 3


def test_an_interrupt_cancels_the_jobs(project, slurm):
    words = ["scenario=double", backends(entry("stalls", rows=1)), "rows=1", *QUICK, "out=run"]
    with project.start(*words, "hydra/launcher=submitit_slurm", env=slurm) as process:
        project.wait_for("stalled", process)
        process.send_signal(signal.SIGINT)
        assert "sweeper resume run" in process.communicate()[0]
    wait_until(lambda: not ask(slurm, "squeue", "-h"))
    (project.cwd / "go").touch()
    assert project("resume", "run", env=slurm).returncode == 0


def test_under_srun_the_nodes_come_from_slurm(project, slurm):
    srun = ["srun", "--nodes=2", "--ntasks-per-node=1"]
    finished = project.sweep("scenario=allreduce", "size=1K", "nproc=1", prefix=srun, env=slurm)
    assert finished.returncode == 0, finished.text
    assert set(zip(finished.rows.nnodes, finished.rows.world_size, strict=True)) == {(2, 2)}


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_shell_from_srun_sweeps_on_its_own_node(project, slurm, nodes):
    command = f"{sys.executable} -m sweeper scenario=double device=cpu out=run"
    ours, theirs = os.openpty()
    with os.fdopen(ours, "wb", buffering=0) as keyboard, os.fdopen(theirs) as terminal:
        keyboard.write(f"{command} >said 2>&1; exit\n".encode())
        words = ["srun", f"-N{nodes}", "-n8", "--overcommit", "--pty", "bash", "--norc"]
        streams = {"stdin": terminal, "stdout": terminal}  # or else srun disregards --pty
        subprocess.run(words, cwd=project.cwd, env=os.environ | slurm, timeout=300, **streams)
    assert "run/results.parquet" in (project.cwd / "said").read_text()
    rows = sweeper.load(project.cwd / "run")
    assert list(zip(rows.status, rows.nnodes, strict=True)) == [("ok", 1)]
