"""`kubectl drain --ignore-daemonsets --delete-emptydir-data --force`, on the virtual clock."""

from math import ceil

from berth.api.types.pods import Pod
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.apiserver.eviction import DisruptionBudgetError, evict_pod
from berth.simulator.cluster import Cluster
from berth.simulator.faults import cordon_node
from berth.simulator.kubelet.admission import is_static
from berth.simulator.kubelet.node_liveness import is_node_down

RETRY_SECONDS = 5
type DrainBlocker = tuple[Pod, str]  # a pod that blocks the drain indefinitely, and the reason


def drain_nodes(cluster: Cluster, nodes: list[str]) -> list[DrainBlocker]:
    """Cordon all of `nodes`, then drain them in order. Return the pods that kubectl would wait for indefinitely."""
    for node in nodes:
        cordon_node(cluster, node)
    return [blocker for node in nodes for blocker in _drain_node(cluster, node)]


def _drain_node(cluster: Cluster, node: str) -> list[DrainBlocker]:
    pods = list(filter(_is_drainable, cluster.store.list_node_pods(node)))
    while True:
        pods, revision = _get_remaining_pods(cluster, pods), cluster.store.revision
        denied_evictions = [
            (pod, reason) for pod in pods if not pod.terminating and (reason := _try_eviction(cluster, pod))
        ]
        cluster.run_until_idle(until=cluster.now)
        if not (pods := _get_remaining_pods(cluster, pods)):
            return []
        next_time = cluster.timers.get_next_deadline() if cluster.timers.foreground_count else None
        if denied_evictions and cluster.store.revision != revision:
            next_time = cluster.now + RETRY_SECONDS
        if next_time is None:
            return denied_evictions + [
                (pod, _describe_stuck_termination(cluster, pod)) for pod in pods if pod.terminating
            ]
        if denied_evictions:  # skip the retries before the next timer, which would have the same result
            next_time = cluster.now + RETRY_SECONDS * ceil((next_time - cluster.now) / RETRY_SECONDS)
        cluster.run_until_idle(until=next_time)


def _is_drainable(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return not is_static(pod) and (owner is None or owner.kind != "DaemonSet" or pod.finished)


def _get_remaining_pods(cluster: Cluster, pods: list[Pod]) -> list[Pod]:
    """Return the stored value of each of `pods` that still exists."""
    stored_pods = cluster.store.get_all(Pod)
    return [
        current for pod in pods if (current := stored_pods.get(pod.key)) and current.metadata.uid == pod.metadata.uid
    ]


def _try_eviction(cluster: Cluster, pod: Pod) -> str | None:
    """Evict `pod` and return None, or return the reason that the eviction was denied."""
    try:
        evict_pod(cluster, pod, detail=f"{pod.node} was drained")
    except DisruptionBudgetError as error:
        return error.cause_message
    except StatusError as error:
        return error.message
    return None


def _describe_stuck_termination(cluster: Cluster, pod: Pod) -> str:
    if is_node_down(cluster, pod.node):
        return "It stays Terminating, because its node is down and cannot confirm that it has stopped"
    if not pod.metadata.finalizers:
        return "It was already stuck Terminating"
    return f"It stays Terminating until these finalizers are removed: {', '.join(pod.metadata.finalizers)}"
