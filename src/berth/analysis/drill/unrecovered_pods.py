"""Explains why the pods that a drill removed are not replaced."""

from collections.abc import Iterable, Mapping

from berth.analysis.drill.out_of_service import OutOfServiceAdvisor, describe_unreachable_volume
from berth.analysis.drill.results import RecoveryFailure
from berth.analysis.owners import get_workload
from berth.analysis.results import Workload
from berth.api.types.devices import ResourceClaim
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.lifecycle.node_lifecycle import NodeLifecycleController
from berth.simulator.controllers.volumes.attach_detach import AttachDetachController
from berth.simulator.kubelet.admission import is_static
from berth.simulator.kubelet.node_liveness import is_node_down


def explain_unrecovered_pods(
    cluster: Cluster,
    lost_pods: Iterable[Pod],
    known_failures: Mapping[Workload, RecoveryFailure],
    advisor: OutOfServiceAdvisor,
) -> RecoveryFailure:
    """Return the first failure among `lost_pods`, or else the first of their workloads in `known_failures`."""
    workloads: dict[Workload, None] = {}
    for pod in lost_pods:
        workload = get_workload(pod, cluster.store.tables)
        workloads[workload] = None
        if failure := _explain_lost_pod(cluster, pod, workload, advisor):
            return failure
    failures = (known_failures[workload] for workload in workloads if workload in known_failures)
    return next(failures, RecoveryFailure("nothing replaces the pods that were lost"))


def _explain_lost_pod(
    cluster: Cluster, lost_pod: Pod, workload: Workload, advisor: OutOfServiceAdvisor
) -> RecoveryFailure | None:
    if is_static(lost_pod):
        return RecoveryFailure("a static pod runs only on its own node")
    if workload.kind == "DaemonSet":
        return RecoveryFailure("a DaemonSet's pod runs only on its own node")
    pod = cluster.store.get(Pod, lost_pod.key)
    is_same_pod = pod is not None and pod.metadata.uid == lost_pod.metadata.uid
    if pod is not None and is_same_pod and is_node_down(cluster, pod.node):
        if not pod.terminating:
            node = cluster.store.get_all(Node)[pod.node]
            reason = cluster.get_controller(NodeLifecycleController).explain_paused_eviction(node)
            reason = reason or "it tolerates an unreachable node indefinitely"
            return RecoveryFailure(f"{pod.metadata.name} is never evicted from {pod.node}: {reason}")
        if workload.kind != Pod.kind:
            return _explain_terminating_pod(cluster, pod, workload, advisor)
    if workload.kind == Pod.kind and (pod is None or not pod.is_active):
        return RecoveryFailure("nothing recreates a bare pod")
    return None


def _explain_terminating_pod(
    cluster: Cluster, pod: Pod, workload: Workload, advisor: OutOfServiceAdvisor
) -> RecoveryFailure | None:
    """Return how `pod`, which is Terminating on a failed node, blocks its replacement, or None if it does not."""
    state = f"{pod.metadata.name} stays Terminating on {pod.node}"
    if workload.kind == "StatefulSet":
        return advisor.add_advice(f"{state}, and a StatefulSet never runs two pods of one name", pod, workload)
    if reason := describe_unreachable_volume(cluster, pod):
        return RecoveryFailure(f"{pod.metadata.name} cannot be replaced: {reason}")
    for claim in filter(None, map(cluster.store.get_all(ResourceClaim).get, pod.list_resource_claim_keys())):
        selector = claim.status.allocation.node_selector if claim.status.allocation else None
        # A replacement gets a new claim from a template, and `matchFields` names the one node of an allocation.
        if (
            not claim.metadata.controller
            and selector
            and any(term.match_fields for term in selector.node_selector_terms)
        ):
            problem = f"{state} and keeps the resource claim {claim.metadata.name} allocated there"
            return advisor.add_advice(f"{problem}, so its replacement stays Pending", pod, workload)
    if conflict := cluster.get_controller(AttachDetachController).find_conflict_caused_by(pod):
        volume = conflict.volume.description
        problem = f"{state} and keeps {volume} attached there, so its replacement stays in ContainerCreating"
        return advisor.add_advice(problem, pod, workload)
    return None
