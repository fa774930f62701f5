"""The command and the environment that start a worker group's torchrun on one node."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from sweeper import host
from sweeper.environment import TORCHRUNS_OWN, importing_sweeper
from sweeper.launch import keeper, torchrun_patches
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

    @property
    def logs(self) -> Path:
        return self.folder.resolve() / "logs"

    def rank_log(self, rank: int) -> Path:
        return self.folder / "logs" / f"{self.log_prefix}rank{rank}.log"

    @property
    def torchrun_log(self) -> Path:
        return self.logs / f"{self.log_prefix}torchrun{self.node_rank or ''}.log"


def command(group: StartGroup, node: NodeSetup, scratch: Path, store: int) -> list[str]:
    logs = {keeper.TORCHRUN_PIPE: str(node.torchrun_log)}
    for local_rank in range(group.job.nproc):
        rank = node.node_rank * group.job.nproc + local_rank
        logs[f"output{local_rank}"] = str(node.rank_log(rank).resolve())
    return [
        *(sys.executable, "-m", keeper.__name__, str(scratch), json.dumps(logs)),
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
        *(group.device, str(scratch), str(node.logs.parent)),
    ]


def environment(job: Job, node: NodeSetup) -> dict[str, str]:
    env = {"OMP_NUM_THREADS": str(max(host.cores() // (job.nproc * node.groups), 1))}
    env["GOMP_SPINCOUNT"] = "10000"  # by default, idle threads starve a busy machine
    env |= {name: value for name, value in os.environ.items() if not TORCHRUNS_OWN.fullmatch(name)}
    env |= (LOOPBACK if job.nnodes == 1 else {}) | node.env
    return importing_sweeper(env | (_SHARED_GPU if job.share_gpu else {}) | job.env)
