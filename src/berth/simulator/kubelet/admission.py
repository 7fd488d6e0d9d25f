"""Kubelet admission: the only check of a pod that is created with a `nodeName`."""

from msgspec.structs import replace

from berth.api.disruption_reasons import TERMINATION_BY_KUBELET
from berth.api.releases import KubernetesRelease
from berth.api.types.nodes import NO_SCHEDULE, Node, Taint, find_toleration
from berth.api.types.pods import Pod, PodStatus
from berth.api.well_known import (
    DISK_PRESSURE_TAINT,
    MEMORY_PRESSURE_TAINT,
    MIRROR_POD_ANNOTATION,
    OS_LABEL,
    PID_PRESSURE_TAINT,
)
from berth.scheduler.scheduler import Scheduler
from berth.simulator.cluster import Cluster
from berth.simulator.history import PodEvicted, PodRejected
from berth.simulator.kubelet import pod_status
from berth.simulator.scheduling import SchedulerController
lazy from berth.scheduler.node_predicates import check_kubelet_admission
lazy from berth.simulator.kubelet.sysctls import check_sysctls

PRESSURE_TAINT_KEYS = {
    "MemoryPressure": MEMORY_PRESSURE_TAINT,
    "DiskPressure": DISK_PRESSURE_TAINT,
    "PIDPressure": PID_PRESSURE_TAINT,
}
_CRITICAL_PRIORITY = 2_000_000_000
_QOS_REPRIEVE_ORDER = ("Guaranteed", "Burstable", "BestEffort")


def is_static(pod: Pod) -> bool:
    """Return whether `pod` is the mirror pod of a static pod."""
    owner = pod.metadata.controller
    return MIRROR_POD_ANNOTATION in pod.metadata.annotations or (owner is not None and owner.kind == "Node")


def is_critical(pod: Pod) -> bool:
    return pod.priority >= _CRITICAL_PRIORITY or is_static(pod)


def admit_new_pods(cluster: Cluster, node: Node) -> list[Pod]:
    """Admit or reject the new pods on `node` in creation order, and return the admitted ones."""
    cluster.dispatch_changes()
    scheduler, node_pods = cluster.get_controller(SchedulerController).scheduler, cluster.store.list_node_pods(node.key)
    new_pods = [pod for pod in node_pods if pod_status.is_new(pod) and not pod.terminating]
    for pod in new_pods:  # the scheduler already counts them, but the kubelet does not
        scheduler.set_pod(pod.key, None)
    for pod in sorted(new_pods, key=lambda pod: pod.metadata.creation_timestamp or ""):
        rejection = (
            _check_node_state(pod, node, cluster.release)
            or check_sysctls(cluster, pod)
            or check_kubelet_admission(scheduler, pod)
        )
        if rejection is None or (
            rejection[0].startswith("OutOf") and _preempt_for_critical_pod(cluster, scheduler, pod)
        ):
            scheduler.set_pod(pod.key, pod)
        else:
            _reject_pod(cluster, pod, *rejection)
    return [pod for pod in new_pods if cluster.store.get(Pod, pod.key) is pod]


def _check_node_state(pod: Pod, node: Node, release: KubernetesRelease) -> tuple[str, str] | None:
    """Return the reason and message if node pressure or the node's operating system rejects `pod`."""
    pressures = [
        condition.type
        for condition in node.status.conditions
        if condition.status == "True" and condition.type in PRESSURE_TAINT_KEYS
    ]
    is_tolerated = pressures == ["MemoryPressure"] and _tolerates_memory_pressure(pod, release)
    if pressures and not is_critical(pod) and not is_tolerated:
        return "Evicted", f"The node had condition: [{' '.join(pressures)}]. "
    node_os = node.metadata.labels.get(OS_LABEL, "linux")
    if pod.metadata.labels.get(OS_LABEL, node_os) != node_os:
        detail = f"Failed to admit pod as the `{OS_LABEL}` label doesn't match node label"
        return "PodOSSelectorNodeLabelDoesNotMatch", detail
    if pod.spec.os is not None and pod.spec.os.name != node_os:
        return "PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS"
    return None


def _tolerates_memory_pressure(pod: Pod, release: KubernetesRelease) -> bool:
    taint = Taint(PRESSURE_TAINT_KEYS["MemoryPressure"], effect=NO_SCHEDULE)
    return pod.get_qos_class(release) != "BestEffort" or find_toleration(taint, pod.spec.tolerations) is not None


def _preempt_for_critical_pod(cluster: Cluster, scheduler: Scheduler, pod: Pod) -> bool:
    """Preempt a minimal set of pods, by QoS class, if `pod` is critical and lacks only resources.

    Return whether `pod` now fits.
    """
    if not is_critical(pod):
        return False
    node_pods = (
        other for other in cluster.store.list_node_pods(pod.node) if other.key in scheduler.cache.assigned_pods
    )
    victims = [other for other in node_pods if not is_critical(other) or other.priority < pod.priority]
    if check_kubelet_admission(scheduler, pod, victims):
        return False
    victims.sort(
        key=lambda other: (
            _QOS_REPRIEVE_ORDER.index(other.get_qos_class(cluster.release)),
            (requests := other.get_requests(cluster.release)).memory,
            requests.cpu,
        )
    )
    for candidate in list(victims):
        if not check_kubelet_admission(
            scheduler, pod, remaining_victims := [other for other in victims if other is not candidate]
        ):
            victims = remaining_victims
    for victim in victims:
        status = pod_status.mark_terminated_by_kubelet(
            victim.status, cluster.timestamp, "Preempting", "Preempted in order to admit critical pod"
        )
        terminated_pod = cluster.store.put(replace(victim, status=status))
        scheduler.set_pod(victim.key, terminated_pod)
        detail = f"to admit the critical pod {pod.key}"
        cluster.history.append(PodEvicted(cluster.now, terminated_pod, TERMINATION_BY_KUBELET, detail))
    return True


def _reject_pod(cluster: Cluster, pod: Pod, reason: str, detail: str) -> None:
    status = PodStatus("Failed", (), reason, f"Pod was rejected: {detail}", cluster.timestamp)
    status.copy_claim_statuses(pod.status)
    status.qos_class = pod.status.qos_class
    rejected_pod = cluster.store.put(replace(pod, status=status))
    cluster.history.append(PodRejected(cluster.now, rejected_pod, reason, detail, "kubelet", is_warning=True))
