"""Execute a preemption: wait for the nomination, then mark and delete each victim."""

import asyncio
import logging
from contextlib import suppress

from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.pods import Pod
from berth.live.client.rest import STRATEGIC_MERGE_PATCH, ApiError, Client, retry_request
from berth.live.metrics import Metrics
from berth.live.scheduler.cluster_view import ClusterView
from berth.live.scheduler.events import EventRecorder
from berth.live.scheduler.status_updater import build_condition_patch, build_pod_path
from berth.scheduler.framework.results import Preemption
from berth.scheduler.plugins.default_preemption import build_victim_condition, is_terminating_by_preemption

_MAX_ATTEMPTS = 6
_WATCH_TIMEOUT_SECONDS = 30.0

log = logging.getLogger("berth")


class Preemptor:
    def __init__(
        self,
        client: Client,
        view: ClusterView,
        events: EventRecorder,
        metrics: Metrics,
        worker_count: int,
        release: KubernetesRelease,
    ) -> None:
        self._client, self._view, self._events, self._metrics = client, view, events, metrics
        self._write_slots = asyncio.Semaphore(worker_count)
        self._evicting_keys: set[str] = set()
        self._skips_terminating = Feature.SKIP_TERMINATING_VICTIMS in release

    async def evict_victims(self, pod: Pod, preemption: Preemption) -> None:
        """Return once the victims are observed as terminating, so that `pod` selects no more. Raises ApiError.

        The nomination is persisted first: if this process crashes, the next leader still reserves the node for `pod`.
        """
        view, victims = self._view, preemption.victims

        def is_nomination_resolved() -> bool:
            latest = view.get_latest_pod(pod)
            return latest is None or bool(latest.node) or latest.status.nominated_node_name == preemption.node

        try:
            async with asyncio.timeout(_WATCH_TIMEOUT_SECONDS):
                await view.wait_until(is_nomination_resolved, pod)
        except TimeoutError:
            raise ApiError(0, "the nomination could not be written") from None
        async with self._write_slots:
            for victim in victims:
                if not self._is_nominated(pod, preemption.node):
                    return
                if self.needs_eviction(victim) and victim.key not in self._evicting_keys:
                    await self._evict_victim(victim, pod)
        with suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_TIMEOUT_SECONDS):
                await view.wait_until(lambda: not any(map(self.needs_eviction, victims)), *victims)

    def _is_nominated(self, pod: Pod, node_name: str) -> bool:
        """Return whether `pod` is still pending and nominated to the existing node `node_name`."""
        queued = self._view.get_queued_pod(pod)
        if queued is None or queued.terminating:
            return False
        return queued.status.nominated_node_name == node_name and node_name in self._view.nodes

    def needs_eviction(self, victim: Pod) -> bool:
        latest = self._view.get_latest_pod(victim)
        if latest is None or (self._skips_terminating and latest.terminating):
            return False
        return not is_terminating_by_preemption(latest)

    async def _evict_victim(self, victim: Pod, preemptor: Pod) -> None:
        path, precondition = build_pod_path(victim), {"uid": victim.metadata.uid}
        condition = build_victim_condition(preemptor)
        status = build_condition_patch(victim, condition.type, condition.status, condition.reason, condition.message)
        patch = {"metadata": precondition, "status": status}
        options = {"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": precondition}
        self._evicting_keys.add(victim.key)
        try:
            await retry_request(
                lambda: self._client.send_request("PATCH", f"{path}/status", patch, STRATEGIC_MERGE_PATCH),
                max_attempts=_MAX_ATTEMPTS,
            )
            if victim.terminating:  # the condition alone makes the preemptor wait for it
                return
            await retry_request(lambda: self._client.send_request("DELETE", path, options), max_attempts=_MAX_ATTEMPTS)
        except ApiError as error:
            if error.code in (404, 409, 422):  # the victim was deleted, and another pod may have its name
                return
            self._metrics.write_failures.labels(error.code).inc()
            raise
        finally:
            self._evicting_keys.remove(victim.key)
        log.info("preempted %s on %s for %s", victim.key, victim.node, preemptor.key)
        self._metrics.preemption_victims.inc()
        self._events.record_preempted(victim, preemptor)
