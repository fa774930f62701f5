"""`dry_run=true`: the plan's points and the memory that they need. Nothing is started."""

from rich.console import Console

from sweeper.plan.limits import VARIANTS_AT_ONCE
from sweeper.plan.plan import Case, Job, Plan
from sweeper.report import formatting as fmt
from sweeper.units import format_size

_SHOWN = 500  # shapes


def show(plan: Plan, console: Console) -> None:
    heading = None
    for case in plan.cases[:_SHOWN]:
        job = plan.jobs[case.job]
        if (title := _title(job, case)) != heading:
            heading = title
            console.print(title, style="bold")
        shape = " ".join(f"{name}={fmt.value(name, value)}" for name, value in case.given.items())
        label = f" ({case.label})" if case.label else ""
        settings = f"{case.dtype} {case.mode} {case.l2}"
        size = format_size(case.work.footprint, rounded=True)
        console.print(f"  {shape + label:<56} {settings:<16} {size:>10}")
    if len(plan.cases) > _SHOWN:
        console.print(f"  ... and {len(plan.cases) - _SHOWN:,} more shapes")
    largest = format_size(max(_memory(plan, case) for case in plan.cases), rounded=True)
    console.print(
        f"{plan.point_count:,} points on {plan.device}: {len(plan.cases):,} shapes in "
        f"{len(plan.jobs):,} jobs. Nothing was started.\n"
        "Memory is that of one backend's inputs and outputs on one rank; cold takes more copies.\n"
        f"Side by side, one shape's backends need up to {largest}, and their own buffers."
    )


def _memory(plan: Plan, case: Case) -> int:
    variants = sum(bool(plan.jobs[case.job].backends[i].grid) for i in case.points.values())
    return case.work.footprint * (len(case.points) - max(variants - VARIANTS_AT_ONCE, 0))


def _title(job: Job, case: Case) -> str:
    geometry = "/".join(map(str, job.geometry.values()))
    counts = {"tp": job.tp, "world_size": job.world_size}
    shown = {key: count for key, count in counts.items() if count != 1} | job.env
    parts = [job.scenario, job.model and f"{job.model} ({geometry})", fmt.settings(shown.items())]
    backends = fmt.listed((job.backends[place].name for place in case.points.values()), 24)
    return f"{', '.join(filter(None, parts))}: {backends}"
