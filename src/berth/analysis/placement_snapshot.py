"""A snapshot of pod placement and node utilization: the input of a placement map."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct

from berth.analysis.owners import INTERMEDIATE_OWNER_KINDS, get_workload
from berth.analysis.results import Placement, Workload
from berth.api.meta.quantities import parse_milli, to_scheduler_units
from berth.api.releases import KubernetesRelease
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.scheduler.cache.node_table import get_natural_sort_key
from berth.simulator.cluster import Cluster


class WorkloadPod(Struct, gc=False):
    pod: Pod
    workload: Workload
    is_new: bool  # placed during the stage that the result covers


class NodeUsage(Struct, gc=False):
    node: Node
    pods: list[WorkloadPod]  # without finished pods, which hold no resources
    requested: dict[str, int]  # millicores for cpu, whole units for other resources

    def get_allocatable(self, resource: str) -> int:
        return to_scheduler_units(resource, parse_milli(self.node.allocatable.get(resource, 0)))

    def get_utilization(self, resource: str) -> float:
        """Return the requested fraction of the node's allocatable `resource`."""
        return self.requested.get(resource, 0) / (self.get_allocatable(resource) or 1)


class PlacementSnapshot:
    """Copies only references to immutable objects, so it is cheap and is unaffected by later writes or rollbacks."""

    def __init__(
        self,
        cluster: Cluster,
        placements: Iterable[Placement] = (),
        *,
        is_after_apply: bool = False,
        previous_pods: Iterable[Pod] = (),
    ) -> None:
        self.is_after_apply, self._release, store = is_after_apply, cluster.release, cluster.store
        self._nodes = list(store.get_all(Node).values())
        self._pods = list(store.get_all(Pod).values())
        self._owners = {kind: store.tables[kind].copy() for kind in INTERMEDIATE_OWNER_KINDS}
        self._placements = placements
        self._previous_pods = previous_pods

    @cached_property
    def pods(self) -> list[WorkloadPod]:
        """All pods, including unbound and finished ones."""
        new_keys = {placement.key for placement in self._placements}
        return [WorkloadPod(pod, get_workload(pod, self._owners), pod.key in new_keys) for pod in self._pods]

    @cached_property
    def nodes(self) -> list[NodeUsage]:
        """The usage of each node, sorted by zone and then by name."""
        pods_by_node: defaultdict[str, list[WorkloadPod]] = defaultdict(list)
        for entry in self.pods:
            if not entry.pod.finished:
                pods_by_node[entry.pod.node].append(entry)
        nodes = sorted(self._nodes, key=lambda node: (not node.zone, node.zone, get_natural_sort_key(node.key)))
        return [
            NodeUsage(node, pods_by_node[node.key], _sum_requests(pods_by_node[node.key], self._release))
            for node in nodes
        ]

    @cached_property
    def new_pod_counts(self) -> dict[Workload, Counter[str]]:
        """The number of new pods that still exist, by workload and then by node name."""
        counts: defaultdict[Workload, Counter[str]] = defaultdict(Counter)
        for entry in self.pods:
            if entry.is_new and entry.pod.node:
                counts[entry.workload][entry.pod.node] += 1
        return dict(counts)

    @cached_property
    def new_devices(self) -> dict[Workload, set[tuple[str, str, str]]]:
        """The driver, pool and name of the devices of the new pods that still exist, by workload."""
        by_key = {placement.key: placement.devices for placement in self._placements if placement.devices}
        devices: defaultdict[Workload, set[tuple[str, str, str]]] = defaultdict(set)
        for entry in self.pods if by_key else ():
            for device in by_key.get(entry.pod.key, ()) if entry.pod.node else ():
                devices[entry.workload].add((device.driver, device.pool, device.device))
        return dict(devices)

    @cached_property
    def removed_pods(self) -> list[WorkloadPod]:
        """The pods that were on a node before the apply and no longer exist."""
        remaining_uids = {pod.metadata.uid for pod in self._pods}
        return [
            WorkloadPod(pod, get_workload(pod, self._owners), is_new=False)
            for pod in self._previous_pods
            if pod.node and not pod.finished and pod.metadata.uid not in remaining_uids
        ]


def _sum_requests(entries: list[WorkloadPod], release: KubernetesRelease) -> dict[str, int]:
    totals: dict[str, int] = {}
    for entry in entries:
        for resource, units in entry.pod.get_requests(release).items():
            totals[resource] = totals.get(resource, 0) + units
    return totals
