"""The memory usage of pods, and their ranking by the kubelet's eviction manager and by the kernel's OOM killer."""

from msgspec import Struct

from berth.api.meta.quantities import Quantity, parse_milli, to_scheduler_units
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.containers import Container
from berth.api.types.nodes import Node
from berth.api.types.pod_resources import aggregate_container_resources, get_container_requests
from berth.api.types.pods import Pod, PodSpec
from berth.simulator.cluster import Cluster
from berth.simulator.kubelet.admission import is_critical
from berth.simulator.state_tables import StateTable

EVICTION_THRESHOLD = 100 * 2**20
# Pod key to (uid, bytes).
MEMORY_OVERRIDES = StateTable[str, tuple[str, int]]("memory_overrides", get_owner_uid=lambda _, value: value[0])
_GUARANTEED_ADJUSTMENT, _BEST_EFFORT_ADJUSTMENT = -997, 1000


class EvictionCandidate(Struct, frozen=True, gc=False):
    """A pod in the kubelet's eviction ranking. `usage` and `request` are in bytes."""

    pod: Pod
    usage: int
    request: int

    @property
    def rank(self) -> tuple[bool, int, int]:
        """The sort key: the lowest is evicted first. It ignores the QoS class. Any pod exceeds a request of 0."""
        return self.request > 0 and self.usage <= self.request, self.pod.priority, self.request - self.usage


class OomCandidate(Struct, frozen=True, gc=False):
    """A container in the kernel's OOM ranking."""

    pod: Pod
    container: str
    usage: int
    oom_score_adj: int
    badness: int  # the highest is killed first


def parse_bytes(quantity: Quantity) -> int:
    return to_scheduler_units("memory", parse_milli(quantity))


def get_memory_capacity(node: Node) -> int:
    return parse_bytes(node.status.capacity.get("memory") or node.allocatable.get("memory", 0))


def get_pods_cgroup_limit(node: Node) -> int:
    """Return the memory limit of the pods' cgroup on `node`: capacity minus the kube and system reservations."""
    return min(parse_bytes(node.allocatable.get("memory", 0)) + EVICTION_THRESHOLD, get_memory_capacity(node))


def get_eviction_usage_limit(node: Node, release: KubernetesRelease) -> int:
    """Return the total pod usage, in bytes, above which `node` is under memory pressure."""
    capacity = get_memory_capacity(node)
    if Feature.EVICTION_EXCLUDES_HUGE_PAGES in release:
        capacity -= sum(
            parse_bytes(size) for name, size in node.status.capacity.items() if name.startswith("hugepages-")
        )
    return min(capacity, get_pods_cgroup_limit(node)) - EVICTION_THRESHOLD


def get_memory_override(cluster: Cluster, pod: Pod) -> int | None:
    uid, usage = cluster.state[MEMORY_OVERRIDES].get(pod.key, (None, None))
    return usage if uid == pod.metadata.uid else None


def uses_memory(pod: Pod) -> bool:
    """Return whether `pod` is running. A hand-written, bound pod has no phase until the controllers have run."""
    return bool(pod.node) and pod.status.phase in ("Running", "")


def get_container_usage(cluster: Cluster, pod: Pod) -> dict[str, int]:
    """Return the bytes that each running container of `pod` uses. Usage above the requests is added to the first."""
    if not uses_memory(pod) or not pod.spec.containers:
        return {}
    usage_by_container = {
        container.name: get_memory_request(container) for container in pod.spec.long_running_containers
    }
    total = get_memory_override(cluster, pod)
    if total is None and pod.spec.resources and "memory" in pod.spec.resources.requests:
        total = parse_bytes(pod.spec.resources.requests["memory"])
    if total is not None:
        first_name, *other_names = usage_by_container
        for name in other_names:
            usage_by_container[name] = min(usage_by_container[name], total)
            total -= usage_by_container[name]
        usage_by_container[first_name] = total
    for status in pod.status.container_statuses + pod.status.init_container_statuses:
        if status.state is not None and status.state.running is None:
            usage_by_container.pop(status.name, None)
    return usage_by_container


def get_pod_usage(cluster: Cluster, pod: Pod) -> int:
    return sum(get_container_usage(cluster, pod).values())


def get_node_usage(cluster: Cluster, node: str) -> int:
    return sum(get_pod_usage(cluster, pod) for pod in cluster.store.list_node_pods(node))


def get_memory_request(container: Container) -> int:
    return parse_bytes(container.resources.requests.get("memory", 0))


def compute_oom_score_adj(pod: Pod, container: Container, capacity: int, release: KubernetesRelease) -> int:
    qos, spec = pod.get_qos_class(release), pod.spec
    if qos == "Guaranteed" or spec.priority_class_name == "system-node-critical":
        return _GUARANTEED_ADJUSTMENT
    if qos == "BestEffort":
        return _BEST_EFFORT_ADJUSTMENT
    request = get_memory_request(container)
    if container in spec.init_containers and container.is_sidecar:  # a sidecar must outlive the regular containers
        request = max(request, min(map(get_memory_request, spec.containers), default=0))
    return min(max(1000 - 1000 * (request + _get_pod_request_share(spec)) // max(capacity, 1), 3), 999)


def rank_eviction_candidates(cluster: Cluster, node: Node) -> list[EvictionCandidate]:
    """Return the pods on `node` in eviction order, without the critical pods, which are never evicted."""
    pods = (pod for pod in cluster.store.list_node_pods(node.key) if uses_memory(pod) and not is_critical(pod))
    candidates = (
        EvictionCandidate(pod, get_pod_usage(cluster, pod), pod.get_requests(cluster.release).memory) for pod in pods
    )
    return sorted(candidates, key=lambda candidate: (candidate.rank, candidate.pod.key))


def rank_oom_candidates(cluster: Cluster, node: Node) -> list[OomCandidate]:
    """Return the containers on `node` in OOM kill order.

    The kubelet derives oom_score_adj from the capacity; the kernel scales it by the limit of the exhausted cgroup.
    """
    capacity, limit, candidates = get_memory_capacity(node), get_pods_cgroup_limit(node), []
    for pod in cluster.store.list_node_pods(node.key):
        usage_by_container = get_container_usage(cluster, pod)
        for container in pod.spec.long_running_containers:
            if (usage := usage_by_container.get(container.name)) is not None:
                adjustment = compute_oom_score_adj(pod, container, capacity, cluster.release)
                candidates.append(
                    OomCandidate(pod, container.name, usage, adjustment, usage + adjustment * (limit // 1000))
                )
    return sorted(candidates, key=lambda candidate: (-candidate.badness, candidate.pod.key))


def _get_pod_request_share(spec: PodSpec) -> int:
    """Return each container's share of the pod-level memory request that no container of `spec` requests."""
    if spec.resources is None or "memory" not in spec.resources.requests:
        return 0
    containers = spec.containers + spec.init_containers
    remainder = parse_bytes(spec.resources.requests["memory"]) - to_scheduler_units(
        "memory", aggregate_container_resources(spec, get_container_requests).get("memory", 0)
    )
    return max(remainder, 0) // len(containers)
