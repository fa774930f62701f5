"""Which machine and GPU each rank was, and rows that no longer tell."""

import re
from collections.abc import Sequence
from typing import Any

from sweeper.reporting import formatting as fmt
from sweeper.reporting.document import Cell, Column, Table
from sweeper.reporting.records import Row
from sweeper.results.later_columns import later_column

_COLUMNS = {"host_by_rank": "host", "pci_address_by_rank": "PCI address", "gpu_uuid_by_rank": "GPU"}
_MAY_NAME_A_HOST = ["reason", "warnings", "rerun", "env", "worker_env", "backend_detail"]
_MAY_NAME_A_HOST += ["log_file", "log_tail"]
_ENDPOINT = re.compile(r"(?<=rdzv_endpoint=)(?:'\"'\"'.*?'\"'\"'|[^\s']+)")


def rank_name(row: Row, rank: int) -> str:
    """Such as "rank 2 (node-a, 0000:1b:00)"."""
    place = ", ".join(filter(None, _place(row, rank)[:2]))
    return f"rank {rank} ({place})" if place else f"rank {rank}"


def table(rows: Sequence[Row]) -> Table | None:
    """A line for each GPU or, on CPUs, each host."""
    ranks: dict[tuple[str, ...], set[int]] = {}
    placed = (row for row in rows if row["host_by_rank"])
    for row in {repr([row[name] for name in _COLUMNS]): row for row in placed}.values():
        for rank in range(len(later_column(row, "host_by_rank") or ())):
            ranks.setdefault(_place(row, rank), set()).add(rank)
    if not ranks:
        return None
    known = [any(column) for column in zip(*ranks, strict=True)]
    titles = [title for title, is_known in zip(_COLUMNS.values(), known, strict=True) if is_known]
    lines = [
        [Cell(fmt.listed(map(str, sorted(held)), 8))]
        + [Cell(text, is_whole=True) for text, wanted in zip(place, known, strict=True) if wanted]
        for place, held in ranks.items()
    ]
    return Table("Machines", [Column(t, numeric=False) for t in ("rank", *titles)], lines)


def hide_hosts(rows: Sequence[Row]) -> None:
    """Hosts become host1, host2 and so on, wherever a row names them. GPU UUIDs are dropped."""
    hosts = dict.fromkeys(host for row in rows for host in later_column(row, "host_by_rank") or ())
    aliases = {host: f"host{number}" for number, host in enumerate(hosts, 1)}
    aliases = {host.partition(".")[0]: alias for host, alias in aliases.items()} | aliases
    names = "|".join(map(re.escape, sorted(filter(None, aliases), key=len, reverse=True)))
    named = re.compile(rf"(?<![\w-])(?:{names})(?![\w-])")

    def masked(content: Any) -> Any:
        if isinstance(content, list):
            return [*map(masked, content)]
        if not isinstance(content, str):
            return content
        text = _ENDPOINT.sub("HOST:PORT", content)
        return named.sub(lambda match: aliases[match[0]], text) if names else text

    for row in rows:
        row.update({name: masked(row[name]) for name in _MAY_NAME_A_HOST if name in row})
        if own := later_column(row, "host_by_rank"):
            row["host_by_rank"] = [aliases[host] for host in own]
        if later_column(row, "gpu_uuid_by_rank"):
            row["gpu_uuid_by_rank"] = None


def _place(row: Row, rank: int) -> tuple[str, ...]:
    by_rank = (later_column(row, name) or () for name in _COLUMNS)
    return tuple(str(own[rank] or "") if rank < len(own) else "" for own in by_rank)
