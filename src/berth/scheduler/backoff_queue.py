"""Retry timing for failed pods. `SchedulingQueue` requeues a pod on cluster events; this module adds the delays."""

import heapq
import math
from collections.abc import Callable

from msgspec import Struct

from berth.api.backoff import compute_backoff
from berth.api.types.pods import Pod
from berth.scheduler.queue import SchedulingQueue

_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 1.0, 10.0
_FLUSH_INTERVAL_SECONDS, _MAX_UNSCHEDULABLE_SECONDS = 30.0, 300.0


class _RetryState(Struct, gc=False):
    uid: str
    last_failure_time: float
    failure_count: int = 0
    is_suspended: bool = False
    requeue_time: float = math.inf

    @property
    def backoff_expiry(self) -> float:
        delay = compute_backoff(self.failure_count, _INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
        return self.last_failure_time + delay


class BackoffQueue:
    """Pops from `queue` the pods that are due. `clock` returns monotonic seconds.

    It runs no timers: after `pop` returns None, call it again at `next_deadline` or when a pod is pushed.
    """

    def __init__(self, queue: SchedulingQueue, clock: Callable[[], float]) -> None:
        self._queue, self._clock = queue, clock
        self._states: dict[str, _RetryState] = {}  # by pod key
        self._backing_off: dict[str, None] = {}  # the keys of pods that were requeued during their backoff, in order
        self._deadlines: list[tuple[float, str]] = []  # a heap of requeue times and pod keys; may hold stale entries
        self._flush_time = clock() + _FLUSH_INTERVAL_SECONDS

    @property
    def next_deadline(self) -> float:
        """The earliest time at which a pod may become due without a cluster event."""
        return min(self._deadlines[0][0], self._flush_time) if self._deadlines else self._flush_time

    def pop(self) -> Pod | None:
        """Return the next pod. As in kube-scheduler, a pod in backoff is returned early if no other is active."""
        now = self._clock()
        if now >= self.next_deadline:
            self._requeue_due_pods(now)
        while (pod := self._queue.pop()) is not None:
            if (state := self._states.get(pod.key)) is None:
                return pod
            if state.is_suspended or pod.key in self._backing_off:
                continue
            if state.backoff_expiry <= now:
                return pod
            self._backing_off[pod.key] = None
            self._set_requeue_time(pod.key, state.backoff_expiry)
        while self._backing_off and pod is None:
            self._requeue_pod(next(iter(self._backing_off)))
            pod = self._queue.pop()
        return pod

    def record_failure(self, pod: Pod, *, is_error: bool) -> None:
        """Double the backoff of `pod`. After an error it is retried exactly when that expires, whatever the events."""
        state = self._ensure_state(pod)
        state.failure_count += 1
        state.last_failure_time = self._clock()
        if is_error:
            self.suspend_pod(pod, until=state.backoff_expiry)

    def suspend_pod(self, pod: Pod, *, until: float = math.inf) -> None:
        """Keep `pop` from returning `pod` before the time `until` or a call of `resume_pod`."""
        self._ensure_state(pod).is_suspended = True
        self._backing_off.pop(pod.key, None)
        self._set_requeue_time(pod.key, until)

    def resume_pod(self, pod: Pod) -> None:
        """Requeue `pod` if it is suspended. A replacement pod with the same name is not affected."""
        if (state := self._states.get(pod.key)) and state.is_suspended and state.uid == pod.metadata.uid:
            self._requeue_pod(pod.key)

    def remove(self, key: str) -> None:
        """Discard the state of the pod `key`, which was bound or deleted."""
        if self._states.pop(key, None):
            self._backing_off.pop(key, None)

    def _ensure_state(self, pod: Pod) -> _RetryState:
        if pod.key not in self._states:
            self._states[pod.key] = _RetryState(pod.metadata.uid, self._clock())
        return self._states[pod.key]

    def _set_requeue_time(self, key: str, time: float) -> None:
        self._states[key].requeue_time = time
        if time < math.inf:
            heapq.heappush(self._deadlines, (time, key))

    def _requeue_due_pods(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            time, key = heapq.heappop(self._deadlines)
            if (state := self._states.get(key)) and state.requeue_time == time:
                self._requeue_pod(key)
        if now >= self._flush_time:  # a fallback for an event that no queueing hint matched
            self._flush_time = now + _FLUSH_INTERVAL_SECONDS
            for key, state in self._states.items():
                if not state.is_suspended and now > state.last_failure_time + _MAX_UNSCHEDULABLE_SECONDS:
                    self._requeue_pod(key)

    def _requeue_pod(self, key: str) -> None:
        state = self._states[key]
        state.is_suspended, state.requeue_time = False, math.inf
        self._backing_off.pop(key, None)
        if pod := self._queue.pods.get(key):
            self._queue.push(pod)
