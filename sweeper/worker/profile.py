"""A Chrome trace of one call, and the names of the kernels in it."""

from collections.abc import Callable
from pathlib import Path

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from sweeper.worker.ranks import Ranks


def trace_call(call: Callable[[], object], path: Path, ranks: Ranks) -> list[str]:
    """Returns what ran on the GPU, or on a CPU the operators, each once and in order."""
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if ranks.on_gpu else [])]
    ranks.synchronize()
    with profile(activities=activities) as profiler:
        call()
        ranks.synchronize()
    path.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(path))
    wanted = DeviceType.CUDA if ranks.on_gpu else DeviceType.CPU
    events = profiler.events() or []
    return list(dict.fromkeys(event.name for event in events if event.device_type == wanted))
