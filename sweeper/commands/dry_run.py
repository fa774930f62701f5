"""`dry_run=true`: the plan's points and the memory that they need. Nothing is started."""

from rich.console import Console

from sweeper.contract import GEOMETRY
from sweeper.plan.limits import VARIANTS_AT_ONCE
from sweeper.plan.plan import Case, Job, Plan
from sweeper.reporting import formatting as fmt
from sweeper.reporting.rows import grouped
from sweeper.units import format_size

_SHOWN = 500  # shapes


def show(plan: Plan, console: Console) -> None:
    shown = grouped(plan.cases[:_SHOWN], lambda c: (_title(plan.jobs[c.job], c), c.left_out))
    for (title, left_out), cases in shown.items():
        console.print(title, style="bold")
        for case in cases:
            console.print(_line(case))
        for text in left_out:
            console.print(f"  Left out: {fmt.plain(text)}.", style="yellow")
    if rest := plan.cases[_SHOWN:]:
        console.print(f"  ... and {len(rest):,} more shapes")
        omissions = ((plan.jobs[case.job].model, text) for case in rest for text in case.left_out)
        for model, text in list(dict.fromkeys(omissions))[:_SHOWN]:
            console.print(fmt.plain(f"  Left out of {model} there: {text}."), style="yellow")
    largest = format_size(max(_memory(plan, case) for case in plan.cases), rounded=True)
    console.print(
        f"{plan.point_count:,} points on {plan.device}: {len(plan.cases):,} shapes in "
        f"{len(plan.jobs):,} jobs. Nothing was started.\n"
        "Memory is that of one backend's inputs and outputs on one rank; cold takes more copies.\n"
        f"Side by side, one shape's backends need up to {largest}, and their own buffers."
    )


def _line(case: Case) -> str:
    shape = " ".join(f"{name}={fmt.value(name, value)}" for name, value in case.given.items())
    label = f" ({case.label})" if case.label else ""
    settings = f"{case.dtype} {case.mode} {case.l2}"
    size = format_size(case.work.footprint, rounded=True)
    return f"  {shape + label:<56} {settings:<16} {size:>10}"


def _memory(plan: Plan, case: Case) -> int:
    variants = sum(bool(plan.jobs[case.job].backends[i].grid) for i in case.points.values())
    return case.work.footprint * (len(case.points) - max(variants - VARIANTS_AT_ONCE, 0))


def _title(job: Job, case: Case) -> str:
    sizes = "/".join(str(size) for key, size in job.geometry.items() if key in GEOMETRY)
    fields = fmt.settings(pair for pair in job.geometry.items() if pair[0] not in GEOMETRY)
    geometry = ", ".join(filter(None, (sizes, fields)))
    counts = {"tp": job.tp, "world_size": job.world_size}
    shown = {key: count for key, count in counts.items() if count != 1} | job.env
    parts = [job.scenario, job.model and f"{job.model} ({geometry})", fmt.settings(shown.items())]
    if case.layer_group:
        parts.append(fmt.setting(fmt.LAYERS, fmt.layers(case.layer_group, case.layer_count)))
    backends = fmt.listed((job.backends[place].name for place in case.points.values()), 24)
    return f"{', '.join(filter(None, parts))}: {backends}"
