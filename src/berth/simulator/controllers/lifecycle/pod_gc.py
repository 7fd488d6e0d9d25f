"""The pod garbage collector: deletes the pods of missing or out-of-service nodes, and excess terminated pods."""

from collections.abc import Mapping

from msgspec.structs import replace

from berth.api.meta.objects import Condition, Object, with_condition
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, build_disruption_target
from berth.api.well_known import OUT_OF_SERVICE_TAINT
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.history import PodEvicted
from berth.simulator.kubelet.node_liveness import NODE_FAILURE_TIMES
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

QUARANTINE_SECONDS = 40  # how long a node must have been missing
TERMINATED_POD_THRESHOLD = 12_500

# By node name: (the time since which it is missing, whether it ever existed).
_MISSING_NODES = StateTable[str, tuple[float, bool]]("missing_nodes")
_FINISHED_PODS_KEY = "/finished"  # the only key that is not a node name
_PERIOD_SECONDS = 20


class PodGCController(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._finished_keys: set[str] = set()

    @property
    def missing_nodes(self) -> Mapping[str, tuple[float, bool]]:
        return self.cluster.state[_MISSING_NODES]

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Node: self._observe_nodes, Pod: self._observe_pods}

    def requeue_unfinished_keys(self) -> None:
        self.dirty_keys.update(dict.fromkeys(self.missing_nodes))

    def record_missing_node(self, node: str, *, existed: bool = False) -> None:
        """Record that `node` does not exist although pods may be bound to it. `existed` means that it was deleted."""
        if node not in self.missing_nodes:
            self.cluster.state.set(_MISSING_NODES, node, (self.cluster.now, existed))
        self.dirty_keys[node] = None

    def _observe_nodes(self, changes: list[Change[Node]]) -> None:
        for old, new in changes:
            if new is not None:
                if new.spec.taints and _is_out_of_service(new):
                    self.dirty_keys[new.key] = None
            elif old is not None:
                self.record_missing_node(old.key, existed=True)
                self.cluster.state.delete(NODE_FAILURE_TIMES, old.key)

    def _observe_pods(self, changes: list[Change[Pod]]) -> None:
        finished = self._finished_keys
        for old, new in changes:
            if finished and old is not None:
                finished.discard(old.key)
            if new is None:
                continue
            if new.status.phase in ("Succeeded", "Failed"):
                finished.add(new.key)
            if new.metadata.deletion_timestamp is not None:
                node = self.store.get(Node, new.node)
                if node is not None and node.spec.taints and _is_out_of_service(node):
                    self.dirty_keys[node.key] = None
        if (
            len(finished) > TERMINATED_POD_THRESHOLD
            and self.cluster.timers.get_deadline(self, _FINISHED_PODS_KEY) is None
        ):
            self.requeue_at(_FINISHED_PODS_KEY, self.cluster.now + _PERIOD_SECONDS, background=True)

    def reconcile(self, key: str) -> None:
        if key == _FINISHED_PODS_KEY:
            self._delete_excess_finished_pods()
        elif (node := self.store.get(Node, key)) is not None:
            self.cluster.state.delete(_MISSING_NODES, key)
            self.requeue_at(key, None)
            if _is_out_of_service(node):
                self._force_delete_pods([pod for pod in self.store.list_node_pods(key) if pod.terminating])
        elif key in self.missing_nodes:
            self._delete_orphaned_pods(key)

    def _delete_orphaned_pods(self, node: str) -> None:
        missing_time, existed = self.missing_nodes[node]
        # A partial snapshot may list running pods on a node that it omits. Those are kept.
        pods = [pod for pod in self.store.list_node_pods(node) if existed or pod.status.start_time is None]
        if pods and self.cluster.now < missing_time + QUARANTINE_SECONDS:
            self.requeue_at(node, missing_time + QUARANTINE_SECONDS)
            return
        self.cluster.state.delete(_MISSING_NODES, node)
        for pod in pods:
            if pod.is_active:
                detail = f"there is no node named {node}"
                self.cluster.history.append(PodEvicted(self.cluster.now, pod, "DeletionByPodGC", detail))
        message = "PodGC: node no longer exists"
        self._force_delete_pods(pods, build_disruption_target("DeletionByPodGC", message, self.cluster.timestamp))

    def _delete_excess_finished_pods(self) -> None:
        finished = list(map(self.store.get_all(Pod).__getitem__, self._finished_keys))
        finished.sort(key=lambda pod: (pod.status.reason != "Evicted", pod.metadata.creation_timestamp or "", pod.key))
        self._force_delete_pods(finished[:-TERMINATED_POD_THRESHOLD])

    def _force_delete_pods(self, pods: list[Pod], disruption: Condition | None = None) -> None:
        """Force-delete `pods`. Unfinished ones are first marked Failed, with the condition `disruption` if given."""
        for pod in pods:
            if not pod.finished:
                status = replace(pod.status, phase="Failed")
                if disruption is not None:
                    status.conditions = with_condition(status.conditions, disruption)
                self.store.put(replace(pod, status=status))
            if pod.metadata.deletion_grace_period_seconds != 0 or not pod.metadata.finalizers:
                operations.delete_object(self.cluster, pod, grace_seconds=0)


def _is_out_of_service(node: Node) -> bool:
    return any(taint.key == OUT_OF_SERVICE_TAINT for taint in node.spec.taints) and not node.ready
