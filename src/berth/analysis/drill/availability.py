"""Tracks the ready pods on live nodes of each Service and workload during a drill."""

from collections import Counter, defaultdict
from typing import Self

from msgspec import Struct

from berth.analysis.drill.results import Impact, Outage
from berth.analysis.owners import get_workload
from berth.analysis.results import Workload
from berth.api.meta.timestamps import parse_timestamp
from berth.api.types.network import Service
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.kubelet.node_liveness import is_node_down
from berth.simulator.network.backends import has_target_port, is_ready_for, selects_pods
from berth.simulator.network.dns import iterate_ready_endpoints
from berth.simulator.network.endpoints import EndpointsController
from berth.simulator.store import Change

Subject = Workload  # a workload, or a Service with the kind "Service"
_BATCH_KINDS = ("Job", "CronJob")


class AvailabilityBaseline:
    """The ready counts of a cluster in steady state. Any number of scenarios can share one baseline."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.down_nodes = {name for name in cluster.store.get_all(Node) if is_node_down(cluster, name)}
        self.ready_counts: Counter[Subject] = Counter()
        self.manual_endpoints_by_node: defaultdict[str, list[Subject]] = defaultdict(list)
        self._service_index = cluster.get_controller(EndpointsController).services
        self._subject_by_service_key: dict[str, Subject] = {}
        self._publishes_unready_pods = False
        self._service_keys_with_named_ports: set[str] = set()
        for _, service in sorted(cluster.store.get_all(Service).items()):
            if service.spec.type != "ExternalName":
                self._add_service(service)
        self.subjects_by_pod_key = {
            key: self.list_served_subjects(pod, self.down_nodes) for key, pod in cluster.store.get_all(Pod).items()
        }
        self.ready_counts.update(subject for subjects in self.subjects_by_pod_key.values() for subject in subjects)
        self.unaffected_services = {
            subject: _build_impact(subject, _ReadyHistory.from_count(self.ready_counts[subject]), 0)
            for subject in self._subject_by_service_key.values()
        }

    def _add_service(self, service: Service) -> None:
        subject = Subject(service.metadata.namespace, service.metadata.name, Service.kind)
        self._subject_by_service_key[service.key] = subject
        self._publishes_unready_pods |= service.spec.publish_not_ready_addresses
        if any(isinstance(port.target_port, str) for port in service.spec.ports):
            self._service_keys_with_named_ports.add(service.key)
        if not selects_pods(service):
            endpoints = iterate_ready_endpoints(self.cluster, service)
            node_by_address = {endpoint.addresses[0]: endpoint.node_name or "" for endpoint, _ in endpoints}
            for node_name in node_by_address.values():
                self.manual_endpoints_by_node[node_name].append(subject)
                self.ready_counts[subject] += node_name not in self.down_nodes

    def list_served_subjects(self, pod: Pod, down_nodes: set[str]) -> tuple[Subject, ...]:
        """Return the Services and the workload for which `pod` counts as ready while `down_nodes` are down."""
        if not pod.status.pod_ip or pod.node in down_nodes or pod.finished:
            return ()
        metadata = pod.metadata
        is_ready = metadata.deletion_timestamp is None and pod.ready
        if not is_ready and not self._publishes_unready_pods:
            return ()
        subjects = [
            self._subject_by_service_key[service.key]
            for service in self._service_index.find_matching(metadata.namespace, metadata.labels)
            if (is_ready or is_ready_for(service, pod))
            and (service.key not in self._service_keys_with_named_ports or has_target_port(service, pod.spec))
        ]
        if is_ready and (workload := get_workload(pod, self.cluster.store.tables)).kind not in _BATCH_KINDS:
            subjects.append(workload)
        return tuple(subjects)


class _ReadyHistory(Struct):
    """The ready count of one subject over a scenario."""

    initial: int
    minimum: int
    current: int
    outages: list[Outage] = []
    restored_at: float | None = None
    restored_upper_bound: bool = False

    @classmethod
    def from_count(cls, ready_count: int) -> Self:
        return cls(ready_count, ready_count, ready_count)


class AvailabilityTracker:
    """Records one scenario's deviations from `baseline`, in time proportional to the number of changes."""

    def __init__(self, baseline: AvailabilityBaseline) -> None:
        self.lost_pods: defaultdict[Subject, dict[str, Pod]] = defaultdict(dict)  # pods that stopped serving, by key
        self._baseline, self._cluster = baseline, baseline.cluster
        self._start_time, self._down_nodes = baseline.cluster.now, baseline.down_nodes.copy()
        self._subjects_by_pod_key: dict[str, tuple[Subject, ...]] = {}  # overrides the baseline's entries
        self._histories: dict[Subject, _ReadyHistory] = {}
        self._grace_expired_at: dict[Workload | str, float] = {}  # the latest time, by workload and by node name
        self._delayed_by_grace: set[Workload] = set()  # a pod of each started only when a grace period expired

    def observe_pods(self, changes: list[Change[Pod]]) -> None:
        for old, new in changes:
            if new is None and old is not None:
                self._record_removal(old)
                self._update_subjects(old, ())
            elif new is not None and (new.status.pod_ip or (old is not None and old.status.pod_ip)):
                if self._grace_expired_at and not (old and old.status.pod_ip):
                    self._record_start(new)
                self._update_subjects(new, self._baseline.list_served_subjects(new, self._down_nodes))

    def observe_node(self, name: str, *, is_down: bool) -> None:
        """Recount the endpoints on node `name` immediately: clients see a failure long before Kubernetes does."""
        if is_down != (name in self._down_nodes):
            self._cluster.dispatch_changes()
            self._down_nodes ^= {name}
            self.observe_pods([(pod, pod) for pod in self._cluster.store.list_node_pods(name)])
            for subject in self._baseline.manual_endpoints_by_node.get(name, ()):
                self._adjust_count(subject, -1 if is_down else 1)

    def list_impacts(self, observed_seconds: float) -> list[Impact]:
        """Return the impact on each Service that changed and each workload that lost a pod, the most severe first."""
        impacts = [
            _build_impact(subject, history, observed_seconds)
            for subject, history in self._histories.items()
            if history.minimum < history.initial or subject.kind == Service.kind
        ]
        return sorted(impacts, key=_get_severity_sort_key)

    def _record_removal(self, pod: Pod) -> None:
        """Record that `pod` used its whole grace period. A real pod is removed as soon as its containers exit."""
        deletion_timestamp = pod.metadata.deletion_timestamp
        if not (deletion_timestamp and pod.spec.termination_grace_period_seconds and pod.status.pod_ip):
            return
        is_overdue = self._cluster.now > parse_timestamp(deletion_timestamp) + 1  # it waited for its node to recover
        if not is_overdue and pod.node not in self._down_nodes:
            workload = get_workload(pod, self._cluster.store.tables)
            self._grace_expired_at[workload] = self._grace_expired_at[pod.node] = self._cluster.now

    def _record_start(self, pod: Pod) -> None:
        """If `pod` starts as a grace period expires, assume that it waited for that pod's name, volume or resources."""
        workload = get_workload(pod, self._cluster.store.tables)
        if self._cluster.now in (self._grace_expired_at.get(workload), self._grace_expired_at.get(pod.node)):
            self._delayed_by_grace.add(workload)

    def _update_subjects(self, pod: Pod, new_subjects: tuple[Subject, ...]) -> None:
        old_subjects = self._subjects_by_pod_key.get(pod.key)
        if old_subjects is None:
            old_subjects = self._baseline.subjects_by_pod_key.get(pod.key, ())
        if old_subjects != new_subjects:
            self._subjects_by_pod_key[pod.key] = new_subjects
            for subject in old_subjects:
                if subject not in new_subjects:
                    self._adjust_count(subject, -1)
                    self.lost_pods[subject][pod.key] = pod
            delayed = self._delayed_by_grace
            upper_bound = bool(new_subjects and delayed) and get_workload(pod, self._cluster.store.tables) in delayed
            for subject in new_subjects:
                if subject not in old_subjects:
                    self._adjust_count(subject, 1, upper_bound=upper_bound)

    def _adjust_count(self, subject: Subject, delta: int, *, upper_bound: bool = False) -> None:
        if (history := self._histories.get(subject)) is None:
            history = self._histories[subject] = _ReadyHistory.from_count(self._baseline.ready_counts[subject])
        elapsed_seconds = round(self._cluster.now - self._start_time, 3)
        if not history.current and history.outages:
            history.outages[-1].end, history.outages[-1].upper_bound = elapsed_seconds, upper_bound
        history.current += delta
        history.minimum = min(history.minimum, history.current)
        if not history.current:
            history.outages.append(Outage(elapsed_seconds, None))
        if history.current < history.initial:
            history.restored_at, history.restored_upper_bound = None, False
        elif history.current == history.initial and delta > 0:
            history.restored_at, history.restored_upper_bound = elapsed_seconds, upper_bound


def _build_impact(subject: Subject, history: _ReadyHistory, observed_seconds: float) -> Impact:
    durations = ((observed_seconds if outage.end is None else outage.end) - outage.start for outage in history.outages)
    return Impact(
        subject.namespace,
        subject.name,
        kind=subject.kind,
        ready_before=history.initial,
        ready_min=history.minimum,
        ready_after=history.current,
        outage_s=sum(durations),
        outages=history.outages,
        restored_at=history.restored_at,
        restored_upper_bound=history.restored_upper_bound,
    )


def _get_severity_sort_key(impact: Impact) -> tuple[float, float, float, str, str]:
    total = impact.ready_before or 1
    return -impact.outage_s, impact.ready_after / total, impact.ready_min / total, impact.namespace, impact.name
