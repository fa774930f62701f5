"""A failed row points to its log, and has the last lines that its own backend printed."""

import pytest

from sweeper.launch.printed import Printed
from sweeper.markers import marker
from sweeper.masking import Mask
from tests.entries import backends
from tests.planning import write

TALKERS = """
import ctypes, itertools, os

def talks(problem, name, how="", rank=1):
    calls = itertools.count(1)
    def run():
        call = next(calls)
        if name:
            line = f"{name} {problem.rank}: {call} {os.environ['MY_TOKEN']}"
            ctypes.CDLL(None).puts(line.encode())
        if problem.rank == rank and how == "crash" and call == 4:
            ctypes.string_at(0)
        if problem.rank == rank and how == "raise":
            raise ValueError("on fire")
        return problem.x * (3 if problem.rank == rank and how == "wrong" else 2)
    return run
"""


@pytest.fixture(scope="module")
def finished(module_cli):
    write("talkers.py", TALKERS, module_cli.with_project().cwd)
    options = {how: {"name": how, "how": how} for how in ("wrong", "raise", "crash", "fine")}
    options["silent"] = {"name": "", "how": "crash", "rank": 0}
    entries = ({"name": k, "prepare": "./talkers.py:talks", "options": options[k]} for k in options)
    words = ["scenario=double", backends(*entries), "nproc=2", "env.MY_TOKEN=hunter2222"]
    return module_cli.sweep(*words)


@pytest.mark.slow
def test_each_failure_has_its_own_lines_from_the_rank_at_fault(finished):
    rows = finished.rows.set_index("backend")
    assert {name: list(lines) for name, lines in rows.log_tail.dropna().items()} == {
        "wrong": ["wrong 1: 1 $MY_TOKEN"],
        "raise": ["raise 1: 1 $MY_TOKEN"],
        "crash": [f"crash 1: {call} $MY_TOKEN" for call in (1, 2, 3, 4)],
    }
    assert rows.log_file.dropna().to_dict() == {
        **dict.fromkeys(("wrong", "raise", "crash"), "run1/logs/rank1.log"),
        "silent": "run1/logs/rank0.log",
    }


@pytest.mark.slow
def test_the_summary_the_page_and_the_log_show_them(finished):
    assert "    printed: crash 1: 4 $MY_TOKEN\n    log: run1/logs/rank1.log\n" in finished.stdout
    assert "printed: crash 1: 4 $MY_TOKEN" in (finished.out / "report.html").read_text()
    point = finished.rows.set_index("backend").point_id["wrong"]
    log = (finished.out / "logs/rank1.log").read_text()
    assert f"[wrong, point {point}]\nwrong 1: 1 $MY_TOKEN\n" in log and "\0" not in log


def test_only_a_backend_that_prints_gets_a_heading():
    printed = Printed(Mask({}))
    a, b = marker("a1", "mine\n"), marker("b2", "quiet")
    data = a + b"one\ntw" + b + a + b"o" + marker("", "") + b"ours\n" + b
    assert printed.for_the_log(data) == b"[mine\\n, point a1]\none\ntwo\n[sweeper]\nours\n"
    assert (printed.last_lines("a1"), printed.last_lines("b2")) == (["one", "two"], [])


def test_the_last_lines_are_few_and_short():
    printed = Printed(Mask({}))
    printed.for_the_log(marker("a", "a") + b"line\n" * 10**5 + b"x" * 999 + b"\xff end")
    *others, last = printed.last_lines("a")
    assert others == ["line"] * 4 and len(last) == 200 and last.endswith(" end")
