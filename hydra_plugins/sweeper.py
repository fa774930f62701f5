"""sweeper's sweeper and launcher. Every Hydra program loads this module, so it imports late."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from threading import Event
from typing import TYPE_CHECKING, Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

if TYPE_CHECKING:
    from sweeper.launch.execute import Execution


class PlanSweeper(Sweeper):
    """Plans every point of a sweep, and gives the plan to the task function to store and launch.

    Hydra's basic sweeper composes each job twice, at 50 ms a time. This one composes each
    scenario once. It reads `params` from those compositions, so each scenario keeps its own.
    """

    def __init__(self, delete: Sequence[str], multirun: bool, params: object = None) -> None:
        self.deletions = list(delete)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.context, self.task_function, self.primary = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> Any:
        from sweeper.config.catalog import Catalog
        from sweeper.config.compose import Composition, check_complete, compose
        from sweeper.config.overrides import Override, read_words
        from sweeper.config.sweep import plan_sweep
        from sweeper.plan.axes import expand

        hydra = self.primary.hydra
        catalog = Catalog(self.context.config_loader, hydra.job.config_name)
        hydra_words: Any = OmegaConf.to_container(hydra.overrides.hydra)  # with any ${} as typed
        words = read_words([*hydra_words, *self.deletions, *arguments], catalog)

        def choose(axes: dict[str, Override], chosen: dict[str, str]) -> Iterator[Composition]:
            """A chosen file, such as an experiment, may sweep another group in its turn."""
            groups = {k: axis.words() for k, axis in axes.items() if axis.is_open(chosen)}
            for choice in (chosen | names for names in expand(groups)):
                composition = compose(catalog, words, choice)
                is_final = not any(axis.is_open(choice) for axis in composition.axes.values())
                yield from [composition] if is_final else choose(composition.axes, choice)

        compositions = list(choose(words.given, {}))
        check_complete(compositions, words, catalog)
        return self.task_function(plan_sweep(compositions, catalog, self.context))


class TorchrunLauncher(Launcher):
    """Runs all jobs on workers that start once, where other launchers run each job by itself."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.execution: Any = task_function

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        self.run_jobs(self.execution, {int(job.removeprefix("+job=")) for (job,) in job_overrides})
        return [JobReturn(overrides=words, status=JobStatus.COMPLETED) for words in job_overrides]

    @staticmethod
    def run_jobs(execution: "Execution", jobs: Collection[int]) -> None:
        """Each of the `parallel` supervisors takes the next case that is waiting."""
        from sweeper.launch.recorder import ResultRecorder
        from sweeper.launch.supervisor import GroupSupervisor

        plan, stopping = execution.plan, Event()
        # The cases of one worker group follow each other, so that it starts once.
        groups = {key: i for i, key in enumerate(dict.fromkeys(job.group_key for job in plan.jobs))}
        cases = [case for case in execution.open_cases if case.job in jobs]
        waiting = iter(sorted(cases, key=lambda case: groups[plan.jobs[case.job].group_key]))
        recorder = ResultRecorder(execution)
        with closing(recorder), ThreadPoolExecutor(plan.parallel) as pool:
            if plan.inline:
                from sweeper.launch.inline import run_inline

                run_inline(recorder, waiting)
                return
            try:
                supervisors = [GroupSupervisor(recorder, i, stopping) for i in range(plan.parallel)]
                running = {pool.submit(supervisor.run, waiting) for supervisor in supervisors}
                while running:
                    ended, running = wait(running, timeout=0.5, return_when=FIRST_EXCEPTION)
                    execution.progress(len(recorder.done), recorder.failures)
                    for future in ended:
                        future.result()
            finally:
                stopping.set()
