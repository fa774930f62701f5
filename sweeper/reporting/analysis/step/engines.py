"""The best that vLLM and SGLang can be set to. conf/engines.yaml has their settings."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import yaml

from sweeper.reporting.analysis.step.sums import Step, Total
from sweeper.reporting.records import Row
from sweeper.results.terms import ALLREDUCES


class Choice(NamedTuple):
    engine: str
    untimed: dict[str, str]  # the settings of its attention backends that have no total
    total: Total | None = None  # if any of them has one
    attention: str = ""  # the settings that give it
    allreduce: str = ""


def choices(step: Step) -> Iterator[Choice]:
    reducing = [row for term, row in step.entries if term.part == ALLREDUCES]
    for engine, listed in _engines().items():
        if not (attention := _offered(listed, [row for _, row in step.attention], step)):
            continue
        untimed = {name: setting for name, setting in attention.items() if name not in step.totals}
        if (best := next((name for name in step.totals if name in attention), None)) is None:
            yield Choice(engine, untimed)
            continue
        allreduces = _offered(listed, reducing, step)
        cost = next((cost for cost in step.allreduces if cost.backend in allreduces), None)
        total, allreduce = (
            step.totals[best].with_allreduces(cost),
            cost and allreduces[cost.backend],
        )
        yield Choice(engine, untimed, total, attention[best], allreduce or "")


def _offered(listed: list[dict[str, Any]], rows: list[Row], step: Step) -> dict[str, str]:
    """The setting for each backend that the engine has for the scenario of `rows`."""
    gpu, scenario = _gpu(step), rows[0]["scenario"] if rows else None
    return {
        one["backends"][scenario]: one["setting"]
        for one in listed
        if scenario in one["backends"]
        and gpu in one["gpus"]
        and not any(row.get(key) for key in one.get("without", ()) for row in rows)
    }


def _gpu(step: Step) -> int | str | None:
    capability = next(filter(None, (row["compute_capability"] for _, row in step.entries)), "")
    major = capability.partition(".")[0]
    return int(major) if major.isdigit() else "amd" if capability else None


@cache
def _engines() -> dict[str, list[dict[str, Any]]]:
    return dict(yaml.safe_load((files("sweeper.conf") / "engines.yaml").read_text("utf-8")))
