"""Plans a step: a model's decode, prefill and all-reduces, as points of ordinary scenarios."""

from dataclasses import replace

from sweeper.config import jobs, layers, values
from sweeper.config.backends import Registry
from sweeper.config.combinations import Combination
from sweeper.config.model import LATENT, Model
from sweeper.config.placement import Cluster
from sweeper.config.settings import StepPart, StepParts
from sweeper.config.step.parts import Part
from sweeper.config.step.passes import passes
from sweeper.errors import ConfigError
from sweeper.plan.build import JobConfig, Note, within_limits
from sweeper.plan.plan import Backend

_PHASES = ("decode", "prefill")


def resolve_step(
    step: Combination, registry: Registry, device: str, cluster: Cluster, note: Note
) -> list[JobConfig]:
    settings, model = step.settings, jobs.model_of(step, registry.catalog)
    assert settings.step_parts is not None and model is not None
    _check(step, model, cluster)
    phases = {values.choice("phase", _PHASES, one, "only") for one in _only(step)}
    step = replace(step, settings=settings.model_copy(update={"only": None}))
    whole, *_ = within_limits(jobs.resolve_jobs(step, registry, device, cluster, note)[:1])
    uses = passes(whole, model, settings.prefill_chunk or 0, phases, note)

    entries = _entries(settings.step_parts, model)
    decode, prefill, allreduce = (Part(step, e, registry, device, cluster, note) for e in entries)
    if others := [key for axes in whole.all_shapes() for key in axes if not decode.takes(key)]:
        raise ConfigError(f"{model.name} decodes with {decode.name}, which takes no {others[0]}")
    of_decode, of_prefill, of_allreduce = _backends(decode, prefill, allreduce)

    configs = []
    for phase, part, backends, its_uses in (
        ("decode", decode, of_decode, uses.decode),
        ("prefill", prefill, of_prefill, uses.prefill),
    ):
        if its_uses and backends:
            configs += part.configs(whole.job, backends, its_uses)
        elif phase in phases:
            phases.remove(phase)
            note(f"The {phase} is left out: none of the backends serves {part.name}.")
    if not configs:
        raise ConfigError(f"backends: none of them serves {decode.name} or {prefill.name}")
    if settings.tp > 1:
        job = replace(whole.job, nproc=settings.tp // cluster.nnodes, is_optional=True)
        reduced = [use for use in uses.allreduce if use.term.phase in phases]
        configs += allreduce.configs(job, of_allreduce, reduced)
    return configs


def _only(step: Combination) -> list[object]:
    return values.listed(step.settings.only or [*_PHASES])


def _entries(parts: StepParts, model: Model) -> tuple[StepPart, StepPart, StepPart]:
    if LATENT in model.geometry:
        return parts.latent_decode, parts.latent_prefill, parts.allreduce
    return parts.decode, parts.prefill, parts.allreduce


def _check(step: Combination, model: Model, cluster: Cluster) -> None:
    settings = step.settings
    if not model.layer_count:
        raise ConfigError(f"a step sums over layers, and {model.name} lists none: model.layers=N")
    if [name.lower() for name in settings.layers or ()] != [layers.ALL]:
        raise ConfigError("a step sums over all the model's layers: leave layers out")
    if not settings.prefill_chunk:
        raise ConfigError("prefill_chunk must be a number of tokens")
    if settings.nproc != 1:
        raise ConfigError("a step's all-reduces run on tp ranks: give tp=, and leave nproc out")
    if settings.tp > 1 and settings.tp % cluster.nnodes:
        raise ConfigError(f"tp={settings.tp} does not spread evenly over {cluster.nnodes} nodes")


def _backends(decode: Part, prefill: Part, allreduce: Part) -> list[list[Backend]]:
    """A list that has none for attention, or none for the all-reduces alone, leaves their own."""
    settings = decode.step.settings
    listed = settings.on(decode.device, "backends")
    attention = [decode.serving(listed), prefill.serving(listed)]
    # A bare function is offered to every scenario, and is taken to be for attention.
    targets = {backend.target for part in attention for backend in part}
    reducing = [backend for backend in allreduce.serving(listed) if backend.target not in targets]
    names = {backend.family for part in attention for backend in part}
    if settings.backends is not None:
        for backend in decode.listed(listed):
            if backend.family not in names | {one.family for one in reducing}:
                raise ConfigError(f"backends: {backend.name} serves no part of a step: see `list`")
    if not any(attention):
        default = settings.model_copy(update={"backends": None}).on(decode.device, "backends")
        attention = [decode.serving(default), prefill.serving(default)]
    if all(backend.family in names for backend in reducing):
        reducing = allreduce.own_backends()
    return [*attention, reducing]
