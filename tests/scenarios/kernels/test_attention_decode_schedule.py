"""Decode schedules cover the work exactly once, and evenly."""

from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("triton")

from sweeper.scenarios.attention.variant import Variant
from sweeper.scenarios.kernels.attention import decode_schedule

seeded = settings(derandomize=True, deadline=None, max_examples=150)
lengths = st.lists(st.integers(1, 300) | st.integers(1, 20_000), min_size=1, max_size=40)
reaches = st.none() | st.integers(1, 10_000)


def walk(plan):
    """Each worker's tasks, found as a kernel finds them."""
    for index in range(plan.workers):
        tasks = []
        while index >= 0:
            tasks.append(plan.segments[index])
            index = tasks[-1].following
        yield tasks


@seeded
@given(lengths, st.integers(1, 264), st.sampled_from([16, 64, 128]), reaches, reaches)
def test_segments_cover_each_key_that_is_seen_once(lengths, workers, block, window, chunk):
    plan = decode_schedule.decode_segments(tuple(lengths), workers, block, window, chunk)
    firsts = [Variant(window=window, chunk=chunk).first_key(length - 1) for length in lengths]
    assert plan.workers <= workers
    requests, parts = defaultdict(list), []
    for segments in walk(plan):
        split = [segment for segment in segments if segment.parts > 1]
        assert len({s.start == firsts[s.request] for s in split}) == len(split)
        parts += [segment.part for segment in split]
        for segment in segments:
            requests[segment.request].append(segment)
    assert len(set(parts)) == len(parts) and all(part < 2 * plan.workers for part in parts)
    for request, length in enumerate(lengths):
        segments, covered = sorted(requests[request]), firsts[request]
        for index, segment in enumerate(segments):
            assert covered == segment.start < segment.stop
            assert (segment.length, segment.parts) == (length, len(segments))
            assert (segment.first_part, segment.part) == (
                segments[0].part,
                segments[0].part + index,
            )
            covered = segment.stop
        assert covered == length


def test_a_skewed_batch_is_shared_evenly():
    lengths = (50_000, *[200] * 63)
    plan = decode_schedule.decode_segments(lengths, 16, 128)
    loads = [sum(s.stop - s.start for s in mine) for mine in walk(plan)]
    assert max(loads) < 1.15 * sum(lengths) / 16


@pytest.mark.parametrize(("slack", "most_parts"), [(0.0, 3), (0.3, 1)])
def test_slack_keeps_a_few_workers_idle_to_spare_a_merge(slack, most_parts):
    plan = decode_schedule.decode_segments((3001,) * 13, 16, 128, slack=slack)
    assert max(segment.parts for segment in plan.segments) == most_parts


def test_requests_stay_whole_when_that_is_even_enough():
    plan = decode_schedule.decode_segments(tuple(range(1024, 2048, 32)), 16, 128)
    assert {s.parts for mine in walk(plan) for s in mine} == {1}
