"""Where a row comes from: the device, its state, and the versions of what ran."""

import ctypes
import hashlib
import importlib.metadata
import json
import os
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil
import pynvml
import torch

import sweeper
from sweeper import host, targets
from sweeper.environment import affecting_results
from sweeper.plan.plan import Backend
from sweeper.results.point import Provenance
from sweeper.units import format_version
from sweeper.worker.ranks import Ranks

_THROTTLES = {0x4: "power cap", 0x8: "slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


def describe(ranks: Ranks) -> Provenance:
    """All ranks must call it."""
    env = json.dumps(affecting_results(os.environ))
    common = Provenance(host.cpu_name(), sweeper.__version__, str(torch.__version__), env)
    common = replace(common, host_by_rank=ranks.gather(socket.gethostname()))
    if not ranks.on_gpu:
        return common
    gpu, driver = torch.cuda.get_device_properties(ranks.device), None
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    if cudnn and not torch.version.hip:
        cudnn = format_version(cudnn)
    with suppress(pynvml.NVMLError):
        _handle(ranks.device)
        driver = pynvml.nvmlSystemGetDriverVersion()
    domain, bus, slot = (getattr(gpu, f"pci_{part}_id") for part in ("domain", "bus", "device"))
    return replace(
        common,
        device_name=gpu.name,
        shared_gpu=ranks.sharing > 1,
        compute_capability=gpu.gcnArchName if torch.version.hip else f"{gpu.major}.{gpu.minor}",
        cuda_version=torch.version.cuda,
        rocm_version=torch.version.hip,
        cudnn_version=str(cudnn) if cudnn else None,
        nccl_version=_nccl_version(),
        driver_version=driver,
        gpu_uuid_by_rank=ranks.gather(f"GPU-{gpu.uuid}"),
        pci_address_by_rank=ranks.gather(f"{domain:04x}:{bus:02x}:{slot:02x}"),
    )


def gpu_state(ranks: Ranks) -> tuple[int | None, list[str]]:
    """The SM clock in MHz, and warnings on what may be slowing the GPU. NVIDIA only."""
    clock, warnings = None, []
    if ranks.on_gpu:
        with suppress(pynvml.NVMLError):
            gpu = _handle(ranks.device)
            clock = pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)
            reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)
            if causes := sorted({name for bit, name in _THROTTLES.items() if reasons & bit}):
                warnings.append(f"the GPU was throttled: {', '.join(causes)}")
            if len(pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)) > ranks.sharing:
                warnings.append("the GPU was shared with another process")
    return clock, warnings


def backend_version(entry: Backend, own_modules: Mapping[str, ModuleType]) -> str | None:
    """The version of its library, or else a hash of the user's file and of its own modules."""
    modules = {**sys.modules, **own_modules}
    if entry.package:
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(entry.package)
    if entry.imports:
        version = getattr(modules.get(entry.imports.split(".")[0]), "__version__", None)
        return None if version is None else str(version)
    if entry.target is None or entry.target.startswith("sweeper."):
        return None
    module = modules.get(targets.split(entry.target)[0])
    if not (path := targets.file_of(entry.target) or getattr(module, "__file__", None)):
        return None
    imported = (getattr(own_modules[name], "__file__", None) for name in sorted(own_modules))
    files = dict.fromkeys(Path(file).resolve() for file in (path, *imported) if file)
    with suppress(OSError):
        return "sha256:" + hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
    return None


def _nccl_version() -> str:
    """Of the library that is loaded. torch knows only the one that it was compiled against."""
    for mapped in psutil.Process().memory_maps():
        if Path(mapped.path).name.startswith(("libnccl.so", "librccl.so")):
            code = ctypes.c_int()
            ctypes.CDLL(mapped.path).ncclGetVersion(ctypes.byref(code))
            return format_version(code.value)
    # It is linked into torch.
    return ".".join(map(str, torch.cuda.nccl.version()))  # type: ignore[no-untyped-call]


@cache
def _handle(device: torch.device) -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
