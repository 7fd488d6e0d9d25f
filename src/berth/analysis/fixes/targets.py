"""The object whose pod spec a fix changes."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from berth.analysis.fixes.edits import Edit, EditPath
from berth.analysis.fixes.reserved_nodes import is_reserved_for_others
from berth.analysis.node_devices import group_slices_by_node
from berth.analysis.owners import get_workload, list_unbound_pods
from berth.analysis.results import Workload
from berth.api.codec import get_pod_template
from berth.api.meta.objects import Labels, make_key
from berth.api.registry import SCALABLE_TYPES, WORKLOAD_TYPES, WorkloadObject, get_kind_entry
from berth.api.types.devices import ResourceSlice
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, PodSpec
from berth.api.types.workloads import Job, ReplicaSet, ReplicationController
from berth.simulator.admission.chain import AdmissionChain
from berth.simulator.cluster import Cluster
from berth.simulator.history import HistoryRecord, PodBound
from berth.simulator.scheduling import SchedulerController
from berth.simulator.state_tables import StateTable

ADDED_NODES = StateTable[str, bool]("added_nodes")  # the names of the nodes that a fix has added


class FixTarget:
    """`owner` is a workload, or a pod that has no workload to edit. `spec` is its pod spec after admission."""

    def __init__(self, cluster: Cluster, owner: Any, pod: Pod | None = None) -> None:
        self.cluster, self.owner = cluster, owner
        self.scheduler = cluster.get_controller(SchedulerController).scheduler
        self.namespace: str = owner.metadata.namespace
        self.workload = Workload(self.namespace, owner.metadata.name, owner.kind)
        self.is_pod = isinstance(owner, Pod)
        self.labels: Labels = (pod or get_pod_template(owner)).metadata.labels
        self.spec: PodSpec = owner.spec if self.is_pod else _get_admitted_spec(cluster, owner, self.labels)

    @classmethod
    def from_pod(cls, cluster: Cluster, pod: Pod) -> Self:
        """Target the workload of `pod` if a change to its template would replace `pod`, otherwise `pod` itself."""
        owner = find_owner(cluster, get_workload(pod, cluster.store.tables))
        if isinstance(owner, ReplicaSet | ReplicationController):  # these never update existing pods
            template_spec = _get_admitted_spec(cluster, owner, pod.metadata.labels)
            if _get_scheduling_fields(template_spec) != _get_scheduling_fields(pod.spec):
                owner = None
        if isinstance(owner, SCALABLE_TYPES) and not owner.spec.replicas:
            owner = None
        return cls(cluster, owner or pod, pod)

    @property
    def pod_count(self) -> int:
        """An estimate of the number of pods to schedule, at least 1."""
        if isinstance(self.owner, Job):
            return self.owner.spec.parallelism or 1
        return max(getattr(self.owner.spec, "replicas", 1), 1)

    @cached_property
    def slices_by_node(self) -> dict[str, list[ResourceSlice]]:
        """The ResourceSlices of at least the nodes that no fix has added."""
        return group_slices_by_node(self.cluster)

    def owns_pod(self, pod: Pod) -> bool:
        return get_workload(pod, self.cluster.store.tables) == self.workload

    def list_pending_pods(self) -> list[Pod]:
        return [pod for pod in list_unbound_pods(self.cluster.store) if self.owns_pod(pod)]

    def is_reserved_node(self, node_name: str) -> bool:
        """Return whether `node_name` is reserved for other pods, given `self.spec`, which no fix has changed."""
        nodes = self.cluster.store.get_all(Node)
        if node_name not in nodes or self.claims_devices_of(node_name):
            return False
        return is_reserved_for_others(nodes[node_name], self.spec, nodes.values())

    def claims_devices_of(self, node_name: str) -> bool:
        """Return whether the pod has resource claims and `node_name` has devices, so that the pod targets that node."""
        if not self.spec.resource_claims:
            return False
        if node_name in self.cluster.state[ADDED_NODES]:
            return node_name in group_slices_by_node(self.cluster)
        return node_name in self.slices_by_node

    def uses_reserved_node(self, records: Iterable[HistoryRecord]) -> bool:
        node_names = {record.pod.node for record in records if type(record) is PodBound and self.owns_pod(record.pod)}
        return any(map(self.is_reserved_node, node_names))

    def build_spec_edit(self, path: EditPath, value: Any) -> Edit:
        """Return the edit that sets `value` at `path`, which is relative to the pod spec."""
        return self.build_owner_edit((*get_kind_entry(self.owner.kind).template_path, "spec", *path), value)

    def build_owner_edit(self, path: EditPath, value: Any) -> Edit:
        """Return the edit that sets `value` at `path`, which is relative to `self.owner`."""
        return Edit((self.owner.kind, self.owner.key), path, value)


def find_owner(cluster: Cluster, workload: Workload) -> WorkloadObject | None:
    """Return the object of `workload`, or None if it is not stored or its kind is not simulated."""
    owner = cluster.store.tables.get(workload.kind, {}).get(make_key(workload.namespace, workload.name))
    return owner if isinstance(owner, WORKLOAD_TYPES) else None


def _get_admitted_spec(cluster: Cluster, owner: WorkloadObject, labels: Labels) -> PodSpec:
    admission = cluster.get_controller(AdmissionChain)
    return admission.get_cached_admission(get_pod_template(owner).spec, owner.metadata.namespace, labels).spec


def _get_scheduling_fields(spec: PodSpec) -> tuple[object, ...]:
    constraints = spec.node_selector or None, spec.affinity, spec.topology_spread_constraints, spec.tolerations
    container_names = [container.name for container in spec.containers]
    return *constraints, spec.host_ports, container_names, spec.requests, spec.resource_claims
