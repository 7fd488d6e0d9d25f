"""The backoff queue, with a fake clock."""

from types import SimpleNamespace

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from berth.api.codec import decode_object
from berth.scheduler.backoff_queue import BackoffQueue
from berth.scheduler.queue import SchedulingQueue
from tests.scheduler.builders import build_pod

FAILED_POD, OTHER_POD = (decode_object(encode(build_pod(name)), "v1", "Pod") for name in ("failed", "other"))


@pytest.fixture
def clock():
    return SimpleNamespace(now=0)


@pytest.fixture
def active_queue():
    """A queue from which FAILED_POD has been popped."""
    queue = SchedulingQueue(lambda pod: False)
    queue.push(FAILED_POD)
    queue.pop()
    return queue


@pytest.fixture
def queue(active_queue, clock):
    return BackoffQueue(active_queue, lambda: clock.now)


def test_the_backoff_after_errors_doubles_up_to_ten_seconds_and_ignores_events(queue, active_queue, clock):
    for expected_delay in (1, 2, 4, 8, 10, 10):
        queue.record_failure(FAILED_POD, is_error=True)
        active_queue.push(FAILED_POD)
        clock.now += expected_delay - 0.5
        assert (queue.pop(), queue.next_deadline) == (None, clock.now + 0.5)
        clock.now += 0.5
        assert queue.pop() is FAILED_POD


@pytest.mark.parametrize(("elapsed", "expected"), [(0.5, [OTHER_POD, FAILED_POD]), (1, [FAILED_POD, OTHER_POD])])
def test_an_unschedulable_pod_in_backoff_is_popped_last(queue, active_queue, clock, elapsed, expected):
    queue.record_failure(FAILED_POD, is_error=False)
    clock.now = elapsed
    active_queue.push(FAILED_POD)
    active_queue.push(OTHER_POD)
    assert list(iter(queue.pop, None)) == expected
    clock.now = 5
    assert queue.pop() is None


def test_an_unschedulable_pod_is_retried_after_five_minutes_without_an_event(queue, clock):
    queue.record_failure(FAILED_POD, is_error=False)
    while queue.pop() is None and clock.now < 1000:
        clock.now = queue.next_deadline
    assert clock.now == 330


def test_a_suspended_pod_waits_until_it_is_resumed(queue, active_queue, clock):
    queue.suspend_pod(FAILED_POD)
    active_queue.push(FAILED_POD)
    clock.now = 1000
    queue.resume_pod(replace(FAILED_POD, metadata=replace(FAILED_POD.metadata, uid="deleted")))
    assert queue.pop() is None
    queue.resume_pod(FAILED_POD)
    assert queue.pop() is FAILED_POD


def test_a_removed_pod_leaves_no_backoff_for_its_replacement(queue, active_queue, clock):
    queue.record_failure(FAILED_POD, is_error=True)
    queue.remove(FAILED_POD.key)
    active_queue.push(FAILED_POD)
    assert queue.pop() is FAILED_POD
    clock.now = 5
    assert queue.pop() is None
