"""Maintains incremental pod counts for ReplicaSets and ReplicationControllers, and writes their statuses."""

from bisect import bisect_left, bisect_right, insort
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from berth.api.meta.objects import Condition, Object
from berth.api.releases import Feature
from berth.api.types.pods import Pod
from berth.api.types.workloads import ReplicaSet, ReplicaSetStatus, ReplicationController
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller
from berth.simulator.controllers.pod_control import get_ready_time
from berth.simulator.controllers.pod_informer import PodInformer
from berth.simulator.controllers.replacement_backoff import get_create_failure_table
from berth.simulator.store import Change

type AnyReplicaSet = ReplicaSet | ReplicationController


class PodCounts(Struct, gc=False):
    owner_key: str
    active: int = 0
    terminating: int = 0  # excludes finished pods
    ready_times: list[float] = []  # sorted; one for each active pod that is Ready

    def count_ready_by(self, timestamp: float) -> int:
        return bisect_right(self.ready_times, timestamp)


_NO_PODS = PodCounts("")


class ReplicaSetStatusController(Controller):
    """Runs after the scheduler and the kubelet, so that one status write covers all of their changes."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.counts_by_uid: dict[str, PodCounts] = {}  # by owner uid
        self.controllers_by_kind: dict[str, Controller] = {}  # requeued when an active count changes
        self._replica_sets, self._replication_controllers = (
            self.store.get_all(ReplicaSet),
            self.store.get_all(ReplicationController),
        )
        self._create_failures = {
            model: cluster.state[get_create_failure_table(model.kind)] for model in (ReplicaSet, ReplicationController)
        }
        self._keys_with_timers: set[str] = set()  # never shrinks
        self.reports_terminating = Feature.TERMINATING_REPLICAS in cluster.release
        informer = cluster.get_controller(PodInformer)
        informer.add_handlers.append(self._observe_added_pods)
        informer.start_handlers.append(self._observe_started_pods)
        informer.change_handlers.append(self._observe_pods)

    def get_counts(self, owner: Object) -> PodCounts:
        return self.counts_by_uid.get(owner.metadata.uid, _NO_PODS)

    def count_available(self, owner: AnyReplicaSet) -> int:
        min_ready_seconds = owner.spec.min_ready_seconds
        return (
            self.get_counts(owner).count_ready_by(self.cluster.now - min_ready_seconds)
            if min_ready_seconds
            else len(self.get_counts(owner).ready_times)
        )

    def _observe_added_pods(self, pods: list[Pod]) -> None:
        """Count `pods`. Consecutive pods with the same owner and no status take a fast path."""
        owners: object = None
        counts = None
        for pod in pods:
            status = pod.status
            if (
                counts is not None
                and pod.metadata.owner_references == owners
                and not (status.phase or status.conditions)
            ):
                counts.active += 1
            else:
                owners, counts = pod.metadata.owner_references, self._update_counts(pod, 1)

    def _observe_started_pods(self, pods: list[Pod]) -> None:
        counts_by_uid, dirty_keys = self.counts_by_uid, self.dirty_keys
        conditions, ready_time = None, None
        for pod in pods:
            if pod.status.conditions is not conditions:
                conditions, ready_time = pod.status.conditions, get_ready_time(pod)
            for owner in pod.metadata.owner_references:
                if owner.controller and ready_time is not None and (counts := counts_by_uid.get(owner.uid)) is not None:
                    insort(counts.ready_times, ready_time)
                    dirty_keys[counts.owner_key] = None

    def _observe_pods(self, changes: list[Change[Any]]) -> None:
        for old, new in changes:
            if old is not None:
                self._update_counts(old, -1)
            if new is not None:
                self._update_counts(new, 1)

    def _update_counts(self, pod: Pod, delta: int) -> PodCounts | None:
        """Add `delta` to the counts of the owner of `pod`, and return those counts.

        The owner's controller is requeued, and in turn requests the status write.
        """
        meta, status = pod.metadata, pod.status
        owner = meta.controller
        if owner is None or owner.kind not in self.controllers_by_kind or status.phase in ("Succeeded", "Failed"):
            return None
        if (counts := self.counts_by_uid.get(owner.uid)) is None:
            counts = self.counts_by_uid[owner.uid] = PodCounts(f"{meta.namespace}/{owner.name}")
        if meta.deletion_timestamp is not None:
            counts.terminating += delta
            if self.reports_terminating:
                self.dirty_keys[counts.owner_key] = None
        else:
            counts.active += delta
            self.controllers_by_kind[owner.kind].dirty_keys[counts.owner_key] = None
            if status.conditions and (ready_time := get_ready_time(pod)) is not None:
                if delta > 0:
                    insort(counts.ready_times, ready_time)
                else:
                    del counts.ready_times[bisect_left(counts.ready_times, ready_time)]
        if not (counts.active or counts.terminating):
            del self.counts_by_uid[owner.uid]
        return counts

    def reconcile(self, key: str) -> None:
        if key in self._keys_with_timers:
            self.requeue_at(key, None)
        if key in self._replica_sets:
            self._write_status(self._replica_sets[key])
        if key in self._replication_controllers:
            self._write_status(self._replication_controllers[key])

    def _write_status(self, owner: AnyReplicaSet) -> None:
        meta = owner.metadata
        counts = self.counts_by_uid.get(meta.uid, _NO_PODS)
        available_count = ready_count = len(counts.ready_times)
        if owner.spec.min_ready_seconds and (available_count := self.count_available(owner)) < ready_count:
            self._keys_with_timers.add(owner.key)
            self.requeue_at(owner.key, counts.ready_times[available_count] + owner.spec.min_ready_seconds)
        terminating = counts.terminating if self.reports_terminating and type(owner) is ReplicaSet else None
        status = _build_status(counts.active, ready_count, available_count, terminating, meta.generation)
        if (
            create_failure := self._create_failures[type(owner)].get(owner.key)
        ) and not create_failure.is_replacement_failure:
            transition_time = (
                owner.status.conditions[0].last_transition_time if owner.status.conditions else self.cluster.timestamp
            )
            failure = Condition("ReplicaFailure", "True", "FailedCreate", create_failure.message, transition_time)
            status = replace(status, conditions=(failure,))
        if status != owner.status:
            self.store.put(replace(owner, status=status))


@lru_cache(maxsize=256)
def _build_status(
    active: int, ready: int, available: int, terminating: int | None, generation: int
) -> ReplicaSetStatus:
    return ReplicaSetStatus(active, active, ready, available, generation, terminating_replicas=terminating)
