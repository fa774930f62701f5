"""A worker group, and the command and environment that start its torchrun on one node."""

import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import sweeper
from sweeper import host

_PACKAGE = Path(sweeper.__file__).parent
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
_SHARED_GPU = {
    "SWEEPER_SHARE_GPU": "1",
    "NCCL_IB_DISABLE": "1",
    "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1",
}


@dataclass(frozen=True)
class GroupSpec:
    """A worker group, the same on each of its nodes."""

    device: str
    nproc: int
    nnodes: int
    env: dict[str, str]
    share_gpu: bool
    master_addr: str
    master_port: int


@dataclass(frozen=True)
class NodeSetup:
    """One node's place in a group."""

    folder: Path  # the run's
    cwd: str
    env: dict[str, str]  # over the shell's, but under the job's
    node_rank: int = 0
    log_prefix: str = ""
    groups: int = 1  # that run on this machine at once


def command(
    spec: GroupSpec, node: NodeSetup, scratch: Path, logs: Path, store: socket.socket | None
) -> list[str]:
    return [
        *(sys.executable, "-u", "-m", "sweeper.launch.agent"),
        *(str(scratch), str(store.fileno() if store else -1)),
        f"--nnodes={spec.nnodes}",
        f"--nproc-per-node={spec.nproc}",
        f"--node-rank={node.node_rank}",
        "--rdzv-backend=static",
        f"--master-addr={spec.master_addr}",
        f"--master-port={spec.master_port}",
        "--max-restarts=0",
        "--monitor-interval=1e8",  # it would end the other ranks before they are examined
        f"--log-dir={scratch / 'torchrun'}",
        "--start-method=fork",  # torchrun has imported torch, but has run nothing with it
        *("--run-path", str(_PACKAGE / "worker" / "main.py")),
        *(spec.device, str(scratch), f"{logs}/{node.log_prefix}"),
        str(logs.parent / "traces"),
    ]


def environment(spec: GroupSpec, node: NodeSetup) -> dict[str, str]:
    env = {"OMP_NUM_THREADS": str(max(host.cores() // (spec.nproc * node.groups), 1))}
    env["GOMP_SPINCOUNT"] = "10000"  # by default, idle threads starve a busy machine
    env |= os.environ
    if spec.nnodes == 1:
        env |= LOOPBACK
    env |= node.env | (_SHARED_GPU if spec.share_gpu else {}) | spec.env
    if _PACKAGE.parent.name not in ("site-packages", "dist-packages"):  # a bare checkout
        paths = [env.get("PYTHONPATH"), str(_PACKAGE.parent)]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return env
