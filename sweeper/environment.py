"""Which environment variables may be stored. People publish results, so secrets never are."""

import re
from collections.abc import Mapping

_SECRET = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTH|APIKEY|KEY)(_|$)", re.IGNORECASE
)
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
    return {
        name: value
        for name, value in sorted(environ.items())
        if _AFFECTS_RESULTS.fullmatch(name) and not is_secret(name)
    }
