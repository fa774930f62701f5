"""Where a run goes: the kind of device, how many GPUs it needs, and its nodes."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from sweeper import host
from sweeper.config import values
from sweeper.errors import ConfigError
from sweeper.plan import limits
from sweeper.plan.plan import Job, Plan


@dataclass(frozen=True)
class Cluster:
    nnodes: int = 1
    host: str = "127.0.0.1"
    port: int = 0

    @property
    def endpoint(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_slurm(launcher: Mapping[str, Any]) -> bool:
    return str(launcher["_target_"]).endswith("SlurmLauncher")


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()  # asks the driver's management library: CUDA is not started


def choose_device(value: str, launcher: Mapping[str, Any], note: Callable[[str], None]) -> str:
    name = value.strip().lower()
    name = "cuda" if name in ("gpu", "rocm") else name
    if name.startswith("cuda:"):
        raise ConfigError(f"device={value}: write device=cuda, and pick with CUDA_VISIBLE_DEVICES")
    if (name := values.choice("device", ("auto", "cuda", "cpu"), name)) != "auto":
        return name
    if is_slurm(launcher):  # this machine may be a login node, with other hardware than the jobs'
        asked = {**launcher, **(launcher.get("additional_parameters") or {})}
        if "gpu" in str(asked.get("gres")) or any(asked[key] for key in asked if "gpus" in key):
            return "cuda"
        note("Running on CPUs, as the jobs ask for no GPU: hydra.launcher.gpus_per_node=1.")
    elif gpu_count():
        return "cuda"
    else:
        note(f"Running on the CPU: {_why_no_gpu()}.")
    return "cpu"


def lacking(plan: Plan, job: Job) -> str | None:
    """Why an optional job cannot have its ranks on this machine."""
    if not job.is_optional:
        return None
    if plan.inline:
        return f"it needs {job.nproc} ranks, and inline=true runs one"
    if plan.device == "cuda" and not job.share_gpu and (gpus := gpu_count()) < job.nproc:
        return f"it needs {job.nproc} GPUs, and there {'is' if gpus == 1 else 'are'} {gpus}"
    return None


def running(plan: Plan) -> list[Job]:
    return [job for job in plan.jobs if not lacking(plan, job)]


def check_keys(plan: Plan) -> None:
    """Refuse ways of placing a run that rule each other out."""
    first = plan.jobs[0]
    if plan.inline and (plan.parallel > 1 or any(job.world_size > 1 for job in running(plan))):
        raise ConfigError("inline=true runs one rank in this process: it needs nproc=1")
    if plan.inline and any(job.env != first.env for job in plan.jobs):
        raise ConfigError("inline=true cannot sweep env: each value needs a fresh process")
    if plan.inline and (late := [name for name in first.env if re.match("G?OMP_|MKL_", name)]):
        raise ConfigError(f"inline=true sets env.{late[0]} too late for torch: set it in the shell")
    if plan.is_queued and (plan.inline or first.nnodes > 1):
        raise ConfigError("inline and nnodes need sweeper's own launcher: for nodes, use srun")
    if plan.parallel > 1 and first.nnodes > 1:
        raise ConfigError("parallel is for one node: give parallel or nnodes, not both")


def check_gpus(plan: Plan) -> None:
    """Refuse a plan that needs more GPUs than this machine has."""
    if plan.device == "cpu":
        return
    if not (gpus := gpu_count()):
        raise ConfigError(f"device=cuda, but {_why_no_gpu()}")
    have = f"there is only {gpus} GPU{'s' * (gpus > 1)}"
    for job in running(plan):
        if job.nproc > gpus and not job.share_gpu:
            advice = f"use nproc={gpus}, device=cpu, or share_gpu=true to check results only"
            raise ConfigError(f"nproc={job.nproc} needs a GPU for each rank, and {have}: {advice}")
        if plan.parallel > 1 and (job.share_gpu or plan.parallel * job.nproc > gpus):
            needs = f"needs {plan.parallel * job.nproc} GPUs, none of them shared"
            raise ConfigError(f"parallel={plan.parallel} x nproc={job.nproc} {needs}, and {have}")
        if plan.parallel > 1 and "CUDA_VISIBLE_DEVICES" in job.env:
            raise ConfigError("parallel hands out the GPUs: set CUDA_VISIBLE_DEVICES in the shell")


def lack_of_cores(plan: Plan) -> str | None:
    """The warning for ranks that share a core. One that waits spins, and holds up the others."""
    jobs = plan.jobs if is_slurm(plan.launcher) else running(plan)
    ranks = max(job.nproc for job in jobs) * plan.parallel
    if is_slurm(plan.launcher):
        asked = plan.launcher
        per_gpu = (asked.get("cpus_per_gpu") or 0) * (asked.get("gpus_per_node") or 1)
        cores = asked.get("cpus_per_task") or per_gpu or 1
        advice = f": ask for hydra.launcher.cpus_per_task={2 * ranks}"
    else:
        cores = host.cores()
        advice = f": ask Slurm for --cpus-per-task={2 * ranks}" * ("SLURM_JOB_ID" in os.environ)
    if cores >= ranks:
        return None
    share = f"{ranks} ranks share {cores} core{'s' * (cores > 1)}"
    return f"Warning: {share}, so their times include waiting for one{advice}."


def gpus_of_group(group: int, each: int, gpus: int, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that show one of the `parallel` groups its own share of the visible GPUs."""
    names = [name for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if environ.get(name)]
    visible = environ[names[0]].split(",") if names else [str(gpu) for gpu in range(gpus)]
    share = ",".join(gpu.strip() for gpu in visible[group * each : (group + 1) * each])
    return dict.fromkeys(names or ["CUDA_VISIBLE_DEVICES"], share)


def srun_nodes() -> int:
    """The nodes of the `srun` step that this process is part of; 1 outside one."""
    return 1 if _in_srun_shell() else int(os.environ.get("SLURM_STEP_NUM_NODES", "1"))


def _started_by_srun() -> bool:
    return os.environ.get("SLURM_TASK_PID") == str(os.getpid())


def _in_srun_shell() -> bool:
    """As after `srun --pty bash`: only the first task has a terminal, and so the user's command."""
    has_terminal = psutil.Process().terminal() is not None
    return "SLURM_PTY_PORT" in os.environ and has_terminal and not _started_by_srun()


def _check_once_on_each_node(nodes: int) -> None:
    """The first task of a step on one node may be a shell, in which sweeper is started once."""
    is_first = os.environ.get("SLURM_PROCID", "0") == "0"
    is_alone = nodes == 1 and is_first and not _started_by_srun()
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > nodes and not is_alone:
        advice = "srun --ntasks-per-node=1 --cpus-per-task=16 ... nproc=8"
        raise ConfigError(f"start sweeper once on each node: {advice}")


def read_cluster(nnodes: object, endpoint: object) -> Cluster:
    """The nodes of a run, from its keys or else from the `srun` step that it is part of."""
    step_nodes = srun_nodes()
    _check_once_on_each_node(step_nodes)
    count = values.count(step_nodes if nnodes is None else nnodes, "nnodes", limits.NODES)
    if count == 1:
        if endpoint is not None:
            raise ConfigError("rdzv_endpoint is for several nodes: give nnodes= too")
        return Cluster()
    if endpoint is None and step_nodes > 1:
        step = int(os.environ["SLURM_JOB_ID"]) * 31 + int(os.environ.get("SLURM_STEP_ID", "0"))
        return Cluster(count, first_host(os.environ["SLURM_STEP_NODELIST"]), 20000 + step % 10000)
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", str(endpoint))
    if not match or not 0 < int(match[2]) < 2**16:
        raise ConfigError(f"nnodes={count} needs rdzv_endpoint=HOST:PORT, a free port on one node")
    return Cluster(count, match[1], int(match[2]))


def first_host(nodelist: str) -> str:
    """The first name in one of Slurm's lists: `gpu[03-04,07],cpu1` starts with gpu03."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodelist).split(",")[0]


def _why_no_gpu() -> str:
    import torch

    if torch.version.cuda or torch.version.hip:
        return "no GPU is visible"
    return f"torch {torch.__version__} is built for no GPU"
