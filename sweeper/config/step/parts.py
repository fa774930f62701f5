"""Makes one part of a step, such as its prefill, into the jobs of an ordinary scenario."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sweeper.config import jobs, values
from sweeper.config.backends import Registry
from sweeper.config.combinations import Combination
from sweeper.config.compose import read_scenario
from sweeper.config.origins import Level, Origin
from sweeper.config.placement import Cluster
from sweeper.config.settings import DeviceSettings, StepPart
from sweeper.config.step.passes import OF_ANY_SHAPE, Use
from sweeper.contract import Scenario
from sweeper.plan.build import JobConfig, Note
from sweeper.plan.plan import Backend, Job


@dataclass
class Part:
    step: Combination
    entry: StepPart
    registry: Registry
    device: str
    cluster: Cluster
    note: Note

    @cached_property
    def name(self) -> str:
        return self.registry.catalog.choose("scenario", self.entry.scenario)

    @cached_property
    def keys(self) -> Any:
        return read_scenario(self.registry.catalog, self.name)

    @cached_property
    def scenario(self) -> Scenario[Any]:
        return self.registry.catalog.scenario(self.name, self.keys.get("module"))

    def takes(self, key: str) -> bool:
        return key in self.scenario.params or key in OF_ANY_SHAPE

    def listed(self, backends: object) -> list[Backend]:
        interface = self.scenario.interface
        return self.registry.choose(backends, interface, self.step.settings, self.note)

    def serving(self, backends: object) -> list[Backend]:
        return [backend for backend in self.listed(backends) if backend.target]

    def own_backends(self) -> list[Backend]:
        """Those that its scenario's file lists."""
        section = self.keys.get("on_cpu" if self.device == "cpu" else "on_gpu") or {}
        on_device = values.read(DeviceSettings, section, f"the scenario {self.name}")
        return self.serving(self.keys.get("backends") or on_device.backends)

    def configs(self, job: Job, backends: list[Backend], uses: Sequence[Use]) -> list[JobConfig]:
        """`job` has the settings that all the parts share."""
        combination, catalog = self._combination(job), self.registry.catalog
        model = jobs.model_of(combination, catalog)
        assert model is not None
        names = [backend.name for backend in backends]
        job = replace(
            job,
            scenario=self.name,
            module=self.keys["module"],
            columns=jobs.columns_of(self.scenario),
            model=model.name,
            backends=backends,
            baseline=job.baseline if job.baseline in names else self.keys.get("baseline"),
            rerun=jobs.rerun_words(combination, catalog, self.device, self.cluster),
        )
        shapes = [self.entry.defaults | use.shape for use in uses]
        axes = [{key: [one[key]] for key in one if self.takes(key)} for one in shapes]
        config = JobConfig(job, self.scenario, axes, {}, None, set(), terms=[u.term for u in uses])
        return jobs.for_each_geometry(config, model, combination, catalog, self.note)

    def _combination(self, job: Job) -> Combination:
        """As if the step's keys had been typed for this scenario, so that `rerun` spells them."""
        step, keys = self.step, {"nproc": job.nproc}
        origins = {
            key: Origin(Level.COMMAND_LINE, origin.file)
            for key, origin in (step.composition.origins | {"nproc": Origin()}).items()
        }
        return replace(
            step,
            name=self.name,
            scenario=self.scenario,
            composition=replace(step.composition, origins=origins, scenario_keys=set()),
            settings=step.settings.model_copy(update=keys),
            values=step.values | keys | ({"inline": False} if job.nproc > 1 else {}),
        )
