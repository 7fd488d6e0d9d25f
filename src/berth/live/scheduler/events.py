"""Write kube-scheduler's Events. Their backlog throttles scheduling, but their failure never stops it."""

import asyncio
import logging
import socket
import time

from berth.api.disruption_reasons import PREEMPTED_EVENT_REASON
from berth.api.types.pods import Pod
from berth.live.client.rest import JSON, ApiError, Client, retry_request
from berth.live.metrics import Metrics
from berth.live.scheduler.event_protobuf import PROTOBUF, EventTemplate, encode_event

_HIGH_WATER_MARK, _LOW_WATER_MARK = 256, 240  # backlog sizes at which scheduling pauses and resumes
_MAX_BACKLOG = 10_000  # further Events are dropped
_MAX_THROTTLE_SECONDS = 1.0  # after this long without a successful write, the backlog no longer pauses scheduling
_MAX_ATTEMPTS = 8
_REPEAT_INTERVAL_SECONDS = 1800.0  # half of an Event's default TTL
_ACCEPT = f"{PROTOBUF}, {JSON}"  # the response body is not read

log = logging.getLogger("berth")


class EventRecorder:
    def __init__(self, client: Client, scheduler_name: str, metrics: Metrics) -> None:
        self._client, self._metrics = client, metrics
        reporter = scheduler_name, f"{scheduler_name}-{socket.gethostname()}"
        self._scheduled_template = EventTemplate(*reporter, "Normal", "Scheduled", "Binding")
        self._failed_template = EventTemplate(*reporter, "Warning", "FailedScheduling", "Scheduling")
        self._preempted_template = EventTemplate(*reporter, "Normal", PREEMPTED_EVENT_REASON, "Preempting")
        self._backlog: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue()  # namespaces and encoded Events
        self._last_failures: dict[str, tuple[str, float]] = {}  # by pod key: the message and time of its last Event
        self._below_low_water_mark = asyncio.Event()
        self._last_success_time = time.monotonic()
        self._last_time_ns = 0
        self._is_failing = False
        metrics.event_backlog.set_function(self._backlog.qsize)

    def record_scheduled(self, pod: Pod, node_name: str) -> None:
        self._enqueue_event(self._scheduled_template, pod, f"Successfully assigned {pod.key} to {node_name}")

    def record_failure(self, pod: Pod, message: str) -> None:
        """Record FailedScheduling, unless `pod` had one with the same `message` within the repeat interval."""
        now, last_failure = time.monotonic(), self._last_failures.get(pod.key)
        if last_failure is None or last_failure[0] != message or now >= last_failure[1] + _REPEAT_INTERVAL_SECONDS:
            self._last_failures[pod.key] = message, now
            self._enqueue_event(self._failed_template, pod, message)

    def record_preempted(self, victim: Pod, preemptor: Pod) -> None:
        note = f"Preempted by pod {preemptor.metadata.uid} on node {victim.node}"
        self._enqueue_event(self._preempted_template, victim, note, preemptor)

    def forget_pod(self, key: str) -> None:
        self._last_failures.pop(key, None)

    @property
    def is_backlogged(self) -> bool:
        """Whether scheduling should pause for `wait_for_backlog`."""
        if self._backlog.qsize() <= _HIGH_WATER_MARK:
            return False
        return time.monotonic() < self._last_success_time + _MAX_THROTTLE_SECONDS

    async def wait_for_backlog(self) -> None:
        """Wait until the backlog falls to the low-water mark, for at most `_MAX_THROTTLE_SECONDS`."""
        self._below_low_water_mark.clear()
        timer = asyncio.get_running_loop().call_later(_MAX_THROTTLE_SECONDS, self._below_low_water_mark.set)
        await self._below_low_water_mark.wait()
        timer.cancel()

    async def drain_queue(self) -> None:
        await self._backlog.join()

    async def run_worker(self) -> None:
        while True:
            namespace, event = await self._backlog.get()
            if self._backlog.qsize() <= _LOW_WATER_MARK:
                self._below_low_water_mark.set()
            await self._post_event(namespace, event)
            self._backlog.task_done()

    async def _post_event(self, namespace: str, event: bytes) -> None:
        path = f"/apis/events.k8s.io/v1/namespaces/{namespace}/events"
        try:
            await retry_request(
                lambda: self._client.send_request("POST", path, event, PROTOBUF, _ACCEPT), max_attempts=_MAX_ATTEMPTS
            )
        except ApiError as error:
            if error.code != 409:  # 409 means that an attempt whose response was lost succeeded
                self._metrics.events_dropped.inc()
                if not self._is_failing:
                    log.warning("cannot write Events: %s", error)
                self._is_failing = True
                return
        self._last_success_time, self._is_failing = time.monotonic(), False

    def _enqueue_event(self, template: EventTemplate, pod: Pod, note: str, related: Pod | None = None) -> None:
        if self._backlog.qsize() >= _MAX_BACKLOG:
            self._metrics.events_dropped.inc()
            return
        self._last_time_ns = max(time.time_ns(), self._last_time_ns + 1)
        event = encode_event(template, self._last_time_ns, pod, note, related)
        self._backlog.put_nowait((pod.metadata.namespace, event))
