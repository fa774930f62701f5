import socket
from itertools import permutations

import pytest

from sweeper.scenarios.links import peers
from tests.entries import backends
from tests.scenarios.planted import planted

FAULTS = ["own_message", "one_element_on_one_link", "first_message_kept"]


@pytest.mark.parametrize("ranks", range(2, 12))
def test_each_pair_meets_once_and_no_rank_has_two_peers(ranks):
    schedule = [peers(rank, ranks) for rank in range(ranks)]
    assert {len(own) for own in schedule} == {ranks - 1 + ranks % 2}
    met = []
    for its_round in zip(*schedule, strict=True):
        pairs = [(rank, peer) for rank, peer in enumerate(its_round) if peer is not None]
        assert all(its_round[peer] == rank for rank, peer in pairs)
        met += pairs
    assert sorted(met) == list(permutations(range(ranks), 2))


def test_one_rank_has_no_links(cli):
    rows = cli.sweep("scenario=links", "nproc=1", "inline=true").rows
    assert set(rows.status) == {"unsupported"} and "nproc=2 or more" in rows.reason[0]


@pytest.fixture(scope="module")
def rows(module_cli):
    listed = [planted("exchange", fault) for fault in FAULTS]
    listed += [{"name": "torch"}, planted("exchange", "delayed", delay=0.02, slow=[0, 2])]
    finished = module_cli.sweep("scenario=links", "nproc=3", "size=1002", backends(*listed))
    return finished.rows.set_index("backend")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_wrong(rows, fault):
    assert rows.status[fault] == "wrong"


def test_a_wrong_message_is_traced_to_its_link(rows):
    assert rows.reason["one_element_on_one_link"].startswith("rank 2: the message from rank 0")


def test_a_row_has_a_time_for_each_rank_and_peer(rows):
    assert list(rows.status[["torch", "delayed"]]) == ["ok", "ok"]
    medians, least = rows.link_us["delayed"], rows.link_min_us["delayed"]
    assert all(0 < least[a][b] <= medians[a][b] for a, b in permutations(range(3), 2))
    assert not any(medians[rank][rank] > 0 for rank in range(3))
    assert least[0][2] >= 20_000 <= least[2][0]


def test_each_rank_names_its_host(rows):
    assert list(rows.host_by_rank["torch"]) == [socket.gethostname()] * 3
