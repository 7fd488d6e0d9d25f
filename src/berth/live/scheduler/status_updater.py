"""Reconcile the PodScheduled condition and the nominatedNodeName of pending pods with their latest result."""

import asyncio
import logging
import time
from typing import NamedTuple

from berth.api.meta.objects import Json, find_condition
from berth.api.meta.timestamps import format_timestamp
from berth.api.types.pods import Pod
from berth.live.client.rest import STRATEGIC_MERGE_PATCH, ApiError, Client, retry_request
from berth.live.metrics import Metrics
from berth.live.scheduler.cluster_view import ClusterView

_MAX_ATTEMPTS = 4
_TRANSIENT_RETRY_SECONDS, _PERMANENT_RETRY_SECONDS = 1.0, 10.0

log = logging.getLogger("berth")


class _DesiredStatus(NamedTuple):
    failure: tuple[str, str] | None  # the condition's reason and message; None leaves the condition unchanged
    nominated_node: str


def build_pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.metadata.name}"


def build_condition_patch(pod: Pod, condition_type: str, status: str, reason: str, message: str) -> Json:
    """Return a strategic merge patch for the status of `pod` that sets one condition."""
    condition: Json = {"type": condition_type, "status": status, "reason": reason, "message": message}
    if (old := find_condition(pod.status.conditions, condition_type)) is None or old.status != status:
        condition["lastTransitionTime"] = format_timestamp(int(time.time()))
    if pod.metadata.generation:
        condition["observedGeneration"] = pod.metadata.generation
    return {"conditions": [condition]}


class StatusUpdater:
    """Each patch has a resourceVersion precondition, so a delayed one cannot mark a bound pod unschedulable."""

    def __init__(self, client: Client, view: ClusterView, metrics: Metrics) -> None:
        self._client, self._view, self._metrics = client, view, metrics
        self._desired: dict[str, _DesiredStatus] = {}  # by pod key
        self._patched_keys: set[str] = set()  # these pods get no further patch until a newer version is observed
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._queued_keys: set[str] = set()

    def set_failure(self, pod: Pod, reason: str, message: str, nominated_node: str) -> None:
        self._desired[pod.key] = _DesiredStatus((reason, message), nominated_node)
        self._enqueue_pod(pod.key)

    def set_nomination(self, pod: Pod, node_name: str) -> None:
        """An empty `node_name` clears the nomination."""
        previous = self._desired.get(pod.key)
        self._desired[pod.key] = _DesiredStatus(previous.failure if previous else None, node_name)
        self._enqueue_pod(pod.key)

    def resync_pod(self, key: str) -> None:
        """Compare the pod `key` with its desired status again."""
        self._patched_keys.discard(key)
        if key in self._desired:
            self._enqueue_pod(key)

    def forget_pod(self, key: str) -> None:
        self._desired.pop(key, None)
        self._patched_keys.discard(key)

    async def drain_queue(self) -> None:
        await self._queue.join()

    async def run_worker(self) -> None:
        while True:
            key = await self._queue.get()
            self._queued_keys.remove(key)
            if key in self._desired and key not in self._patched_keys:
                await self._reconcile_status(self._view.pods[key], self._desired[key])
            self._queue.task_done()

    def _enqueue_pod(self, key: str) -> None:
        if key not in self._queued_keys:
            self._queued_keys.add(key)
            self._queue.put_nowait(key)

    async def _reconcile_status(self, pod: Pod, desired: _DesiredStatus) -> None:
        if not (status := _build_status_patch(pod, desired)):
            del self._desired[pod.key]
            return
        self._patched_keys.add(pod.key)
        version = pod.metadata.resource_version
        patch = {"metadata": {"resourceVersion": version}, "status": status}
        path = f"{build_pod_path(pod)}/status"
        try:
            content = await retry_request(
                lambda: self._client.send_request("PATCH", path, patch, STRATEGIC_MERGE_PATCH),
                max_attempts=_MAX_ATTEMPTS,
            )
        except ApiError as error:
            if error.code in (404, 409):  # a watch event for the pod will follow
                return
            self._metrics.write_failures.labels(error.code).inc()
            log.warning("cannot write the status of %s: %s", pod.key, error)
            delay = _TRANSIENT_RETRY_SECONDS if error.is_transient else _PERMANENT_RETRY_SECONDS
            asyncio.get_running_loop().call_later(max(delay, error.retry_after), self.resync_pod, pod.key)
        else:
            if f'"resourceVersion":"{version}"'.encode() in content:  # a no-op patch causes no watch event
                self._patched_keys.discard(pod.key)


def _build_status_patch(pod: Pod, desired: _DesiredStatus) -> Json:
    """Return the status fields in which `pod` differs from `desired`."""
    status: Json = {}
    old = find_condition(pod.status.conditions, "PodScheduled")
    if desired.failure and (old is None or (old.status, old.reason, old.message) != ("False", *desired.failure)):
        status = build_condition_patch(pod, "PodScheduled", "False", *desired.failure)
    if desired.nominated_node != pod.status.nominated_node_name:
        status["nominatedNodeName"] = desired.nominated_node or None
    return status
