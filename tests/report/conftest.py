"""Made-up rows in the shape that a sweep writes them, with times like an H100's."""

import hashlib
import json
import re
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq
import pytest

from sweeper.cli import main
from sweeper.results.schema import to_table

MODELS = {"llama3_8b": (32, 8, 128), "llama3_70b": (64, 8, 128), "qwen2_7b": (28, 4, 128)}


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class Rows:
    """Builds rows, and saves them as a run."""

    def __init__(self, folder, seed=0):
        self.folder = folder
        self.random = np.random.default_rng(seed)

    def row(self, backend, time, params=None, *, cv=0.003, samples=10, **columns):
        """A row whose samples scatter around `time`. Without a time, give a status."""
        params = params or {"batch": 1}
        row = {
            "schema_version": 1,
            "run_id": "run",
            "scenario": "decode",
            "backend": backend,
            "backend_options": "{}",
            "kind": "exact",
            "dtype": "bf16",
            "world_size": 1,
            "nnodes": 1,
            "env": "{}",
            "mode": "graph",
            "l2": "cold",
            "parameters": list(params),
            **params,
            "status": "ok",
            "warnings": [],
            "shared_gpu": False,
            "baseline": "sdpa",
            "device_name": "NVIDIA H100 80GB HBM3",
            "torch_version": "2.11.0",
            "worker_env": json.dumps({"OMP_NUM_THREADS": "1"}),
            "started_at": 1_767_225_600_000_000,
            **columns,
        }
        asked = ("scenario", "model", "dtype", "world_size", "env", "mode", "l2")
        row["shape_id"] = digest([row.get(name) for name in asked], params)
        row["point_id"] = digest(row["shape_id"], backend, row["backend_options"])
        if time is not None:
            taken = time * np.exp(self.random.normal(0, cv, samples))
            taken *= time / np.median(taken)
            ordered = sorted(taken.tolist())
            row |= {"samples_us": taken.tolist(), "median_us": float(time)}
            row |= {"min_us": ordered[0], "max_us": ordered[-1]}
            if samples >= 6:
                rank = max(int(samples / 2 - samples**0.5), 0)
                row |= {"ci_low_us": ordered[rank], "ci_high_us": ordered[-1 - rank]}
        return row

    def attention(self, times=None):
        """paged_decode on three models. `times` gives each backend's time over the roofline's."""
        times = times or {"sdpa": 4.0, "triton": 1.1, "flashinfer": 1.3, "preappended": 1.05}
        rows = []
        for model, (q_heads, kv_heads, head_dim) in MODELS.items():
            for batch, context in ((1, 4096), (8, 4096), (32, 2048), (64, 1024)):
                size, flops = (4 * batch * context * head_dim * n for n in (kv_heads, q_heads))
                params = {"batch": batch, "context": context, "page_size": 1}
                for backend, factor in times.items():
                    time = factor * (size / 3e6 + 5)
                    row = self.row(
                        backend,
                        time,
                        params | {"kv_lens": [context] * batch},
                        scenario="paged_decode",
                        model=model,
                        kind="bound" if backend == "preappended" else "exact",
                    )
                    row |= {"q_heads": q_heads, "kv_heads": kv_heads, "head_dim": head_dim}
                    row |= {"bytes": size, "gb_s": size / time / 1e3, "ceiling_gb_s": 3000.0}
                    row |= {"flops": flops, "tflops": flops / time / 1e6, "ceiling_tflops": 724.0}
                    rows.append(row | {"roofline_pct": size / time / 3e4})
        return rows

    def allreduce(self, ranks=8, **columns):
        """A one-shot kernel that is ahead up to 512 KiB, and behind from 1 MiB."""
        rows = []
        for size in (2**power for power in range(15, 27)):
            for backend, time in (("torch", 18 + size / 240e3), ("triton", 6 + size / 50e3)):
                row = self.row(
                    backend,
                    time,
                    {"size_bytes": size},
                    **{"scenario": "allreduce", "baseline": "torch", "world_size": ranks} | columns,
                )
                algbw = size / time / 1e3
                row |= {"algbw_gb_s": algbw, "busbw_gb_s": algbw * 2 * (ranks - 1) / ranks}
                by_rank = time * self.random.uniform(0.98, 1, ranks)
                rows.append(row | {"median_us_by_rank": by_rank.tolist()})
        return rows

    def ulysses(self):
        rows = []
        for seq_len in (20_000, 40_000):
            for backend, rate in (("sdpa", 165e3), ("flash4", 190e3)):
                stages = {
                    "forward": seq_len / 45,
                    "attention": seq_len**2 / rate,
                    "inverse": seq_len / 130,
                }
                row = self.row(
                    backend,
                    sum(stages.values()),
                    {"seq_len": seq_len},
                    scenario="ulysses",
                    world_size=8,
                )
                rows.append(
                    row | {"stages": list(stages)} | {f"{k}_us": v for k, v in stages.items()}
                )
        return rows

    def save(self, rows, name="run"):
        times = {(row["shape_id"], row["backend"]): row.get("median_us") for row in rows}
        for row in rows:
            baseline, own = times.get((row["shape_id"], row["baseline"])), row.get("median_us")
            row |= {"run_id": name, "speedup": baseline / own if baseline and own else None}
        (self.folder / name).mkdir(exist_ok=True)
        pq.write_table(to_table(rows), self.folder / name / "results.parquet")
        return self.folder / name


@pytest.fixture
def make(tmp_path):
    return Rows(tmp_path)


@dataclass
class Said:
    status: int
    out: str
    err: str

    @property
    def prose(self):
        """Both streams, with lines joined."""
        return " ".join((self.out + self.err).split())

    @property
    def json(self):
        return json.loads(self.out)

    def line(self, *start):
        """The cells of the one line of a table that starts with these."""
        lines = [re.split(r"\s{2,}", line.strip()) for line in self.out.splitlines()]
        [found] = [line for line in lines if line[: len(start)] == list(start)]
        return found[len(start) :]


@pytest.fixture
def command(capsys):
    """The command line, in this process."""

    def command(*words):
        status = main([str(word) for word in words])
        return Said(status, *capsys.readouterr())

    return command
