"""Where rows were measured: the hardware, the versions and the variables."""

from collections.abc import Sequence
from operator import itemgetter

from sweeper.reporting import formatting as fmt
from sweeper.reporting.document import Cell, Column, Table
from sweeper.reporting.records import Row
from sweeper.reporting.rows import grouped, mapping
from sweeper.results.later_columns import later_column

_PROVENANCE = {
    "device_name": "device",
    "compute_capability": "compute capability",
    "sm_clock_mhz": "SM clock, MHz",
    "ceiling_gb_s": "copy ceiling, GB/s",
    "ceiling_tflops": "matmul ceiling, TFLOP/s",
    "driver_version": "driver",
    "cuda_version": "CUDA",
    "rocm_version": "ROCm",
    "cudnn_version": "cuDNN",
    "nccl_version": "NCCL",
    "torch_version": "torch",
    "sweeper_version": "sweeper",
    "seed": "seed",
}
_MEASURED = ("sm_clock_mhz", "ceiling_gb_s", "ceiling_tflops")


def environment(rows: Sequence[Row]) -> Table:
    """Where the rows were measured: a column for each run."""
    runs = {run: provenance(group) for run, group in grouped(rows, itemgetter("run_id")).items()}
    names = dict.fromkeys(name for facts in runs.values() for name in facts)
    columns = [Column(text or "", numeric=False) for text in ("run", *runs)]
    lines = [[Cell(name), *(Cell(run.get(name, "-")) for run in runs.values())] for name in names]
    return Table("", columns, lines)


def commit(rows: Sequence[Row]) -> str:
    """Of the user's project. A run that was resumed may have several."""
    pairs = {(later_column(row, "git_commit"), row["git_clean"]) for row in rows}
    return fmt.listed(
        sorted(made[:7] + " with changes" * (not clean) for made, clean in pairs if made)
    )


def provenance(rows: Sequence[Row], measured: bool = True) -> dict[str, str]:
    """The hardware, versions and variables behind the rows, and perhaps what was measured of it."""
    facts = {"commit": made} if (made := commit(rows)) else {}
    for column, name in _PROVENANCE.items():
        if seen := {row[column] for row in rows} - {None}:
            if column not in _MEASURED:
                facts[name] = fmt.listed(sorted(map(str, seen)))
            elif measured:
                facts[name] = fmt.span(fmt.figure(min(seen)), fmt.figure(max(seen)))
    pairs = {(f"backend {row['backend']}", row["backend_version"]) for row in rows}
    traced = ((later_column(row, "trace"), later_column(row, "trace_hash")) for row in rows)
    pairs |= {(f"SHA-256 of {name}", digest) for name, digest in traced}
    for text in {row["worker_env"] for row in rows}:
        pairs |= {(name, str(content)) for name, content in mapping(text).items()}
    for name, versions in grouped(sorted(p for p in pairs if p[1]), lambda pair: pair[0]).items():
        facts[name] = fmt.listed(content for _, content in versions)
    return facts
