"""Where a row comes from: the device, its state, and the versions of what ran."""

import hashlib
import importlib.metadata
import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pynvml
import torch

import sweeper
from sweeper import host, targets
from sweeper.environment import affecting_results
from sweeper.results.point import Provenance
from sweeper.worker.ranks import Ranks

_THROTTLES = {0x4: "power cap", 0x8: "slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


def describe(ranks: Ranks) -> Provenance:
    env = json.dumps(affecting_results(os.environ))
    common = Provenance(host.cpu_name(), sweeper.__version__, str(torch.__version__), env)
    if not ranks.on_gpu:
        return common
    gpu, driver = torch.cuda.get_device_properties(ranks.device), None
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    if cudnn and not torch.version.hip:
        cudnn = f"{cudnn // 10000}.{cudnn // 100 % 100}.{cudnn % 100}"
    with suppress(pynvml.NVMLError):
        _handle(ranks.device)
        driver = pynvml.nvmlSystemGetDriverVersion()
    return replace(
        common,
        device_name=gpu.name,
        shared_gpu=ranks.sharing > 1,
        compute_capability=gpu.gcnArchName if torch.version.hip else f"{gpu.major}.{gpu.minor}",
        cuda_version=torch.version.cuda,
        rocm_version=torch.version.hip,
        cudnn_version=str(cudnn) if cudnn else None,
        nccl_version=".".join(map(str, torch.cuda.nccl.version())),  # type: ignore[no-untyped-call]
        driver_version=driver,
    )


def gpu_state(ranks: Ranks) -> tuple[int | None, list[str]]:
    """The SM clock in MHz, and warnings on what may be slowing the GPU. NVIDIA only."""
    clock, warnings = None, []
    if ranks.on_gpu:
        with suppress(pynvml.NVMLError):
            gpu = _handle(ranks.device)
            clock = pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)
            if causes := sorted({name for bit, name in _THROTTLES.items() if reasons & bit}):
                warnings.append(f"the GPU was throttled: {', '.join(causes)}")
            if len(pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)) > ranks.sharing:
                warnings.append("the GPU was shared with another process")
    return clock, warnings


@cache
def backend_version(target: str | None, package: str | None, imports: str | None) -> str | None:
    """The version of a backend's library, or else a hash of the user's file."""
    if package:
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(package)
    if imports:
        version = getattr(sys.modules.get(imports.split(".")[0]), "__version__", None)
        return None if version is None else str(version)
    if target is None or target.startswith("sweeper."):
        return None
    module = sys.modules.get(targets.split(target)[0])
    path = targets.file_of(target) or getattr(module, "__file__", None)
    with suppress(OSError, TypeError):
        return "sha256:" + hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]  # type: ignore[arg-type]
    return None


@cache
def _handle(device: torch.device) -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
