"""Adds rows up to the time of a decode step, or of a prompt's prefill. Times are in us."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import NamedTuple

from sweeper.reporting.analysis.cases import can_win
from sweeper.reporting.records import Row
from sweeper.reporting.rows import grouped
from sweeper.results.later_columns import plan_time
from sweeper.results.terms import ALLREDUCES, Term, terms_of


class Entry(NamedTuple):
    term: Term
    row: Row


class Cost(NamedTuple):
    """Of one backend on one part, in each sample."""

    backend: str
    calls: list[float]
    planning: list[float]
    alone: list[float]  # the calls by their `median_us`, with no other layers between them

    @property
    def median(self) -> float:
        return median(_added(self.calls, self.planning))


@dataclass(frozen=True)
class Total:
    costs: Mapping[str, Cost]  # by part

    @cached_property
    def by_sample(self) -> list[float]:
        return _added(self.planning, *(cost.calls for cost in self.costs.values()))

    @property
    def alone(self) -> list[float]:
        return _added(self.planning, *(cost.alone for cost in self.costs.values()))

    @property
    def median(self) -> float:
        return median(self.by_sample)

    @property
    def planning(self) -> list[float]:
        return _added(*(cost.planning for cost in self.costs.values()))

    @property
    def attention(self) -> dict[str, str]:
        """The backend of each layer group."""
        return {part: cost.backend for part, cost in self.costs.items() if part != ALLREDUCES}

    def share(self, times: Sequence[float]) -> float:
        """In per cent, over all the samples."""
        return 100 * sum(times) / sum(self.by_sample)

    def with_allreduces(self, cost: Cost | None) -> "Total":
        attention = {part: self.costs[part] for part in self.attention}
        return Total(attention | ({ALLREDUCES: cost} if cost else {}))


@dataclass(frozen=True, eq=False)
class Step:
    """The samples of one model, tp and setting in one run: decodes of one batch, or prefills."""

    entries: list[Entry]

    @property
    def term(self) -> Term:
        return self.entries[0].term

    @cached_property
    def groups(self) -> list[str]:
        return [part for part in self.term.shapes if part != ALLREDUCES]

    @cached_property
    def attention(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.term.part != ALLREDUCES]

    @cached_property
    def costs(self) -> dict[str, dict[str, Cost]]:
        """For each part, the backends that have a time for every one of its shapes."""
        costs: dict[str, dict[str, Cost]] = {part: {} for part in self.term.shapes}
        timed = (entry for entry in self.entries if can_win(entry.row))
        for (part, name), own in grouped(timed, lambda e: (e.term.part, e.row["backend"])).items():
            if samples := self._whole_samples(own):
                costs[part][name] = Cost(name, *map(list, zip(*map(_sums, samples), strict=True)))
        return costs

    @cached_property
    def allreduces(self) -> list[Cost]:
        """The fastest first."""
        return sorted(self.costs.get(ALLREDUCES, {}).values(), key=lambda cost: cost.median)

    @property
    def lacks_allreduces(self) -> bool:
        return ALLREDUCES in self.costs and not self.allreduces

    @cached_property
    def totals(self) -> dict[str, Total]:
        """Of each backend that serves every layer group, with the fastest all-reduce."""
        names = self.costs[self.groups[0]]
        whole = (name for name in names if all(name in self.costs[part] for part in self.groups))
        totals = {name: self._total([self.costs[p][name] for p in self.groups]) for name in whole}
        return dict(sorted(totals.items(), key=lambda item: item[1].median))

    @cached_property
    def best(self) -> Total | None:
        """Each layer group may have a backend of its own, but keeps it in all samples."""
        choices = [self.costs[part].values() for part in self.groups]
        if not all(choices):
            return None
        mix = self._total([min(costs, key=lambda cost: cost.median) for costs in choices])
        return min([*self.totals.values(), mix], key=lambda total: total.median)

    @cached_property
    def cache_bytes(self) -> list[int]:
        """Of each sample of a decode, on one rank."""
        sized = [entry for entry in self.attention if entry.row.get("kv_bytes")]
        by_group = grouped(sized, lambda entry: entry.term.part)
        groups = [self._whole_samples(by_group.get(part, [])) for part in self.groups]
        if self.term.phase != "decode" or not all(groups):
            return []
        samples = zip(*groups, strict=True)
        return [sum(t.calls * r["kv_bytes"] for part in s for t, r in part) for s in samples]

    @cached_property
    def tokens(self) -> list[int]:
        """Of each sample that has a row: its batch's, or its prompt's."""
        samples = grouped(self.attention, lambda entry: entry.term.sample).values()
        return sorted(max(row.get("kv_tokens") or 0 for _, row in one) for one in samples)

    def _total(self, costs: Sequence[Cost]) -> Total:
        attention = Total(dict(zip(self.groups, costs, strict=True)))
        return attention.with_allreduces(next(iter(self.allreduces), None))

    def _whole_samples(self, of_part: Sequence[Entry]) -> list[list[Entry]]:
        """An entry for each shape of each sample, or nothing if one is missing."""
        shapes = {(entry.term.sample, entry.row["shape_id"]): entry for entry in of_part}
        by_sample = grouped(shapes.values(), lambda entry: entry.term.sample)
        samples = [by_sample.get(sample, []) for sample in range(self.term.samples)]
        is_whole = all(s and len(s) == s[0].term.shapes[s[0].term.part] for s in samples)
        return samples if is_whole else []


def _added(*series: Sequence[float]) -> list[float]:
    return list(map(sum, zip(*series, strict=True)))


def _sums(sample: Sequence[Entry]) -> tuple[float, float, float]:
    calls = planning = alone = 0.0
    for term, row in sample:
        # The time in a model is a difference, and its noise must not flatter a backend.
        calls += term.steps * term.calls * max(row["in_model_us"] or 0, row["median_us"])
        planning += term.steps * (plan_time(row) or 0)
        alone += term.steps * term.calls * row["median_us"]
    return calls, planning, alone


def steps(rows: Sequence[Row]) -> list[Step]:
    """For each run and setting: the decodes by their batch, and then the prefill."""
    entries = (Entry(term, row) for row in rows for term in terms_of(row))
    by_step = grouped(entries, lambda entry: (entry.row["run_id"], entry.term.step_id))
    phases = (grouped(own, lambda e: (e.term.phase, e.term.batch)) for own in by_step.values())
    return [Step(own[key]) for own in phases for key in sorted(own)]
