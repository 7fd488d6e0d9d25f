"""Reports pods that the scheduler's records omit: those created with a `nodeName`, and those that a kubelet rejects."""

from berth.analysis.results import Finding, FindingCause, Placement, StageResult, list_allocated_devices
from berth.api.types.devices import ResourceClaim
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.devices.controller import ResourceClaimController
from berth.simulator.history import HistoryRecord, PodRejected, PreboundPodCreated


def get_rejected_pod_uids(records: list[HistoryRecord]) -> set[str]:
    """Return the uids of the pods that a kubelet rejected. They never ran, so they are not placements."""
    return {record.involved_object.metadata.uid for record in records if type(record) is PodRejected}


def add_prebound_and_rejected_pods(result: StageResult, cluster: Cluster, records: list[HistoryRecord]) -> None:
    """Add to `result` a placement for each pre-bound pod that starts, and a finding for each bare pod that does not."""
    rejected_uids, store = get_rejected_pod_uids(records), cluster.store
    for record in records:
        if type(record) is PodRejected and isinstance(pod := record.involved_object, Pod):
            reason = f"the kubelet of {pod.node} refuses it with {pod.status.reason}: {pod.status.message}"
            _add_bare_pod_finding(result, pod, reason, FindingCause.REFUSED)
    for pod in (record.pod for record in records if type(record) is PreboundPodCreated):
        if (node := store.get(Node, pod.node)) is None:
            reason = f"its nodeName is {pod.node}, and there is no such node: it never starts"
            _add_bare_pod_finding(result, pod, reason, FindingCause.MISSING_NODE)
        elif not node.ready:
            reason = f"its nodeName is {pod.node}, which is not Ready: it never starts"
            _add_bare_pod_finding(result, pod, reason, FindingCause.UNREADY)
        elif pod.metadata.uid in rejected_uids:
            continue
        elif cluster.get_controller(ResourceClaimController).is_blocked(pod):
            reason = "its nodeName bypasses the scheduler, so its resource claims get no devices: it never starts"
            _add_bare_pod_finding(result, pod, reason, FindingCause.UNREADY)
        else:
            claims = filter(None, map(store.get_all(ResourceClaim).get, pod.list_resource_claim_keys()))
            devices = list_allocated_devices(claims)
            result.placements.append(Placement(pod.metadata.namespace, pod.metadata.name, pod.node, devices))


def _add_bare_pod_finding(result: StageResult, pod: Pod, reason: str, cause: FindingCause) -> None:
    """Do nothing if `pod` has a controller, because its workload is then reported as stuck."""
    if pod.metadata.controller is None:
        result.stuck.append(Finding(pod.metadata.namespace, pod.metadata.name, Pod.kind, reason, cause))
