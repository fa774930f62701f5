"""The time between each pair of ranks, and the links and ranks that stand out.

Links within a node are held against each other, and so are those between nodes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis.cases import Entry, Section
from sweeper.reporting.analysis.machines import rank_name
from sweeper.reporting.document import Cell, Column, Remark, Table
from sweeper.reporting.rows import grouped, has_links, is_comparable
from sweeper.results.later_columns import later_column

_BANDWIDTH_FROM = 2**18  # bytes; the time of a smaller message is shown as a latency
_SLOW_BANDWIDTH, _SLOW_LATENCY = 1.25, 2.0  # times a usual link's time
_MOST_NAMED = 6
_MOST_IN_A_TABLE = 16  # ranks


class Link(NamedTuple):
    ends: tuple[int, int]
    us: float  # the slower end's median
    least_us: float  # the slower end's quickest sample
    crosses_nodes: bool


@dataclass(frozen=True)
class Fabric:
    """The links of one row."""

    entry: Entry
    title: str

    @property
    def ranks(self) -> int:
        return len(self.entry.row["link_us"])

    @property
    def is_bandwidth(self) -> bool:
        return (self.entry.row.get("size_bytes") or 0) >= _BANDWIDTH_FROM

    @property
    def measure(self) -> tuple[str, str]:
        """Its name and its unit."""
        return ("Bandwidth", "GB/s") if self.is_bandwidth else ("Latency", "us")

    def figure(self, us: float) -> float:
        return float(self.entry.row["size_bytes"] / us / 1e3) if self.is_bandwidth else us

    def written(self, us: float) -> str:
        return f"{fmt.figure(self.figure(us))} GB/s" if self.is_bandwidth else fmt.duration(us)

    @cached_property
    def links(self) -> list[Link]:
        row, found = self.entry.row, []
        on_a_node = max(self.ranks // (row["nnodes"] or 1), 1)
        tables = row["link_us"], later_column(row, "link_min_us") or row["link_us"]
        for a, b in combinations(range(self.ranks), 2):
            us, least = (max(times[a][b] or 0, times[b][a] or 0) for times in tables)
            if us:
                found.append(Link((a, b), us, least, a // on_a_node != b // on_a_node))
        return found

    @cached_property
    def kinds(self) -> dict[bool, list[Link]]:
        return grouped(self.links, lambda link: link.crosses_nodes)

    @cached_property
    def usual_us(self) -> dict[bool, float]:
        """A third of the way from the quickest: one rank of three has two thirds of the links."""
        times = {kind: sorted(link.us for link in own) for kind, own in self.kinds.items()}
        return {kind: own[(len(own) - 1) // 3] for kind, own in times.items()}

    @cached_property
    def slow(self) -> set[Link]:
        """Noise only adds time, so a link is slow only if its quickest sample is."""
        factor = _SLOW_BANDWIDTH if self.is_bandwidth else _SLOW_LATENCY
        judged = self.links if is_comparable(self.entry.row) else []
        return {one for one in judged if one.least_us > factor * self.usual_us[one.crosses_nodes]}


def fabrics(section: Section) -> list[Fabric]:
    linked = (entry for entry in section.timed if has_links(entry.row))
    return [one for entry in linked if (one := Fabric(entry, section.place(entry))).links]


def findings(linked: Sequence[Fabric]) -> Iterator[Remark]:
    judged = [one for one in linked if is_comparable(one.entry.row)]
    faults = [(*fault, one) for one in judged for fault in _faults(one)]
    by_subject = list(grouped(faults, lambda fault: fault[0]).items())
    for subject, alike in by_subject[:_MOST_NAMED]:
        shown = alike if len(alike) <= 2 else [alike[0], alike[-1]]
        lines = [f"{figures} ({fabric.title})" for _, figures, fabric in shown]
        yield Remark(subject, "bad", lines=lines, is_whole=True)
    if rest := len(by_subject[_MOST_NAMED:]):
        yield Remark(f"{rest:,} more links or ranks are slow: see the heat map.", "bad")
    if judged and not faults:
        is_alone = all(len(own) == 1 for one in judged for own in one.kinds.values())
        text = "There is only one link, and no other to hold it against."
        yield Remark(text) if is_alone else Remark("No link is slower than its like.", "good")


def tables(linked: Sequence[Fabric]) -> list[Table]:
    return [_table(one) for one in linked if one.ranks <= _MOST_IN_A_TABLE]


def _faults(fabric: Fabric) -> Iterator[tuple[str, str]]:
    """What is slow, and its figures. A slow rank stands for its links."""
    row, explained = fabric.entry.row, set[Link]()
    for rank in sorted({rank for link in fabric.slow for rank in link.ends}):
        own = grouped((one for one in fabric.links if rank in one.ends), lambda x: x.crosses_nodes)
        kinds = [kind for kind, links in own.items() if fabric.slow.issuperset(links)]
        if len(links := [link for kind in kinds for link in own[kind]]) > 1:
            explained.update(links)
            which = " to other nodes" if kinds == [True] else " within its node"
            subject = f"all links of {rank_name(row, rank)}{which * (len(kinds) < len(own))}"
            yield f"Slow rank: {subject} are slow.", _figures(fabric, links)
    for link in sorted(fabric.slow - explained, key=lambda one: -one.us):
        ends = " and ".join(rank_name(row, rank) for rank in link.ends)
        yield f"Slow link: between {ends}.", _figures(fabric, [link])


def _figures(fabric: Fabric, links: Sequence[Link]) -> str:
    times = sorted((link.us for link in links), key=fabric.figure)
    usual = dict.fromkeys(fabric.written(fabric.usual_us[one.crosses_nodes]) for one in links)
    own = fmt.span(fabric.written(times[0]), fabric.written(times[-1]))
    return f"{own}, against a usual {' or '.join(usual)}"


def _table(fabric: Fabric) -> Table:
    (name, unit), ranks = fabric.measure, range(fabric.ranks)
    cells = [[Cell("", "faint") for _ in ranks] for _ in ranks]
    for link in fabric.links:
        (a, b), text = link.ends, fmt.figure(fabric.figure(link.us))
        cells[a][b] = cells[b][a] = Cell(text, "bad", "!") if link in fabric.slow else Cell(text)
    columns = [Column("rank"), *(Column(str(rank), unit) for rank in ranks)]
    lines = [[Cell(str(rank)), *cells[rank]] for rank in ranks]
    return Table(f"{name}: {fabric.title}", columns, lines, legend="! slow" * bool(fabric.slow))
