"""Simulates the out-of-service taint on failed nodes, so that a drill recommends it only if it is effective."""

from functools import cached_property

from msgspec import Struct

from berth.analysis.drill.results import RecoveryFailure
from berth.analysis.isolation import suspend_endpoint_publishing
from berth.analysis.owners import get_workload, list_unbound_pods
from berth.analysis.results import Workload
from berth.api.meta.objects import find_condition
from berth.api.meta.selectors import Requirement, matches_requirements
from berth.api.types.nodes import Node, Taint
from berth.api.types.pods import Pod
from berth.api.types.storage import PersistentVolume, PersistentVolumeClaim
from berth.api.well_known import BETA_ZONE, OUT_OF_SERVICE_TAINT, ZONE
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.volumes.attach_detach import AttachDetachController
from berth.simulator.controllers.volumes.binder import list_claim_keys
from berth.simulator.faults import taint_node
from berth.simulator.history import PodBound
from berth.simulator.kubelet.node_liveness import is_node_down

_OUT_OF_SERVICE_TAINT = Taint(OUT_OF_SERVICE_TAINT, "nodeshutdown", "NoExecute")


class _TaintEffect(Struct):
    recovered_workloads: set[Workload]  # those with a pod that became ready
    pending_messages: dict[Workload, str]  # the scheduler's message, for those with a new pod that stayed Pending


class OutOfServiceAdvisor:
    """Advises on the end state of one scenario. The taint is simulated at most once, and is rolled back."""

    def __init__(self, cluster: Cluster, lost_pod_nodes: set[str]) -> None:
        self._cluster = cluster
        self._down_nodes = sorted(name for name in lost_pod_nodes if is_node_down(cluster, name))

    def add_advice(self, problem: str, pod: Pod, workload: Workload) -> RecoveryFailure:
        """Return `problem` followed by the advice for `pod` of `workload`, which is Terminating on a failed node."""
        if reason := describe_unreachable_volume(self._cluster, pod):
            return RecoveryFailure(f"{problem}; no replacement can run elsewhere: {reason}")
        despite_taint = f"{problem}; even with the out-of-service taint (tried in simulation)"
        if message := self._taint_effect.pending_messages.get(workload):
            return RecoveryFailure(f"{despite_taint}, a replacement stays Pending", message)
        if workload not in self._taint_effect.recovered_workloads:
            return RecoveryFailure(f"{despite_taint}, no replacement becomes ready")
        return RecoveryFailure(
            f"{problem}; once the node is surely off, taint it {_OUT_OF_SERVICE_TAINT}, "
            "and the pod is replaced (tried in simulation)"
        )

    @cached_property
    def _taint_effect(self) -> _TaintEffect:
        cluster, tables = self._cluster, self._cluster.store.tables
        with suspend_endpoint_publishing(cluster), cluster.rollback_scope():
            first_record_index = len(cluster.history)
            already_unbound_uids = {pod.metadata.uid for pod in list_unbound_pods(cluster.store)}
            keys = [pod.key for pod, _ in cluster.get_controller(AttachDetachController).list_conflicts()]
            for name in self._down_nodes:
                taint_node(cluster, name, _OUT_OF_SERVICE_TAINT)
            cluster.run_until_idle()
            keys += [record.pod.key for record in cluster.history[first_record_index:] if type(record) is PodBound]
            pods = filter(None, map(cluster.store.get_all(Pod).get, keys))
            return _TaintEffect(
                {get_workload(pod, tables) for pod in pods if pod.ready},
                {
                    get_workload(pod, tables): condition.message
                    for pod in list_unbound_pods(cluster.store)
                    if pod.metadata.uid not in already_unbound_uids
                    and (condition := find_condition(pod.status.conditions, "PodScheduled"))
                },
            )


def describe_unreachable_volume(cluster: Cluster, pod: Pod) -> str | None:
    """Describe the first volume of the bound `pod` that only failed nodes can access, or return None."""
    for key in list_claim_keys(pod):
        claim = cluster.store.get(PersistentVolumeClaim, key)
        volume = cluster.store.get(PersistentVolume, claim.spec.volume_name) if claim else None
        if claim is None or volume is None or claim.metadata.controller or not (terms := _list_topology_terms(volume)):
            continue  # a claim that its pod owns is ephemeral, and the replacement gets a new one
        nodes = cluster.store.get_all(Node).values()
        matching_nodes = (
            node for node in nodes if any(matches_requirements(node.metadata.labels, term) for term in terms)
        )
        if all(is_node_down(cluster, node.key) for node in matching_nodes):
            location = " or ".join(",".join(map(str, term)) for term in terms)
            name = claim.metadata.name
            return f"the volume of its claim {name} is only reachable where {location}, and every such node is down"
    return None


def _list_topology_terms(volume: PersistentVolume) -> list[tuple[Requirement, ...]]:
    """Return terms of which a node must match one to access `volume`; empty if every node can."""
    if (affinity := volume.spec.node_affinity) and affinity.required:
        return [term.match_expressions for term in affinity.required.node_selector_terms]
    labels = volume.metadata.labels
    zones = labels.get(ZONE) or labels.get(BETA_ZONE)
    return [(Requirement(key, "In", tuple(zones.split("__"))),) for key in (ZONE, BETA_ZONE)] if zones else []
