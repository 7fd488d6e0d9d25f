"""The DaemonSet controller: one pod per eligible node, with rolling updates."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.api.codec import decode_template
from berth.api.meta.objects import Object
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.types.workloads import ControllerRevision, DaemonSet, DaemonSetStatus, RollingUpdate
from berth.api.well_known import REVISION_HASH_LABEL
from berth.simulator.admission.chain import AdmissionChain
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Observer
from berth.simulator.controllers import revisions
from berth.simulator.controllers.owned_pods import IndexedWorkloadController, OwnedPodIndex, set_membership
from berth.simulator.controllers.pod_control import get_ready_time, resolve_int_or_percent
from berth.simulator.controllers.templates import build_pod
from berth.simulator.scheduling import SchedulerController
from berth.simulator.store import Change
lazy from berth.scheduler.node_predicates import select_daemon_nodes
lazy from berth.simulator.controllers.apps.daemon_pods import add_daemon_tolerations, get_target_node, pin_to_node


class DaemonCounts(NamedTuple):
    """The contribution of one node to a DaemonSet's status, or the sum over all nodes."""

    desired: int = 0
    scheduled: int = 0
    misscheduled: int = 0
    ready: int = 0
    available: int = 0
    updated: int = 0
    unavailable: int = 0  # counts against maxUnavailable
    surging: int = 0  # counts against maxSurge


_NO_POD_DESIRED, _POD_MISSING = DaemonCounts(), DaemonCounts(desired=1, unavailable=1)
_POD_NOT_READY = _POD_MISSING._replace(scheduled=1, updated=1)
_POD_READY = _POD_NOT_READY._replace(ready=1)
_POD_AVAILABLE = _POD_READY._replace(available=1, unavailable=0)


class DaemonSetPods(OwnedPodIndex):
    """The pods and counts of a DaemonSet, by node. Only nodes that changed are re-evaluated."""

    def __init__(self, owner: DaemonSet, cluster: Cluster, revision: ControllerRevision) -> None:
        super().__init__(owner, cluster.store)
        self.cluster, self.spec, self.revision, self.now = cluster, owner.spec, revision, cluster.now
        self.revision_hash = revisions.get_hash_label(owner, revision)
        self.template = decode_template(owner.spec.template)
        self.pod_spec = add_daemon_tolerations(self.template.spec)
        self.is_rolling_update = owner.spec.update_strategy.type != "OnDelete"
        self.rolling_update = owner.spec.update_strategy.rolling_update or RollingUpdate()
        self.uses_surge = (
            self.is_rolling_update and resolve_int_or_percent(self.rolling_update.max_surge, 1, 0, round_up=True) > 0
        )
        self.changed_nodes = dict.fromkeys(cluster.store.get_all(Node))
        self.nodes_needing_pod: list[str] = []  # sorted
        self.outdated_nodes: list[str] = []  # sorted; each has an available old pod and no updated pod
        self.pods_to_delete: dict[str, list[Pod]] = {}
        self.pods_by_node: dict[str, dict[str, Pod]] = {}
        self._should_run_nodes: set[str] = set()
        self._may_stay_nodes: set[str] = set()
        self._counts: dict[str, DaemonCounts] = {}
        self._node_count_by_counts: defaultdict[DaemonCounts, int] = defaultdict(int)
        self._availability_times: list[tuple[float, str, str]] = []  # (time, node, pod key) of each Ready pod; sorted
        self._stale_nodes: dict[str, None] = {}

    def on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        for pod, is_present in ((old, False), (new, True)):
            if pod is not None and (node := get_target_node(pod)):
                self._stale_nodes[node] = None
                if is_present:
                    self.pods_by_node.setdefault(node, {})[pod.key] = pod
                else:
                    del self.pods_by_node[node][pod.key]
                if self.spec.min_ready_seconds and (ready_time := get_ready_time(pod)) is not None:
                    set_membership(
                        self._availability_times, (ready_time + self.spec.min_ready_seconds, node, pod.key), is_present
                    )

    def refresh(self) -> None:
        super().refresh()
        if changed_nodes := self.changed_nodes:
            should_run, may_stay = select_daemon_nodes(
                self.cluster.get_controller(SchedulerController).scheduler, self.pod_spec, changed_nodes
            )
            self._should_run_nodes.difference_update(changed_nodes)
            self._should_run_nodes.update(should_run)
            self._may_stay_nodes.difference_update(changed_nodes)
            self._may_stay_nodes.update(may_stay)
            self._stale_nodes |= changed_nodes
            changed_nodes.clear()
        first, last = sorted(map(self._count_available_by, (self.now, self.cluster.now)))
        self._stale_nodes |= {node: None for _, node, _ in self._availability_times[first:last]}
        self.now = self.cluster.now
        for node in self._stale_nodes:
            self._evaluate_node(node)
        self._stale_nodes.clear()

    def sum_counts(self) -> DaemonCounts:
        rows = ([count * node_count for count in counts] for counts, node_count in self._node_count_by_counts.items())
        return DaemonCounts(*map(sum, zip(*rows, strict=True)))

    def get_next_availability_time(self) -> float | None:
        index = self._count_available_by(self.now)
        return self._availability_times[index][0] if index < len(self._availability_times) else None

    def _count_available_by(self, timestamp: float) -> int:
        return bisect_right(self._availability_times, timestamp, key=lambda entry: entry[0])

    def _evaluate_node(self, node: str) -> None:
        pods = list(node_pods.values()) if (node_pods := self.pods_by_node.get(node)) else []
        should_run = node in self._should_run_nodes
        self.pods_to_delete.pop(node, None)
        if not pods or (should_run and len(pods) == 1 and self._is_updated(pods[0]) and pods[0].is_active):
            set_membership(self.nodes_needing_pod, node, should_run and not pods)
            set_membership(self.outdated_nodes, node, False)
            counts = self._get_steady_state_counts(pods[0]) if pods else _POD_MISSING if should_run else _NO_POD_DESIRED
        else:
            counts = self._classify_pods(node, pods, should_run)
        if counts != (old_counts := self._counts.get(node, _NO_POD_DESIRED)):
            self._counts[node] = counts
            self._node_count_by_counts[old_counts] -= 1
            self._node_count_by_counts[counts] += 1

    def _get_steady_state_counts(self, pod: Pod) -> DaemonCounts:
        return _POD_AVAILABLE if self._is_available(pod) else _POD_READY if pod.ready else _POD_NOT_READY

    def _classify_pods(self, node: str, pods: list[Pod], should_run: bool) -> DaemonCounts:
        pods.sort(key=lambda pod: (not pod.node, pod.metadata.creation_timestamp or "", pod.key))
        live_pods = [pod for pod in pods if not pod.terminating]
        kept_pods = self._select_pods_to_keep(node, live_pods)
        old_pod = (
            next((pod for pod in kept_pods if not self._is_updated(pod)), None) if self.is_rolling_update else None
        )
        is_available = len(kept_pods) == 1 and self._is_available(kept_pods[0])
        has_only_old_pod = old_pod is not None and len(kept_pods) == 1
        if has_only_old_pod and not is_available and not self.uses_surge:
            kept_pods = []
        set_membership(
            self.nodes_needing_pod,
            node,
            should_run and (not pods or (self.uses_surge and has_only_old_pod and not is_available)),
        )
        set_membership(
            self.outdated_nodes, node, has_only_old_pod and is_available and (should_run or not self.uses_surge)
        )
        if len(kept_pods) < len(live_pods):
            self.pods_to_delete[node] = [pod for pod in live_pods if not any(pod is kept_pod for kept_pod in kept_pods)]
        oldest_pod = pods[0] if pods and should_run else None
        return DaemonCounts(
            desired=should_run,
            scheduled=oldest_pod is not None,
            misscheduled=bool(pods) and not should_run and self.cluster.store.get(Node, node) is not None,
            ready=oldest_pod is not None and oldest_pod.ready,
            available=oldest_pod is not None and self._is_available(oldest_pod),
            updated=oldest_pod is not None and self._is_updated(oldest_pod),
            unavailable=(should_run or bool(pods)) and not is_available,
            surging=len(kept_pods) > 1,
        )

    def _select_pods_to_keep(self, node: str, live_pods: list[Pod]) -> list[Pod]:
        """Return the pods to keep on `node`: the oldest of `live_pods`.

        During a surge, keep the oldest of each revision while the old pod is Ready and the new pod is unavailable.
        """
        if node not in self._may_stay_nodes:
            is_node_deleted = self.cluster.store.get(Node, node) is None
            return [pod for pod in live_pods if pod.node][:1] if is_node_deleted else []  # PodGC deletes that pod
        unfinished_pods = [pod for pod in live_pods if not pod.finished]
        if not self.uses_surge or len(unfinished_pods) < 2:
            return unfinished_pods[:1]
        new, old = (
            [pod for pod in unfinished_pods if self._is_updated(pod) == is_updated][:1] for is_updated in (True, False)
        )
        return new if new and old and (not old[0].ready or self._is_available(new[0])) else old + new

    def _is_updated(self, pod: Pod) -> bool:
        return pod.metadata.labels.get(REVISION_HASH_LABEL) == self.revision_hash

    def _is_available(self, pod: Pod) -> bool:
        ready_time, min_ready_seconds = get_ready_time(pod), self.spec.min_ready_seconds
        return ready_time is not None and (not min_ready_seconds or ready_time + min_ready_seconds <= self.now)


class DaemonSetController(IndexedWorkloadController[DaemonSet, DaemonSetPods]):
    model = DaemonSet

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {**super().get_watches(), Node: self._observe_nodes}

    def _observe_nodes(self, changes: list[Change[Any]]) -> None:
        for old, new in changes if self.pod_indexes else ():
            if old and new and old.spec == new.spec and old.metadata.labels == new.metadata.labels:
                continue
            node: Any = new or old
            for pod_index in self.pod_indexes.values():
                pod_index.changed_nodes[node.key] = self.dirty_keys[pod_index.key] = None

    def sync_owner(self, owner: DaemonSet) -> None:
        if owner.metadata.deletion_timestamp:
            return
        pod_index = self.pod_indexes.get(owner.metadata.uid)
        if not (
            pod_index and pod_index.spec is owner.spec and self.store.get(ControllerRevision, pod_index.revision.key)
        ):
            pod_index = DaemonSetPods(owner, self.cluster, revisions.ensure_current_revision(self.cluster, owner))
            self.pod_indexes[owner.metadata.uid] = pod_index
        pod_index.refresh()
        self.requeue_at(owner.key, pod_index.get_next_availability_time())
        totals = pod_index.sum_counts()
        nodes_to_update = pod_index.outdated_nodes[: _count_allowed_updates(pod_index, totals)]
        for node in sorted(pod_index.pods_to_delete):
            for pod in pod_index.pods_to_delete[node]:
                self.delete_pod(owner, pod)
        for node in () if pod_index.uses_surge else nodes_to_update:
            for pod in pod_index.pods_by_node[node].values():
                if not pod.terminating and self.store.get(Pod, pod.key) is pod:
                    self.delete_pod(owner, pod)
        if nodes := pod_index.nodes_needing_pod + (nodes_to_update if pod_index.uses_surge else []):
            self._create_daemon_pods(owner, pod_index, nodes)
        self._write_status(owner, pod_index, totals)

    def _create_daemon_pods(self, owner: DaemonSet, pod_index: DaemonSetPods, nodes: list[str]) -> None:
        """Create a pod for each of `nodes`. Admission runs once, because it ignores node affinity."""
        prototype = build_pod(
            pod_index.template, owner, labels={REVISION_HASH_LABEL: pod_index.revision_hash}, spec=pod_index.pod_spec
        )
        admission = self.cluster.get_controller(AdmissionChain)
        admission_result = admission.get_cached_admission(
            prototype.spec, prototype.metadata.namespace, prototype.metadata.labels
        )
        for node in nodes:
            pod = replace(prototype, spec=pin_to_node(admission_result.spec, node), node=prototype.spec.node_name)
            admission.mark_admitted(pod, admission_result)
            if (
                not self.create_pods(owner, [pod], replica_identity=node)
                and not self.create_failures[owner.key].is_replacement_failure
            ):
                break

    def _write_status(self, owner: DaemonSet, pod_index: DaemonSetPods, totals: DaemonCounts) -> None:
        status = DaemonSetStatus(
            desired_number_scheduled=totals.desired,
            current_number_scheduled=totals.scheduled,
            number_misscheduled=totals.misscheduled,
            number_ready=totals.ready,
            number_available=totals.available,
            number_unavailable=totals.desired - totals.available,
            updated_number_scheduled=totals.updated,
            observed_generation=owner.metadata.generation,
        )
        if owner.status.observed_generation != status.observed_generation:
            hashes_in_use = {pod.metadata.labels.get(REVISION_HASH_LABEL, "") for pod in pod_index.pods.values()}
            revisions.prune_history(self.cluster, owner, hashes_in_use | {pod_index.revision_hash})
        if status != owner.status:
            self.store.put(replace(owner, status=status))


def _count_allowed_updates(pod_index: DaemonSetPods, totals: DaemonCounts) -> int:
    """Return the number of additional nodes that may start updating under maxSurge or maxUnavailable."""
    rolling_update = pod_index.rolling_update
    if pod_index.uses_surge:
        max_surge = resolve_int_or_percent(rolling_update.max_surge, totals.desired, 0, round_up=True)
        return max(max_surge - totals.surging, 0)
    max_unavailable = resolve_int_or_percent(rolling_update.max_unavailable, totals.desired, 1, round_up=True) or 1
    return max(max_unavailable - totals.unavailable, 0)
