"""Sees a stored plan through, on the node that leads or on one that follows."""

import hashlib
import os
import socket
from pathlib import Path

from sweeper.commands.outcome import Outcome, conclude, import_reports
from sweeper.commands.screen import Screen
from sweeper.errors import ConfigError, RunError
from sweeper.launch import folder as run_folder
from sweeper.launch import multinode
from sweeper.launch.execute import Execution
from sweeper.launch.group import NodeSetup
from sweeper.launch.launcher import launch
from sweeper.launch.signals import interruptible
from sweeper.plan.placement import Cluster
from sweeper.plan.plan import Plan
from sweeper.results.store import RESULTS, compact


def lead(
    plan: Plan,
    folder: Path,
    cluster: Cluster,
    listener: socket.socket | None,
    screen: Screen,
    *,
    secrets: dict[str, str] | None = None,
    retry_failed: bool = False,
) -> Outcome:
    """However this ends, results.parquet then holds every finished row."""
    links: list[multinode.Link] = []
    total = plan.point_count
    again = run_folder.resume_command(folder) + " --retry-failed" * retry_failed
    with interruptible() as shield:
        try:
            try:
                if listener:
                    run_folder.store_cluster(cluster, folder)
                    screen.say(f"Waiting at {cluster.endpoint} for {cluster.nnodes - 1} more.")
                    with listener:
                        meeting = (cluster, _fingerprint(plan), plan.jobs[0].timeout, str(folder))
                        links = multinode.welcome(listener, *meeting)
                with screen.progress(total, shown=not plan.inline) as progress:
                    execution = Execution(
                        plan=plan,
                        folder=folder,
                        retry_failed=retry_failed,
                        secrets=secrets or {},
                        links=links,
                        host=cluster.host,
                        progress=progress,
                        warn=screen.warn,
                        meanwhile=import_reports,
                    )
                    launch(execution)
            finally:
                shield()
                table = compact(folder)
        except KeyboardInterrupt:
            _finish(links, 130, f"The leading node was interrupted. To go on: {again}")
            screen.say(f"Stopped with {len(table):,} of {total:,} rows. To go on: {again}")
            screen.say(str(folder / RESULTS))
            raise
        except ConfigError as error:
            _finish(links, 2, str(error))
            raise
        except RunError as error:
            _finish(links, 1, f"{error}\nTo go on: {again}")
            raise RunError(f"{error}\nTo go on: {again}") from error
    outcome = Outcome.of(table, total, plan.strict)
    _finish(links, outcome.status, f"The leading node has the results: {folder / RESULTS}")
    try:
        with interruptible():
            conclude(outcome, folder, screen)
    finally:
        screen.say(str(folder / RESULTS))
    return outcome


def follow(
    cluster: Cluster, plan: Plan | None, out: Path | None, secrets: dict[str, str], screen: Screen
) -> Outcome:
    with interruptible():
        link, node = multinode.join(
            cluster, _fingerprint(plan), plan.jobs[0].timeout if plan else 600
        )
        folder = out or Path(node["out"])
        run_folder.store_cluster(cluster, folder)
        screen.say(f"This is node {node['rank']} of {cluster.nnodes}. Its logs are in {folder}.")
        env = secrets | multinode.interface_env(link, dict(os.environ))
        try:
            last = multinode.follow(
                link, NodeSetup(folder, str(Path.cwd()), env, node["rank"]), cluster
            )
        except RunError as error:
            raise RunError(f"{error}\nTo go on: {run_folder.resume_command(folder)}") from error
    screen.say(last["text"])
    return Outcome(last["status"])


def _fingerprint(plan: Plan | None) -> str:
    return hashlib.sha256("".join(plan.points).encode()).hexdigest() if plan else ""


def _finish(links: list[multinode.Link], status: int, text: str) -> None:
    for link in links:
        link.send({"type": "finish", "status": status, "text": text})
    for link in links:
        link.lost.wait(1)  # it hangs up once it has read that
        link.close()
