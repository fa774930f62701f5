import pytest

from sweeper import ConfigError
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
