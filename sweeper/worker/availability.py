"""Whether a backend can run here, and if not, how to get what it lacks."""

import importlib

import torch

from sweeper.plan.plan import Backend

_GPUS = {"gpu": "a GPU", "nvidia": "an NVIDIA GPU", "amd": "an AMD GPU"}


def why_unavailable(backend: Backend, on_gpu: bool) -> str | None:
    here = {"gpu", "amd" if torch.version.hip else "nvidia"} if on_gpu else set()
    if backend.device and backend.device not in here:
        install = f" (and then: {backend.install})" if backend.install else ""
        return f"needs {_GPUS[backend.device]}{install}"
    if backend.imports:
        try:
            importlib.import_module(backend.imports)
        except Exception as error:  # a broken build raises anything: OSError, RuntimeError...
            return import_failure(backend, error)
    return None


def import_failure(backend: Backend, error: Exception) -> str:
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if missing and f"{backend.imports or missing}.".startswith(f"{missing}."):
        problem = f"{missing} is not installed"
    else:
        problem = f"{backend.imports or 'it'} fails to import ({type(error).__name__}: {error})"
    return f"{problem}: {backend.install}" if backend.install else problem
