import json
import re

import pytest

from sweeper import ConfigError
from sweeper.cli import main
from sweeper.results.nccl_log import read_log

RANKS = "".join(
    f"#  Rank  {rank} Group  0 Pid  7 on node{rank // 2} device  {rank % 2} [0000:1b:00] Some GPU\n"
    for rank in range(4)
)
CURRENT = f"""\
# nccl-tests version 2.17.8 nccl-headers=22902 nccl-library=22902
# Collective test starting: all_gather_perf
{RANKS}\
#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong
         0  0  half  none  -1  10.00  0.00  0.00  0  10.00  0.00  0.00  0
   1000000  125000  half  none  -1  50.00  20.00  15.00  0  40.00  25.00  18.75  0
 800000000  100000  half  none  -1  10000  80.00  60.00  0  8000  100.00  75.00  0
# Collective test concluded: all_gather_perf
"""
OLD = f"""\
{RANKS}\
#  size  count  type  redop  time  algbw  busbw  error  time  algbw  busbw  error
   1000000  250000  float  sum  50.00  20.00  30.00  2e-07  40.00  25.00  37.50  2e-07
 800000000  200000  float  sum  10000  80.00  120.00  0e+00  8000  100.00  150.00  0e+00
# Out of bounds values : 0 OK
"""
CRASH = "node0: Test NCCL failure common.cu:1 'remote process exited'\n"
FIGURES = {"time": 50.0, "alg_bw": 20.0, "bus_bw": 15.0, "nwrong": 0}
JSON = {
    "args": ["./build/all_gather_perf", "-J", "out.json"],
    "env": ["TOKEN=hunter2"],
    "config": {"devices": [{"rank": rank, "hostname": f"node{rank // 2}"} for rank in range(4)]},
    "results": [{"size": 10**6, "type": "half", "out_of_place": FIGURES, "in_place": FIGURES}],
    "average_bus_bandwidth": {"okay": "unchecked"},
    "errors": [""],
}


@pytest.fixture
def read(tmp_path):
    def read(text, collective=None, encoding="utf-8"):
        (tmp_path / "log").write_bytes(text.encode(encoding))
        return read_log(tmp_path / "log", collective)

    return read


def figures(rows):
    return [(row["scenario"], row["size_bytes"], row["median_us"]) for row in rows]


def test_the_out_of_place_figures(read):
    row, _ = read(CURRENT)
    expected = {"median_us": 50, "algbw_gb_s": 20, "busbw_gb_s": 15, "world_size": 4, "nnodes": 2}
    expected |= {
        "dtype": "fp16",
        "device_name": "Some GPU",
        "nccl_version": "2.29.2",
        "status": "ok",
    }
    assert row.items() >= expected.items()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CURRENT.replace("\n", "\r\n\r\n"), "utf-16"),
        ("Acceptance, rack 4\n" + CURRENT, "utf-8-sig"),
        ("".join(f"[1,0]<stdout>:{line}\n" for line in CURRENT.splitlines()), "utf-8"),
        ("".join(f" 0: {line}\n" for line in CURRENT.splitlines()), "utf-8"),
        (
            CURRENT.replace("-1  50", "-1n:7:7 [0] NCCL INFO a\nn:7:8 [1] NCCL INFO b\n  50"),
            "utf-8",
        ),
        ("".join(f"[0] {line}\n" for line in CURRENT.splitlines()), "utf-8"),
        (CURRENT.replace("-1  50", "-1\nn:7:7 [0] net.cc:1 NCCL WARN port 1\n\n  50"), "utf-8"),
        (CURRENT.replace("0  40.00", "0node1:7:7 [0] NCCL INFO a\n  40.00"), "utf-8"),
        (CURRENT + " 900000000  100000  half   none    -1", "utf-8"),
    ],
    ids=["windows", "title", "mpirun", "srun", "debug", "mpich", "warning", "between", "killed"],
)
def test_logs_as_they_come(read, text, encoding):
    expected = [("all_gather", 10**6, 50), ("all_gather", 8 * 10**8, 10_000)]
    assert figures(read(text, encoding=encoding)) == expected


def test_collective_names_only_what_the_log_does_not(read):
    rows = read(CURRENT + OLD, "All_Reduce")
    assert figures(rows)[1::2] == [
        ("all_gather", 8 * 10**8, 10_000),
        ("allreduce", 8 * 10**8, 10_000),
    ]
    assert {row["status"] for row in rows} == {"ok"}


def test_wrong_results_have_no_time(read):
    rows = read(CURRENT.replace("15.00  0", "15.00  12"))
    assert [(row["status"], row.get("median_us")) for row in rows] == [
        ("wrong", None),
        ("ok", 10_000),
    ]
    assert {row["status"] for row in read(OLD.replace("0 OK", "3 FAILED"), "allreduce")} == {
        "wrong"
    }


@pytest.mark.parametrize(
    ("text", "collective", "said"),
    [
        (OLD, None, r"give --collective NAME \(its busbw fits allreduce\)"),
        (OLD, "all_gather", "not a log of all_gather"),
        (OLD, "sum", "choose from allreduce"),
        (CURRENT.replace(RANKS, ""), None, "how many ranks"),
        (CURRENT.replace("50.00", "5.00"), None, "line 9: 1000000 bytes in 5.0 us is not"),
        (CURRENT.replace("50.00", "50,00"), None, "line 9: cannot find time"),
        (CURRENT.replace(" time ", " cputime "), None, "without -C 1"),
        (CURRENT.split("#  size")[0] + CRASH, None, "no results, as nccl-tests failed.*common.cu"),
        (json.dumps(JSON)[:200], None, "broken JSON"),
        (json.dumps(JSON).replace('"time"', '"cpu_time"'), None, "without -C 1"),
        ('{"results": []}', None, "not that of nccl-tests -J"),
        (CURRENT.replace("   1000000", "ucx: retry 1000000"), None, "line 9: .* garbled"),
        (CURRENT.replace("1000000  125000  half  none  -1", ""), None, "line 9: .* garbled"),
        ("hello", None, "neither a Parquet file nor an nccl-tests log"),
    ],
    ids=range(14),
)
def test_refusals(read, text, collective, said):
    with pytest.raises(ConfigError, match=said):
        read(text, collective)


def test_other_programs_lines_are_no_failure(read):
    rows = read(f"2 8 gpus\n{CURRENT}1 2 done\n")
    assert [row["warnings"] for row in rows] == [[], []]


def test_json_reads_as_the_text_does(read):
    (row,), same = read(json.dumps(JSON)), ("scenario", "world_size", "median_us", "host_by_rank")
    assert [row[name] for name in same] == [read(CURRENT)[0][name] for name in same]
    assert row["warnings"] == [] and "hunter2" not in repr(row)
    wrong = JSON["results"][0] | {"in_place": FIGURES | {"nwrong": 3}}
    assert read(json.dumps(JSON | {"results": [wrong]}))[0]["status"] == "wrong"
    assert read(json.dumps(JSON | {"out_of_bounds": {"okay": False}}))[0]["status"] == "wrong"


def test_a_result_that_is_wrong_in_place_is_wrong(read):
    text = CURRENT.replace("18.75  0", "18.75  512")
    per_iteration = text.replace("#wrong", "#wrong  i_min  i_max").replace("0  40", "0  49  51  40")
    per_iteration = per_iteration.replace("0  10.00", "0 9 9 10.00").replace(
        "0  8000", "0 9 9 8000"
    )
    for log in (text, per_iteration):
        reasons = [row.get("reason") for row in read(log)]
        assert reasons == ["512 wrong elements in place", None]


def test_wrong_elements_count_without_the_header(read):
    text = re.sub(r"#  size.*", "", CURRENT.replace("18.75  0", "18.75  5"))
    assert [row["status"] for row in read(text, "all_gather")] == ["wrong", "ok"]


def test_groups_that_run_at_once_count_as_one(read):
    text = CURRENT.replace("1 Group  0", "1 Group  1").replace("3 Group  0", "3 Group  1")
    row, _ = read(text)
    assert (row["world_size"], row["host_by_rank"]) == (2, ["node0", "node1"])
    assert row["warnings"][0].startswith("2 groups ran at once")


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (CRASH, "Test NCCL failure common.cu:1 'remote process exited'"),
        ("node0: Test timeout (60s) common.cu:2", "Test timeout"),
        ("mpirun noticed that process rank 1 exited on signal 9 (Killed).", "signal 9"),
        ("# Avg bus bandwidth    : 3.1 FAILED", "NCCL_TESTS_MIN_BW"),
        ("# Out of bounds values : 1 FAILED", "out of bounds"),
        (" 900000000  100000  half   none    -1", "900000000 bytes, in line 12, is cut short"),
        (" 900000000  100000  half none -1 10000 90.00 67.50 0", "is cut short"),
        ("# Collective test starting: broadcast_perf\n" + CRASH, "broadcast that has no row"),
        ("# Collective test starting: broadcast_perf\n" + RANKS, "has no result"),
    ],
)
def test_a_log_that_reports_a_failure_never_reads_as_a_pass(read, tmp_path, capsys, ending, said):
    for row in read(CURRENT + ending):
        assert row["warnings"][0].startswith("nccl-tests failed") and said in row["warnings"][0]
    (good := tmp_path / "good").write_text(CURRENT)
    assert main(["compare", str(good), str(good)]) == 0
    assert main(["compare", str(good), str(tmp_path / "log")]) == 1
    assert "In NEW, nccl-tests failed" in capsys.readouterr().out
    main(["report", str(tmp_path / "log")])
    assert "nccl-tests failed" in capsys.readouterr().out
