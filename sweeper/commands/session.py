"""Runs a stored plan to its end, on the node that leads or on one that follows."""

import hashlib
import importlib
import socket
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pyarrow as pa
from hydra.types import HydraContext

from sweeper.commands.screen import Screen
from sweeper.config import placement
from sweeper.config.placement import Cluster
from sweeper.errors import ConfigError, RunError
from sweeper.launch import folder as run_folder
from sweeper.launch import multinode
from sweeper.launch.execute import Execution
from sweeper.launch.group import NodeSetup
from sweeper.launch.hydra_jobs import launch
from sweeper.launch.signals import interruptible
from sweeper.plan.plan import Plan
from sweeper.protocol import Finish
from sweeper.reporting.analysis import summary
from sweeper.reporting.analysis.cases import sections
from sweeper.reporting.records import records
from sweeper.reporting.render.terminal import print_summary
from sweeper.reporting.report import Report
from sweeper.reporting.rows import complete
from sweeper.results.schema import FAILED, NOT_RUN, empty_table
from sweeper.results.store import RESULTS, compact


@dataclass(frozen=True)
class Outcome:
    status: int
    table: pa.Table = field(default_factory=empty_table)

    @classmethod
    def of(cls, table: pa.Table, planned: int, strict: bool) -> Self:
        statuses = set(table["status"].unique().to_pylist())
        failing = FAILED | NOT_RUN if strict else FAILED
        passed = "ok" in statuses and not statuses & failing and len(table) >= planned
        return cls(0 if passed else 1, table)


def _preload_reports() -> None:
    """These take a second to import (pyarrow asks for pandas), and the parent is about to idle."""
    libraries = ("pandas", "matplotlib.figure", "matplotlib.backends.backend_svg")
    threading.Thread(target=lambda: list(map(importlib.import_module, libraries))).start()


def _conclude(table: pa.Table, folder: Path, screen: Screen) -> None:
    """Print the table and draw the report. The rows are safe, so neither may fail the sweep."""
    rows = complete(records(table))
    try:
        print_summary(rows, screen.console)
    except Exception as error:
        screen.warn(f"Warning: no table could be printed: {type(error).__name__}: {error}")
    try:
        shown = sections(rows)
        Report(summary.document(rows, shown), shown).save(folder / "report.html")
    except Exception as error:
        screen.warn(f"Warning: report.html was not written: {type(error).__name__}: {error}")
    if not any(row["status"] == "ok" for row in rows):
        screen.say("Nothing was measured.")


def lead(execution: Execution, hydra: HydraContext, listener: socket.socket | None) -> Outcome:
    """However this ends, results.parquet then holds every finished row."""
    plan, folder, total = execution.plan, execution.folder, execution.plan.point_count
    cluster, screen, links = execution.cluster, Screen(), list[multinode.Link]()
    again = f"To go on: {run_folder.resume_command(folder)}"
    again += " --retry-failed" * execution.retry_failed
    if warning := placement.lack_of_cores(plan):
        screen.warn(warning)
    if not plan.inline:  # where the imports would run beside the timing
        _preload_reports()
    with interruptible() as ignore_signals:
        try:
            try:
                if listener:
                    run_folder.store_cluster(cluster, folder)
                    screen.say(f"Waiting at {cluster.endpoint} for {cluster.nnodes - 1} more.")
                    with listener:
                        meeting = (cluster, _fingerprint(plan), plan.jobs[0].timeout, str(folder))
                        links = multinode.welcome(listener, *meeting)
                with screen.progress(total, shown=not plan.inline) as progress:
                    launch(replace(execution, links=links, progress=progress), hydra)
            finally:
                ignore_signals()
                table = compact(folder)
        except KeyboardInterrupt:
            _finish(links, 130, f"The leading node was interrupted. {again}")
            screen.say(f"Stopped with {len(table):,} of {total:,} rows. {again}", folder / RESULTS)
            raise
        except ConfigError as error:
            _finish(links, 2, str(error))
            raise
        except RunError as error:
            _finish(links, 1, f"{error}\n{again}")
            raise RunError(f"{error}\n{again}") from error
    outcome = Outcome.of(table, total, plan.strict)
    _finish(links, outcome.status, f"The leading node has the results: {folder / RESULTS}")
    try:
        with interruptible():
            _conclude(table, folder, screen)
    finally:
        screen.say(folder / RESULTS)
    return outcome


def follow(cluster: Cluster, plan: Plan | None, out: Path | None, env: dict[str, str]) -> Outcome:
    screen = Screen()
    with interruptible():
        timeout = plan.jobs[0].timeout if plan else 600
        link, accepted = multinode.join(cluster, _fingerprint(plan), timeout)
        folder, rank = out or Path(accepted.out), accepted.node_rank
        run_folder.store_cluster(cluster, folder)
        run_folder.store_secret_names(env, folder)
        if plan and (warning := placement.lack_of_cores(plan)):
            screen.warn(warning)
        screen.say(f"This is node {rank} of {cluster.nnodes}. Its logs are in {folder}.")
        node = NodeSetup(folder, str(Path.cwd()), env | multinode.interface_env(link), rank)
        try:
            finish = multinode.follow(link, node, cluster)
        except RunError as error:
            raise RunError(f"{error}\nTo go on: {run_folder.resume_command(folder)}") from error
    screen.say(finish.text)
    return Outcome(finish.status)


def _fingerprint(plan: Plan | None) -> str:
    return hashlib.sha256("".join(plan.points).encode()).hexdigest() if plan else ""


def _finish(links: list[multinode.Link], status: int, text: str) -> None:
    for link in links:
        link.send(Finish(status, text))
    for link in links:
        link.lost.wait(1)  # it hangs up once it has read that
        link.close()
