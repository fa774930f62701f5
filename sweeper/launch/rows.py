"""A whole row: what the plan asked, what the workers found, and the rates that follow."""

import json
import shlex
import time
from collections.abc import Mapping
from dataclasses import replace

from sweeper.plan.overrides import literal
from sweeper.plan.plan import Case, Job, Plan
from sweeper.results.rates import rates
from sweeper.results.schema import SCHEMA_VERSION, Row

_SHARED = "the ranks shared a GPU: the result is checked, but its time means nothing"


def make_row(
    plan: Plan, case: Case, point: str, found: Row, ceilings: Mapping[str, float | None]
) -> Row:
    job = plan.jobs[case.job]
    backend, work = job.backends[case.points[point]], case.work
    now = time.time_ns() // 1000
    row: Row = {
        "schema_version": SCHEMA_VERSION,
        "run_id": plan.run_id,
        "point_id": point,
        "shape_id": case.shape_id,
        "scenario": job.scenario,
        "backend": backend.name,
        "backend_options": json.dumps(backend.options, sort_keys=True),
        "kind": backend.kind,
        "label": case.label,
        "model": job.model,
        **job.geometry,
        "tp": job.tp,
        "dtype": case.dtype,
        "world_size": job.world_size,
        "nnodes": job.nnodes,
        "env": json.dumps(job.env),
        "mode": case.mode,
        "l2": case.l2,
        "parameters": list(job.columns.values()),
        **{job.columns[name]: value for name, value in case.params.items()},
        **work.columns,
        "flops": work.flops,
        "bytes": work.bytes,
        "baseline": job.baseline,
        "device": plan.device,
        "shared_gpu": False,
        "started_at": now,
        "ended_at": now,
        "seed": job.seed,
        "rerun": _rerun(plan, job, case, backend.spelling),
    } | found
    row["warnings"] = warnings = list(row.get("warnings", []))
    if row["status"] != "ok":
        return row

    if backend.exact_options is not None:  # a sparse backend skips part of the work
        work = replace(work, flops=None, bytes=None)
    row |= rates(work, row["median_us"], ceilings.get("copy"), ceilings.get(case.dtype))
    if row["shared_gpu"]:
        warnings.append(_SHARED)
    if work.bus_factor == 0:
        warnings.append("busbw is 0: with one rank, nothing crosses a link")
    if case.l2 == "cold" and (row["roofline_pct"] or 0) > 115:
        warnings.append("it beats the device's measured ceiling by over 15%: is all the work done?")
    return row


def _rerun(plan: Plan, job: Job, case: Case, backend: str) -> str:
    shape = case.given | ({"label": case.label} if case.label else {})
    words = [
        *(["--config-dir", plan.config_dir] if plan.config_dir else []),
        *job.rerun,
        f"shapes=[{literal(shape)}]",
        f"backends=[{backend}]",
        f"dtype={case.dtype}",
        f"mode={case.mode}",
        f"l2={case.l2}",
    ]
    return shlex.join(["python", "-m", "sweeper", *words])
