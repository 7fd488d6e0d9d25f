"""Finds the workloads that are stuck in a rollout or below their replicas, and the causes, in an idle cluster."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from berth.analysis.results import Finding, FindingCause, FindingDetails, Workload
from berth.api.meta.objects import Object, find_condition, make_key
from berth.api.types.pods import Pod
from berth.api.types.workloads import CronJob, Deployment, Job, StatefulSet
from berth.scheduler.framework.results import remove_post_filter_message
from berth.simulator.apiserver.denials import Denial
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.apps.deployments import find_new_replica_set, list_replica_sets
from berth.simulator.controllers.batch.jobs import FAILED_JOBS, get_terminal_condition
from berth.simulator.controllers.missing_owners import PENDING_REPLACEMENTS
from berth.simulator.controllers.replacement_backoff import (
    MAX_CONSECUTIVE_FAILURES,
    CreateFailure,
    get_create_failure_table,
)
from berth.simulator.controllers.unavailable_workloads import UnavailableWorkloadIndex, get_rollout_progress
from berth.simulator.controllers.volumes.attach_detach import AttachConflict, AttachDetachController
from berth.simulator.kubectl.unapplied_manifests import REJECTED_MANIFESTS, SKIPPED_MANIFESTS
from berth.simulator.kubelet.node_liveness import is_node_down


class _Diagnosis(Struct, frozen=True):
    cause: FindingCause
    description: str
    scheduler_message: str = ""  # for the first unschedulable pod
    denial: Denial | None = None
    blocks_ordinals: bool = False  # whether a StatefulSet's later pods wait for this one

    def format_explanation(self, *, include_scheduler_message: bool = True) -> str:
        text = self.description
        if self.scheduler_message and include_scheduler_message:
            text += f" ({self.scheduler_message})"
        return f"{text.rstrip('.')}; the ordinals after it wait for it" if self.blocks_ordinals else text


def get_unavailable_workloads(cluster: Cluster) -> dict[str, Object]:
    """Return the workloads that `find_stuck_workloads` examines, by uid."""
    cluster.dispatch_changes()
    return cluster.get_controller(UnavailableWorkloadIndex).workloads.copy()


def find_stuck_workloads(cluster: Cluster, baseline: Mapping[str, Object] | None = None) -> list[Finding]:
    """Return a finding for each stuck workload, in time proportional to their number.

    `baseline` is an earlier result of `get_unavailable_workloads`. Its unchanged workloads are skipped.
    """
    findings = [
        finding
        for uid, owner in get_unavailable_workloads(cluster).items()
        if not baseline or baseline.get(uid) is not owner
        for finding in (_examine_job(cluster, owner) if isinstance(owner, Job) else _examine_workload(cluster, owner))
    ]
    for key, failure in cluster.state[get_create_failure_table(CronJob.kind)].items():
        diagnosis = _Diagnosis(FindingCause.REFUSED, failure.message, denial=failure.denial)
        findings.append(_build_finding(_to_workload(cluster.store.get_all(CronJob)[key]), "cannot run", diagnosis))
    for (namespace, kind, name), message in cluster.state[REJECTED_MANIFESTS].items():
        diagnosis = _Diagnosis(FindingCause.REFUSED, message)
        findings.append(_build_finding(Workload(namespace, name, kind), "the API server would refuse it", diagnosis))
    findings += _find_unreplaced_pods(cluster)
    findings += _find_blocked_unowned_pods(cluster, {finding.subject for finding in findings})
    return sorted(findings, key=lambda finding: (finding.namespace, finding.name, finding.kind))


def list_skipped_manifests(cluster: Cluster) -> list[Finding]:
    """Return the applied manifests whose effect on pods berth does not model."""
    skipped_manifests = cluster.state[SKIPPED_MANIFESTS]
    return [Finding(namespace, name, kind, reason) for (namespace, kind, name), reason in skipped_manifests.items()]


def describe_attach_conflict(cluster: Cluster, pods: list[Pod], conflict: AttachConflict, noun: str = "pod") -> str:
    """Return the reason that `pods` cannot start. `conflict` is that of the first of them."""
    text = f"{_format_pods(pods, noun)} in ContainerCreating: {conflict.format_message()}"
    text += f", and cannot also attach to {pods[0].node}"
    return f"{text} ({conflict.node} is down)" if is_node_down(cluster, conflict.node) else text


def _examine_workload(cluster: Cluster, owner: Object) -> Iterator[Finding]:
    namespace, parent = owner.metadata.namespace, owner.metadata.controller
    if parent and parent.kind == Deployment.kind and cluster.store.get(Deployment, make_key(namespace, parent.name)):
        return  # reported with its Deployment
    desired, available, updated, is_rolling = get_rollout_progress(owner)
    pod_owners: list[Object] = [owner]
    if isinstance(owner, Deployment):
        replica_sets = list_replica_sets(cluster.store, owner)
        new_set = find_new_replica_set(owner, replica_sets)
        old_sets = [replica_set for replica_set in replica_sets if replica_set is not new_set]
        pod_owners += [new_set, *old_sets] if new_set else old_sets
        is_rolling = not owner.spec.paused and any(old_set.spec.replicas for old_set in old_sets)
    summary = f"{available} of {desired} available"
    if is_rolling:
        summary = f"rollout stuck with {updated} of {desired} updated and {available} available"
    is_surging = isinstance(owner, Deployment) and is_rolling and owner.status.replicas > desired
    diagnosis = _diagnose_owners(cluster, pod_owners, "surge pod" if is_surging else "pod")
    if diagnosis.cause is FindingCause.UNKNOWN and isinstance(owner, Deployment) and owner.spec.paused:
        description = "it is paused, so it creates no ReplicaSet until `kubectl rollout resume`"
        diagnosis = _Diagnosis(FindingCause.PAUSED, description)
    yield _build_finding(
        _to_workload(owner),
        summary,
        diagnosis,
        unavailable_count=max(desired - available, 0),
        is_only_pending=diagnosis.cause is FindingCause.UNSCHEDULABLE and not (is_rolling or diagnosis.blocks_ordinals),
    )


def _examine_job(cluster: Cluster, job: Job) -> Iterator[Finding]:
    if terminal_condition := get_terminal_condition(job):
        if job.metadata.uid in cluster.state[FAILED_JOBS]:
            failed_pods = [
                pod for pod in _list_pods(cluster, job) if pod.status.phase == "Failed" and pod.status.message
            ]
            suffix = f" (last: {failed_pods[-1].status.message.strip()})" if failed_pods else ""
            diagnosis = _Diagnosis(FindingCause.FAILED, terminal_condition.message + suffix)
            yield _build_finding(_to_workload(job), "failed", diagnosis)
        return
    diagnosis = _diagnose_owners(cluster, [job], "pod")
    if diagnosis.cause not in (FindingCause.UNREADY, FindingCause.UNKNOWN):
        yield _build_finding(_to_workload(job), "cannot finish", diagnosis)


def _find_unreplaced_pods(cluster: Cluster) -> list[Finding]:
    """Return one finding for each missing owner with a terminated pod that is not replaced."""
    findings, failures = {}, cluster.state[get_create_failure_table(Pod.kind)]
    for key, terminated_pod in sorted(cluster.state[PENDING_REPLACEMENTS].items()):
        if owner := terminated_pod.metadata.controller:
            if failure := failures.get(key):
                diagnosis = _diagnose_create_failure(failure)
            else:
                diagnosis = _diagnose_pods(cluster, [cluster.store.get(Pod, key) or terminated_pod], "pod")
            subject = Workload(terminated_pod.metadata.namespace, owner.name, owner.kind)
            findings[owner] = _build_finding(subject, f"{terminated_pod.metadata.name} is not replaced", diagnosis)
    return list(findings.values())


def _find_blocked_unowned_pods(cluster: Cluster, reported: set[Workload]) -> list[Finding]:
    """Return a finding for each bare pod or missing owner that waits for a volume and is not in `reported`."""
    findings: dict[Workload, Finding] = {}
    for pod, conflict in cluster.get_controller(AttachDetachController).list_conflicts():
        namespace, owner = pod.metadata.namespace, pod.metadata.controller
        subject = Workload(namespace, owner.name, owner.kind) if owner else _to_workload(pod)
        is_in_input = owner and make_key(namespace, owner.name) in cluster.store.tables.get(owner.kind, ())
        if not is_in_input and subject not in reported and subject not in findings:
            reason = describe_attach_conflict(cluster, [pod], conflict)
            findings[subject] = Finding(namespace, subject.name, subject.kind, reason, FindingCause.MULTI_ATTACH)
    return list(findings.values())


def _diagnose_owners(cluster: Cluster, pod_owners: list[Object], noun: str) -> _Diagnosis:
    """Diagnose `pod_owners`: a workload, then its new ReplicaSet and its old ones, if it has any."""
    for owner in pod_owners:
        if failure := cluster.state[get_create_failure_table(owner.kind)].get(owner.key):
            return _diagnose_create_failure(failure)
    diagnosis = _diagnose_pods(cluster, [pod for owner in pod_owners for pod in _list_pods(cluster, owner)], noun)
    workload = pod_owners[0]
    has_missing_ordinals = isinstance(workload, StatefulSet) and workload.status.replicas < workload.spec.replicas
    return replace(diagnosis, blocks_ordinals=has_missing_ordinals and diagnosis.cause is not FindingCause.UNKNOWN)


def _diagnose_create_failure(failure: CreateFailure) -> _Diagnosis:
    if failure.is_replacement_failure:
        description = f"{MAX_CONSECUTIVE_FAILURES} consecutive pods failed, and the last {failure.message}"
        return _Diagnosis(FindingCause.REPLACEMENT_LOOP, description)
    detail = failure.denial.detail if failure.denial else failure.message or "FailedCreate"
    return _Diagnosis(FindingCause.REFUSED, f"the API server refuses to create more: {detail}", denial=failure.denial)


def _diagnose_pods(cluster: Cluster, pods: list[Pod], noun: str) -> _Diagnosis:
    active_pods = [pod for pod in pods if pod.is_active]
    if unbound := [pod for pod in active_pods if not pod.node]:
        return _diagnose_unbound_pods(unbound, noun)
    find_conflict = cluster.get_controller(AttachDetachController).find_conflict
    if conflicts := [(pod, conflict) for pod in active_pods if (conflict := find_conflict(pod))]:
        description = describe_attach_conflict(cluster, [pod for pod, _ in conflicts], conflicts[0][1], noun)
        return _Diagnosis(FindingCause.MULTI_ATTACH, description)
    if unready := [pod for pod in active_pods if not pod.ready]:
        description = f"{_format_pods(unready, 'pod')} not Ready ({_describe_unready_pod(cluster, unready[0])})"
        return _Diagnosis(FindingCause.UNREADY, description)
    if terminating_pods := [pod for pod in pods if pod.terminating and not pod.finished]:
        first_pod, description = terminating_pods[0], f"{_format_pods(terminating_pods, 'pod')} still terminating"
        if is_node_down(cluster, first_pod.node):
            description += f" because {first_pod.node} is down and cannot confirm the end"
        elif first_pod.metadata.finalizers:
            description += f" held by the finalizer {first_pod.metadata.finalizers[0]}"
        return _Diagnosis(FindingCause.TERMINATING, description)
    return _Diagnosis(FindingCause.UNKNOWN, "its controller is making no progress")


def _diagnose_unbound_pods(pods: list[Pod], noun: str) -> _Diagnosis:
    subject = _format_pods(pods, noun)
    if gates := pods[0].spec.scheduling_gates:
        return _Diagnosis(FindingCause.GATED, f"{subject} held by the scheduling gate {gates[0].name}")
    scheduled_condition = find_condition(pods[0].status.conditions, "PodScheduled")
    if scheduled_condition is None:
        return _Diagnosis(FindingCause.NOT_EVALUATED, f"{subject} not evaluated by any scheduler that berth models")
    message = remove_post_filter_message(scheduled_condition.message).rstrip(".") or scheduled_condition.reason
    return _Diagnosis(FindingCause.UNSCHEDULABLE, f"{subject} Pending and unschedulable", message)


def _describe_unready_pod(cluster: Cluster, pod: Pod) -> str:
    if is_node_down(cluster, pod.node):
        return f"{pod.node} is down"
    for status in pod.status.init_container_statuses + pod.status.container_statuses:
        detail = status.state and (status.state.waiting or status.state.terminated)
        if detail and detail.reason not in ("", "Completed", "PodInitializing"):
            return f"container {status.name}: {detail.reason}"
    ready_condition = find_condition(pod.status.conditions, "Ready")
    return (ready_condition and (ready_condition.message or ready_condition.reason)) or f"on {pod.node}"


def _build_finding(
    subject: Workload, summary: str, diagnosis: _Diagnosis, *, unavailable_count: int = 0, is_only_pending: bool = False
) -> Finding:
    explanation = diagnosis.format_explanation()
    finding = Finding(subject.namespace, subject.name, subject.kind, f"{summary}: {explanation}", diagnosis.cause)
    brief_reason = f"{summary}: {diagnosis.format_explanation(include_scheduler_message=False)}"
    finding.details = FindingDetails(explanation, brief_reason, unavailable_count, is_only_pending, diagnosis.denial)
    return finding


def _to_workload(obj: Object) -> Workload:
    return Workload(obj.metadata.namespace, obj.metadata.name, obj.kind)


def _list_pods(cluster: Cluster, owner: Object) -> list[Pod]:
    """Return the pods of `owner`, with ordinals in numeric order."""
    return sorted(cluster.store.list_owned(Pod, owner.metadata.uid), key=lambda pod: (len(pod.key), pod.key))


def _format_pods(pods: list[Pod], noun: str) -> str:
    """Return the subject and verb of a sentence about `pods`, such as "pod web-0 and 2 more are"."""
    name = pods[0].metadata.name
    return f"{noun} {name} is" if len(pods) == 1 else f"{noun} {name} and {len(pods) - 1:,} more are"
