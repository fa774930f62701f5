"""The environment of child processes. People publish results, so no secret of it is stored."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from sweeper.masking import Mask, is_secret

_AFFECTS_RESULTS = re.compile(
    r"(NCCL|RCCL|TORCH_NCCL|TORCH_SYMM_MEM|GLOO|CUDNN|CUBLAS|AITER_CUSTOM_AR|SGLANG_USE)_.*"
    r"|G?OMP_.*|MKL_NUM_THREADS"
    r"|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|PYTORCH_(CUDA_|HIP_)?ALLOC_CONF"
    r"|CUDA_LAUNCH_BLOCKING|CUDA_DEVICE_MAX_CONNECTIONS|NVIDIA_TF32_OVERRIDE|TRITON_INTERPRET"
)
# torchrun reads any of its flags from PET_<FLAG>, as Kubeflow sets them. It sets or obeys the rest.
TORCHRUNS_OWN = re.compile(
    r"(PET|TORCH_?ELASTIC)_.*|TORCH_DISABLE_SHARE_RDZV_TCP_STORE|TORCH_WORKER_SERVER_SOCKET"
    r"|((LOCAL|GROUP|ROLE)_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)"
)


def without_secrets(text: str, environ: Mapping[str, str]) -> str:
    """An error may quote the environment, as a failed download quotes its token."""
    return Mask(environ).text(text)


def affecting_results(environ: Mapping[str, str]) -> dict[str, str]:
    names = sorted(filter(_AFFECTS_RESULTS.fullmatch, environ))
    return {name: environ[name] for name in names if not is_secret(name, environ[name])}


def importing_sweeper(environ: dict[str, str]) -> dict[str, str]:
    """For a child that must import sweeper, even from a checkout that is not installed."""
    root = Path(__file__).parents[1]
    if root.name in ("site-packages", "dist-packages"):
        return environ
    paths = filter(None, [environ.get("PYTHONPATH"), str(root)])
    return environ | {"PYTHONPATH": os.pathsep.join(paths)}
