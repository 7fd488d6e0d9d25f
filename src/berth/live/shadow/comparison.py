"""Replay the cluster's changes in order, and evaluate each binding of another scheduler. No write is sent."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from time import monotonic
from typing import Any

from berth.api.meta.objects import Object, find_condition
from berth.api.releases import KubernetesRelease
from berth.api.types.devices import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.live.client.device_access import create_informers, get_device_access_error
from berth.live.client.rest import Client
from berth.live.client.undecodable import UndecodableIndex
from berth.live.metrics import Metrics
from berth.live.shadow.pre_bind_history import PreBindHistory
from berth.live.shadow.results import BindingComparison, ComparisonSummary, compare_binding, compute_sample_size
from berth.scheduler.assume_cache import get_filtered_fields
from berth.scheduler.framework.profile import Profile
from berth.scheduler.scheduler import Scheduler

_REORDER_WINDOW_SECONDS = 0.25
_MAX_BINDING_LATENCY_SECONDS = 1.0  # the other scheduler is assumed to have observed any change older than this
_SUMMARY_INTERVAL_SECONDS = 60.0

log = logging.getLogger("berth")

type _Change = tuple[int, int, float, Object | None, Object | None]  # version, sequence number, arrival time, old, new


class ShadowComparator:
    """Each kind has its own watch, so changes are buffered briefly and replayed in resource version order.

    `percentage_of_nodes_to_score` is the other scheduler's setting. `report_result` gets each comparison and summary.
    """

    def __init__(
        self,
        client: Client,
        profiles: dict[str, Profile],
        percentage_of_nodes_to_score: int,
        report_result: Callable[[BindingComparison | ComparisonSummary], None],
        metrics: Metrics,
        release: KubernetesRelease,
    ) -> None:
        self._percentage_of_nodes_to_score = percentage_of_nodes_to_score
        self._report_result, self._metrics = report_result, metrics
        self._scheduler = Scheduler(release, profiles)
        self._informers = create_informers(client, self._scheduler, metrics)
        self._history = PreBindHistory(self._scheduler)
        self._undecodable = UndecodableIndex()
        self._reorder_heap: list[_Change] = []
        self._arrivals: deque[tuple[float, int]] = deque()  # arrival times and resource versions
        self._sequence_numbers = count()
        self._is_listed = False
        self._outcome_counts: Counter[str] = Counter()
        # Advanced by each change to a node, a device or an assigned pod.
        self._generation, self._generation_time = 0, 0.0
        self._pending_generations: dict[str, int] = {}  # by pod key: the generation at its last unbound version
        self._unattempted_times: dict[str, float] = {}  # by pod key: the arrival of a pod without PodScheduled
        self._node_count = 0
        metrics.nodes.set_function(lambda: self._node_count)
        metrics.pending_pods.set_function(self._pending_generations.__len__)

    @property
    def is_synced(self) -> bool:
        return self._informers.is_synced

    async def run(self) -> None:
        await self._informers.list_objects(self._buffer_change)
        self._is_listed = True
        log.info("watching %d nodes in shadow mode: nothing will be written", self._node_count)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informers.watch_objects())
            tasks.create_task(self._report_summaries())
            while True:
                await asyncio.sleep(_REORDER_WINDOW_SECONDS / 5)
                await self._replay_changes(monotonic() - _REORDER_WINDOW_SECONDS)

    async def drain_writes(self) -> None:
        """Report the buffered bindings and the final summary."""
        await asyncio.sleep(_REORDER_WINDOW_SECONDS)
        await self._replay_changes(monotonic())
        self._report_summary()

    def _report_summary(self) -> None:
        self._report_result(ComparisonSummary.from_counts(self._outcome_counts))

    async def _report_summaries(self) -> None:
        reported_count = 0
        while True:
            await asyncio.sleep(_SUMMARY_INTERVAL_SECONDS)
            if reported_count != self._outcome_counts.total():
                reported_count = self._outcome_counts.total()
                self._report_summary()

    def _buffer_change(self, old: Object | None, new: Object | None) -> None:
        if not self._is_listed:
            self._apply_change(old, new, 0)
            return
        # Versions are ordered across the kinds that share one etcd. Otherwise the window bounds the reordering.
        changed_object: Any = new or old
        version_text = self._informers.get_event_version(changed_object)
        version = int(version_text) if version_text.isdigit() else 0
        heappush(self._reorder_heap, (version, next(self._sequence_numbers), monotonic(), old, new))
        self._arrivals.append((monotonic(), version))

    async def _replay_changes(self, cutoff_time: float) -> None:
        """Apply the changes that arrived by `cutoff_time`, and the later ones that have lower resource versions."""
        while self._arrivals and self._arrivals[0][0] <= cutoff_time:
            _, version = self._arrivals.popleft()
            while self._reorder_heap and self._reorder_heap[0][0] <= version:
                _, _, arrival_time, old, new = heappop(self._reorder_heap)
                if isinstance(old, Pod) and isinstance(new, Pod) and new.node and not old.node:
                    self._evaluate_binding(old, new.node, arrival_time)
                self._apply_change(old, new, arrival_time)
            await asyncio.sleep(0)

    def _evaluate_binding(self, pod: Pod, node_name: str, arrival_time: float) -> None:
        self._unattempted_times.pop(pod.key, None)
        window_start = arrival_time - _MAX_BINDING_LATENCY_SECONDS
        # With an allocation, the decision may be much older than the binding, which waits for the devices.
        has_recent_change = self._pending_generations[pod.key] != self._generation and (
            self._generation_time > window_start or self._history.has_allocation(pod)
        )
        # Bindings commit out of order, so a pod that has just arrived may have been assumed before `pod`.
        has_recent_pod = next(reversed(self._unattempted_times.values()), window_start) > window_start
        if reason := get_device_access_error(self._informers, self._scheduler, pod):
            comparison = BindingComparison(pod.metadata.namespace, pod.metadata.name, node_name, "not judged", reason)
        else:
            with self._history.revert_writes(pod) as scheduled_pod:
                comparison = compare_binding(
                    self._scheduler,
                    self._undecodable,
                    scheduled_pod,
                    node_name,
                    sample_size=compute_sample_size(self._node_count, self._percentage_of_nodes_to_score),
                    is_concurrent=has_recent_change or has_recent_pod,
                )
        self._outcome_counts[comparison.outcome] += 1
        self._metrics.shadow_bindings.labels(comparison.outcome).inc()
        self._report_result(comparison)

    def _apply_change(self, old: Object | None, new: Object | None, arrival_time: float) -> None:
        self._scheduler.observe_change(old, new)
        self._history.observe_change(old, new)
        self._undecodable.update_object(old, new)
        self._node_count += isinstance(new, Node) - isinstance(old, Node)
        if isinstance(old, Pod):
            self._pending_generations.pop(old.key, None)
            self._unattempted_times.pop(old.key, None)
        if isinstance(new, Pod) and not new.node:
            self._pending_generations[new.key] = self._generation
            if self._scheduler.is_responsible_for(new) and not find_condition(new.status.conditions, "PodScheduled"):
                self._unattempted_times[new.key] = arrival_time
        elif _get_scheduling_fields(old) != _get_scheduling_fields(new) or _is_deallocation(old, new):
            self._generation, self._generation_time = self._generation + 1, arrival_time


def _get_scheduling_fields(obj: Object | None) -> object:
    """Return the fields of `obj` that affect other pods' placement. A status heartbeat changes none of them."""
    if isinstance(obj, Pod) and obj.node:
        return obj.node, obj.terminating, obj.metadata.labels
    if isinstance(obj, Node):
        return get_filtered_fields(obj), obj.status.images
    return obj.spec if isinstance(obj, DeviceClass | DeviceTaintRule | ResourceSlice) else None


def _is_deallocation(old: Object | None, new: Object | None) -> bool:
    """An allocation is not counted as a change: the binding of its pod is."""
    return isinstance(old, ResourceClaim) and bool(old.results) and not (isinstance(new, ResourceClaim) and new.results)
