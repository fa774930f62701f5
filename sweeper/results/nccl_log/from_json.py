"""Reads the file that nccl-tests writes with -J. Its copy of the environment is never kept."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from sweeper.errors import ConfigError
from sweeper.results.nccl_log.report import (
    OUT_OF_BOUNDS,
    PROGRAM,
    TOO_SLOW,
    Device,
    Report,
    Result,
    scenario_of,
)
from sweeper.units import format_version


class _Device(BaseModel):
    rank: int
    hostname: str
    group: int = 0
    device_hex: str | None = None
    device_info: str | None = None


class _Config(BaseModel):
    devices: list[_Device]


class _Figures(BaseModel):
    time: float | None = None  # with -C it has `cpu_time` instead
    alg_bw: float
    bus_bw: float
    nwrong: float | None = None


class _Result(BaseModel):
    size: int = Field(ge=0, lt=2**63)
    type: str
    redop: str | None = None
    out_of_place: _Figures
    in_place: _Figures | None = None


class _Verdict(BaseModel):
    okay: bool | str = True  # or "unchecked"


class _File(BaseModel):
    args: list[str] = []
    nccl_version: int | None = None
    config: _Config
    results: list[_Result]
    out_of_bounds: _Verdict = _Verdict()
    average_bus_bandwidth: _Verdict = _Verdict()
    errors: list[str] = []


def reports(path: Path, text: str) -> list[Report]:
    try:
        file = _File.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            raise ConfigError(f"{path} is broken JSON, as a test that fails leaves it") from None
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise ConfigError(f"{path} is JSON, but not that of nccl-tests -J ({cause})") from None
    program = PROGRAM.search(file.args[0]) if file.args else None
    verdicts = {OUT_OF_BOUNDS: file.out_of_bounds, TOO_SLOW: file.average_bus_bandwidth}
    failures = [text for text, verdict in verdicts.items() if verdict.okay in (False, "false")]
    report = Report(
        collective=scenario_of(program[1]) if program else None,
        version=format_version(file.nccl_version) if file.nccl_version else None,
        devices={
            one.rank: Device(one.group, one.hostname, one.device_hex, one.device_info)
            for one in file.config.devices
        },
        results=[_result(index, one) for index, one in enumerate(file.results)],
        has_cpu_time=any(one.out_of_place.time is None for one in file.results),
        failures=[*filter(None, file.errors), *failures],
    )
    return [report]


def _result(index: int, one: _Result) -> Result:
    out, places = one.out_of_place, {"out of place": one.out_of_place, "in place": one.in_place}
    wrong = {place: figures.nwrong for place, figures in places.items() if figures}
    figures = out.time or 0.0, out.alg_bw, out.bus_bw
    return Result(f"results[{index}]", one.size, one.type, one.redop, *figures, wrong)
