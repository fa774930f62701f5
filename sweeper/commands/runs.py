"""Finds runs that the command line does not name, and says which are unfinished."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from sweeper.errors import ConfigError
from sweeper.launch.folder import OUTPUTS, count_points, stored_run_id
from sweeper.reporting import formatting as fmt
from sweeper.reporting.records import Row
from sweeper.results.load import Run
from sweeper.results.store import PLAN, is_run
from sweeper.targets import user_path


def within(folder: Path) -> list[Path]:
    """The runs at any depth of `folder`, by their names."""
    runs = []
    for parent, inner, _ in os.walk(folder):
        if is_run(Path(parent)):
            runs.append(Path(parent))
            inner.clear()
    return sorted(runs)


def own(fewest: int, advice: str) -> list[Path]:
    """The runs under outputs/, the latest last. Published ones have no plan, and do not count."""

    def start(run: Path) -> tuple[str, float]:
        """The id holds the second, and outlasts a copy."""
        return stored_run_id(run).rpartition("-")[0], (run / PLAN).stat().st_mtime

    runs = sorted((run for run in within(OUTPUTS) if (run / PLAN).exists()), key=start)
    if len(runs) < fewest:
        held = f"only {fmt.counted(len(runs), 'run')}" if runs else "no run"
        raise ConfigError(f"{OUTPUTS}/ holds {held} of yours: {advice}")
    return runs


def pair(base: Run | None, new: Run | None) -> tuple[Run, Run]:
    """BASE and NEW. A lone run is BASE to the latest one, unless it is the latest itself."""
    advice = "name two, as in compare BASE NEW"
    if base is not None and new is not None:
        return base, new
    if (given := new if base is None else base) is None:
        *_, earlier, latest = own(2, advice)
        return earlier, latest
    if not isinstance(given, str | os.PathLike):
        raise ConfigError("a table of rows needs another to be compared with: give base and new")
    path, runs = user_path(given).resolve(), own(1, advice)
    if not (others := [run for run in runs if run.resolve() not in (path, path.parent)]):
        raise ConfigError(f"{OUTPUTS}/ holds no other run than {given}: {advice}")
    return (others[-1], given) if base is None or runs[-1] != others[-1] else (given, others[-1])


def unfinished(rows: Sequence[Row], *runs: Run) -> Iterator[str]:
    """A sentence on each of the `runs` whose plan has points that are not among its `rows`."""
    for run in (os.fspath(run) for run in runs if isinstance(run, str | os.PathLike)):
        run_id, planned = stored_run_id(user_path(run)), count_points(user_path(run))
        if planned and (done := sum(row["run_id"] == run_id for row in rows)) < planned:
            advice = f"Unless it is still going, run: python -m sweeper resume {shlex.quote(run)}"
            yield f"{run} is unfinished: {done:,} of {planned:,} points have a row. {advice}"
