"""Reads what nccl-tests prints. A file may hold several runs, and other programs' output."""

import re
from pathlib import Path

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

# Of mpirun --tag-output, srun -l, and MPICH's -prepend-rank.
_TAG = re.compile(r"^(?:\[\d+,\d+\]<std\w+>:|[ \t]*\d+: |\[\d+\] )", re.M)
_MESSAGE = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN) ")  # after a host's name
_TIMESTAMP = re.compile(r"\[\d{4}-\d\d-\d\d [\d:.]+\] $")  # before that, in newer warnings
_RANK = re.compile(
    r"#\s*Rank\s+(\d+)\s+(?:Group\s+(\d+)\s)?.*?\bon\s+(\S+)\s+device\s+\d+\s+\[([^\]]*)\]\s*(.*)"
)
_HEADER = re.compile(r"#\s*size\s+count\s+type\b")
_FAILURE = re.compile(
    r"Test (?:NCCL |CUDA |HIP )?failure.*|Test timeout.*|# error: .*|Segmentation fault.*"
    r"|(?:exited on signal|exited with non-zero|BAD TERMINATION|srun: error:|CANCELLED AT).*"
)
_START = r"(?P<size>\d{1,18})\s+\d+\s+(?P<type>[a-z]\w*)(?:\s+(?P<op>[a-z]+))?"
_NUMBER = r"\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_FIGURES = rf"\s+({_NUMBER})\s+(\d+\.\d+)\s+(\d+\.\d+)\s+(N/A|{_NUMBER})(?!\S)"
_ROW_START = re.compile(r"\d{1,18}\s+\d+\s+(?:u?int\d*|char|half|b?float\d*|double|fp?8\w*)\b")
_ROW = re.compile(rf"{_START}(?:\s+-?\d+)?{_FIGURES}(.*)")  # up to the figures in place
_MORE_FIGURES = re.compile(r"(?:[\d\s.:e+-]|N/A)+")
_WHOLE_ROW = 9  # words, from which a row that does not match has not merely been cut short


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path, self.reports = path, [Report()]
        self.version: str | None = None
        self.upcoming: str | None = None  # the collective of a run that has no header yet
        self.in_place_at: int | None = None  # of its #wrong, among the words that follow `_ROW`
        self.begun: tuple[int, str] | None = None  # a row that other output has cut into

    def read(self, number: int, line: str) -> None:
        report = self.reports[-1]
        if not (line := self.without_message(line).strip()):
            return
        if failure := _FAILURE.search(line):
            self.give_up_on_row()
            self.begin_announced_run()
            self.reports[-1].failures.append(failure[0].removeprefix("# "))
        elif _ROW_START.match(line) or _ROW.match(line):
            self.give_up_on_row()
            self.read_row(number, line)
        elif self.begun and _MORE_FIGURES.fullmatch(line):
            self.read_row(self.begun[0], f"{self.begun[1]} {line}")
        elif match := re.search(r"nccl-library=(\d{5,6})\b", line):
            self.version = format_version(int(match[1]))
        elif match := PROGRAM.search(line):
            self.upcoming = None if "concluded" in line else scenario_of(match[1])
        elif match := _RANK.match(line):
            if report.results or report.failures or int(match[1]) in report.devices:
                self.give_up_on_row()
                self.reports.append(report := Report())
            report.devices[int(match[1])] = Device(int(match[2] or 0), *match.group(3, 4, 5))
        elif _HEADER.match(line):
            self.read_header(line.split())
        elif re.match(r"#\s*Out of bounds values\s*:.*FAILED", line):
            report.failures.append(OUT_OF_BOUNDS)
        elif re.match(r"#\s*Avg bus bandwidth\s*:.*FAILED", line):
            report.failures.append(TOO_SLOW)
        elif report.devices and _has_part_of_a_row(line):
            raise ConfigError(f"{self.path}, line {number}: other output has garbled a result")

    def begin_announced_run(self) -> None:
        """A run that fails before it lists its devices must not be taken for the one before."""
        if self.upcoming and self.reports[-1].results:
            self.reports.append(Report(self.upcoming))
            self.upcoming = None

    def read_header(self, titles: list[str]) -> None:
        report = self.reports[-1]
        report.collective, self.upcoming = self.upcoming or report.collective, None
        report.version, report.has_cpu_time = self.version, "cputime" in titles
        algbws = [place for place, title in enumerate(titles) if title == "algbw"]
        self.in_place_at = algbws[1] - algbws[0] - 1 if algbws[1:] else None

    def read_row(self, number: int, line: str) -> None:
        self.begun, match = (number, line), _ROW.match(line)
        if not match and len(line.split()) >= _WHOLE_ROW:
            raise ConfigError(
                f"{self.path}, line {number}: cannot find time, algbw and busbw in it"
            )
        if match and len(match.groups()[-1].split()) > (self.in_place_at or -1):
            self.begun = None
            self.add_result(number, match)

    def give_up_on_row(self) -> None:
        if not self.begun:
            return
        (number, line), self.begun = self.begun, None
        if match := _ROW.match(line):
            self.add_result(number, match)
        cut = f"the result for {line.split()[0]} bytes, in line {number}, is cut short"
        self.reports[-1].failures.append(cut)

    def add_result(self, number: int, row: re.Match[str]) -> None:
        size, dtype, op, time, algbw, busbw, count, rest = row.groups()
        counts = {"out of place": count}
        if in_place := rest.split()[self.in_place_at or 3 :]:
            counts["in place"] = in_place[0]
        if not all(re.fullmatch(f"N/A|{_NUMBER}", text) for text in counts.values()):
            raise ConfigError(f"{self.path}, line {number}: cannot find #wrong in it")
        wrong = {place: self.wrong_elements(text) for place, text in counts.items()}
        figures = float(time), float(algbw), float(busbw)
        self.reports[-1].results.append(
            Result(f"line {number}", int(size), dtype, op, *figures, wrong)
        )

    def wrong_elements(self, text: str) -> float | None:
        """Older logs give the largest error in that column, which in a sound run is under 1."""
        if text == "N/A":
            return None
        return float(text) if float(text) >= 1 else 0

    def without_message(self, line: str) -> str:
        """With NCCL_DEBUG they land in the midst of a row, with no space before the host's name."""
        if not (message := _MESSAGE.search(line)):
            return line
        before = line[: message.start()]
        hosts = (one.host for one in self.reports[-1].devices.values() if before.endswith(one.host))
        if host := max(hosts, key=len, default=None):
            return _TIMESTAMP.sub("", before.removesuffix(host))
        return _TIMESTAMP.sub("", re.sub(r"^\S+$|[A-Za-z][\w.-]*$", "", before))


def _has_part_of_a_row(line: str) -> bool:
    is_only_figures = _MORE_FIGURES.fullmatch(line) and re.search(_FIGURES, f" {line}")
    return not line.startswith("#") and bool(is_only_figures or _ROW_START.search(line))


def reports(path: Path, text: str) -> list[Report]:
    reader = _Reader(path)
    for number, line in enumerate(_TAG.sub("", text).split("\n"), 1):
        reader.read(number, line[:1000])
    reader.give_up_on_row()
    return reader.reports
