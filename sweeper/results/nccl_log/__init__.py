"""Reads the output of nccl-tests (and rccl-tests) as rows, with the out-of-place figures."""

import math
from pathlib import Path

from sweeper.bus_factors import FACTORS
from sweeper.dtypes import dtype_name
from sweeper.errors import ConfigError
from sweeper.results.nccl_log import from_json, from_text
from sweeper.results.nccl_log.report import OUT_OF_BOUNDS, Device, Report, Result, scenario_of
from sweeper.results.schema import SCHEMA_VERSION, Row
from sweeper.text import read_text

BACKEND = "nccl-tests"
MAX_BYTES = 256 * 2**20
TEST_FAILED = "nccl-tests failed"  # how such a warning starts

_C_TYPES = {"float": "float32", "double": "fp64"}


def read_log(path: Path, collective: str | None = None) -> list[Row]:
    """A row for each size but 0. `collective` names the tests that the log leaves unnamed."""
    named = collective and scenario_of(collective)
    if named and named not in FACTORS:
        raise ConfigError(f"--collective {collective}: choose from {', '.join(FACTORS)}")
    text = read_text(path, MAX_BYTES, errors="replace", pipe=True)
    reports = (from_json if text.lstrip().startswith("{") else from_text).reports(path, text)
    for report in reports:
        report.results = [result for result in report.results if result.size]
        if report.devices and not report.results and not report.failures:
            report.failures.append("it lists its devices, and has no result")
    # A run with no row of its own must not go unmentioned.
    lost = [
        f"in a run of {report.collective or 'a collective'} that has no row, {report.failures[0]}"
        for report in reports
        if report.failures and not report.results
    ]
    rows = [row for one in reports if one.results for row in _rows(path, one, named, lost)]
    if not rows and any(one.devices or one.collective for one in reports) and lost:
        raise ConfigError(f"{path} has no results, as {TEST_FAILED}: {lost[0]}")
    if not rows:
        raise ConfigError(f"{path} is neither a Parquet file nor an nccl-tests log with results")
    return rows


def _rows(path: Path, report: Report, named: str | None, lost: list[str]) -> list[Row]:
    if not report.devices:
        raise ConfigError(f"{path} lacks the '# Rank' lines that tell how many ranks ran")
    if report.has_cpu_time:
        raise ConfigError(f"{path} has the CPU's time to launch each call: run it without -C 1")
    devices = [report.devices[rank] for rank in sorted(report.devices)]
    groups = {device.group for device in devices}
    warnings = [f"{TEST_FAILED}: {cause}" for cause in (*report.failures[:1], *lost)]
    if len(groups) > 1:
        devices = [device for device in devices if device.group == devices[0].group]
        warnings.append(f"{len(groups)} groups ran at once: its ranks are those of the first")
    ranks = len(devices) if len(groups) > 1 else max(report.devices) + 1
    common = _machines(devices, ranks) | {
        "schema_version": SCHEMA_VERSION,
        "run_id": str(path),
        "scenario": report.collective or _checked(path, report, ranks, named),
        "backend": BACKEND,
        "kind": "exact",
        "world_size": ranks,
        "parameters": ["size_bytes", "redop"],
        "shared_gpu": False,
        "overlap": True,
        "warnings": warnings,
        "nccl_version": report.version,
    }
    # Where no row owns up to the wrong values, any of them may hold them.
    is_blamed = any(count for result in report.results for count in result.wrong.values())
    is_suspect = OUT_OF_BOUNDS in report.failures and not is_blamed
    return [_row(path, result, common, is_suspect) for result in report.results]


def _machines(devices: list[Device], ranks: int) -> Row:
    _, hosts, addresses, names = zip(*devices, strict=True)
    is_whole = len(devices) == ranks  # nccl-tests cuts a long list short
    return {
        "nnodes": len({*hosts}),
        "device_name": ", ".join(dict.fromkeys(filter(None, names))) or None,
        "host_by_rank": [*hosts] if is_whole else None,
        "pci_address_by_rank": [*addresses] if is_whole and all(addresses) else None,
    }


def _checked(path: Path, report: Report, ranks: int, collective: str | None) -> str:
    """`collective`, if the log's ratio of busbw to algbw is that collective's."""
    largest = max(report.results, key=lambda result: result.algbw)
    fitting = [
        name
        for name, factor in FACTORS.items()
        if math.isclose(largest.algbw * factor(ranks), largest.busbw, rel_tol=0.005, abs_tol=0.02)
    ]
    hint = f"its busbw fits {', '.join(fitting)}" if fitting else "such as allreduce"
    if not collective:
        raise ConfigError(f"{path} does not name its collective: give --collective NAME ({hint})")
    if fitting and collective not in fitting:
        raise ConfigError(f"{path} is not a log of {collective}: {hint}")
    return collective


def _row(path: Path, result: Result, common: Row, is_suspect: bool) -> Row:
    size, time, algbw = result.size, result.time_us, result.algbw
    if not time > 0 or not math.isclose(size / time / 1e3, algbw, rel_tol=0.05, abs_tol=0.011):
        raise ConfigError(f"{path}, {result.where}: {size} bytes in {time} us is not {algbw} GB/s")
    dtype = dtype_name(_C_TYPES.get(result.dtype, result.dtype))
    shape = f"{common['scenario']}/{common['world_size']}/{size}/{dtype}/{result.op}"
    row: Row = common | {
        "point_id": f"{BACKEND}/{shape}",
        "shape_id": shape,
        "dtype": dtype,
        "size_bytes": size,
        "redop": None if result.op == "none" else result.op,
    }
    if result.wrong["out of place"] is None:
        row["warnings"] = [*common["warnings"], "nccl-tests did not check the result"]
    if wrong := [f"{n:g} wrong elements {place}" for place, n in result.wrong.items() if n]:
        return row | {"status": "wrong", "reason": ", and ".join(wrong)}
    if is_suspect:
        return row | {"status": "wrong", "reason": "the test ended with values out of bounds"}
    figures = {"median_us": time, "algbw_gb_s": algbw, "busbw_gb_s": result.busbw}
    return row | {"status": "ok"} | figures
