"""Turns a command line into a Plan, or refuses it."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweeper.contract import Shape
from sweeper.environment import is_secret
from sweeper.errors import ConfigError
from sweeper.plan import identity, limits, placement, values
from sweeper.plan.backends import claim_name, read_registry
from sweeper.plan.conf import Conf
from sweeper.plan.jobs import read_env, read_job
from sweeper.plan.overrides import Overrides, literal
from sweeper.plan.plan import Backend, Case, Job, Plan
from sweeper.plan.setups import Setup, read_setups
from sweeper.plan.shapes import Shapes
from sweeper.results.schema import COLUMNS
from sweeper.targets import user_path


@dataclass(frozen=True)
class Request:
    """A plan, and what the command line asks for besides."""

    plan: Plan
    cluster: placement.Cluster
    out: Path | None
    dry_run: bool
    notes: list[str]  # how sweeper read the command, where that is not plain
    secrets: dict[str, str]  # variables that reach the workers but no file


def build(overrides: Overrides) -> Request:
    conf = Conf.of_user(overrides.config_dir)
    setups = read_setups(overrides, conf)
    notes: dict[str, None] = {}
    note: Callable[[str], None] = notes.setdefault

    def whole_run(key: str) -> Any:
        if any(setup.config[key] != setups[0].config[key] for setup in setups):
            raise ConfigError(f"the scenarios disagree on {key}: give it on the command line")
        return setups[0].config[key]

    launcher = conf.launcher(setups[0].name, overrides.hydra)
    device, remark = placement.choose_device(whole_run("device"), launcher)
    if remark:
        note(remark)
    cluster = placement.read_cluster(whole_run("nnodes"), whole_run("rdzv_endpoint"))
    registry = read_registry(conf)
    parts: list[tuple[Job, Shapes]] = []
    points = requests = 0
    for setup in setups:
        job = read_job(setup, conf, registry, device, cluster, note)
        parts.append((job, shapes := Shapes(setup, device, note)))
        if (points := points + shapes.count() * len(job.backends)) > limits.POINTS:
            raise ConfigError(
                f"the plan has {points:,} points or more, over the limit of {limits.POINTS:,}"
            )
        if (requests := requests + shapes.count_requests()) > limits.REQUESTS:
            raise ConfigError(
                f"the plan lists the lengths of {requests:,} requests or more, over the limit of "
                f"{limits.REQUESTS:,}: sweep fewer batches, or smaller ones"
            )
    _check_whole(parts, note)
    jobs, cases = _expand(parts)

    run_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    plan = Plan(
        run_id=run_id,
        cwd=str(Path.cwd()),
        device=device,
        strict=values.flag(whole_run("strict"), "strict"),
        inline=values.flag(whole_run("inline"), "inline"),
        parallel=values.count(whole_run("parallel"), "parallel", 1, limits.RANKS_PER_NODE),
        launcher=launcher,
        config_dir=overrides.config_dir,
        jobs=jobs,
        cases=cases,
    )
    placement.check_keys(plan)
    hidden = {k: v for setup in setups for k, v in read_env(setup).items() if is_secret(k)}
    if hidden:
        note(f"Not stored, as it looks like a secret (export it to resume): {', '.join(hidden)}.")
    out = whole_run("out")
    folder = None if out is None else user_path(values.text(out, "out"))
    dry_run = values.flag(whole_run("dry_run"), "dry_run")
    return Request(plan, cluster, folder, dry_run, list(notes), hidden)


def _check_whole(parts: list[tuple[Job, Shapes]], note: Callable[[str], None]) -> None:
    """Refuse what only the whole sweep shows to be a slip, such as a key that nothing uses."""
    setups = [shapes.setup for _, shapes in parts]
    if setups[0].given.get("trace") and not any(setup.scenario.trace for setup in setups):
        raise ConfigError(f"trace: {setups[0].name} takes no lengths from a trace")
    if setups[0].given.get("trace_column") and not any(shapes.trace for _, shapes in parts):
        raise ConfigError("trace_column needs trace=FILE")
    if "tp" in setups[0].given and not any(job.tp for job, _ in parts):
        raise ConfigError(f"tp splits heads, and {setups[0].name} has none: for ranks, give nproc=")
    if {"model", "hf_config"} & set(setups[0].given) and not any(job.model for job, _ in parts):
        note(f"The model is left out: {setups[0].name} uses none.")
    if not any(shapes.grids for _, shapes in parts):
        labels = {label for _, shapes in parts for label in shapes.labels}
        if not labels:
            raise ConfigError("only: no shape has a label")
        raise ConfigError(f"only: {values.unknown('label', setups[0].config['only'], labels)}")
    served = {backend.name for job, _ in parts for backend in job.backends if backend.target}
    named: dict[str, dict[str, Backend]] = {}
    for job, _ in parts:
        for backend in job.backends if "backends" in setups[0].given else ():
            claim_name(backend, named.setdefault(job.scenario, {}))
        if unserved := [backend.name for backend in job.backends if backend.name not in served]:
            raise ConfigError(
                f"backends: {unserved[0]} does not serve {job.scenario}; `list` shows which do"
            )


def _expand(parts: list[tuple[Job, Shapes]]) -> tuple[list[Job], list[Case]]:
    jobs: list[Job] = []
    cases: list[Case] = []
    seen: set[str] = set()
    for job, shapes in parts:
        for singles in shapes.jobs():
            own = list(_cases(job, len(jobs), shapes.setup, singles, seen))
            if own:
                largest = max(case.work.message_bytes or 0 for case in own)
                jobs.append(replace(job, max_bytes=largest))
                cases += own
    return jobs, cases


def _cases(
    job: Job, index: int, setup: Setup, singles: Iterable[dict[str, Any]], seen: set[str]
) -> Iterator[Case]:
    """The races of one job, less the points that are planned already."""
    scenario = setup.scenario
    for single in singles:
        given = {name: single[name] for name in scenario.params if name in single}
        params = {name: given.get(name, param.default) for name, param in scenario.params.items()}
        shape = Shape(params, dtype=single["dtype"], world_size=job.world_size, **job.geometry)
        try:
            for name, param in scenario.params.items():
                if param.required and params[name] is None:
                    raise ConfigError(f"{name} is missing")
            params.update(scenario.resolve(shape) if scenario.resolve else {})
            work = scenario.work(shape)
            if taken := set(work.columns) & set(COLUMNS):
                raise ConfigError(f"the column name '{taken.pop()}' is taken by sweeper itself")
        except Exception as error:
            cause = error if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
            raise ConfigError(
                f"{setup.name} {values.brief(literal(given))[1:-1]}: {cause}"
            ) from error

        settings = {key: single[key] for key in ("dtype", "mode", "l2")}
        shape_id = identity.shape_id(job, scenario, params, **settings)
        points = {identity.point_id(shape_id, one): i for i, one in enumerate(job.backends)}
        points = {point: place for point, place in points.items() if point not in seen}
        seen.update(points)
        if points:
            yield Case(
                job=index,
                shape_id=shape_id,
                given=given,
                params=params,
                label=single["label"],
                work=work,
                points=points,
                **settings,
            )
