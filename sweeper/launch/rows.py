"""The one place where a row is made: what the plan asked, what was found, and what follows."""

import json
import shlex
import time
from dataclasses import dataclass, field, replace
from statistics import median

from sweeper.config.overrides import literal
from sweeper.plan.plan import Case, Job, Plan
from sweeper.results.point import PointResult, Provenance, Times
from sweeper.results.schema import COLUMNS, SCHEMA_VERSION, Row
from sweeper.results.stats import rates, summarise


@dataclass
class Device:
    """What the rows of one worker group share."""

    provenance: Provenance | None = None
    ceilings: dict[str, float | None] = field(default_factory=dict)


def make_row(plan: Plan, case: Case, point: str, result: PointResult, device: Device) -> Row:
    job = plan.jobs[case.job]
    backend, work, failure = job.backends[case.points[point]], case.work, result.failure
    errors, now = failure.errors if failure else result.errors, time.time_ns() // 1000
    row: Row = {"shared_gpu": False}
    # A field of these that is named like a column is that column.
    for part in filter(None, (job, case, result, errors, device.provenance)):
        row |= {name: value for name, value in vars(part).items() if name in COLUMNS}
    row |= {
        "schema_version": SCHEMA_VERSION,
        "run_id": plan.run_id,
        "point_id": point,
        "backend": backend.name,
        "backend_options": json.dumps(backend.options, sort_keys=True),
        "kind": backend.kind,
        "overlap": case.overlaps(job),
        "v_head_dim": job.geometry.get("head_dim") if "kv_heads" in job.geometry else None,
        **job.geometry,
        "left_out": list(case.left_out) or None,
        "world_size": job.world_size,
        "env": json.dumps(job.env),
        "parameters": list(job.columns.values()),
        **{job.columns[name]: value for name, value in case.params.items()},
        **work.columns,
        "status": failure.status if failure else "ok",
        "reason": failure and failure.reason,
        "flops": work.flops,
        "bytes": work.bytes,
        "device": plan.device,
        "started_at": result.started_at or now,
        "ended_at": now,
        "rerun": _rerun(job, case, backend.spelling),
    }
    warnings = list(result.warnings)
    row["warnings"] = None if failure and not warnings else warnings
    if failure or not (times := result.times):
        return row

    row |= _time_columns(times)
    if backend.exact_options is not None:  # a sparse backend skips part of the work
        work = replace(work, flops=None, bytes=None)
    row |= rates(work, row["median_us"], *map(device.ceilings.get, ("copy", case.dtype)))
    if row["shared_gpu"]:
        warnings.append("the ranks shared a GPU: the result is checked, but its time means nothing")
    if work.bus_factor == 0:
        warnings.append("busbw is 0: with one rank, nothing crosses a link")
    if case.l2 == "cold" and (row["roofline_pct"] or 0) > 115:
        warnings.append("it beats the device's measured ceiling by over 15%: is all the work done?")
    return row


def _time_columns(times: Times) -> Row:
    row: Row = {name: value for name, value in vars(times).items() if name in COLUMNS}
    row |= summarise(times.samples_us) | {"stages": list(times.stages) or None}
    for stage, samples in times.stages.items():
        figures = {"us": median(samples), "min_us": min(samples), "max_us": max(samples)}
        row |= {f"{stage}_{name}": figure for name, figure in figures.items()}
    if times.background:
        saved = sum(map(median, times.stages.values())) - row["median_us"]
        share = saved / median(times.stages[times.background])
        row[f"{times.background}_hidden_pct"] = 100 * min(max(share, 0.0), 1.0)
    return row | (vars(times.links) if times.links else {})


def _rerun(job: Job, case: Case, backend: str) -> str:
    shape = case.given | ({"label": case.label} if case.label else {})
    words = [f"shapes=[{literal(shape)}]", f"backends=[{backend}]", f"dtype={case.dtype}"]
    words += [f"{name}=null" for name, value in case.given.items() if value is None]
    if case.layers:
        words.append(f"layers={literal(case.layers if case.layers[1:] else case.layers[0])}")
    words += [f"mode={case.mode}", f"l2={case.l2}"]
    return shlex.join(["python", "-m", "sweeper", *job.rerun, *words])
