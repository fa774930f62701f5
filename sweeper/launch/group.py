"""The command and the environment that start a worker group's torchrun on one node."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from sweeper import host
from sweeper.environment import importing_sweeper
from sweeper.launch import torchrun_patches
from sweeper.plan.plan import Job
from sweeper.protocol import StartGroup

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
_SHARED_GPU = {
    "SWEEPER_SHARE_GPU": "1",
    "NCCL_IB_DISABLE": "1",
    "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1",
}


@dataclass(frozen=True)
class NodeSetup:
    """What differs between the nodes of a group, and between the groups of a node."""

    folder: Path  # the run's
    cwd: str
    env: dict[str, str]  # over the shell's, but under the job's
    node_rank: int = 0
    host: str = "127.0.0.1"  # where the other nodes reach this one, if it leads
    log_prefix: str = ""
    groups: int = 1  # that run on this machine at once


def command(group: StartGroup, node: NodeSetup, scratch: Path, logs: Path, store: int) -> list[str]:
    return [
        *(sys.executable, "-u", "-m", torchrun_patches.__name__),
        *(str(scratch), str(store)),
        f"--nnodes={group.job.nnodes}",
        f"--nproc-per-node={group.job.nproc}",
        f"--node-rank={node.node_rank}",
        "--rdzv-backend=static",
        f"--master-addr={group.master_addr}",
        f"--master-port={group.master_port}",
        "--max-restarts=0",
        f"--log-dir={scratch / 'torchrun'}",
        str(Path(__file__).parents[1] / "worker" / "main.py"),
        *(group.device, str(scratch), f"{logs}/{node.log_prefix}", str(logs.parent / "traces")),
    ]


def environment(job: Job, node: NodeSetup) -> dict[str, str]:
    env = {"OMP_NUM_THREADS": str(max(host.cores() // (job.nproc * node.groups), 1))}
    env["GOMP_SPINCOUNT"] = "10000"  # by default, idle threads starve a busy machine
    env |= os.environ | (LOOPBACK if job.nnodes == 1 else {}) | node.env
    return importing_sweeper(env | (_SHARED_GPU if job.share_gpu else {}) | job.env)
