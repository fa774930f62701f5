import os
from dataclasses import replace

import pytest

from sweeper import ConfigError, host
from sweeper.config import placement
from tests.planning import plan

SLURM = {"_target_": "submitit_launcher.SlurmLauncher", "gpus_per_node": None, "gres": None}


def test_parallel_groups_split_the_visible_gpus():
    visible = {"CUDA_VISIBLE_DEVICES": "7,5,GPU-ab,0"}
    assert placement.gpus_of_group(1, 2, 4, visible) == {"CUDA_VISIBLE_DEVICES": "GPU-ab,0"}
    assert placement.gpus_of_group(2, 1, 4, {}) == {"CUDA_VISIBLE_DEVICES": "2"}


@pytest.mark.parametrize(
    ("words", "problem"),
    [("nproc=4", "share_gpu=true"), ("nproc=2 parallel=2", "needs 4 GPUs")],
)
def test_more_ranks_than_gpus_is_refused(monkeypatch, words, problem):
    monkeypatch.setattr(placement, "gpu_count", lambda: 2)
    with pytest.raises(ConfigError, match=problem):
        placement.check_gpus(plan(f"scenario=allreduce device=auto {words}"))


def test_slurm_jobs_take_the_device_that_they_ask_for():
    assert placement.choose_device("auto", SLURM, print) == "cpu"
    assert placement.choose_device("auto", SLURM | {"gpus_per_node": 1}, print) == "cuda"
    assert placement.choose_device("auto", SLURM | {"gres": "gpu:h100:8"}, print) == "cuda"


def test_srun_gives_the_nodes_and_the_endpoint(monkeypatch):
    step = {"JOB_ID": "12", "STEP_NUM_NODES": "3", "STEP_NODELIST": "gpu[03-04,07]-ib,cpu1"}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    cluster = placement.read_cluster(None, None)
    assert (cluster.nnodes, cluster.host) == (3, "gpu03-ib")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "24")
    with pytest.raises(ConfigError, match="ntasks-per-node=1"):
        placement.read_cluster(None, None)


def test_of_many_tasks_on_one_node_only_a_shell_in_the_first_may_sweep(monkeypatch):
    for name, value in {"STEP_NUM_NODES": "1", "STEP_NUM_TASKS": "8", "PROCID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert placement.read_cluster(None, None) == placement.Cluster()
    for name, value in {"SLURM_PROCID": "3", "SLURM_TASK_PID": str(os.getpid())}.items():
        with monkeypatch.context() as patch, pytest.raises(ConfigError, match="once on each node"):
            patch.setenv(name, value)
            placement.read_cluster(None, None)


@pytest.mark.slow
def test_a_shell_with_sruns_terminal_sweeps_on_its_own_node(cli):
    step = {"JOB_ID": "12", "STEP_NUM_NODES": "2", "STEP_NUM_TASKS": "16", "PTY_PORT": "1"}
    env = {f"SLURM_{name}": value for name, value in step.items()}
    words = ["scenario=allreduce", "nproc=2", "size=1K", "device=cpu", "dry_run=true"]
    assert "once on each node" in cli(*words, env=env, start_new_session=True).stderr
    ours, theirs = os.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as terminal:
        shown = cli(*words, env=env, stdin=terminal, prefix=["setsid", "--wait", "--ctty"])
    assert "allreduce, 2 ranks" in shown.stdout, shown.text


def test_fewer_cores_than_ranks_is_a_warning_that_says_what_to_ask_for(monkeypatch):
    monkeypatch.setattr(host, "cores", lambda: 4)
    monkeypatch.setenv("SLURM_JOB_ID", "12")
    four = plan("scenario=allreduce nproc=2,4")
    assert placement.lack_of_cores(four) is None
    warning = placement.lack_of_cores(replace(four, parallel=2))
    assert "8 ranks share 4 cores" in warning and "--cpus-per-task=16" in warning
    queued = replace(four, launcher=SLURM)
    assert "hydra.launcher.cpus_per_task=8" in placement.lack_of_cores(queued)
    assert placement.lack_of_cores(replace(four, launcher=SLURM | {"cpus_per_task": 4})) is None
