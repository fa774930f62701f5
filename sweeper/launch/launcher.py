"""Hands a plan's jobs to the Hydra launcher that it names."""

from collections.abc import Sequence

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from sweeper.launch.execute import Execution
from sweeper.launch.queued import JobTask, supervise
from sweeper.plan.conf import Conf


class TorchrunLauncher(Launcher):
    """Runs all jobs on workers that start once, where other launchers run each job by itself."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        assert isinstance(task_function, JobTask)
        self._execution = task_function.execution

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        self._execution.run({int(words[-1].removeprefix("+job=")) for words in job_overrides})
        return [JobReturn(overrides=words, status=JobStatus.COMPLETED) for words in job_overrides]


def launch(execution: Execution) -> None:
    """Run the jobs that have points with no row."""
    plan = execution.plan
    done = {row["point_id"] for row in execution.earlier_rows}
    jobs = sorted({case.job for case in plan.cases if not done.issuperset(case.points)})
    if not jobs:
        return
    conf = Conf()  # the plan is complete: the user's conf/ has no say any more
    config = conf.compose([])
    config.hydra.launcher = OmegaConf.create(plan.launcher)
    config.hydra.sweep.dir = str(execution.folder.resolve() / "hydra").replace("${", r"\${")

    plugins = Plugins.instance()
    # Hydra takes plugins from the package hydra_plugins only, and sweeper installs none.
    plugins.class_name_to_class["hydra_plugins.sweeper.TorchrunLauncher"] = TorchrunLauncher
    launcher = plugins.instantiate_launcher(
        hydra_context=HydraContext(conf.loader, Callbacks()),
        task_function=JobTask(execution),
        config=config,
    )
    overrides = [[f"+job={job}"] for job in jobs]
    if plan.is_queued:
        supervise(lambda: launcher.launch(overrides, initial_job_idx=0), execution)
    else:
        launcher.launch(overrides, initial_job_idx=0)
