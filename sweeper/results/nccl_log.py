"""Reads the output of nccl-tests (and rccl-tests) as rows, with the out-of-place figures."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from sweeper.bus_factors import FACTORS
from sweeper.dtypes import dtype_name
from sweeper.errors import ConfigError
from sweeper.results.schema import SCHEMA_VERSION, Row
from sweeper.text import read_text

BACKEND = "nccl-tests"
MAX_BYTES = 256 * 2**20

_C_TYPES = {"float": "float32", "double": "fp64"}

_TAG = re.compile(r"^(?:\[\d+,\d+\]<std\w+>:|[ \t]*\d+: )", re.M)  # mpirun --tag-output, srun -l
_DEBUG = re.compile(r"(?<!\S)\S+:\d+:\d+ \[\d+\] NCCL INFO .*")
_PROGRAM = re.compile(r"\b([a-z_]+)_perf(?:_mpi)?\b")
_RANK = re.compile(r"#\s*Rank\s+(\d+)\s.*?\bon\s+(\S+)\s+device\s+\d+\s+\[[^\]]*\]\s*(.*)")
_HEADER = re.compile(r"#\s*size\s+count\s+type\b")
_START = r"\s*(?P<size>\d{1,18})\s+\d+\s+(?P<type>[a-z]\w*)(?:\s+(?P<op>[a-z]+))?"
_ROW_START = re.compile(_START)
_ROW = re.compile(
    _START + r"(?:\s+-?\d+)?\s+(?P<time>\d+(?:\.\d+)?(?:e\+?\d+)?)"
    r"\s+(?P<algbw>\d+\.\d+)\s+(?P<busbw>\d+\.\d+)\s+(?P<wrong>N/A|\d[\d.e+-]*)(?!\S)"
)


@dataclass
class _Test:
    """One run of one program. A log may hold several."""

    collective: str | None = None
    version: str | None = None
    devices: dict[int, tuple[str, str]] = field(default_factory=dict)  # rank -> host, name
    counts_wrong: bool = False  # older logs give the largest error instead
    failed: bool = False
    lines: list[tuple[int, re.Match[str]]] = field(default_factory=list)


def read_log(path: Path, collective: str | None = None) -> list[Row]:
    """A row for each size but 0. `collective` names the tests that the log leaves unnamed."""
    named = collective and _scenario(collective)
    if named and named not in FACTORS:
        raise ConfigError(f"--collective {collective}: choose from {', '.join(FACTORS)}")
    tests = _tests(path)
    if not tests:
        raise ConfigError(f"{path} is neither a Parquet file nor an nccl-tests log with results")
    rows = []
    for test in tests:
        if not test.devices:
            raise ConfigError(f"{path} lacks the '# Rank' lines that tell how many ranks ran")
        scenario = test.collective or _checked(path, test, named)
        rows += [_row(path, test, scenario, *line) for line in test.lines if int(line[1]["size"])]
    return rows


def _scenario(name: str) -> str:
    bare = re.sub(r"[-_ ]|perf$", "", name.lower())
    return next((known for known in FACTORS if known.replace("_", "") == bare), name)


def _tests(path: Path) -> list[_Test]:
    tests = [_Test()]
    upcoming = version = None
    begun = ""  # with NCCL_DEBUG=INFO, messages land between the start of a row and its figures
    text = read_text(path, MAX_BYTES, errors="replace", pipe=True)
    for number, whole in enumerate(_TAG.sub("", text).split("\n"), 1):
        line, interrupted = _DEBUG.subn("", whole[:1000])
        if not line.strip():
            continue
        line, begun, test = f"{begun} {line}".strip(), "", tests[-1]
        if row := _ROW.match(line):
            test.lines.append((number, row))
        elif _ROW_START.match(line) and test.devices:
            begun = line if interrupted else ""
            if not interrupted and len(line.split()) > 8:
                raise ConfigError(f"{path}, line {number}: cannot find time, algbw and busbw in it")
        elif match := re.search(r"nccl-library=(\d+)(\d\d)(\d\d)\b", line):
            version = ".".join(str(int(part)) for part in match.groups())
        elif match := _PROGRAM.search(line):
            upcoming = None if "concluded" in line else _scenario(match[1])
        elif match := _RANK.match(line):
            if test.lines or int(match[1]) in test.devices:
                tests.append(test := _Test())
            test.devices[int(match[1])] = (match[2], match[3])
        elif _HEADER.match(line):
            test.collective, upcoming = upcoming or test.collective, None
            test.version, test.counts_wrong = version, "#wrong" in line
        elif re.match(r"#\s*Out of bounds values\s*:.*FAILED", line):
            test.failed = True
    return [test for test in tests if test.lines]


def _checked(path: Path, test: _Test, collective: str | None) -> str:
    """`collective`, if the log's ratio of busbw to algbw is that collective's."""
    largest = max((row for _, row in test.lines), key=lambda row: float(row["algbw"]))
    algbw, busbw = float(largest["algbw"]), float(largest["busbw"])
    busbws = {name: algbw * factor(max(test.devices) + 1) for name, factor in FACTORS.items()}
    fitting = [n for n in busbws if math.isclose(busbws[n], busbw, rel_tol=0.005, abs_tol=0.02)]
    hint = f"its busbw fits {', '.join(fitting)}" if fitting else "such as allreduce"
    if not collective:
        raise ConfigError(f"{path} does not name its collective: give --collective NAME ({hint})")
    if fitting and collective not in fitting:
        raise ConfigError(f"{path} is not a log of {collective}: {hint}")
    return collective


def _row(path: Path, test: _Test, scenario: str, number: int, line: re.Match[str]) -> Row:
    size, time, algbw = int(line["size"]), float(line["time"]), float(line["algbw"])
    if not time or not math.isclose(size / time / 1e3, algbw, rel_tol=0.05, abs_tol=0.011):
        raise ConfigError(f"{path}, line {number}: {size} bytes in {time} us is not {algbw} GB/s")
    ranks, dtype = max(test.devices) + 1, dtype_name(_C_TYPES.get(line["type"], line["type"]))
    shape = f"{scenario}/{ranks}/{size}/{dtype}/{line['op']}"
    row = {
        "schema_version": SCHEMA_VERSION,
        "run_id": str(path),
        "point_id": f"{BACKEND}/{shape}",
        "shape_id": shape,
        "scenario": scenario,
        "backend": BACKEND,
        "kind": "exact",
        "dtype": dtype,
        "world_size": ranks,
        "nnodes": len({host for host, _ in test.devices.values()}),
        "parameters": ["size_bytes", "redop"],
        "size_bytes": size,
        "redop": None if line["op"] == "none" else line["op"],
        "shared_gpu": False,
        "overlap": True,
        "warnings": ["nccl-tests did not check the result"] if line["wrong"] == "N/A" else [],
        "device_name": ", ".join(dict.fromkeys(name for _, name in test.devices.values())),
        "nccl_version": test.version,
    }
    if test.counts_wrong and line["wrong"] not in ("0", "N/A"):
        return row | {"status": "wrong", "reason": f"{line['wrong']} wrong elements"}
    if test.failed and not test.counts_wrong:
        return row | {"status": "wrong", "reason": "the test ended with values out of bounds"}
    figures = {"median_us": time, "algbw_gb_s": algbw, "busbw_gb_s": float(line["busbw"])}
    return row | {"status": "ok"} | figures
