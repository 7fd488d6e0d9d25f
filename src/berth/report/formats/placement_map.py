"""The JSON data of zones, nodes and pods that `static/map.js` renders. It reads `array_like` structs by position."""

from collections import Counter
from collections.abc import Container

from msgspec import Struct

from berth.analysis.placement_snapshot import NodeUsage, PlacementSnapshot
from berth.api.meta.quantities import format_resource_amount
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.well_known import UNSCHEDULABLE_TAINT
from berth.report.escaping import escape_unprintable
from berth.scheduler.cache.node_table import get_natural_sort_key


class MapWorkload(Struct):
    kind: str
    namespace: str
    name: str
    pods: int


class MapPod(Struct, array_like=True, gc=False):
    name: str
    workload_index: int  # into `PlacementMap.workloads`
    state: str  # empty for a ready pod
    is_new: bool


class MapResourceUsage(Struct, array_like=True, gc=False):
    resource: str
    utilization: float
    label: str


class MapNode(Struct, omit_defaults=True, gc=False):
    name: str
    zone: str
    use: list[MapResourceUsage]  # cpu, memory, pods, then any other requested resource
    pods: list[MapPod]
    states: list[str] = []
    taints: list[str] = []


class PlacementMap(Struct):
    workloads: list[MapWorkload]  # those with new pods first, then by descending pod count
    nodes: list[MapNode]
    unbound: list[MapPod]
    applied: bool  # whether to distinguish new pods from existing ones


def build_placement_map(snapshot: PlacementSnapshot, failed_nodes: Container[str] = ()) -> PlacementMap:
    """Return the map of `snapshot`. `failed_nodes` are marked as failed even while their Ready condition is true."""
    active_pods = [entry for entry in snapshot.pods if not entry.pod.finished]
    pod_counts = Counter(entry.workload for entry in active_pods)
    workloads = sorted(
        pod_counts,
        key=lambda workload: (
            workload not in snapshot.new_pod_counts,
            -pod_counts[workload],
            get_natural_sort_key(workload.name),
        ),
    )
    workload_indexes = {workload: index for index, workload in enumerate(workloads)}
    pods_by_node: dict[str, list[MapPod]] = {}
    for entry in active_pods:
        name = escape_unprintable(entry.pod.metadata.name)
        map_pod = MapPod(name, workload_indexes[entry.workload], _get_pod_state(entry.pod), entry.is_new)
        pods_by_node.setdefault(entry.pod.node, []).append(map_pod)
    for node_pods in pods_by_node.values():
        node_pods.sort(key=lambda pod: (pod.workload_index, get_natural_sort_key(pod.name)))
    return PlacementMap(
        [
            MapWorkload(
                escape_unprintable(workload.kind),
                escape_unprintable(workload.namespace),
                escape_unprintable(workload.name),
                pod_counts[workload],
            )
            for workload in workloads
        ],
        [
            _build_node(usage, pods_by_node.get(usage.node.key, []), usage.node.key in failed_nodes)
            for usage in snapshot.nodes
        ],
        pods_by_node.get("", []),
        snapshot.is_after_apply,
    )


def list_node_states(node: Node) -> list[str]:
    return ["NotReady"] * (not node.ready) + ["cordoned"] * node.spec.unschedulable


def format_taints(node: Node) -> list[str]:
    """Return the taints of `node`, except the one that a cordon implies."""
    return [
        str(taint) for taint in node.spec.taints if not (taint.key == UNSCHEDULABLE_TAINT and node.spec.unschedulable)
    ]


def _build_node(usage: NodeUsage, pods: list[MapPod], is_failed: bool) -> MapNode:
    node = usage.node
    return MapNode(
        escape_unprintable(node.key),
        escape_unprintable(node.zone),
        [_build_resource_usage(usage, resource) for resource in {"cpu": 0, "memory": 0, "pods": 0} | usage.requested],
        pods,
        ["failed"] * is_failed + list_node_states(node),
        [escape_unprintable(taint) for taint in format_taints(node)],
    )


def _build_resource_usage(usage: NodeUsage, resource: str) -> MapResourceUsage:
    requested, allocatable = usage.requested.get(resource, 0), usage.get_allocatable(resource)
    label = f"{format_resource_amount(resource, requested)} of {format_resource_amount(resource, allocatable)}"
    return MapResourceUsage(escape_unprintable(resource), round(usage.get_utilization(resource), 3), label)


def _get_pod_state(pod: Pod) -> str:
    if pod.terminating:
        return "Terminating"
    if not pod.node:
        return "Pending"
    return "" if pod.ready else "not ready"
