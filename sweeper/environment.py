"""The environment of child processes. People publish results, so no secret of it is stored."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

_SECRET = re.compile(r"(?i)(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTH|APIKEY|KEY)(_|$)")
_AFFECTS_RESULTS = re.compile(
    r"(NCCL|RCCL|TORCH_NCCL|TORCH_SYMM_MEM|GLOO|CUDNN|CUBLAS|AITER_CUSTOM_AR|SGLANG_USE)_.*"
    r"|G?OMP_.*|MKL_NUM_THREADS"
    r"|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|PYTORCH_(CUDA_|HIP_)?ALLOC_CONF"
    r"|CUDA_LAUNCH_BLOCKING|CUDA_DEVICE_MAX_CONNECTIONS|NVIDIA_TF32_OVERRIDE|TRITON_INTERPRET"
)


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def without_secrets(text: str, environ: Mapping[str, str]) -> str:
    """An error may quote the environment, as a failed download quotes its token."""
    for name, value in environ.items():
        if len(value) >= 8 and is_secret(name):
            text = text.replace(value, f"${name}")
    return text


def affecting_results(environ: Mapping[str, str]) -> dict[str, str]:
    names = sorted(filter(_AFFECTS_RESULTS.fullmatch, environ))
    return {name: environ[name] for name in names if not is_secret(name)}


def importing_sweeper(environ: dict[str, str]) -> dict[str, str]:
    """For a child that must import sweeper, even from a checkout that is not installed."""
    root = Path(__file__).parents[1]
    if root.name in ("site-packages", "dist-packages"):
        return environ
    paths = filter(None, [environ.get("PYTHONPATH"), str(root)])
    return environ | {"PYTHONPATH": os.pathsep.join(paths)}
