"""From compositions to a planned sweep: what concerns the whole run, and not one job."""

import os
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.types import HydraContext
from omegaconf import OmegaConf

from sweeper.config import placement
from sweeper.config.backends import Registry, check_all_serve
from sweeper.config.catalog import Catalog, hydra_errors
from sweeper.config.combinations import Combination, combine
from sweeper.config.compose import Composition
from sweeper.config.jobs import resolve_jobs
from sweeper.config.layers import ModelLacksFields
from sweeper.config.origins import Level
from sweeper.config.settings import RunSettings
from sweeper.config.step import resolve_step
from sweeper.errors import ConfigError, unknown
from sweeper.masking import Mask, is_secret
from sweeper.plan.build import JobConfig, Note, build, within_limits
from sweeper.plan.plan import Plan
from sweeper.targets import user_path


@dataclass(frozen=True)
class Sweep:
    """A plan, and what its command line asks for besides."""

    plan: Plan
    cluster: placement.Cluster
    out: Path | None
    dry_run: bool
    notes: list[str]  # how sweeper read the command, where that is not plain
    secrets: dict[str, str]  # variables that reach the workers but no file
    hydra: HydraContext


def plan_sweep(compositions: Sequence[Composition], catalog: Catalog, hydra: HydraContext) -> Sweep:
    notes: dict[str, None] = {}
    note: Note = notes.setdefault
    combinations = combine(compositions, catalog)
    with compositions[0].hydra_resolver(combinations[0].model):
        launcher = _launcher(compositions[0])
        out = _out(combinations[0], swept=len(combinations) > 1)
    run = combinations[0].settings
    for key in RunSettings.model_fields:
        if any(getattr(one.settings, key) != getattr(run, key) for one in combinations):
            raise ConfigError(f"the scenarios disagree on {key}: give it on the command line")
    device = placement.choose_device(run.device, launcher, note)
    cluster = placement.read_cluster(run.nnodes, run.rdzv_endpoint)

    registry = Registry(catalog)
    configs = list(within_limits(_resolve(combinations, registry, device, cluster, note)))
    _check_keys_are_used(combinations[0], configs, note)
    first, all_jobs = compositions[0], [one.job for one in configs]
    # An experiment's list may hold backends for those of its scenarios that are left out.
    if not first.narrowed_from or first.level("backends") == Level.COMMAND_LINE:
        check_all_serve(all_jobs)
    registry.check_whole_sweep(all_jobs, "backends" in first.axes)
    env = _secrets(combinations, note)
    _refuse_stored_secrets(configs, launcher, Mask(os.environ | env))
    jobs, cases = build(configs, note)
    run_id, cwd = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}", str(Path.cwd())
    plan = Plan(run_id, cwd, device, run.strict, run.inline, run.parallel, launcher, jobs, cases)
    placement.check_keys(plan)
    return Sweep(plan, cluster, out, run.dry_run, list(notes), env, hydra)


def _resolve(
    combinations: Sequence[Combination],
    registry: Registry,
    device: str,
    cluster: placement.Cluster,
    note: Note,
) -> Iterator[JobConfig]:
    """A glob leaves out the scenarios and models that do not go together, unless none do."""
    left_out = 0
    for one in combinations:
        resolve = resolve_step if one.settings.step_parts else resolve_jobs
        try:
            yield from resolve(one, registry, device, cluster, note)
        except ModelLacksFields as error:
            left_out += 1
            if not one.composition.is_globbed or left_out == len(combinations):
                raise
            note(f"Left out: {error.lack}.")


def _secrets(combinations: Sequence[Combination], note: Note) -> dict[str, str]:
    env: dict[str, str] = {}
    for name, value in (pair for one in combinations for pair in one.settings.env.items()):
        if is_secret(name, value) and env.setdefault(name, str(value)) != value:
            raise ConfigError(f"the scenarios disagree on env.{name}: give it on the command line")
    if env:
        note(f"Not stored, as it looks like a secret (export it to resume): {', '.join(env)}.")
    return env


def _refuse_stored_secrets(configs: Sequence[JobConfig], launcher: object, mask: Mask) -> None:
    """Every key but a secret of `env` goes into the plan as it is."""
    stored = {"hydra.launcher": [launcher]}
    stored["env"] = [config.job.env for config in configs]
    stored["backends or options"] = [config.job.backends for config in configs]
    stored["shapes, label or a parameter"] = [(config.shapes, config.swept) for config in configs]
    for keys, parts in stored.items():
        if secret := next(filter(None, map(mask.find, set(map(repr, parts)))), None):
            advice = "pass it by itself, in a variable that is named like a secret: env.MY_TOKEN="
            raise ConfigError(f"{keys} holds {secret}, which the plan would store: {advice}")


def _launcher(composition: Composition) -> dict[str, Any]:
    """What refers to Hydra's own keys is resolved at the launch, as a run's folder may move."""
    node = composition.config.hydra.launcher
    written: Any = OmegaConf.to_container(node)
    with hydra_errors():
        resolved: Any = OmegaConf.to_container(node, resolve=True)
    return {k: value if "${hydra." in repr(value) else resolved[k] for k, value in written.items()}


def _out(first: Combination, swept: bool) -> Path | None:
    """Of `out` and Hydra's two keys, the one from the strongest origin names the run's folder."""
    level, hydra = first.composition.level, first.composition.config.hydra
    multirun = swept or hydra.sweeper.multirun or any(a[1:] for a in first.parameters.values())
    keys = ["hydra.sweep.dir", "hydra.run.dir"][:: 1 if multirun else -1]
    if level("out") == max(map(level, keys)) == Level.COMMAND_LINE:
        raise ConfigError(f"give out= or {max(keys, key=level)}=, not both")
    if (key := max(["out", *keys], key=level)) == "out":
        return None if first.settings.out is None else user_path(first.settings.out)
    with hydra_errors():
        return user_path(OmegaConf.select(hydra, key.removeprefix("hydra.")))


def _check_keys_are_used(first: Combination, configs: Sequence[JobConfig], note: Note) -> None:
    """A key that no job of the whole sweep uses is a slip."""

    def given(key: str) -> bool:
        return first.composition.level(key) > Level.SCENARIO

    has_trace = any(config.job.trace for config in configs)
    takes_trace = has_trace or any(config.scenario.trace for config in configs)
    if given("trace") and first.settings.trace and not takes_trace:
        raise ConfigError(f"trace: {first.name} takes no lengths from a trace")
    for key in ("trace_column", "trace_output_column", "trace_samples"):
        if given(key) and getattr(first.settings, key) and not has_trace:
            raise ConfigError(f"{key} needs trace=FILE")
    has_step = any(config.terms for config in configs)
    if given("prefill_chunk") and first.settings.prefill_chunk and not has_step:
        raise ConfigError(f"prefill_chunk is for `sweeper step`, and not for {first.name}")
    if given("tp") and not any(config.job.tp for config in configs):
        raise ConfigError(f"tp splits heads, and {first.name} has none: for ranks, give nproc=")
    if (given("model") or given("hf_config")) and not any(c.job.model for c in configs):
        note(f"The model is left out: {first.name} uses none.")
    if given("layers") and first.settings.layers and not any(c.left_out for c in configs):
        note(f"layers has no effect: {first.name} measures no attention layer.")
    if not any(config.shapes for config in configs):
        if not (known := {label for config in configs for label in config.labels}):
            raise ConfigError("only: no shape has a label")
        raise unknown("label", first.settings.only, known, "only")
