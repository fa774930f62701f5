"""A setup's settings, checked and turned into a Job."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sweeper.environment import is_secret
from sweeper.errors import ConfigError
from sweeper.plan import backends, limits, model, values
from sweeper.plan.conf import Conf
from sweeper.plan.overrides import literal
from sweeper.plan.placement import Cluster
from sweeper.plan.plan import Job, Timing
from sweeper.plan.setups import DEFAULTS, Setup
from sweeper.plan.shapes import for_device, preset_of

_FIRST_TRY = 0.03  # seconds that a point of the `small` preset spends on its precision

# What a command for one row spells out for itself, or must not inherit.
_NOT_IN_RERUN = {"model", "device", "backends", "baseline", "dtype", "mode", "l2", "label"} | {
    *("shapes", "preset", "only", "trace", "trace_column"),
    *("out", "dry_run", "parallel", "strict", "nnodes", "rdzv_endpoint"),
}


def read_job(
    setup: Setup,
    conf: Conf,
    registry: backends.Registry,
    device: str,
    cluster: Cluster,
    note: Callable[[str], None],
) -> Job:
    config, scenario, where = setup.config, setup.scenario, setup.where
    listed = for_device(setup, "backends", device)
    if listed is None:
        raise ConfigError(f"{setup.file} lists no `backends`, and the command line gives none")
    chosen = backends.choose(listed, scenario.interface, registry)
    baseline = for_device(setup, "baseline", device)

    tp = values.count(config["tp"], where("tp"))
    found = _model(setup, conf) if scenario.geometry else None
    for remark in found.notes if found else ():
        note(remark)
    return Job(
        scenario=setup.name,
        module=config["module"],
        columns={
            name: f"{name}_bytes" if param.kind == "bytes" else name
            for name, param in scenario.params.items()
        },
        model=found.name if found else None,
        geometry=model.one_rank(found, scenario.geometry, tp) if found else {},
        tp=tp if "q_heads" in scenario.geometry else None,
        backends=chosen,
        baseline=None if baseline is None else backends.baseline_name(baseline, chosen, registry),
        nproc=values.count(config["nproc"], where("nproc"), 1, limits.RANKS_PER_NODE),
        nnodes=cluster.nnodes,
        share_gpu=values.flag(config["share_gpu"], where("share_gpu")) and device != "cpu",
        env={name: value for name, value in read_env(setup).items() if not is_secret(name)},
        timing=_timing(setup, device),
        timeout=values.positive(config["timeout"], where("timeout"), maximum=limits.TIMEOUT),
        seed=values.count(config["seed"], where("seed"), minimum=0),
        profile=values.flag(config["profile"], where("profile")),
        rerun=_rerun(setup, device, cluster),
    )


def read_env(setup: Setup) -> dict[str, str]:
    env = values.mapping(setup.config["env"] or {}, setup.where("env"))
    for name in env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ConfigError(f"env: {values.brief(name)} is not the name of a variable")
        if name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
            raise ConfigError(f"env.{name} is set by torchrun: use nproc, nnodes, rdzv_endpoint")
    return {
        name: values.text(value, setup.where(f"env.{name}"))
        for name, value in sorted(env.items())
        if value is not None
    }


def _model(setup: Setup, conf: Conf) -> model.Model:
    keys = values.mapping(setup.config["model"], setup.where("model"), model.GEOMETRY)
    given = model.read_geometry(keys, "model.")
    if (source := setup.config["hf_config"]) is not None:
        found: model.Model = conf.hf_model(values.text(source, "hf_config"), **given)
        return replace(found, name=model.altered_name(found.name, given))
    return model.alter(conf.model(setup.model_name), given)


def _timing(setup: Setup, device: str) -> Timing:
    keys = values.mapping(setup.config["timing"], setup.where("timing"), DEFAULTS["timing"])
    own_rule = "timing" in setup.in_yaml or {"timing.precision", "timing.max_time"} & {*setup.given}
    first_try = preset_of(setup, device) == "small" and not own_rule

    def where(key: str) -> str:
        return setup.where(f"timing.{key}")

    fixed: dict[str, Any] = {
        key: values.count(keys[key], where(key), minimum, limits.SAMPLES)
        for key, minimum in (("warmup", 0), ("iterations", 1), ("samples", 1))
        if keys[key] is not None
    }
    return Timing(
        precision=values.positive(keys["precision"], where("precision"), maximum=1),
        min_samples=values.count(keys["min_samples"], where("min_samples"), 1, limits.SAMPLES),
        max_time=values.positive(keys["max_time"], where("max_time")),
        enough_time=_FIRST_TRY if first_try else None,
        **fixed,
    )


def _rerun(setup: Setup, device: str, cluster: Cluster) -> list[str]:
    keys: dict[str, Any] = {"scenario": setup.name}
    if setup.scenario.geometry and setup.config["hf_config"] is None:
        keys["model"] = setup.model_name
    keys |= {
        key: value
        for key, value in setup.given.items()
        if key not in _NOT_IN_RERUN and not (key.startswith("env.") and is_secret(key[4:]))
    }
    keys |= dict.fromkeys(sorted(setup.in_yaml & {"trace", "only", "out"}))
    if cluster.nnodes > 1:
        keys |= {"nnodes": cluster.nnodes, "rdzv_endpoint": cluster.endpoint}
    return [f"{key}={literal(value)}" for key, value in (keys | {"device": device}).items()]
