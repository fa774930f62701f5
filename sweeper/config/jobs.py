"""Resolves one combination into what the planner takes: a JobConfig for each geometry."""

import re
from dataclasses import replace
from typing import Any

from sweeper.config import layers, model_file, values
from sweeper.config.backends import Registry
from sweeper.config.catalog import Catalog
from sweeper.config.combinations import Combination
from sweeper.config.hf_config import BESIDE_ATTENTION
from sweeper.config.left_out import LeftOut
from sweeper.config.model import Model
from sweeper.config.origins import PARAMS, Level, flatten, under
from sweeper.config.overrides import is_secret_key, key_of, literal
from sweeper.config.placement import Cluster
from sweeper.config.shapes import ShapeReader
from sweeper.contract import GEOMETRY, Scenario
from sweeper.errors import ConfigError
from sweeper.masking import is_secret
from sweeper.plan.build import JobConfig, Note
from sweeper.plan.plan import Job, Timing

_FIRST_TRY = 0.03  # seconds that a point of the `small` preset spends on its precision
# The other keys are spelled out for each row, or must not pass to a command for one row.
_IN_RERUN = re.compile(
    r"hf_config|tp|nproc|share_gpu|inline|timeout|seed|profile|check_only"
    r"|(model|timing|env)\..+"
)
_RULE = {"timing.precision", "timing.max_time"}
_CLOCKS = {"timing.overlap", "timing.in_model"}


def resolve_jobs(
    combination: Combination, registry: Registry, device: str, cluster: Cluster, note: Note
) -> list[JobConfig]:
    settings, scenario = combination.settings, combination.scenario
    model = model_of(combination, registry.catalog)

    reader = ShapeReader(combination, device, note)
    shapes = list({repr(axes): axes for axes in reader.listed()}.values())
    labels = {axes["label"][0] for axes in shapes} - {None}
    if settings.only is not None:
        wanted = [str(label).lower() for label in values.listed(settings.only)]
        shapes = [axes for axes in shapes if str(axes["label"][0]).lower() in wanted]

    if (listed := settings.on(device, "backends")) is None:
        raise ConfigError(f"the scenario {combination.name} lists no `backends`, and none is given")
    backends = registry.choose(listed, scenario.interface, settings, note)
    job = Job(
        scenario=combination.name,
        module=combination.values["module"],
        columns=columns_of(scenario),
        model=model.name if model else None,
        geometry={},
        tp=settings.tp if "q_heads" in scenario.geometry else None,
        backends=backends,
        baseline=registry.baseline(settings.on(device, "baseline"), backends, note),
        nproc=settings.nproc,
        nnodes=cluster.nnodes,
        share_gpu=settings.share_gpu and device != "cpu",
        env={name: str(text) for name, text in settings.env.items() if not is_secret(name, text)},
        timing=_timing(combination, reader.preset),
        timeout=settings.timeout,
        seed=settings.seed,
        profile=settings.profile,
        check_only=settings.check_only,
        rerun=rerun_words(combination, registry.catalog, device, cluster),
    )
    config = JobConfig(job, scenario, shapes, reader.swept, None, labels)
    configs = for_each_geometry(config, model, combination, registry.catalog, note)
    if not (trace := reader.trace(config.all_shapes(), registry.catalog)):  # last, as it is slow
        return configs
    jobs = (replace(one.job, trace=settings.trace, trace_hash=trace.digest) for one in configs)
    return [replace(one, job=job, trace=trace) for one, job in zip(configs, jobs, strict=True)]


def for_each_geometry(
    config: JobConfig, model: Model | None, combination: Combination, catalog: Catalog, note: Note
) -> list[JobConfig]:
    """`config`, with each geometry of the model and the layer groups that have it."""
    if model is None:
        return [config]
    left_out = LeftOut(model, combination) if layers.uses_layers(combination) else None
    return [
        replace(config, job=replace(config.job, geometry=one), layers=groups, left_out=left_out)
        for one, groups in layers.by_geometry(model, combination, catalog, note)
    ]


def columns_of(scenario: Scenario[Any]) -> dict[str, str]:
    return {key: key + "_bytes" * (one.kind == "bytes") for key, one in scenario.params.items()}


def model_of(combination: Combination, catalog: Catalog) -> Model | None:
    def where(key: str) -> str:
        return combination.composition.where(f"model.{key}")

    keys = dict(combination.settings.model)
    listed, given = keys.pop("layers", None), model_file.read_fields(keys, where)
    if not combination.scenario.geometry:
        return None
    if source := combination.settings.hf_config:
        with_attention = not {*combination.scenario.geometry} <= BESIDE_ATTENTION
        geometry = {key: given[key] for key in GEOMETRY if key in given}
        model = catalog.hf_model(source, with_attention, **geometry)
    else:
        model = catalog.model(combination.model)
        given = {key: value for key, value in given.items() if model.differs(key, value)}
    if listed is None:
        return model.altered(given)
    groups = model_file.other_layers(model.altered(given), listed, where)
    return model.altered(given, () if groups == model.layers else groups)


def _timing(combination: Combination, preset: str | None) -> Timing:
    """The `small` preset gives up early on its precision, unless the user has set the rule."""
    origins = combination.composition.origins
    levels = {k: origins[k].level for k in origins.keys() - _CLOCKS if "timing." in k}
    has_own_rule = Level.SCENARIO in levels.values() or levels.keys() & _RULE
    enough_time = _FIRST_TRY if preset == "small" and not has_own_rule else None
    return Timing(**combination.settings.timing.model_dump(), enough_time=enough_time)


def rerun_words(
    combination: Combination, catalog: Catalog, device: str, cluster: Cluster
) -> list[str]:
    """The words that all the job's rows share. They spell out what an experiment set."""
    composition, settings = combination.composition, combination.settings
    keys: dict[str, Any] = {"scenario": combination.name}
    if combination.scenario.geometry and settings.hf_config is None:
        keys["model"] = combination.model
    for key, value in flatten(combination.values):
        level = max(composition.level(key), composition.level(key.partition(".")[0]))
        # Even a scenario's own tp and nproc are spelled out, as they may be lists.
        if level > (Level.DEFAULT if key in ("tp", "nproc") else Level.SCENARIO):
            is_unused = key == "tp" and "q_heads" not in combination.scenario.geometry
            if _IN_RERUN.fullmatch(key) and not is_secret_key(key, value) and not is_unused:
                keys[key] = value
    if cluster.nnodes > 1:
        keys |= {"nnodes": cluster.nnodes, "rdzv_endpoint": cluster.endpoint}

    # What the scenario's own files would add to a command for one row must be undone.
    in_scenario = composition.scenario_keys
    keys |= dict.fromkeys(sorted(in_scenario & {"trace", "only"}))
    keys |= {"out": None} if in_scenario & {"out", "hydra.run.dir", "hydra.sweep.dir"} else {}
    swept = {key_of(key.removeprefix(PARAMS)) for key in in_scenario if key.startswith(PARAMS)}
    deleted = {key for key in swept if key not in keys}
    deleted |= {key for key in ("options", *composition.deleted) if under(in_scenario, key)}
    named = [source.path for source in catalog.sources if source.provider.startswith("--")]
    return [
        *(word for folder in named for word in ("--config-dir", folder)),
        *(f"{key}={literal(value)}" for key, value in (keys | {"device": device}).items()),
        *(f"~{key}" for key in sorted(deleted)),
    ]
