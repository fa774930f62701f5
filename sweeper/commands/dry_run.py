"""`dry_run=true`: the plan's points and the memory that they need. Nothing is started."""

from rich.console import Console

from sweeper.plan.overrides import literal
from sweeper.plan.plan import Case, Job, Plan

_SHOWN = 500  # shapes


def show(plan: Plan, console: Console) -> None:
    heading = None
    for case in plan.cases[:_SHOWN]:
        job = plan.jobs[case.job]
        if (title := _title(job, case)) != heading:
            heading = title
            console.print(title, style="bold")
        shape = " ".join(f"{name}={_short(value)}" for name, value in case.given.items())
        label = f" ({case.label})" if case.label else ""
        settings = f"{case.dtype} {case.mode} {case.l2}"
        console.print(f"  {shape + label:<56} {settings:<16} {_size(case.work.footprint):>10}")
    if len(plan.cases) > _SHOWN:
        console.print(f"  ... and {len(plan.cases) - _SHOWN:,} more shapes")
    points = plan.point_count
    largest = max(case.work.footprint * len(case.points) for case in plan.cases)
    console.print(
        f"{points:,} points on {plan.device}: {len(plan.cases):,} shapes in {len(plan.jobs):,} "
        "jobs. Nothing was started.\n"
        "Memory is that of one backend's inputs and outputs on one rank; cold takes more copies.\n"
        f"Side by side, one shape's backends need up to {_size(largest)}, and their own buffers."
    )


def _title(job: Job, case: Case) -> str:
    geometry = "/".join(map(str, job.geometry.values()))
    parts = [
        job.scenario,
        *([f"{job.model} ({geometry})"] if job.model else []),
        *([f"tp={job.tp}"] if (job.tp or 1) > 1 else []),
        *([f"{job.world_size} ranks"] if job.world_size > 1 else []),
        *(f"{name}={value}" for name, value in job.env.items()),
    ]
    backends = ", ".join(job.backends[place].name for place in case.points.values())
    return f"{', '.join(parts)}: {backends}"


def _short(value: object) -> str:
    text = literal(value)
    return text if len(text) <= 32 else f"{text[:28]}...]"


def _size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"
