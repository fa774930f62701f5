"""The time and memory of reports on many rows, which are copies of the published ones."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.benchmarks.sweeps import cost

ROWS = 100_000
PUBLISHED = Path(__file__).parents[2] / "outputs/reference/h100/results.parquet"
BACKENDS = ["sdpa", "triton", "flash3", "flashinfer_fa2"]


def write_run(path, seed):
    table = pq.read_table(PUBLISHED)
    table = table.filter(pc.field("backend").isin(BACKENDS) & (pc.field("status") == "ok"))
    copy = np.arange(ROWS) // len(table)
    table = table.take(np.arange(ROWS) % len(table))
    factor = np.random.default_rng(seed).normal(1, 0.005, ROWS)
    samples = table["samples_us"].combine_chunks()
    scaled = samples.flatten().to_numpy() * factor[pc.list_parent_indices(samples).to_numpy()]
    changed = {"samples_us": pa.ListArray.from_arrays(samples.offsets, scaled)}
    for name in ("median_us", "ci_low_us", "ci_high_us", "min_us", "max_us"):
        changed[name] = pc.multiply(table[name], factor)
    for name in ("point_id", "shape_id", "rerun"):
        changed[name] = pc.binary_join_element_wise(table[name], pa.array(copy.astype(str)), "")
    changed |= {name: pc.add(table[name], copy) for name in ("context", "q_len")}
    for name, column in changed.items():
        table = table.set_column(table.column_names.index(name), name, column)
    pq.write_table(table, path)


def many_rows(out):
    out.mkdir(parents=True, exist_ok=True)
    base, new = out / "base.parquet", out / "new.parquet"
    write_run(base, 0)
    write_run(new, 1)
    for words in (["report", base], ["report", base, "--format=html"], ["compare", base, new]):
        seconds, memory = cost(*words)
        name = " ".join(word for word in words if isinstance(word, str))
        print(f"{name}, {ROWS:,} rows: {seconds:.1f} s and {memory / 1e9:.2f} GB")
