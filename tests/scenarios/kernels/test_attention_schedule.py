"""The schedule that the device makes covers the work exactly once, and evenly."""

import math
import random
from collections import defaultdict

import pytest

pytest.importorskip("triton")

from sweeper.scenarios.attention.variant import Variant
from sweeper.scenarios.kernels.attention.tile_queue import QUEUED
from tests.scenarios.kernels.attention_engine_trials import scheduled, section_keys, tiles_for

BLOCK, ROWS = 128, 128


def blocks(tasks):
    return sum(-(-(task.stop - task.start) // BLOCK) + 0.5 for task in tasks)


def assert_covered(lists, parts, requests, kv_heads, group, **mask):
    """`requests` holds the numbers of queries and of keys."""
    by_tile = defaultdict(list)
    for tasks in lists:
        for task in tasks:
            by_tile[task.request, task.head, task.first_row].append(task)
    assert sorted(by_tile) == [
        (request, head, row)
        for request, (tokens, keys) in enumerate(requests)
        for head in range(kv_heads)
        for row in range(0, tokens * group if tokens <= keys else 0, ROWS)
    ]
    for (request, _, row), tasks in by_tile.items():
        tokens, keys = requests[request]
        covered = Variant(**mask).first_key(keys - tokens + row // group)
        for index, task in enumerate(sorted(tasks, key=lambda task: task.start)):
            assert covered == task.start < task.stop
            assert (task.parts, task.part - task.first_part) == (len(tasks), index)
            assert task.first_token == sum(tokens for tokens, _ in requests[:request])
            covered = task.stop
        assert covered == keys - tokens + (min(row + ROWS, tokens * group) - 1) // group + 1
    split = [task[:-1] for tasks in lists for task in tasks if task.parts > 1]
    assert sorted(split) == sorted(part[:-1] for part in parts if part.parts > 1)
    slots = [part.part for part in parts if part.parts > 1]
    assert len(set(slots)) == len(slots) and all(slot < len(parts) for slot in slots)


@pytest.mark.parametrize("seed", range(12))
def test_each_row_meets_each_key_that_it_sees_once(run, seed):
    rng = random.Random(seed)
    requests = []
    for _ in range(rng.choice([1, 3, 12])):
        tokens = rng.choice([0, 1, 1, 4, rng.randint(1, 300)])
        requests.append((tokens, tokens + rng.randint(0, rng.choice([0, 300, 20_000]))))
    kv_heads, group, workers = rng.choice([1, 3]), rng.choice([1, 7]), rng.choice([1, 5, 13])
    mask = rng.choice([{}, {}, {"window": 700}, {"chunk": 999}])
    lists, parts = run(scheduled, requests, kv_heads, group, workers, **mask)
    assert_covered(lists, parts, requests, kv_heads, group, **mask)
    loads = [blocks(tasks) for tasks in lists]
    assert max(loads) <= sum(loads) / workers + 5


@pytest.mark.slow
def test_more_requests_and_tiles_than_one_step_takes(run):
    rng = random.Random(0)
    requests = [(rng.choice([1, 1, 1, 40]), rng.randint(40, 900)) for _ in range(270)]
    requests[3] = (1, 900_000)
    assert_covered(*run(scheduled, requests, 6, 8, 3), requests, 6, 8)


def test_a_long_request_leaves_over_a_thousand_tiles_to_three_workers(run):
    """Each of its 16 tiles is nearly a worker's share, so most of the 60 rounds are taken back."""
    requests = [(1, 101_000)] + [(1, 100)] * 70
    lists, parts = run(scheduled, requests, 16, 1, 19)
    assert_covered(lists, parts, requests, 16, 1)
    assert all((t[0].request, t[0].parts) == (0, 1) and len(t) < 4 for t in lists[:16])
    assert min(map(len, lists[16:])) > 350


def test_a_request_with_fewer_keys_than_queries_is_padding(run):
    requests = [(1, 0), (3, 9), (5, 4), (0, 0), (1, 1)]
    assert_covered(*run(scheduled, requests, 2, 4, 5), requests, 2, 4)


def test_requests_that_overlap_get_no_tiles_if_the_tables_cannot_hold_them(run):
    assert run(tiles_for, [0, 64] * 4) == 0
    assert run(tiles_for, [0, 64]) > 0


def test_requests_that_overlap_get_their_tiles_if_the_tables_hold_them(run):
    assert run(tiles_for, [0, 17] * 3 + [0, 0]) == 3 * run(tiles_for, [0, 17]) > 0


def test_a_batch_whose_work_outgrows_int32_is_shared_evenly(run):
    requests = [(40, 2**28), (1, 2**29), (3, 900)]
    lists, parts = run(scheduled, requests, 3, 8, 7)
    assert_covered(lists, parts, requests, 3, 8)
    assert max(map(blocks, lists)) < 1.001 * sum(map(blocks, lists)) / 7


def test_the_longest_shortest_split_leaves_every_tile_whole(run):
    requests = [(40, 3000), (1, 60_000)]
    lists, parts = run(scheduled, requests, 3, 8, 7, shortest_split=2**30 - 1)
    assert_covered(lists, parts, requests, 3, 8)
    assert {task.parts for tasks in lists for task in tasks} == {1}


def test_one_long_request_among_short_ones_is_shared_by_all(run):
    requests = [(1, 200)] * 5 + [(4, 60_000), (64, 900)]
    lists, _ = run(scheduled, requests, 1, 8, 16)
    assert max(map(blocks, lists)) < 1.1 * sum(map(blocks, lists)) / 16


def test_prompts_stay_whole_when_that_is_even_enough(run):
    lists, _ = run(scheduled, [(1000, 1000)], 1, 4, 11)
    assert {task.parts for tasks in lists for task in tasks} == {1}


def test_tiles_that_run_together_share_their_keys(run):
    """Each head's keys exceed the part of L2 that a section may fill, on any chip."""
    (tasks,), _ = run(scheduled, [(48, 400_000)], 3, 8, 1)
    order = [(head, row) for head in range(3) for row in (256, 128, 0)]
    assert [(task.head, task.first_row) for task in tasks] == order


def test_one_long_flat_request_leaves_the_others_side_by_side(run):
    """The four tiles of a short request go to neighbours, after the same number of tasks."""
    requests = [(64, 1000)] * 5 + [(64, 9000)] + [(64, 1000)] * 5
    lists, _ = run(scheduled, requests, 1, 8, 8)
    steps = defaultdict(list)
    for tasks in lists:
        for step, task in enumerate(tasks):
            steps[task.request].append((step, task.parts))
    assert min(parts for _, parts in steps.pop(5)) > 1
    assert all(mine == [(mine[0][0], 1)] * 4 for mine in steps.values())


def test_the_last_section_is_a_full_one(run):
    """It has two of these heads, so the odd one goes first."""
    keys = run(section_keys) // 2 // BLOCK * BLOCK
    (tasks,), _ = run(scheduled, [(keys, keys)], 3, 2, 1)
    rows = range(2 * keys - ROWS, -1, -ROWS)
    order = [(0, row) for row in rows] + [(head, row) for row in rows for head in (1, 2)]
    assert [(task.head, task.first_row) for task in tasks] == order


@pytest.mark.parametrize("seed", range(4))
def test_tiles_go_by_section_then_short_flat_requests_then_long_singles(run, seed):
    rng, section, group = random.Random(seed), run(section_keys) // BLOCK, 16
    requests = []
    for _ in range(24):
        keys = rng.randint(200, max(600, section * 20))
        requests.append((rng.choice([0, 1, 8, 9, 24, keys // 8, keys // 8 + 1]), keys))
    blocks_of = [-(-keys // BLOCK) * (8 * tokens > keys) for tokens, keys in requests]
    origin = -3 * sum(blocks_of) % section

    def place(task):
        (tokens, keys), own = requests[task.request], blocks_of[task.request]
        if not own:
            is_single = tokens * group <= ROWS
            length = tokens - keys if is_single else keys - tokens
            return math.inf, is_single, length, task.request, task.head, -task.first_row
        begin = origin + 3 * sum(blocks_of[: task.request]) + task.head * own
        position = (keys - tokens) * group + task.first_row
        return begin // section, -position, task.request, task.head

    (tasks,), parts = run(scheduled, requests, 3, group, 1)
    assert_covered([tasks], parts, requests, 3, group)
    assert tasks == sorted(tasks, key=place)


PROMPTS = [(4000, 4000)] * 2  # in 16 heads their keys outgrow a section on any chip


@pytest.mark.parametrize(
    ("requests", "hopper", "is_queued"),
    [
        (PROMPTS, 0, True),
        ([*PROMPTS, (1, 400_000)], 0, False),  # one worker would end long after the others
        ([*PROMPTS, (200, 1600)], 0, True),
        ([*PROMPTS, *[(200, 1600)] * 90], 0, False),  # flat requests are most of the work
        ([(1, 4000)] * 15, 0, False),  # no keys are shared
        ([(400, 400)] * 15, 0, False),  # the portable kernel waits for each pop
        ([(400, 400)] * 15, 1, True),
    ],
)
def test_long_tiles_of_many_sections_are_left_in_a_queue(run, requests, hopper, is_queued):
    lists, parts = run(scheduled, requests, 16, 1, 5, hopper)
    assert_covered(lists, parts, requests, 16, 1)
    assert {tasks[0].following == QUEUED.value for tasks in lists} == {is_queued}
    assert max(map(blocks, lists)) < 1.06 * sum(map(blocks, lists)) / 5


@pytest.mark.parametrize("seed", range(6))
def test_the_decode_kernels_get_each_request_once_for_all_heads(run, seed):
    rng = random.Random(seed)
    lengths = [rng.randint(1, rng.choice([300, 20_000])) for _ in range(rng.choice([2, 30]))]
    requests = [(rng.choice([0, 1, 1, 1]), length) for length in lengths]
    workers, mask = rng.choice([1, 5, 16]), rng.choice([{}, {"window": 700}, {"chunk": 999}])
    lists, parts = run(scheduled, requests, 3, 7, workers, decodes=True, **mask)
    assert_covered(lists, parts, requests, 1, 1, **mask)
    for tasks in lists:  # the Hopper kernel has one barrier for each kind of part
        begins = [task.part == task.first_part for task in tasks if task.parts > 1]
        assert len(set(begins)) == len(begins)


def test_among_decodes_a_request_of_several_tokens_is_padding(run):
    lists, _ = run(scheduled, [(1, 9), (2, 9), (1, 5)], 1, 4, 2, decodes=True)
    assert [[(t.request, t.first_token) for t in tasks] for tasks in lists] == [[(0, 0)], [(2, 3)]]


def test_a_skewed_batch_of_decodes_is_shared_evenly(run):
    lengths = (50_000, *[200] * 63)
    lists, _ = run(scheduled, [(1, n) for n in lengths], 1, 4, 16, decodes=True)
    loads = [sum(task.stop - task.start for task in tasks) for tasks in lists]
    assert max(loads) < 1.15 * sum(lengths) / 16


def test_decodes_stay_whole_when_that_is_even_enough(run):
    lists, _ = run(scheduled, [(1, n) for n in range(1024, 2048, 32)], 1, 4, 16, decodes=True)
    assert {task.parts for tasks in lists for task in tasks} == {1}


@pytest.mark.parametrize(("hopper", "parts"), [(0, 2), (1, 1)])
def test_a_hopper_decode_may_go_further_over_its_share(run, hopper, parts):
    lists, _ = run(scheduled, [(1, 2560), (1, 1536)], 1, 4, 2, hopper, decodes=True)
    assert max(task.parts for tasks in lists for task in tasks) == parts
