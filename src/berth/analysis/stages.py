"""Simulates the stages of an analysis (the initial reconciliation, the apply) and collects their results."""

from collections.abc import Collection, Hashable, Sequence

from berth.analysis.custom_resources import list_custom_resources
from berth.analysis.owners import get_workload, list_unbound_pods
from berth.analysis.pending_pods import add_unbound_pods
from berth.analysis.results import (
    Eviction,
    Finding,
    Placement,
    StageFindings,
    StageResult,
    Workload,
    list_allocated_devices,
)
from berth.analysis.workload_diagnosis import find_stuck_workloads, get_unavailable_workloads, list_skipped_manifests
from berth.api.meta.objects import make_key
from berth.api.types.network import Service
from berth.api.types.pods import Pod
from berth.manifests.loader import Manifest
from berth.simulator.cluster import ASSUMPTIONS, Cluster
from berth.simulator.history import ClaimsReserved, PodBound, PodEvicted, PodRejected, PreboundPodCreated
lazy from berth.analysis.plan.prebound_pods import add_prebound_and_rejected_pods, get_rejected_pod_uids
lazy from berth.analysis.plan.services_without_endpoints import (
    find_baseline_missing_ports,
    find_services_without_endpoints,
)
lazy from berth.analysis.plan.skew import find_skewed_workloads
lazy from berth.simulator.kubectl.apply import apply_manifests

_RARE_RECORD_TYPES = frozenset({PodEvicted, PreboundPodCreated, PodRejected})


class Stage:
    """Marks a point in the cluster's history. `get_result` reports what has happened since.

    Findings that exist at that point are excluded, unless `is_initial` is set or their workload is one of
    `included_workloads`. A stage that is created outside a rollback scope can be used in any number of scopes.
    """

    def __init__(
        self, cluster: Cluster, *, is_initial: bool = False, included_workloads: Collection[Workload] = ()
    ) -> None:
        self.cluster = cluster
        self.start_time = cluster.now
        self.first_record_index = len(cluster.history)
        self._is_initial = is_initial
        unbound_pods = [] if is_initial else list_unbound_pods(cluster.store)
        self._baseline_unavailable = {} if is_initial else get_unavailable_workloads(cluster)
        findings = [] if is_initial else find_stuck_workloads(cluster) + list_skipped_manifests(cluster)
        if included_workloads:
            tables = cluster.store.tables
            unbound_pods = [pod for pod in unbound_pods if get_workload(pod, tables) not in included_workloads]
            findings = [finding for finding in findings if finding.subject not in included_workloads]
            self._baseline_unavailable = {}  # `_baseline_missing_counts` still excludes the other workloads
        self._baseline_unbound_ids = set(map(_get_pod_id, unbound_pods))
        self._baseline_missing_counts = {
            self._get_finding_key(finding): finding.details.unavailable_count for finding in findings
        }

    def get_result(self, *, explain: bool = True) -> StageResult:
        """With `explain`, each group of Pending pods includes its failure reasons."""
        records = self.cluster.history[self.first_record_index :]
        bound_pods = [record.pod for record in records if type(record) is PodBound]
        rare_records = [record for record in records if type(record) in _RARE_RECORD_TYPES]
        if rejected_uids := get_rejected_pod_uids(rare_records):
            bound_pods = [pod for pod in bound_pods if pod.metadata.uid not in rejected_uids]
        result = StageResult(
            placements=[Placement(pod.metadata.namespace, pod.metadata.name, pod.node) for pod in bound_pods],
            evictions=[self._build_eviction(record) for record in rare_records if type(record) is PodEvicted],
            stuck=self._filter_new_findings(find_stuck_workloads(self.cluster, self._baseline_unavailable)),
            skipped=self._filter_new_findings(list_skipped_manifests(self.cluster)),
        )
        if claims := {record.pod_uid: record.claims for record in records if type(record) is ClaimsReserved}:
            for placement, pod in zip(result.placements, bound_pods, strict=True):
                placement.devices = list_allocated_devices(claims.get(pod.metadata.uid, ()))
        if len(rare_records) > len(result.evictions):
            add_prebound_and_rejected_pods(result, self.cluster, rare_records)
        add_unbound_pods(result, self.cluster, self._list_new_unbound_pods(), explain=explain)
        return result

    def _list_new_unbound_pods(self) -> list[Pod]:
        store = self.cluster.store
        if self._is_initial and all(pod.node for pod in store.get_all(Pod).values()):  # avoids building the node index
            return []
        return [pod for pod in list_unbound_pods(store) if _get_pod_id(pod) not in self._baseline_unbound_ids]

    def _build_eviction(self, record: PodEvicted) -> Eviction:
        pod, metadata = record.pod, record.pod.metadata
        elapsed_seconds, workload = (
            round(record.time - self.start_time, 3),
            get_workload(pod, self.cluster.store.tables),
        )
        return Eviction(
            metadata.namespace,
            metadata.name,
            pod.node,
            record.reason,
            elapsed_seconds,
            record.detail,
            workload,
            metadata.uid,
        )

    def _filter_new_findings(self, findings: list[Finding]) -> list[Finding]:
        """Return the `findings` that are new, or that are missing more pods than at the start of the stage."""
        return [
            finding
            for finding in findings
            if finding.details.unavailable_count > self._baseline_missing_counts.get(self._get_finding_key(finding), -1)
        ]

    def _get_finding_key(self, finding: Finding) -> Hashable:
        """Return a key that changes with the cause of `finding` and with the generation of its workload."""
        key = make_key(finding.namespace, finding.name)
        obj = self.cluster.store.tables.get(finding.kind, {}).get(key)
        return finding.kind, key, finding.cause, obj and obj.metadata.generation


def simulate_initial_stage(cluster: Cluster, *, explain: bool = True) -> StageResult:
    """Run the controllers of a newly built `cluster` until it reaches steady state."""
    stage = Stage(cluster, is_initial=True)
    cluster.run_until_idle()
    result = stage.get_result(explain=explain)
    result.skipped += list_custom_resources(cluster)
    return result


def simulate_apply(cluster: Cluster, manifests: Sequence[Manifest], *, explain: bool = True) -> StageResult:
    """Apply `manifests` to `cluster`, which must be in steady state, and run it until it is idle again."""
    stage = Stage(cluster)
    apply_manifests(cluster, manifests)
    cluster.run_until_idle()
    result = stage.get_result(explain=explain)
    result.skewed = find_skewed_workloads(cluster, stage.first_record_index)
    return result


def simulate_apply_with_service_check(
    cluster: Cluster, manifests: Sequence[Manifest], *, explain: bool = True
) -> StageResult:
    """Like `simulate_apply`, but also fill `unserved`, at the cost of selecting the pods of every Service twice."""
    if not cluster.store.get_all(Service):
        return simulate_apply(cluster, manifests, explain=explain)
    baseline_missing_ports = find_baseline_missing_ports(cluster)
    result = simulate_apply(cluster, manifests, explain=explain)
    result.unserved += find_services_without_endpoints(cluster, baseline_missing_ports)
    return result


def extract_findings(result: StageResult) -> StageFindings:
    return StageFindings(**{field: getattr(result, field) for field in StageFindings.__struct_fields__})


def find_failed_workloads(findings: StageFindings) -> set[Workload]:
    """Return the workloads that are stuck or have a Pending pod."""
    failed_workloads = {finding.subject for finding in findings.stuck}
    for group in findings.waiting:
        if group.workload.kind == Pod.kind:
            failed_workloads.update(Workload(group.workload.namespace, name, Pod.kind) for name in group.pods)
        else:
            failed_workloads.add(group.workload)
    return failed_workloads


def list_assumptions(cluster: Cluster) -> list[str]:
    return list(cluster.state[ASSUMPTIONS])


def _get_pod_id(pod: Pod) -> tuple[str, str]:
    """Return the key and the uid, because a StatefulSet's replacement pod has its predecessor's name."""
    return pod.key, pod.metadata.uid
